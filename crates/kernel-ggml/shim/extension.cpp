// An extra buffer type of ggml's CPU backend, through which ggml offers every operation. This file translates ggml's
// structs, and the Rust side decides.
#include "boundary.h"
#include "host.h"

#include <cstring>
#include <stdexcept>

// ggml defines these in a library that this one is not linked to.
ggml::cpu::tensor_traits::~tensor_traits() = default;
ggml::cpu::extra_buffer_type::~extra_buffer_type() = default;

namespace {

using boundary::Kind;

constexpr size_t ALIGNMENT = 64;

// Written once, before ggml can call anything here.
Host host;
boundary::Callbacks rust;
ggml_backend_buffer_type buffer_type;

// Null for a view, and for a tensor in any other buffer.
const boundary::Weight * weight_of(const ggml_tensor * tensor) {
    const bool ours = tensor->buffer != nullptr && tensor->buffer->buft == &buffer_type && tensor->view_src == nullptr;
    return ours ? static_cast<const boundary::Weight *>(tensor->extra) : nullptr;
}

const ggml_tensor * owner_of(const ggml_tensor * tensor) {
    return tensor->view_src != nullptr ? tensor->view_src : tensor;
}

boundary::Tensor describe(const ggml_tensor * tensor) {
    boundary::Tensor described{};
    if (tensor != nullptr) {
        described = {true, static_cast<uint32_t>(tensor->type), {}, {}, tensor->data, weight_of(tensor), tensor->name};
        for (size_t axis = 0; axis < GGML_MAX_DIMS; axis++) {
            described.lengths[axis] = static_cast<size_t>(tensor->ne[axis]);
            described.strides[axis] = tensor->nb[axis];
        }
    }
    return described;
}

Kind kind_of(const ggml_tensor * op) {
    switch (op->op) {
        case GGML_OP_MUL_MAT: return Kind::Product;
        case GGML_OP_MUL_MAT_ID: return Kind::IndexedProduct;
        case GGML_OP_GET_ROWS: return Kind::Rows;
        case GGML_OP_FLASH_ATTN_EXT: return Kind::Attention;
        default: return Kind::Other;
    }
}

// The places of the parameters are those of ggml_mul_mat_set_hint, ggml_prec_set_src and ggml_flash_attn_ext.
boundary::Node describe_node(const ggml_tensor * op) {
    boundary::Node node{};
    node.kind = kind_of(op);
    node.name = host.op_name(op->op);
    node.output = describe(op);
    for (size_t index = 0; index < GGML_MAX_SRC; index++) {
        if (index < node.sources.size()) {
            node.sources[index] = describe(op->src[index]);
        } else if (op->src[index] != nullptr) {
            node.more_sources = true;
        }
    }
    if (node.kind == Kind::Attention) {
        std::memcpy(&node.scale, &op->op_params[0], sizeof(float));
        std::memcpy(&node.max_bias, &op->op_params[1], sizeof(float));
        std::memcpy(&node.soft_cap, &op->op_params[2], sizeof(float));
    } else if (node.kind == Kind::Product || node.kind == Kind::IndexedProduct) {
        node.hinted = op->op_params[1] != 0;
#ifdef HAS_SOURCE_PRECISION
        node.keeps_activations = op->op_params[3] != GGML_PREC_UNDEFINED && op->op_params[3] < GGML_PREC_Q8;
#endif
    }
    return node;
}

// Points one of our weights, or a view of one, at bytes that ggml's own code can use.
void expose(ggml_tensor * tensor) {
    if (const boundary::Weight * weight = weight_of(owner_of(tensor))) {
        void * data = static_cast<char *>(rust.weight_in_file_order(weight)) + tensor->view_offs;
        // Contexts share weights, so this is written only once.
        if (tensor->data != data) {
            tensor->data = data;
        }
    }
}

class Extension final : public ggml::cpu::extra_buffer_type, public ggml::cpu::tensor_traits {
  public:
    // llama.cpp asks where a weight belongs with a nameless operation on an empty buffer. Any operation of a real
    // graph can run, by `expose` if need be.
    bool supports_op(ggml_backend_dev_t /*device*/, const ggml_tensor * op) override {
        for (size_t index = 0; index < GGML_MAX_SRC && op->name[0] == '\0'; index++) {
            const ggml_backend_buffer * buffer = op->src[index] != nullptr ? op->src[index]->buffer : nullptr;
            if (buffer != nullptr && buffer->buft == &buffer_type && buffer->size == 0) {
                const boundary::Node node = describe_node(op);
                return rust.places(&node, index);
            }
        }
        return true;
    }

    ggml::cpu::tensor_traits * get_tensor_traits(const ggml_tensor * /*op*/) override { return this; }

    // ggml calls this for every node of a graph, on one thread, before it computes any.
    bool work_size(int /*threads*/, const ggml_tensor * op, size_t & size) override {
        if (ggml_op_is_empty(op->op)) {
            return false;
        }
        bool taken = false;
        if (kind_of(op) != Kind::Other || rust.reports) {
            const boundary::Node node = describe_node(op);
            taken = rust.plan(&node);
        }
        for (ggml_tensor * source : op->src) {
            if (source != nullptr && (!taken || source->view_src != nullptr)) {
                expose(source);
            }
        }
        expose(const_cast<ggml_tensor *>(op));
        size = 0;
        return taken;
    }

