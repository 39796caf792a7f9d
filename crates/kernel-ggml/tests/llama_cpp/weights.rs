//! Prepared copies: when they are made, that none goes stale, and what they do to memory.

use std::ffi::c_char;
use std::os::fd::AsRawFd;

use kernel_dispatch::Format;
use memmap2::MmapMut;

use crate::ggml::{self, Backend, Backends, Pointer};
use crate::graph::{Built, Graph, ROUNDED, place, read_only_file};
use crate::process::{REPORT, alone, both_ways, memory, with_room};

const Q8_0: Format = Format::Q8_0;
const MB: usize = 1 << 20;

/// One row by mapped weights of about this size.
fn product_of(g: &Graph, megabytes: i64) -> Built {
    g.build(&[g.product(g.weights(Q8_0, &[1024, 960 * megabytes]), g.normal(Format::F32, &[1024, 1]))])
}

fn one_product() {
    let (backends, g) = (Backends::new(), Graph::new());
    backends.compare("a product", ROUNDED, product_of(&g, 1));
}

#[test]
#[ignore = "needs llama.cpp"]
fn the_setting_keeps_weights_mapped() {
    let said = alone(&[REPORT, ("KERNELS_PLUGIN_WEIGHTS", "mapped")], one_product);
    said.has(", with mapped weights").has("took MUL_MAT of Q8_0").lacks("prepared");
}

#[test]
#[ignore = "needs llama.cpp"]
fn weights_stay_mapped_beside_a_gpu_unless_the_user_asks() {
    extern "C" fn name() -> *const c_char {
        c"GPU0".as_ptr()
    }
    extern "C" fn yes() -> usize {
        1
    }
    let body = || {
        ggml::start();
        // A device whose first function gives its name. Its type is 1, a GPU, and it offers to take anything.
        let device = Box::leak(Box::new([yes as *const (); 32]));
        device[0] = name as *const ();
        call!(ggml_backend_device_register(device.as_ptr()));
        one_product();
    };
    alone(&[REPORT], body).has("weights stay mapped, as GPU0 reads them").has("took MUL_MAT of Q8_0");
    alone(&[REPORT, ("KERNELS_PLUGIN_WEIGHTS", "prepared")], body).has("took MUL_MAT of prepared Q8_0");
}

#[test]
#[ignore = "needs llama.cpp"]
fn weights_that_can_be_written_are_read_afresh() {
    let said = both_ways(|| {
        let (backends, g, lengths) = (Backends::new(), Graph::new(), [256, 64]);
        let file = tempfile::tempfile().unwrap();
        file.set_len(MB as u64).unwrap();
        // SAFETY: the file has no name.
        for mut memory in [MmapMut::map_anon(MB), unsafe { MmapMut::map_mut(&file) }].map(Result::unwrap) {
            let weights = g.unplaced(Q8_0, &lengths);
            let buffer = place(weights, memory.as_ptr());
            let graph = g.build(&[g.product(weights, g.normal(Format::F32, &[256, 2]))]);
            for _ in 0..2 {
                let bytes = g.seeded(Q8_0, &lengths);
                call!(ggml_backend_tensor_set(weights, bytes.as_ptr(), 0usize, bytes.len()));
                let protected = memory.make_read_only().unwrap();
                backends.compare("weights that were set", ROUNDED, graph);
                assert_eq!(protected[..bytes.len()], bytes);
                memory = protected.make_mut().unwrap();
            }
            call!(ggml_backend_buffer_free(buffer));
        }
    });
    said.has("took MUL_MAT of Q8_0").lacks("of prepared");
}

#[test]
#[ignore = "needs llama.cpp"]
fn weights_that_were_read_into_memory_have_the_bits_of_mapped_ones_and_a_notice() {
    let said = both_ways(|| {
        let (backends, g, lengths) = (Backends::new(), Graph::new(), [1024, 1024]);
        let (mapped, read, x) =
            (g.weights(Q8_0, &lengths), g.unplaced(Q8_0, &lengths), g.normal(Format::F32, &[1024, 3]));
        call!(ggml_set_no_alloc(g.context, true));
        let buffer = call!(ggml_backend_alloc_ctx_tensors(g.context, backends.ours.0) -> Pointer);
        call!(ggml_set_no_alloc(g.context, false));
        call!(ggml_backend_buffer_set_usage(buffer, 1));
        call!(ggml_backend_tensor_copy(mapped, read));
        let [mapped, read] = [mapped, read].map(|weights| g.build(&[g.product(weights, x)]).compute(backends.ours));
        assert_eq!(mapped, read);
    });
    said.has("weights that are not mapped from a file stay in file order");
}

