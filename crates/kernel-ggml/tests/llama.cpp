// Holds llama.cpp with the plug-in beside llama.cpp alone.   usage: llama PLUGIN FOLDER stock|plugin
// The plug-in must come before any model, so a first process leaves llama.cpp's own logits in the folder.
#include "llama-cpp.h"
#include "models.h"

#include <fstream>
#include <map>
#include <mutex>
#include <thread>

namespace {

// Past one segment of attention, and one step of the cache's padding.
constexpr int TOKENS = 270;
// Each side's rounding of activations, through two layers.
constexpr double ROUNDED = 0.04;

std::string llama_log;

struct Run {
    std::string model;
    std::string adapter;
    bool maps = true;
    bool fused = true;
    ggml_type cache = GGML_TYPE_F16;
    int batch = TOKENS;
    int threads = 2;
    int sequences = 1;
};

llama_model_ptr load(const Run & run) {
    llama_model_params params = llama_model_default_params();
    params.load_mode = run.maps ? LLAMA_LOAD_MODE_MMAP : LLAMA_LOAD_MODE_NONE;
    return llama_model_ptr(llama_model_load_from_file(run.model.c_str(), params));
}

llama_context_ptr open(llama_model * model, const Run & run) {
    llama_context_params params = llama_context_default_params();
    params.n_seq_max = run.sequences;
    params.n_ctx = params.n_batch = params.n_ubatch = 512 * run.sequences;
    params.n_threads = params.n_threads_batch = run.threads;
    params.flash_attn_type = run.fused ? LLAMA_FLASH_ATTN_TYPE_AUTO : LLAMA_FLASH_ATTN_TYPE_DISABLED;
    params.type_k = params.type_v = run.cache;
    params.kv_unified = false;
    return llama_context_ptr(llama_init_from_model(model, params));
}

// The logits of the last sequence, whose text is always the same. Empty if decoding fails.
Floats decode(llama_context * context, const Run & run) {
    Floats logits;
    llama_batch batch = llama_batch_init(run.batch * run.sequences, 0, 1);
    for (int first = 0; first < TOKENS; first += run.batch) {
        const int count = std::min(run.batch, TOKENS - first);
        batch.n_tokens = count * run.sequences;
        for (int i = 0; i < batch.n_tokens; i++) {
            const int later_sequences = run.sequences - 1 - i / count;
            batch.pos[i] = first + i % count;
            batch.token[i] = (batch.pos[i] * 37 + later_sequences) % VOCABULARY;
            batch.logits[i] = 1;
            batch.n_seq_id[i] = 1;
            batch.seq_id[i][0] = i / count;
        }
        if (llama_decode(context, batch) != 0) {
            logits.clear();
            break;
        }
        for (int i = batch.n_tokens - count; i < batch.n_tokens; i++) {
            const float * row = llama_get_logits_ith(context, i);
            logits.insert(logits.end(), row, row + VOCABULARY);
        }
    }
    llama_batch_free(batch);
    return logits;
}

Floats logits_of(const Run & run) {
    const llama_model_ptr model = load(run);
    const llama_context_ptr context = open(model.get(), run);
    if (!run.adapter.empty()) {
        llama_adapter_lora * adapter = llama_adapter_lora_init(model.get(), run.adapter.c_str());
        float scale = 1;
        llama_set_adapters_lora(context.get(), &adapter, 1, &scale);
    }
    return decode(context.get(), run);
}

template <typename T> Run with(Run run, T Run::*option, const T & value) {
    run.*option = value;
    return run;
}

void check_same_bits(const std::string & name, const Run & run, const Floats & logits) {
    const Run stepwise = with(with(run, &Run::batch, 1), &Run::threads, 1);
    check(same_bits(logits, logits_of(stepwise)), name + ": the same bits token by token, on one thread");
    check(same_bits(logits, logits_of(with(with(run, &Run::batch, 50), &Run::sequences, 3))),
          name + ": the same bits beside other sequences");
    check(same_bits(logits, logits_of(with(run, &Run::maps, false))), name + ": the same bits without a mapping");
}

void check_contexts(const Run & dense, const Run & experts) {
    const Floats expected = logits_of(dense);
    const Floats expected_of_experts = logits_of(experts);
    const llama_model_ptr model = load(dense);
    const Run stepwise = with(dense, &Run::batch, 9);
    Floats shared;
    Floats other;
    std::thread first([&] { shared = decode(open(model.get(), stepwise).get(), stepwise); });
    std::thread second([&] { other = logits_of(experts); });
    const Floats own = decode(open(model.get(), stepwise).get(), stepwise);
    first.join();
    second.join();
    check(same_bits(expected, own) && same_bits(expected, shared), "two contexts share a model");
    check(same_bits(expected_of_experts, other), "another model loads and runs beside them");

    const llama_context_ptr context = open(model.get(), dense);
    static int nodes = 0;
    llama_set_abort_callback(context.get(), [](void *) { return ++nodes == 12; }, nullptr);
    check(decode(context.get(), dense).empty(), "decoding can be aborted");
    llama_memory_clear(llama_get_memory(context.get()), true);
    check(same_bits(expected, decode(context.get(), dense)), "the context works after that");
}

void check_log(const Run & dense) {
    llama_log.clear();
    logits_of(dense);
    const auto says = [](const char * text) { return llama_log.find(text) != std::string::npos; };
    const char * weights = std::getenv("KERNELS_PLUGIN_WEIGHTS");
    const bool mapped = weights != nullptr && std::string(weights) == "mapped";
    check(says("CPU_KERNELS model buffer") != mapped, "weights are prepared unless the setting says otherwise");
    check(says("CPU_Mapped model buffer") == mapped, "nothing keeps the mapping resident beside prepared weights");
    check(!says("CPU_REPACK"), "ggml repacks nothing");
    check(says("splits = 1,"), "the graph is in one piece");
    check(says("Flash Attention enabled"), "flash attention stays on");
}

}  // namespace

