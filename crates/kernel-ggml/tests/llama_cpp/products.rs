//! `MUL_MAT`, `MUL_MAT_ID` and `GET_ROWS`, beside ggml's own results.

use kernel_dispatch::Format;

use crate::ggml::{self, Backends, Pointer};
use crate::graph::{EXACT, Graph, ROUNDED, distance};
use crate::process::{REPORT, alone, both_ways};

const F32: Format = Format::F32;

fn product(g: &Graph, format: Format, weights: &[i64], activations: &[i64]) -> Pointer {
    g.product(g.weights(format, weights), g.normal(F32, activations))
}

/// As in llama.cpp, the ids are the first columns of a wider matrix.
fn experts(g: &Graph, format: Format, count: i64, used: i64, rows: i64) -> Pointer {
    let order = g.indices(&[count, 3], |index| (index + index / count) % count);
    let chosen = call!(ggml_view_2d(g.context, order, used, 3i64, 4 * count as usize, 0usize) -> Pointer);
    call!(ggml_mul_mat_id(g.context, g.weights(format, &[256, 32, count]), g.normal(F32, &[256, rows, 3]), chosen) -> Pointer)
}

/// ggml does not say how many types it has, but each version's quantisers are exported.
fn is_in_this_ggml(format: &Format) -> bool {
    let name = format.name().to_lowercase().replace("_k", "_K");
    format.gguf_type() <= Format::MXFP4.gguf_type() || ggml::symbol(&format!("dequantize_row_{name}")).is_some()
}

#[test]
#[ignore = "needs llama.cpp"]
fn every_format_is_taken_and_near_ggml() {
    let said = both_ways(|| {
        let backends = Backends::new();
        for format in Format::ALL.iter().copied().filter(is_in_this_ggml) {
            // Both sides round to the same bf16.
            let tolerance = if [F32, Format::BF16].contains(&format) { EXACT } else { ROUNDED };
            backends.check(format.name(), tolerance, |g| product(g, format, &[512, 61], &[512, 1]));
            backends.check(format.name(), tolerance, |g| product(g, format, &[256, 61], &[256, 11]));
            backends.check(format.name(), tolerance, |g| experts(g, format, 4, 2, 1));
            backends.check(format.name(), EXACT, |g| {
                call!(ggml_get_rows(g.context, g.weights(format, &[256, 61]), g.indices(&[40], |i| i * 7 % 61)) -> Pointer)
            });
        }
    });
    said.lacks("left ").has("took MUL_MAT of prepared Q4_K by F32").has("took MUL_MAT_ID of prepared MXFP4 by F32");
    said.has("took GET_ROWS of IQ1_M").has(" s in MUL_MAT\n").has(" s preparing weights\n");
}

#[test]
#[ignore = "needs llama.cpp"]
fn broadcasts_views_and_permutations_are_taken() {
    let said = both_ways(|| {
        let backends = Backends::new();
        for (format, tolerance) in [(F32, EXACT), (Format::F16, ROUNDED), (Format::Q8_0, ROUNDED)] {
            let check =
                |name, build: &dyn Fn(&Graph) -> Pointer| backends.check(&format!("{format} {name}"), tolerance, build);
            check("on several threads", &|g| product(g, format, &[512, 256], &[512, 24]));
            check("of one row", &|g| product(g, format, &[64, 1], &[64, 5]));
            check("broadcast over two axes", &|g| product(g, format, &[64, 32], &[64, 3, 2, 2]));
            check("with grouped heads", &|g| product(g, format, &[64, 32, 2], &[64, 3, 6, 2]));
            check("grouped on two axes", &|g| product(g, format, &[64, 32, 2, 2], &[64, 3, 4, 6]));
            check("grouped on the outer axis", &|g| product(g, format, &[64, 32, 1, 2], &[64, 1, 3, 4]));
            check("experts with a row each", &|g| experts(g, format, 5, 3, 3));
            check("as the only expert", &|g| experts(g, format, 1, 1, 1));
            check("by permuted activations", &|g| {
                g.product(g.weights(format, &[64, 32]), g.permuted(g.normal(F32, &[64, 3, 5, 2])))
            });
            check("permuted, as a cache is", &|g| {
                g.product(g.permuted(g.weights(format, &[64, 2, 40])), g.permuted(g.normal(F32, &[64, 4, 3])))
            });
            check("viewed in part", &|g| {
                let (all, row) = (g.weights(format, &[128, 64]), format.row_bytes(128).unwrap());
                let part = call!(ggml_view_2d(g.context, all, 64i64, 20i64, row, 3 * row + row / 4) -> Pointer);
                g.product(part, g.normal(F32, &[64, 2]))
            });
        }
        backends.check("F16 activations", EXACT, |g| {
            g.product(g.input(Format::F16, &[64, 40]), g.normal(Format::F16, &[64, 9]))
        });
    });
    said.lacks("left ").has("took MUL_MAT of F16 by F16");
}

