// Holds each operation of the plug-in beside ggml's own result.   usage: operations PLUGIN
#include "graph.h"
#include "traits.h"

#include <thread>

namespace {

constexpr ggml_type F32 = GGML_TYPE_F32;
constexpr ggml_type F16 = GGML_TYPE_F16;

// Both sides round activations to 8 bits, each in its own way, and ggml rounds them to f16 for F16 weights.
constexpr double ROUNDED = 0.02;
constexpr double EXACT = 1e-5;
// The tolerance of an operation that must stay with ggml.
constexpr double LEFT = 0;

using Build = std::function<ggml_tensor *(Graph &)>;

struct Case {
    std::string name;
    double tolerance;
    Build build;
    // What ggml computes for comparison, if that is another graph.
    Build reference = nullptr;
};

ggml_tensor * ids(Graph & g, Shape shape, int32_t limit) {
    return g.given<int32_t>(GGML_TYPE_I32, shape, [=](int64_t i) { return static_cast<int32_t>((i * 7 + 3) % limit); });
}

Build product(ggml_type type, Shape w, Shape x) {
    return [=](Graph & g) {
        ggml_tensor * weights = g.weight(type, w);
        return ggml_mul_mat(*g, weights, g.input(F32, x));
    };
}

// As in llama.cpp, the ids are the first columns of a wider matrix.
Build experts(ggml_type type, int64_t count, int64_t used, int64_t rows_per_token) {
    return [=](Graph & g) {
        ggml_tensor * weights = g.weight(type, {256, 32, count, 1});
        const auto rotated = [=](int64_t i) { return static_cast<int32_t>((i + i / count) % count); };
        ggml_tensor * order = g.given<int32_t>(GGML_TYPE_I32, {count, 3, 1, 1}, rotated);
        ggml_tensor * chosen = ggml_view_2d(*g, order, used, 3, order->nb[1], 0);
        return ggml_mul_mat_id(*g, weights, g.input(F32, {256, rows_per_token, 3, 1}), chosen);
    };
}

void add_formats(std::vector<Case> & cases) {
    int formats = 0;
    for (int number = 0; number <= GGML_TYPE_Q2_0; number++) {
        const auto type = static_cast<ggml_type>(number);
        if (ggml_get_type_traits_cpu(type)->vec_dot == nullptr) {
            continue;
        }
        formats++;
        const std::string name = ggml_type_name(type);
        // Both sides round to the same bf16.
        const double tolerance = type == F32 || type == GGML_TYPE_BF16 ? EXACT : ROUNDED;
        cases.push_back({name + " by one row", tolerance, product(type, {512, 61, 1, 1}, {512, 1, 1, 1})});
        cases.push_back({name + " by many rows", tolerance, product(type, {256, 61, 1, 1}, {256, 11, 1, 1})});
        cases.push_back({name + " experts", tolerance, experts(type, 4, 2, 1)});
    }
    check(formats == 28, "ggml multiplies 28 formats, not " + std::to_string(formats));
}

void add_layouts(std::vector<Case> & cases, ggml_type type) {
    const auto add = [&](const char * name, const Build & build) {
        cases.push_back({std::string(ggml_type_name(type)) + " " + name, type == F32 ? EXACT : ROUNDED, build});
    };
    add("on several threads", product(type, {512, 256, 1, 1}, {512, 24, 1, 1}));
    add("of one row", product(type, {64, 1, 1, 1}, {64, 5, 1, 1}));
    add("broadcast over two axes", product(type, {64, 32, 1, 1}, {64, 3, 2, 2}));
    add("with grouped heads", product(type, {64, 32, 2, 1}, {64, 3, 6, 2}));
    add("grouped on two axes", product(type, {64, 32, 2, 2}, {64, 3, 4, 6}));
    add("grouped on the outer axis", product(type, {64, 32, 1, 2}, {64, 1, 3, 4}));
    add("experts with a row each", experts(type, 5, 3, 3));
    add("as the only expert", experts(type, 1, 1, 1));
    add("by permuted activations", [=](Graph & g) {
        ggml_tensor * weights = g.weight(type, {64, 32, 1, 1});
        return ggml_mul_mat(*g, weights, ggml_permute(*g, g.input(F32, {64, 3, 5, 2}), 0, 2, 1, 3));
    });
    add("permuted, as a cache is", [=](Graph & g) {
        ggml_tensor * keys = ggml_permute(*g, g.weight(type, {64, 2, 40, 1}), 0, 2, 1, 3);
        return ggml_mul_mat(*g, keys, ggml_permute(*g, g.input(F32, {64, 4, 3, 1}), 0, 2, 1, 3));
    });
    add("viewed in part", [=](Graph & g) {
        ggml_tensor * all = g.weight(type, {128, 64, 1, 1});
        ggml_tensor * part = ggml_view_2d(*g, all, 64, 20, all->nb[1], 3 * all->nb[1] + ggml_row_size(type, 32));
        return ggml_mul_mat(*g, part, g.input(F32, {64, 2, 1, 1}));
    });
}

void add_other_uses(std::vector<Case> & cases) {
    const auto square = [](Graph & g) { return g.weight(F32, {64, 64, 1, 1}); };
    cases.push_back({"a weight that is added", LEFT, [=](Graph & g) {
                         ggml_tensor * weights = square(g);
                         return ggml_add(*g, g.input(F32, {64, 64, 1, 1}), weights);
                     }});
    cases.push_back({"a view of a weight that is added", LEFT, [=](Graph & g) {
                         ggml_tensor * row = ggml_view_1d(*g, square(g), 64, sizeof(float) * 64 * 5);
                         return ggml_add(*g, g.input(F32, {64, 2, 1, 1}), row);
                     }});
    cases.push_back({"a weight as the activations", EXACT,
                     [=](Graph & g) { return ggml_mul_mat(*g, g.input(F32, {64, 8, 1, 1}), square(g)); }});
    cases.push_back({"a weight that is scaled in place", EXACT, [=](Graph & g) {
                         ggml_tensor * weights = square(g);
                         return ggml_mul_mat(*g, weights, ggml_scale_inplace(*g, weights, 3));
                     }});
    cases.push_back({"F16 activations", LEFT, [](Graph & g) {
                         ggml_tensor * weights = g.weight(F16, {64, 64, 1, 1});
                         return ggml_mul_mat(*g, weights, g.input(F16, {64, 2, 1, 1}));
                     }});
    cases.push_back({"a Hadamard transform", LEFT, [](Graph & g) {
                         ggml_tensor * result = product(F32, {64, 64, 1, 1}, {64, 2, 1, 1})(g);
                         ggml_mul_mat_set_hint(result, GGML_HINT_SRC0_IS_HADAMARD);
                         return result;
                     }});
    cases.push_back({"experts that share rows in pairs", LEFT, experts(GGML_TYPE_Q4_0, 5, 4, 2)});

    for (const ggml_type type : {GGML_TYPE_Q4_K, GGML_TYPE_BF16}) {
        const Build rounding = product(type, {256, 32, 1, 1}, {256, 3, 1, 1});
        cases.push_back({std::string(ggml_type_name(type)) + " by activations that must stay F32", EXACT,
                         [=](Graph & g) {
                             ggml_tensor * result = rounding(g);
                             ggml_prec_set_src(result, GGML_PREC_F32, 1);
                             return result;
                         },
                         [=](Graph & g) {
                             ggml_tensor * const * sources = rounding(g)->src;
                             return ggml_mul_mat(*g, ggml_cast(*g, sources[0], F32), sources[1]);
                         }});
    }

    // ggml gives zeros for an id of -1 only from version 1 on, so the reference multiplies by a row of zeros instead.
    const auto skipping = [](bool by_id) {
        return [=](Graph & g) {
            ggml_tensor * weights = g.weight(F32, {64, 32, 3, 1});
            const auto kept = [=](int64_t slot) { return by_id || slot != 2 ? 1.0F : 0.0F; };
            const auto id = [=](int64_t slot) { return by_id && slot == 2 ? -1 : static_cast<int32_t>(slot % 3); };
            ggml_tensor * x = ggml_mul(*g, g.input(F32, {64, 2, 2, 1}), g.given<float>(F32, {1, 2, 2, 1}, kept));
            return ggml_mul_mat_id(*g, weights, x, g.given<int32_t>(GGML_TYPE_I32, {2, 2, 1, 1}, id));
        };
    };
    cases.push_back({"a skipped expert", EXACT, skipping(true), skipping(false)});
}

struct Attention {
    ggml_type keys = F32;
    ggml_type values = F32;
    int64_t tokens = 5;
    int64_t streams = 1;
    int64_t length = 64;
    int64_t value_length = 64;
    int64_t mask_heads = 1;
    int64_t mask_streams = 1;
    float max_bias = 0;
    float soft_cap = 0;
    bool sinks = false;
    // Whether the mask only hides later positions.
    bool causal = false;

