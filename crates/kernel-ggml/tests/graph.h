// A graph with seeded random operands, computed on ggml's CPU backend.
#pragma once

#include "ggml-cpp.h"
#include "ggml-cpu.h"
#include "support.h"

#include <array>
#include <functional>

using Shape = std::array<int64_t, 4>;

// Random blocks with values of ordinary size. Quantising takes seconds for some formats, and reaches fewer codes.
inline Bytes random_blocks(ggml_type type, int64_t values, std::mt19937 & random) {
    const size_t size = ggml_type_size(type);
    Floats decoded(ggml_blck_size(type));
    Bytes bytes(ggml_row_size(type, values));
    const auto is_ordinary = [](float value) { return std::abs(value) < 16; };
    const auto is_visible = [](float value) { return std::abs(value) > 0.1; };
    for (size_t start = 0; start < bytes.size(); start += size) {
        do {
            std::generate_n(&bytes[start], size, [&] { return static_cast<uint8_t>(random()); });
            ggml_get_type_traits(type)->to_float(&bytes[start], decoded.data(), ggml_blck_size(type));
        } while (!std::all_of(decoded.begin(), decoded.end(), is_ordinary) ||
                 std::none_of(decoded.begin(), decoded.end(), is_visible));
    }
    return bytes;
}

class Graph {
  public:
    Graph() : weights(new_context()), others(new_context()) {}

    ggml_context * operator*() const { return others.get(); }

    ggml_tensor * weight(ggml_type type, Shape shape) {
        const int64_t rows = shape[1] * shape[2] * shape[3];
        return add(weights.get(), type, shape,
                   ggml_is_quantized(type) ? random_blocks(type, shape[0] * rows, random)
                                           : normal_rows(type, shape[0], rows, 1, random));
    }

    ggml_tensor * input(ggml_type type, Shape shape) {
        return add(**this, type, shape, normal_rows(type, shape[0], shape[1] * shape[2] * shape[3], 1, random));
    }

    template <typename T> ggml_tensor * given(ggml_type type, Shape shape, const std::function<T(int64_t)> & value) {
        Bytes bytes(sizeof(T) * shape[0] * shape[1] * shape[2] * shape[3]);
        for (size_t i = 0; i < bytes.size() / sizeof(T); i++) {
            const T each = value(static_cast<int64_t>(i));
            std::memcpy(&bytes[i * sizeof(T)], &each, sizeof(T));
        }
        return add(**this, type, shape, bytes);
    }

    // Call it once all tensors are made.
    void load(ggml_backend_buffer_type_t for_weights) {
        buffers[0].reset(ggml_backend_alloc_ctx_tensors_from_buft(weights.get(), for_weights));
        buffers[1].reset(ggml_backend_alloc_ctx_tensors_from_buft(**this, ggml_backend_cpu_buffer_type()));
        ggml_backend_buffer_clear(buffers[1].get(), 0xff);
        for (const auto & [tensor, bytes] : contents) {
            ggml_backend_tensor_set(tensor, bytes.data(), 0, bytes.size());
        }
    }

    // Empty if the computation is aborted.
    Floats compute(ggml_tensor * result, int threads, ggml_abort_callback aborts = nullptr) const {
        ggml_cgraph * graph = ggml_new_graph(**this);
        ggml_build_forward_expand(graph, result);
        const ggml_backend_ptr backend(ggml_backend_cpu_init());
        ggml_backend_cpu_set_n_threads(backend.get(), threads);
        ggml_backend_cpu_set_abort_callback(backend.get(), aborts, nullptr);
        if (ggml_backend_graph_compute(backend.get(), graph) != GGML_STATUS_SUCCESS) {
            return {};
        }
        Floats values(ggml_nelements(result));
        ggml_backend_tensor_get(result, values.data(), 0, ggml_nbytes(result));
        return values;
    }

  private:
    static ggml_context * new_context() { return ggml_init({size_t{1} << 20, nullptr, true}); }

    ggml_tensor * add(ggml_context * context, ggml_type type, Shape shape, const Bytes & bytes) {
        return contents.emplace_back(ggml_new_tensor(context, type, 4, shape.data()), bytes).first;
    }

    std::mt19937 random{1};
    ggml_context_ptr weights;
    ggml_context_ptr others;
    std::array<ggml_backend_buffer_ptr, 2> buffers;
    std::vector<std::pair<ggml_tensor *, Bytes>> contents;
};
