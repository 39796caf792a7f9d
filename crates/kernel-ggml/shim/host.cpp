// Finding the running ggml, and checking that it is the one whose headers were compiled in.
#include "host.h"

#include "boundary.h"
#include "ggml-cpu.h"

#include <dlfcn.h>
#include <link.h>

#include <cstdio>
#include <cstring>
#include <stdexcept>
#include <utility>

namespace {

constexpr const char * ADVICE = "; build it again with GGML_SOURCE at this program's llama.cpp";

void * symbol_in(const char * file, const char * name) {
    void * library = dlopen(*file != '\0' ? file : nullptr, RTLD_LAZY | RTLD_NOLOAD);
    if (library == nullptr) {
        return nullptr;
    }
    void * symbol = dlsym(library, name);
    // A library that has the symbol is kept open, since its address is kept.
    if (symbol == nullptr) {
        dlclose(library);
    }
    return symbol;
}

void * start_of_file(void * address) {
    Dl_info file{};
    return dladdr(address, &file) != 0 ? file.dli_fbase : nullptr;
}

// In any loaded file, or only in the one that holds `neighbour`. That may be the program itself.
void * symbol_anywhere(const char * name, void * neighbour = nullptr) {
    std::vector<std::string> files;
    const auto collect = [](dl_phdr_info * info, size_t /*size*/, void * all) {
        static_cast<std::vector<std::string> *>(all)->emplace_back(info->dlpi_name);
        return 0;
    };
    dl_iterate_phdr(collect, &files);
    for (const std::string & file : files) {
        void * symbol = symbol_in(file.c_str(), name);
        if (symbol != nullptr && (neighbour == nullptr || start_of_file(symbol) == start_of_file(neighbour))) {
            return symbol;
        }
    }
    return nullptr;
}

template <typename Function> Function required(void * symbol, const char * name) {
    if (symbol == nullptr) {
        throw std::runtime_error(std::string("nothing in the process exports ") + name +
                                 "; load ggml first, and link a program that holds it with -rdynamic");
    }
    return reinterpret_cast<Function>(symbol);
}

#define GGML_FUNCTION(name) required<decltype(&(name))>(symbol_anywhere(#name), #name)

// Many commits of llama.cpp share one version of ggml, so what can be seen of the layouts is compared too.
void check_version() {
    const std::string version = GGML_FUNCTION(ggml_version)();
    if (version != BUILT_FOR_VERSION) {
        throw std::runtime_error("it was built for ggml " BUILT_FOR_VERSION ", but this is ggml " + version + ADVICE);
    }

    // An empty buffer takes only the header that a tensor has too.
    ggml_context * context = GGML_FUNCTION(ggml_init)({1024, nullptr, true});
    GGML_FUNCTION(ggml_new_buffer)(context, 0);
    const size_t header = GGML_FUNCTION(ggml_used_mem)(context);
    GGML_FUNCTION(ggml_free)(context);
    if (GGML_FUNCTION(ggml_tensor_overhead)() != header + sizeof(ggml_tensor)) {
        throw_mismatch("tensors");
    }

    const auto op_name = GGML_FUNCTION(ggml_op_name);
    for (const auto & [op, name] : {std::pair{GGML_OP_MUL_MAT, "MUL_MAT"},
                                    {GGML_OP_MUL_MAT_ID, "MUL_MAT_ID"},
                                    {GGML_OP_GET_ROWS, "GET_ROWS"},
                                    {GGML_OP_FLASH_ATTN_EXT, "FLASH_ATTN_EXT"}}) {
        if (std::strcmp(op_name(op), name) != 0) {
            throw_mismatch("operation numbers");
        }
    }

    ggml_backend_buffer_type_t plain = GGML_FUNCTION(ggml_backend_cpu_buffer_type)();
    ggml_backend_buffer_t buffer = GGML_FUNCTION(ggml_backend_buft_alloc_buffer)(plain, 1);
    const bool same = buffer != nullptr && buffer->buft == plain && buffer->size == 1;
    GGML_FUNCTION(ggml_backend_buffer_free)(buffer);
    if (!same) {
        throw_mismatch("buffers");
    }
}

// The registry knows which of several builds of the CPU backend is in use. A program without it has one build.
ggml_backend_reg_t cpu_backend() {
    if (symbol_anywhere("ggml_backend_reg_by_name") == nullptr) {
        return GGML_FUNCTION(ggml_backend_cpu_reg)();
    }
    ggml_backend_reg_t backend = GGML_FUNCTION(ggml_backend_reg_by_name)("CPU");
    if (backend == nullptr) {
        throw std::runtime_error("ggml has not loaded its CPU backend yet; name the plug-in in GGML_BACKEND_PATH");
    }
    return backend;
}

}  // namespace

void throw_mismatch(const std::string & what) {
    throw std::runtime_error("this ggml " BUILT_FOR_VERSION " has other " + what + " than it was built for" + ADVICE);
}

Host find_host() {
    check_version();
    ggml_backend_reg_t backend = cpu_backend();
    if (backend->api_version != GGML_BACKEND_API_VERSION) {
        throw_mismatch("backends");
    }
    const char * list = "_Z39ggml_backend_cpu_get_extra_buffer_typesv";
    const char * offered = "ggml_backend_dev_get_extra_bufts";

    Host host{};
    host.op_name = GGML_FUNCTION(ggml_op_name);
    host.nbytes = GGML_FUNCTION(ggml_nbytes);
    host.buffer_init = GGML_FUNCTION(ggml_backend_buffer_init);
    host.buffer_type_device = GGML_FUNCTION(ggml_backend_buft_get_device);
    host.extra_buffer_types = required<decltype(host.extra_buffer_types)>(
        symbol_anywhere(list, reinterpret_cast<void *>(backend->iface.get_name)), list);
    host.offered_buffer_types = required<ggml_backend_dev_get_extra_bufts_t>(
        GGML_FUNCTION(ggml_backend_reg_get_proc_address)(backend, offered), offered);
    host.cpu = GGML_FUNCTION(ggml_backend_reg_dev_get)(backend, 0);
    return host;
}

void kernel_ggml_log(bool error, const char * line) noexcept {
    if (void * log = symbol_anywhere("ggml_log_internal")) {
        const ggml_log_level level = error ? GGML_LOG_LEVEL_ERROR : GGML_LOG_LEVEL_INFO;
        reinterpret_cast<decltype(&ggml_log_internal)>(log)(level, "%s\n", line);
    } else {
        std::fprintf(stderr, "%s\n", line);
    }
}