#[test]
#[ignore = "needs llama.cpp"]
fn what_the_plugin_does_not_know_gets_ggmls_own_bits() {
    // Offsets in `ggml_tensor`.
    let (last_parameter, flags, fourth_source) = (144, 148, 176);
    let said = both_ways(|| {
        let backends = Backends::new();
        for offset in [last_parameter, flags + 1, fourth_source] {
            backends.check("a product with something unknown", 0.0, |g| {
                let node = product(g, Format::Q4_0, &[64, 32], &[64, 3]);
                let value =
                    if offset == fourth_source { g.normal(F32, &[1]).addr().to_ne_bytes().to_vec() } else { vec![1] };
                // SAFETY: the bytes lie in the tensor.
                unsafe { node.cast::<u8>().add(offset).copy_from(value.as_ptr(), value.len()) };
                node
            });
        }
        backends.check("experts that share rows in pairs", 0.0, |g| experts(g, Format::Q4_0, 5, 4, 2));
    });
    said.lacks("took ").has("left MUL_MAT_ID: a token has neither").has(" s in MUL_MAT, by ggml\n");
    for what in ["a parameter", "a flag", "an operand"] {
        said.has(&format!("left MUL_MAT: it has {what} that the plug-in does not know"));
    }
}

#[test]
#[ignore = "needs llama.cpp"]
fn a_skipped_expert_gives_zeros_and_one_out_of_range_fails_the_graph() {
    let said = alone(&[REPORT], || {
        let (backends, g) = (Backends::new(), Graph::new());
        let (weights, x) = (g.weights(F32, &[64, 32, 3]), g.normal(F32, &[64, 2, 2]));
        let with_third = |id| {
            let ids = g.indices(&[2, 2], |slot| if slot == 2 { id } else { slot % 3 });
            g.build(&[call!(ggml_mul_mat_id(g.context, weights, x, ids) -> Pointer)])
        };
        let mut expected = with_third(2).compute(backends.stock);
        expected[64..96].fill(0.0);
        assert!(distance(&expected, &with_third(-1).compute(backends.ours)) < EXACT);
        let (one_row, ids) = (g.normal(F32, &[64, 1, 2]), [[1, 1], [-1, 1], [-1, -1]]);
        let [all, second, none] = ids.map(|ids| {
            let ids = g.indices(&[2, 2], |slot| ids[slot as usize % 2]);
            g.build(&[call!(ggml_mul_mat_id(g.context, weights, one_row, ids) -> Pointer)]).compute(backends.ours)
        });
        assert_eq!((second, none), ([&[0.0; 32], &all[..32], &[0.0; 32], &all[96..]].concat(), vec![0.0; 128]));
        assert_eq!(with_third(3).status(backends.ours), -1);
    });
    said.has("MUL_MAT_ID failed: ").has("3 is out of range");
}

#[test]
#[ignore = "needs llama.cpp with ggml 0.29 or later"]
fn in_a_recent_ggml_activations_that_must_stay_f32_are_not_rounded() {
    both_ways(|| {
        let (backends, g) = (Backends::new(), Graph::new());
        for format in [Format::Q4_K, Format::BF16] {
            let (weights, x) = (g.weights(format, &[256, 32]), g.normal(F32, &[256, 3]));
            let decoded = call!(ggml_get_rows(g.context, weights, g.indices(&[32], |row| row)) -> Pointer);
            let expected = g.build(&[g.product(decoded, x)]).compute(backends.stock);
            let [rounded, kept] = [g.product(weights, x), g.product(weights, x)];
            assert!(call!(ggml_prec_set_src(kept, 10, 1) -> bool));
            assert!(distance(&expected, &g.build(&[rounded, kept]).compute(backends.ours)) < EXACT);
        }
    });
}
