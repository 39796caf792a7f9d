// What the shim and the Rust side hand each other. It mirrors structs in src/ffi and src/entry, and holds none of
// ggml's own structs or operation numbers.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace boundary {

struct Arena;
struct Weight;

struct Tensor {
    bool present;
    uint32_t type;
    std::array<size_t, 4> lengths;
    std::array<size_t, 4> strides;
    void * data;
    const Weight * weight;
    const char * name;
};

enum class Kind : uint8_t { Other, Product, IndexedProduct, Rows, Attention };

struct Node {
    Kind kind;
    bool hinted;
    bool keeps_activations;
    bool more_sources;
    float scale;
    float max_bias;
    float soft_cap;
    const char * name;
    Tensor output;
    std::array<Tensor, 6> sources;
};

struct Thread {
    size_t index;
    size_t count;
    const void * pool;
};

struct Callbacks {
    bool (*places)(const Node *, size_t source);
    bool (*plan)(const Node *);
    bool (*compute)(const Node *, const Thread *);
    Arena * (*arena_new)(size_t bytes);
    void (*arena_free)(Arena *);
    void * (*arena_base)(const Arena *);
    void (*arena_clear)(const Arena *, uint8_t value);
    size_t (*weight_size)(const Tensor *, size_t file_bytes);
    const Weight * (*weight_new)(const Arena *, const Tensor *, size_t file_bytes);
    void (*weight_write)(const Weight *, const void * data, size_t offset, size_t size);
    void (*weight_read)(const Weight *, void * data, size_t offset, size_t size);
    void * (*weight_in_file_order)(const Weight *);
    bool reports;
};

}  // namespace boundary

extern "C" {
// Gives null, or why nothing was changed. The text lasts until the next call.
const char * kernel_ggml_install(const boundary::Callbacks * callbacks) noexcept;
// A backend with no devices, which is what ggml expects of a library that it loads.
void * kernel_ggml_registry() noexcept;
// Writes a line to ggml's log, or to standard error if there is no ggml.
void kernel_ggml_log(bool error, const char * line) noexcept;
}
