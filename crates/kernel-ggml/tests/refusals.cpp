// Checks that the plug-in declines, says why, and changes nothing.   usage: refusals PLUGIN REASON [late]
#include "graph.h"

namespace {

Floats product() {
    Graph g;
    ggml_tensor * weights = g.weight(GGML_TYPE_Q4_K, {256, 32, 1, 1});
    ggml_tensor * result = ggml_mul_mat(*g, weights, g.input(GGML_TYPE_F32, {256, 3, 1, 1}));
    g.load(ggml_backend_cpu_buffer_type());
    return g.compute(result, 2);
}

// What llama.cpp asks as it loads a model.
std::string extra_buffer_types() {
    ggml_backend_reg_t cpu = ggml_backend_cpu_reg();
    void * list = ggml_backend_reg_get_proc_address(cpu, "ggml_backend_dev_get_extra_bufts");
    std::string names;
    auto * types = reinterpret_cast<ggml_backend_dev_get_extra_bufts_t>(list)(ggml_backend_reg_dev_get(cpu, 0));
    for (; *types != nullptr; types++) {
        names += ggml_backend_buft_name(*types);
    }
    return names;
}

}  // namespace

int main(int argc, char ** argv) {
    if (argc < 3) {
        return EXIT_FAILURE;
    }
    static std::string log;
    ggml_log_set([](ggml_log_level, const char * text, void *) { log += text; }, nullptr);
    const Floats before = product();
    if (argc > 3) {
        extra_buffer_types();
    }
    check(start_plugin(argv[1]) == nullptr, "it declines");
    check(log.find(argv[2]) != std::string::npos, std::string("the log says \"") + argv[2] + "\", not: " + log);
    check(same_bits(before, product()), "a product keeps ggml's bits");
    check(extra_buffer_types().find("CPU_KERNELS") == std::string::npos, "it offers no buffer type");
    return verdict();
}