    // The operands lie as llama.cpp's do, with the heads inside the positions.
    ggml_tensor * operator()(Graph & g) const {
        constexpr int64_t positions = 150;
        constexpr int64_t heads = 6;
        const auto rows = [&](ggml_type type, Shape ne) { return ggml_permute(*g, g.input(type, ne), 0, 2, 1, 3); };
        const auto bias = [this](int64_t i) {
            const bool hidden = (!causal && i % 7 == 3) || i % positions > 135 + i / positions;
            const float seen = causal ? 0 : static_cast<float>(i % 11) * -0.5F;
            return ggml_fp32_to_fp16(hidden ? -INFINITY : seen);
        };
        ggml_tensor * q = rows(F32, {length, heads, tokens, streams});
        ggml_tensor * k = rows(keys, {length, 2, positions, streams});
        ggml_tensor * v = rows(values, {value_length, 2, positions, streams});
        const Shape mask_shape{positions, tokens + 3, mask_heads, mask_streams};
        ggml_tensor * mask = mask_heads > 0 ? g.given<ggml_fp16_t>(F16, mask_shape, bias) : nullptr;
        ggml_tensor * result = ggml_flash_attn_ext(*g, q, k, v, mask, 0.15F, max_bias, soft_cap);
        ggml_flash_attn_ext_add_sinks(result, sinks ? g.input(F32, {heads, 1, 1, 1}) : nullptr);
        return result;
    }
};

void add_attention(std::vector<Case> & cases) {
    const auto add = [&](const std::string & name, double tolerance, const std::function<void(Attention &)> & change) {
        Attention attention;
        change(attention);
        cases.push_back({"attention " + name, tolerance, attention});
    };
    for (const ggml_type type : {F16, GGML_TYPE_BF16, GGML_TYPE_Q8_0, GGML_TYPE_Q4_0, GGML_TYPE_Q4_1, GGML_TYPE_Q5_0,
                                 GGML_TYPE_Q5_1, GGML_TYPE_IQ4_NL}) {
        add(std::string("in ") + ggml_type_name(type), ROUNDED, [=](Attention & a) { a.keys = a.values = type; });
    }
    add("in two formats", ROUNDED, [](Attention & a) { a.keys = GGML_TYPE_Q8_0, a.values = F16; });
    add("of one token", EXACT, [](Attention & a) { a.tokens = 1; });
    add("of many tokens", EXACT, [](Attention & a) { a.tokens = 20; });
    add("with no mask", EXACT, [](Attention & a) { a.mask_heads = 0; });
    add("with a causal mask", EXACT, [](Attention & a) { a.causal = true; });
    add("with a causal mask and sinks for each stream", EXACT,
        [](Attention & a) { a.causal = a.sinks = true, a.streams = a.mask_streams = 2; });
    add("with other lengths", EXACT, [](Attention & a) { a.length = 72, a.value_length = 40; });
    add("with a mask for each stream", EXACT, [](Attention & a) { a.streams = a.mask_streams = 3; });
    add("with masks that streams share", EXACT, [](Attention & a) { a.streams = 4, a.mask_streams = 2; });
    add("with ALiBi", EXACT, [](Attention & a) { a.max_bias = 8; });
    add("with a soft cap", EXACT, [](Attention & a) { a.soft_cap = 1.5; });
    add("with sinks", EXACT, [](Attention & a) { a.sinks = true; });
    add("with a mask for each head", LEFT, [](Attention & a) { a.mask_heads = 6; });
}

// ggml 1.0 can give each stream a list of its positions in one cache. The reference has those rows looked up instead.
Build listed_attention(bool by_list, int32_t step) {
    return [=](Graph & g) {
        constexpr int64_t listed = 160;
        const auto is_padding = [=](int64_t i) { return i % listed >= 140 || (step > 1 && i % listed == 9); };
        const auto position = [=](int64_t i) {
            return by_list && is_padding(i) ? -1 : static_cast<int32_t>((i * step + 5) % 330);
        };
        const auto bias = [=](int64_t i) { return ggml_fp32_to_fp16(is_padding(i) ? -INFINITY : 0); };
        ggml_tensor * lists = g.given<int32_t>(GGML_TYPE_I32, {listed, 2, 1, 1}, position);
        const auto cache = [&](int64_t length) {
            ggml_tensor * rows = g.input(F32, {2 * length, 330, 1, 1});
            if (!by_list) {
                rows = ggml_get_rows(*g, rows, ggml_reshape_1d(*g, lists, 2 * listed));
                return ggml_permute(*g, ggml_reshape_4d(*g, rows, length, 2, listed, 2), 0, 2, 1, 3);
            }
            return ggml_permute(*g, ggml_reshape_3d(*g, rows, length, 2, 330), 0, 2, 1, 3);
        };
        const std::array<ggml_tensor *, 4> sources{g.input(F32, {32, 3, 4, 2}), cache(32), cache(16),
                                                   g.given<ggml_fp16_t>(F16, {listed, 3, 1, 2}, bias)};
        // This version's function would refuse one cache for two streams.
        const auto stand_in = [&](int64_t length) { return ggml_new_tensor_4d(*g, F32, length, listed, 2, 2); };
        ggml_tensor * result = ggml_flash_attn_ext(*g, sources[0], stand_in(32), stand_in(16), sources[3], 0.2F, 0, 0);
        std::copy(sources.begin(), sources.end(), result->src);
        result->src[5] = by_list ? lists : nullptr;
        return result;
    };
}

// One layer of a Llama with tied embeddings, which gives the logits of the first `tokens` of one text.
Build small_model(int64_t tokens) {
    return [=](Graph & g) {
        const auto times = [&](int64_t n, ggml_tensor * x) {
            return ggml_scale(*g, ggml_mul_mat(*g, g.weight(GGML_TYPE_Q4_0, {x->ne[0], n, 1, 1}), x), 0.02F);
        };
        const auto causal = [=](int64_t i) { return ggml_fp32_to_fp16(i % tokens > i / tokens ? -INFINITY : 0); };
        ggml_tensor * places = g.given<int32_t>(GGML_TYPE_I32, {tokens, 1, 1, 1}, [](int64_t i) { return i; });
        ggml_tensor * embeddings = g.weight(GGML_TYPE_Q8_0, {128, 96, 1, 1});
        ggml_tensor * x = ggml_rms_norm(*g, ggml_get_rows(*g, embeddings, ids(g, {tokens, 1, 1, 1}, 96)), 1e-5F);
        const auto heads = [&](int64_t count, ggml_type type) {
            ggml_tensor * rows = ggml_reshape_3d(*g, times(32 * count, x), 32, count, tokens);
            return ggml_permute(*g, ggml_cast(*g, ggml_rope(*g, rows, places, 32, 0), type), 0, 2, 1, 3);
        };
        const std::array<ggml_tensor *, 4> operands{heads(4, F32), heads(2, F16), heads(2, F16),
                                                    g.given<ggml_fp16_t>(F16, {tokens, tokens, 1, 1}, causal)};
        ggml_tensor * mixed = ggml_flash_attn_ext(*g, operands[0], operands[1], operands[2], operands[3], 0.18F, 0, 0);
        x = ggml_add(*g, x, times(128, ggml_reshape_2d(*g, mixed, 128, tokens)));
        x = ggml_add(*g, x, times(128, ggml_swiglu(*g, times(320, ggml_rms_norm(*g, x, 1e-5F)))));
        return ggml_mul_mat(*g, embeddings, x);
    };
}

ggml_backend_buffer_type_t first_extra_buffer_type() {
    return ggml_backend_cpu_get_extra_buffer_types().at(0);
}

bool is_taken(const ggml_tensor * op) {
    size_t size = 0;
    auto * extension = static_cast<ggml::cpu::extra_buffer_type *>(first_extra_buffer_type()->context);
    return extension->get_tensor_traits(op)->work_size(1, op, size);
}

Floats compute(const Build & build, ggml_backend_buffer_type_t for_weights, int threads, bool * taken = nullptr) {
    Graph g;
    ggml_tensor * result = build(g);
    g.load(for_weights);
    Floats values = g.compute(result, threads);
    if (taken != nullptr) {
        *taken = is_taken(result);
    }
    return values;
}

void check_rows_and_bytes_of_prepared_weights(ggml_type type) {
    Graph g;
    ggml_tensor * table = g.weight(type, {256, 61, 1, 1});
    ggml_tensor * rows = ggml_get_rows(*g, table, ids(g, {9, 1, 1, 1}, 61));
    g.load(first_extra_buffer_type());
    Graph plain;
    ggml_tensor * original = plain.weight(type, {256, 61, 1, 1});
    ggml_tensor * expected = ggml_get_rows(*plain, original, ids(plain, {9, 1, 1, 1}, 61));
    plain.load(ggml_backend_cpu_buffer_type());

    const std::string name = ggml_type_name(type);
    check(is_taken(rows) && !is_taken(expected), name + ": only rows of prepared weights are taken");
    check(same_bits(plain.compute(expected, 2), g.compute(rows, 2)), name + ": rows are ggml's");
    Bytes part(ggml_nbytes(table) - 12);
    ggml_backend_tensor_get(table, part.data(), 7, part.size());
    check(std::equal(part.begin(), part.end(), static_cast<uint8_t *>(original->data) + 7), name + ": bytes come back");
    for (ggml_tensor * each : {table, original}) {
        ggml_backend_tensor_memset(each, 0, 3 * table->nb[1], table->nb[1]);
        ggml_backend_tensor_set(each, original->data, 10 * table->nb[1], table->nb[1]);
    }
    check(same_bits(plain.compute(expected, 2), g.compute(rows, 2)), name + ": later writes are seen");
}

void check_small_model() {
    const Floats all = compute(small_model(19), first_extra_buffer_type(), 2);
    std::array<Floats, 3> parts;
    std::vector<std::thread> contexts;
    for (size_t i = 0; i < parts.size(); i++) {
        const Build model = small_model(static_cast<int64_t>(1 + 4 * i));
        contexts.emplace_back([&, i, model] { parts[i] = compute(model, first_extra_buffer_type(), 2); });
    }
    for (size_t i = 0; i < parts.size(); i++) {
        contexts[i].join();
        const Floats start(all.data(), all.data() + 96 * (1 + 4 * i));
        check(same_bits(start, parts[i]), "logits do not depend on the batch, or on other contexts");
    }
    Graph g;
    ggml_tensor * logits = small_model(19)(g);
    g.load(first_extra_buffer_type());
    static int nodes = 0;
    check(g.compute(logits, 2, [](void *) { return ++nodes == 3; }).empty(), "a graph can be aborted");
    check(same_bits(all, g.compute(logits, 2)), "a graph runs again after it was aborted");
}

}  // namespace