int main(int argc, char ** argv) {
    if (argc != 4) {
        return EXIT_FAILURE;
    }
    const std::string folder = std::string(argv[2]) + "/";
    const bool is_stock = std::string(argv[3]) == "stock";
    const auto keep = [](ggml_log_level, const char * text, void *) {
        static std::mutex turn;
        const std::lock_guard<std::mutex> lock(turn);
        llama_log += text;
    };
    llama_log_set(keep, nullptr);
    llama_backend_init();
    if (!is_stock) {
        check(ggml_backend_load(argv[1]) != nullptr, "ggml loads the plug-in");
        check(llama_log.find("kernel-ggml: active on tier ") != std::string::npos, "it says that it is active");
    }

    const Run dense{ModelFiles::llama(0).write(folder + "dense"), ""};
    const std::map<std::string, Run> runs{
        {"dense", dense},
        {"experts", with(dense, &Run::model, ModelFiles::llama(3).write(folder + "experts"))},
        {"split", with(dense, &Run::model, ModelFiles::llama(0).write(folder + "split", 3))},
        {"LoRA", with(dense, &Run::adapter, ModelFiles::adapter().write(folder + "adapter"))},
        {"unfused", with(dense, &Run::fused, false)},
        {"Q8_0 cache", with(dense, &Run::cache, GGML_TYPE_Q8_0)},
    };
    for (const auto & [name, run] : runs) {
        const Floats logits = logits_of(run);
        const auto bytes = static_cast<std::streamsize>(sizeof(float) * TOKENS * VOCABULARY);
        if (is_stock) {
            std::ofstream(folder + name).write(reinterpret_cast<const char *>(logits.data()), bytes);
            continue;
        }
        Floats expected(logits.size());
        std::ifstream(folder + name).read(reinterpret_cast<char *>(expected.data()), bytes);
        check_close(expected, logits, ROUNDED, name);
        check_same_bits(name, run, logits);
    }
    if (!is_stock) {
        check(distance(logits_of(dense), logits_of(runs.at("LoRA"))) > 3 * ROUNDED, "the adapter changes the logits");
        check_contexts(dense, runs.at("experts"));
        check_log(dense);
    }
    return verdict();
}