#[test]
#[ignore = "needs llama.cpp"]
fn another_file_at_the_same_address_gets_its_own_copy() {
    let said = both_ways(|| {
        let (backends, g, lengths) = (Backends::new(), Graph::new(), [256, 64]);
        let (place_kept, weights) = (MmapMut::map_anon(MB).unwrap(), g.unplaced(Q8_0, &lengths));
        let address = place_kept.as_ptr().cast_mut();
        let graph = g.build(&[g.product(weights, g.normal(Format::F32, &[256, 2]))]);
        // SAFETY: a tensor has that many bytes.
        let unplaced = unsafe { weights.cast::<[u8; 336]>().read() };
        for _ in 0..3 {
            let bytes = g.seeded(Q8_0, &lengths);
            let (file, flags) = (read_only_file(&bytes), libc::MAP_SHARED | libc::MAP_FIXED);
            // SAFETY: the addresses are this test's, and no buffer uses them or the tensor.
            unsafe {
                assert_eq!(
                    libc::mmap(address.cast(), bytes.len(), libc::PROT_READ, flags, file.as_raw_fd(), 0),
                    address.cast()
                );
                weights.cast::<[u8; 336]>().write(unplaced);
            }
            let buffer = place(weights, address);
            backends.compare("the latest file", ROUNDED, graph);
            call!(ggml_backend_buffer_free(buffer));
        }
    });
    said.has("took MUL_MAT of prepared Q8_0").lacks("took MUL_MAT of Q8_0").lacks("not mapped");
}

#[test]
#[ignore = "needs llama.cpp"]
fn weights_are_resident_once_and_go_with_their_buffer() {
    both_ways(|| {
        let (backends, g) = (Backends::new(), Graph::new());
        let (graph, file) = (product_of(&g, 32), || memory("RssFile") + memory("RssShmem"));
        let expected = graph.compute(backends.stock);
        let before = (file(), memory("RssAnon"));
        graph.compute(backends.ours);
        assert!(file() < before.0 - 24 * MB && memory("RssAnon") > before.1 + 24 * MB);
        assert_eq!(graph.compute(backends.stock), expected);
        drop(g);
        assert!(memory("RssAnon") < before.1 + 8 * MB);
    });
}

#[test]
#[ignore = "needs llama.cpp"]
fn the_copy_of_locked_weights_takes_over_their_lock() {
    let said = alone(&[REPORT], || {
        let (backends, g) = (Backends::new(), Graph::new());
        let graph = product_of(&g, 3);
        g.mappings.borrow()[0].1.lock().unwrap();
        let locked = memory("VmLck");
        backends.compare("locked weights", ROUNDED, graph);
        assert!(locked > 2 * MB && memory("VmLck").abs_diff(locked) < MB / 4);
        g.mappings.borrow()[0].1.unlock().unwrap();
        assert!(memory("VmLck") > 2 * MB);
        drop(g);
        assert_eq!(memory("VmLck"), 0);
    });
    said.has("took MUL_MAT of prepared Q8_0");
}

#[test]
#[ignore = "needs llama.cpp"]
fn without_room_for_a_copy_the_file_gives_the_same_bits() {
    let said = alone(&[REPORT], || {
        Backends::new();
        let (ours, graphs) = (Backend::new(1), [Graph::new(), Graph::new()]);
        let [first, second] = graphs.each_ref().map(|g| product_of(g, 32));
        assert_eq!(with_room(16 * MB, || first.compute(ours)), second.compute(ours));
    });
    said.has("took MUL_MAT of Q8_0").has("took MUL_MAT of prepared Q8_0");
}

#[test]
#[ignore = "needs llama.cpp"]
fn copies_make_room_for_a_buffer_that_the_program_needs() {
    let said = both_ways(|| {
        let (backends, g) = (Backends::new(), Graph::new());
        let graph = product_of(&g, 96);
        let expected = graph.compute(backends.ours);
        let buffer = with_room(16 * MB, || call!(ggml_backend_alloc_buffer(backends.ours.0, 80 * MB) -> Pointer));
        assert!(!buffer.is_null());
        assert_eq!(graph.compute(backends.ours), expected);
    });
    said.has("memory is short, so some weights are read from their file");
}
