//! Whole graphs: products that share a call, plans that are used again, and steps that fail.

use std::slice;

use kernel_dispatch::Format;

use crate::ggml::{self, Backend, Backends, Pointer};
use crate::graph::{Graph, ROUNDED, data};
use crate::process::{both_ways, with_room};

const F32: Format = Format::F32;

/// Offsets in `ggml_tensor`.
const SECOND_SOURCE: usize = 160;
const DATA: usize = 248;

fn set_field(tensor: Pointer, offset: usize, value: Pointer) {
    // SAFETY: the field lies in the tensor, and holds a pointer.
    unsafe { tensor.byte_add(offset).cast::<Pointer>().write(value) };
}

fn scaled(g: &Graph, tensor: Pointer) -> Pointer {
    call!(ggml_scale(g.context, tensor, 2f32) -> Pointer)
}

fn joined(g: &Graph, parts: &[Pointer]) -> Pointer {
    parts.iter().copied().reduce(|all, part| call!(ggml_concat(g.context, all, part, 1) -> Pointer)).unwrap()
}

#[test]
#[ignore = "needs llama.cpp"]
fn products_of_the_same_activations_share_a_call_with_the_bits_of_separate_ones() {
    let said = both_ways(|| {
        let (backends, g) = (Backends::new(), Graph::new());
        let x = g.normal(F32, &[256, 5]);
        let parts = [Format::Q4_K, Format::F16, Format::Q6_K]
            .map(|format| scaled(&g, g.product(g.weights(format, &[256, 64]), x)));
        let together = backends.compare("three products", ROUNDED, g.build(&[joined(&g, &parts)]));
        assert_eq!(together, parts.map(|part| g.build(&[part]).compute(backends.ours)).concat());
    });
    said.has("took 3 products of the same activations in one call");
}

#[test]
#[ignore = "needs llama.cpp"]
fn a_product_is_not_moved_across_a_node_that_uses_its_memory() {
    let said = both_ways(|| {
        let (backends, g) = (Backends::new(), Graph::new());
        let x = g.normal(F32, &[64, 5]);
        let of = |x| g.product(g.weights(Format::Q8_0, &[64, 64]), x);
        let address = |tensor| data(tensor).as_mut_ptr().cast();

        // As ggml's allocator would, the second result takes the place of one that is no longer needed.
        let (first, second) = (scaled(&g, of(x)), of(x));
        let third = scaled(&g, first);
        set_field(second, DATA, address(first));
        backends.compare("reused memory", ROUNDED, g.build(&[joined(&g, &[third, second])]));

        // The activations change in place between their two products.
        let fresh = scaled(&g, x);
        let (first, change) = (of(fresh), call!(ggml_scale_inplace(g.context, fresh, 3f32) -> Pointer));
        backends.compare("changed activations", ROUNDED, g.build(&[first, change, joined(&g, &[first, of(fresh)])]));
    });
    said.lacks("in one call").lacks("left MUL_MAT");
}

#[test]
#[ignore = "needs llama.cpp"]
fn a_graph_is_left_as_it_was_and_planned_again_when_it_changes() {
    both_ways(|| {
        let (backends, g) = (Backends::new(), Graph::new());
        let [x, other, third] = [(); 3].map(|()| g.normal(F32, &[64, 5]));
        let product = g.product(g.weights(Format::Q8_0, &[64, 64]), x);
        let graph = g.build(&[scaled(&g, product)]);
        // SAFETY: the graph has two nodes, and a tensor has that many bytes.
        let snapshot = || unsafe {
            let nodes = slice::from_raw_parts(call!(ggml_graph_nodes(graph.graph) -> *const Pointer), 2);
            nodes.iter().map(|&node| (node, slice::from_raw_parts(node.cast::<u8>(), 336).to_vec())).collect::<Vec<_>>()
        };
        let before = snapshot();
        let first = backends.compare("the first run", ROUNDED, graph);
        assert_eq!((graph.compute(backends.ours), snapshot()), (first, before));

        set_field(product, SECOND_SOURCE, other);
        backends.compare("another operand", ROUNDED, graph);
        set_field(other, DATA, data(third).as_mut_ptr().cast());
        backends.compare("an operand that has moved", ROUNDED, graph);
    });
}

#[test]
#[ignore = "needs llama.cpp"]
fn ggml_finishes_a_graph_whose_scratch_runs_out() {
    let said = both_ways(|| {
        let (backends, g) = (Backends::new(), Graph::new());
        // The kernels convert these activations to 100 MB of F32, and ggml reads them in place.
        let large = g.product(g.input(Format::BF16, &[4096, 8]), g.input(Format::BF16, &[4096, 6400]));
        let small = g.product(g.input(F32, &[8, 8]), g.normal(F32, &[8, 3]));
        let before = call!(ggml_scale_inplace(g.context, small, 30f32) -> Pointer);
        let graph = g.build(&[g.product(g.input(F32, &[8, 4]), joined(&g, &[before, large]))]);
        let (expected, ours) = (graph.compute(backends.stock), Backend::new(2));
        // Its threads start while there is room for them.
        g.build(&[before]).compute(ours);
        let actual = with_room(32 << 20, || graph.compute(ours));
        assert!(crate::graph::distance(&expected, &actual) < 1e-5);
    });
    said.has("ggml computes the rest of a graph, with other bits, as MUL_MAT failed: memory is short");
}

#[test]
#[ignore = "needs llama.cpp with ggml 0.29 or later"]
fn in_a_recent_ggml_reference_backends_get_ggmls_own_bits() {
    both_ways(|| {
        let (backends, g) = (Backends::new(), Graph::new());
        let graph = g.build(&[g.product(g.weights(Format::Q4_K, &[256, 64]), g.normal(F32, &[256, 1]))]);
        let (expected, use_reference) =
            (graph.compute(backends.stock), ggml::procedure(c"ggml_backend_cpu_set_use_ref").unwrap());
        for uses_reference in [false, true, false] {
            call!(@at use_reference, use_reference(backends.ours.0, uses_reference));
            assert_eq!(graph.compute(backends.ours) == expected, uses_reference);
        }
    });
}