int main(int argc, char ** argv) {
    ggml_cpu_init();
    std::vector<Case> cases{{"a small model", ROUNDED, small_model(19)}};
    add_formats(cases);
    add_layouts(cases, F32);
    add_layouts(cases, GGML_TYPE_Q5_0);
    add_other_uses(cases);
    add_attention(cases);
    cases.push_back({"attention to listed neighbours", EXACT, listed_attention(true, 1), listed_attention(false, 1)});
    cases.push_back({"attention to a scattered list", EXACT, listed_attention(true, 7), listed_attention(false, 7)});

    std::vector<Floats> expected(cases.size());
    std::transform(cases.begin(), cases.end(), expected.begin(), [](const Case & each) {
        return compute(each.reference ? each.reference : each.build, ggml_backend_cpu_buffer_type(), 1);
    });
    ggml_backend_reg_t backend = argc == 2 ? start_plugin(argv[1]) : nullptr;
    if (backend == nullptr) {
        return EXIT_FAILURE;
    }
    check(start_plugin(argv[1]) == backend, "starting it again does nothing");
    check(ggml_backend_reg_dev_count(backend) == 0, "it adds no device");

    for (size_t i = 0; i < cases.size(); i++) {
        const Case & each = cases[i];
        bool taken = false;
        const Floats prepared = compute(each.build, first_extra_buffer_type(), 3, &taken);
        check(taken == (each.tolerance != LEFT), each.name + (taken ? " is left" : " is taken"));
        check_close(expected[i], prepared, each.tolerance, each.name);
        const Floats in_place = compute(each.build, ggml_backend_cpu_buffer_type(), 1);
        check(same_bits(in_place, prepared), each.name + " has the same bits in place and on one thread");
    }
    for (const ggml_type type : {F16, GGML_TYPE_Q8_0, GGML_TYPE_Q6_K}) {
        check_rows_and_bytes_of_prepared_weights(type);
    }
    check_small_model();
    return verdict();
}
