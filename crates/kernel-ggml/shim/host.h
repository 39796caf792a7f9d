// The ggml that is running. Its functions are looked up by name, since a program may open it with local symbols.
#pragma once

#include "traits.h"

#include <string>

struct Host {
    decltype(&ggml_op_name) op_name;
    decltype(&ggml_nbytes) nbytes;
    decltype(&ggml_backend_buffer_init) buffer_init;
    decltype(&ggml_backend_buft_get_device) buffer_type_device;
    decltype(&ggml_backend_cpu_get_extra_buffer_types) extra_buffer_types;
    ggml_backend_dev_get_extra_bufts_t offered_buffer_types;
    ggml_backend_dev_t cpu;
};

// Throws std::runtime_error if there is no ggml, or if it is not the one whose headers were compiled in.
Host find_host();

// The error for a ggml with the right version number and other headers.
[[noreturn]] void throw_mismatch(const std::string & what);