    bool compute_forward(ggml_compute_params * params, ggml_tensor * op) override {
        if (kind_of(op) == Kind::Other) {
            return false;
        }
        const boundary::Node node = describe_node(op);
        const boundary::Thread thread{static_cast<size_t>(params->ith), static_cast<size_t>(params->nth),
                                      params->threadpool};
        return rust.compute(&node, &thread);
    }
};

boundary::Arena * arena_of(ggml_backend_buffer_t buffer) {
    return static_cast<boundary::Arena *>(buffer->context);
}

ggml_backend_buffer_i buffer_interface() {
    ggml_backend_buffer_i calls{};
    calls.free_buffer = [](ggml_backend_buffer_t buffer) { rust.arena_free(arena_of(buffer)); };
    calls.get_base = [](ggml_backend_buffer_t buffer) { return rust.arena_base(arena_of(buffer)); };
    calls.clear = [](ggml_backend_buffer_t buffer, uint8_t value) { rust.arena_clear(arena_of(buffer), value); };
    calls.init_tensor = [](ggml_backend_buffer_t buffer, ggml_tensor * tensor) {
        if (tensor->view_src == nullptr) {
            const boundary::Tensor described = describe(tensor);
            const boundary::Weight * weight = rust.weight_new(arena_of(buffer), &described, host.nbytes(tensor));
            tensor->extra = const_cast<boundary::Weight *>(weight);
        }
        return GGML_STATUS_SUCCESS;
    };
    calls.set_tensor = [](ggml_backend_buffer_t, ggml_tensor * tensor, const void * data, size_t offset, size_t size) {
        rust.weight_write(weight_of(owner_of(tensor)), data, tensor->view_offs + offset, size);
    };
    calls.get_tensor = [](ggml_backend_buffer_t, const ggml_tensor * tensor, void * data, size_t offset, size_t size) {
        rust.weight_read(weight_of(owner_of(tensor)), data, tensor->view_offs + offset, size);
    };
    calls.memset_tensor = [](ggml_backend_buffer_t, ggml_tensor * tensor, uint8_t value, size_t offset, size_t size) {
        expose(tensor);
        std::memset(static_cast<char *>(tensor->data) + offset, value, size);
    };
    return calls;
}

ggml_backend_buffer_type_i buffer_type_interface() {
    ggml_backend_buffer_type_i calls{};
    calls.get_name = [](ggml_backend_buffer_type_t) { return "CPU_KERNELS"; };
    calls.get_alignment = [](ggml_backend_buffer_type_t) { return ALIGNMENT; };
    calls.get_alloc_size = [](ggml_backend_buffer_type_t, const ggml_tensor * tensor) {
        const boundary::Tensor described = describe(tensor);
        const size_t bytes = host.nbytes(tensor);
        return tensor->op == GGML_OP_NONE ? rust.weight_size(&described, bytes) : bytes;
    };
    calls.alloc_buffer = [](ggml_backend_buffer_type_t type, size_t size) {
        boundary::Arena * arena = rust.arena_new(size);
        return arena != nullptr ? host.buffer_init(type, buffer_interface(), arena, size) : nullptr;
    };
    return calls;
}

void install(const boundary::Callbacks & callbacks) {
    host = find_host();
    rust = callbacks;
    // It is never destroyed, since ggml may still compute while the process exits.
    static ggml::cpu::extra_buffer_type * const extension = new Extension;
    buffer_type.iface = buffer_type_interface();
    buffer_type.device = host.cpu;
    buffer_type.context = extension;
    if (host.buffer_type_device(&buffer_type) != host.cpu) {
        throw_mismatch("buffer types");
    }

    // ggml's own types go, or they would take the weights that stay in the mapping. ggml copies the list when it is
    // first asked for it, and models that were loaded by then need the old one.
    std::vector<ggml_backend_buffer_type_t> types{&buffer_type};
    types.swap(host.extra_buffer_types());
    if (*host.offered_buffer_types(host.cpu) != &buffer_type) {
        types.swap(host.extra_buffer_types());
        throw std::runtime_error("ggml has already listed its buffer types; load the plug-in before any model");
    }
}

}  // namespace

void * kernel_ggml_registry() noexcept {
    static ggml_backend_reg registry = [] {
        ggml_backend_reg empty{};
        empty.api_version = GGML_BACKEND_API_VERSION;
        empty.iface.get_name = [](ggml_backend_reg_t) { return "kernel-ggml"; };
        empty.iface.get_device_count = [](ggml_backend_reg_t) { return size_t{0}; };
        return empty;
    }();
    return &registry;
}

const char * kernel_ggml_install(const boundary::Callbacks * callbacks) noexcept {
    static std::string reason;
    try {
        install(*callbacks);
        return nullptr;
    } catch (const std::exception & error) {
        reason = error.what();
        return reason.c_str();
    }
}
