//! The convolution and the recurrences, among the nodes that llama.cpp puts around them.

use kernel_dispatch::Format;

use crate::ggml::{Backends, Pointer};
use crate::graph::{Graph, data};
use crate::process::{Said, both_ways};

const FLOAT: usize = size_of::<f32>();

/// A cache has this many rows. The two sequences write the second and the third, and start from the listed ones.
const ROWS: i64 = 4;
const LISTS: [[i64; 2]; 3] = [[1, 2], [2, 1], [0, 0]];

fn floats(tensor: Pointer) -> Vec<f32> {
    bytemuck::cast_slice(data(tensor)).to_vec()
}

fn view(g: &Graph, tensor: Pointer, len: i64, first: i64) -> Pointer {
    call!(ggml_view_1d(g.context, tensor, len, first as usize * FLOAT) -> Pointer)
}

/// Stands for the rest of a model, whose results take the memory of earlier ones.
fn rest(g: &Graph, values: Pointer) -> Pointer {
    let copy = |values| call!(ggml_cont(g.context, values) -> Pointer);
    (0..3).fold(copy(values), |all, _| copy(call!(ggml_concat(g.context, all, all, 0) -> Pointer)))
}

fn convolutions() -> Said {
    both_ways(|| {
        let backends = Backends::new();
        for tokens in [1i64, 2, 37] {
            backends.check_fusing(&format!("{tokens} tokens"), |backend, node| {
                let (g, channels) = (Graph::new(), 150i64);
                let [cache, x, weights, bias] = [&[3, channels, 2][..], &[channels, tokens, 2], &[4, channels], &[channels]].map(|lengths| g.buffered(lengths));
                let results = g.scheduled(backend, || {
                    let [state, x] = [cache, x].map(|stored| call!(ggml_cont(g.context, stored) -> Pointer));
                    let joined = node(call!(ggml_concat(g.context, state, call!(ggml_transpose(g.context, x) -> Pointer), 0) -> Pointer));
                    let row = (tokens as usize + 3) * FLOAT;
                    let last = call!(ggml_view_3d(g.context, joined, 3i64, channels, 2i64, row, row * channels as usize, row - 3 * FLOAT) -> Pointer);
                    let sums = node(call!(ggml_ssm_conv(g.context, joined, weights) -> Pointer));
                    let biased = node(call!(ggml_add(g.context, sums, bias) -> Pointer));
                    vec![call!(ggml_cpy(g.context, last, cache) -> Pointer), rest(&g, call!(ggml_silu(g.context, biased) -> Pointer))]
                });
                assert_eq!(results[0], floats(cache));
                results
            });
        }
    })
}

#[test]
#[ignore = "needs llama.cpp"]
fn a_convolution_is_fused_with_its_bias_and_activation() {
    convolutions().has("took SSM_CONV\n").has("took SSM_CONV as one of").lacks("ggml computes the rest");
}

/// An older ggml does not let a backend reorder its graph.
#[test]
#[ignore = "needs llama.cpp with ggml 0.29 or later"]
fn in_a_recent_ggml_a_convolution_is_also_fused_with_its_concatenation_and_its_state() {
    convolutions().has("took SSM_CONV as one of 5 nodes");
}

#[test]
#[ignore = "needs llama.cpp"]
fn the_scan_updates_its_state_from_any_rows_of_the_cache() {
    let said = both_ways(|| {
        let backends = Backends::new();
        for list in LISTS {
            backends.check_fusing(&format!("rows {list:?}"), |backend, node| {
                let (g, row, outputs) = (Graph::new(), 32 * 5 * 4, 5 * 4 * 3 * 2);
                let [cache, x, steps, b, c] = [&[32, 5, 4, ROWS][..], &[5, 4, 3, 2], &[4, 3, 2], &[32, 2, 3, 2], &[32, 2, 3, 2]].map(|lengths| g.buffered(lengths));
                let a = g.in_buffer(g.values(Format::F32, &[1, 4], |head| -0.3 * (head + 1) as f32));
                let ids = g.in_buffer(g.indices(&[2], |sequence| list[sequence as usize]));
                let mut results = g.scheduled(backend, || {
                    let both = node(call!(ggml_ssm_scan(g.context, cache, x, steps, a, b, c, ids, 1i64) -> Pointer));
                    let stored = call!(ggml_cpy(g.context, view(&g, both, 2 * row, outputs), view(&g, cache, 2 * row, row)) -> Pointer);
                    vec![stored, rest(&g, view(&g, both, outputs, 0))]
                });
                results.push(floats(cache));
                results
            });
        }
    });
    said.has("took SSM_SCAN\n").has("took SSM_SCAN with its state where it lies").lacks("ggml computes the rest");
}

#[test]
#[ignore = "needs llama.cpp with ggml 0.29 or later"]
fn in_a_recent_ggml_the_delta_rule_updates_its_state_from_any_rows_of_the_cache() {
    let said = both_ways(|| {
        let backends = Backends::new();
        for (list, gates) in LISTS.into_iter().zip([1, 16, 1]) {
            backends.check_fusing(&format!("rows {list:?}"), |backend, node| {
                let (g, row, outputs) = (Graph::new(), 16 * 16 * 4, 16 * 4 * 3 * 2);
                let [cache, q, k, v] = [&[row, ROWS][..], &[16, 2, 3, 2], &[16, 2, 3, 2], &[16, 4, 3, 2]].map(|lengths| g.buffered(lengths));
                let spread = |len, size: f32| g.in_buffer(g.values(Format::F32, &[len, 4, 3, 2], |at| size * (at % 7 + 1) as f32));
                let (gates, strengths) = (spread(gates, -0.1), spread(1, 0.01));
                let ids = g.in_buffer(g.indices(&[2], |sequence| list[sequence as usize]));
                let mut results = g.scheduled(backend, || {
                    let fetched = node(call!(ggml_get_rows(g.context, cache, ids) -> Pointer));
                    let state = call!(ggml_reshape_4d(g.context, fetched, 16i64, 16i64, 4i64, 2i64) -> Pointer);
                    let both = node(call!(ggml_gated_delta_net(g.context, q, k, v, gates, strengths, state, 1i64) -> Pointer));
                    let stored = call!(ggml_cpy(g.context, view(&g, both, 2 * row, outputs), view(&g, cache, 2 * row, row)) -> Pointer);
                    vec![stored, rest(&g, view(&g, both, outputs, 0))]
                });
                results.push(floats(cache));
                results
            });
        }
    });
    said.has("took GATED_DELTA_NET\n")
        .has("took GATED_DELTA_NET with its state where it lies")
        .lacks("ggml computes the rest");
}
