//! Operations on rows, alone and fused.

use kernel_dispatch::Format;

use crate::ggml::{Backends, NULL, Pointer};
use crate::graph::{EXACT, Graph, data};
use crate::process::both_ways;

const F32: Format = Format::F32;

/// ggml looks its GELUs up in tables of f16.
const TABLED: f64 = 1e-3;

#[test]
#[ignore = "needs llama.cpp"]
fn each_operation_on_rows_is_near_ggmls() {
    let said = both_ways(|| {
        let backends = Backends::new();
        let rows = |g: &Graph| g.normal(F32, &[74, 5, 3, 2]);
        macro_rules! check {
            ($tolerance:expr, $name:ident($g:ident $(, $argument:expr)*)) => {
                backends.check(stringify!($name), $tolerance, |$g| call!($name($g.context, rows($g) $(, $argument)*) -> Pointer))
            };
        }
        check!(0.0, ggml_add(g, g.normal(F32, &[74, 1, 3])));
        check!(0.0, ggml_mul(g, g.permuted(g.normal(F32, &[1, 3, 5]))));
        // The oldest ggml mixes up the factor and the bias in its vector loop, which rows this short do not enter.
        backends.check(
            "a scale with a bias",
            EXACT,
            |g| call!(ggml_scale_bias(g.context, g.normal(F32, &[7, 5, 3]), 0.3f32, -2f32) -> Pointer),
        );
        check!(EXACT, ggml_rms_norm(g, 0.1f32));
        check!(EXACT, ggml_norm(g, 0.1f32));
        check!(EXACT, ggml_l2_norm(g, 0.1f32));
        check!(EXACT, ggml_sum_rows(g));
        check!(EXACT, ggml_silu(g));
        check!(EXACT, ggml_sigmoid(g));
        check!(EXACT, ggml_tanh(g));
        check!(EXACT, ggml_exp(g));
        check!(EXACT, ggml_gelu_erf(g));
        check!(TABLED, ggml_gelu(g));
        check!(TABLED, ggml_gelu_quick(g));
        check!(EXACT, ggml_swiglu_swapped(g));
        check!(TABLED, ggml_geglu(g));
        check!(0.0, ggml_reglu_split(g, rows(g)));
        check!(EXACT, ggml_swiglu_oai(g, rows(g), 1.702f32, 1f32));
        check!(EXACT, ggml_soft_max_ext(g, g.normal(F32, &[74, 8, 1, 2]), 0.5f32, 0f32));

        let g = Graph::new();
        let sorted = call!(ggml_argsort(g.context, rows(&g), 1) -> Pointer);
        let places =
            [backends.stock, backends.ours].map(|backend| (g.build(&[sorted]).status(backend), data(sorted).to_vec()));
        assert_eq!(places[0], places[1]);
    });
    said.lacks("left ").lacks("cannot vouch").has("took SOFT_MAX").has("took ARGSORT");
}

#[test]
#[ignore = "needs llama.cpp"]
fn rotations_are_near_ggmls_in_each_mode_and_follow_new_positions() {
    let said = both_ways(|| {
        let backends = Backends::new();
        for (mode, values, strength) in [(0, 24, 0f32), (2, 32, 1.0), (8, 32, 0.0), (24, 16, 0.5)] {
            let g = Graph::new();
            let (rows, factors) = (g.normal(F32, &[32, 3, 5, 2]), g.values(F32, &[16], |pair| 1.0 + pair as f32 / 4.0));
            let (positions, sections) =
                (g.indices(&[if mode < 8 { 5 } else { 20 }], |token| token * 7 % 23), [5, 4, 4, 3]);
            let factors = if mode == 8 { NULL } else { factors };
            let turned = call!(ggml_rope_multi(
                g.context, rows, positions, factors, values, sections.as_ptr(), mode, 64, 1000f32, 0.25f32, strength, 1.1f32, 4f32, 1f32
            ) -> Pointer);
            let graph = g.build(&[turned]);
            backends.compare(&format!("mode {mode}"), EXACT, graph);
            data(positions).rotate_left(4);
            backends.compare(&format!("mode {mode} at other positions"), EXACT, graph);
        }
    });
    said.lacks("left ").has("took ROPE");
}

#[test]
#[ignore = "needs llama.cpp"]
fn fusing_changes_no_bit_and_loses_no_result_that_is_read() {
    let said = both_ways(|| {
        Backends::new().check_fusing("two blocks", |backend, node| {
            let g = Graph::new();
            let [x, y, gains] = [&[70, 9][..], &[70, 9], &[70]].map(|lengths| g.buffered(lengths));
            g.scheduled(backend, || {
                let add = |a: Pointer, b: Pointer| node(call!(ggml_add(g.context, a, b) -> Pointer));
                let multiply = |a: Pointer, b: Pointer| node(call!(ggml_mul(g.context, a, b) -> Pointer));
                let block = |residual| {
                    let normed = multiply(node(call!(ggml_rms_norm(g.context, residual, 1e-5f32) -> Pointer)), gains);
                    let squared = node(call!(ggml_sqr(g.context, normed) -> Pointer));
                    // This reads a result of its own pass twice.
                    let shifted = add(squared, y);
                    add(multiply(shifted, node(call!(ggml_sigmoid(g.context, shifted) -> Pointer))), residual)
                };
                let first = block(add(x, y));
                vec![first, block(first)]
            })
        });
    });
    said.has("took ADD, RMS_NORM, MUL in one pass").has("took ADD, SIGMOID").lacks("may give other bits");
}

#[test]
#[ignore = "needs llama.cpp"]
fn the_report_names_an_operation_whose_bits_depend_on_the_cpu() {
    let said = both_ways(|| {
        Backends::new().check("a sine", 0.0, |g| call!(ggml_sin(g.context, g.normal(F32, &[8])) -> Pointer))
    });
    said.has("another CPU or build may give other bits, as ggml computes SIN");
}
