//! Building graphs, and holding their results beside ggml's.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::slice;

use kernel_dispatch::Format;
use memmap2::Mmap;

use crate::ggml::{Backend, Backends, NULL, Pointer};

/// Both sides round activations to 8 bits, each in its own way, and ggml rounds them to f16 for F16 weights.
pub const ROUNDED: f64 = 0.02;
pub const EXACT: f64 = 1e-5;

const I32: u32 = 26;
const I64: u32 = 27;

/// The distance between two results, over the size of the first.
pub fn distance(expected: &[f32], actual: &[f32]) -> f64 {
    assert_eq!(expected.len(), actual.len());
    let norm = |values: &mut dyn Iterator<Item = f32>| values.map(|value| f64::from(value).powi(2)).sum::<f64>().sqrt();
    norm(&mut expected.iter().zip(actual).map(|(a, b)| a - b)) / norm(&mut expected.iter().copied())
}

#[repr(C)]
struct InitParams(usize, Pointer, bool);

/// A context with seeded tensors. Lengths are in ggml's order, innermost first.
pub struct Graph {
    pub context: Pointer,
    seed: Cell<u64>,
    pub mappings: RefCell<Vec<(Pointer, Mmap)>>,
}

impl Graph {
    pub fn new() -> Self {
        let context = call!(ggml_init(InitParams(128 << 20, NULL, false)) -> Pointer);
        Self { context, seed: Cell::new(0), mappings: RefCell::default() }
    }

    fn tensor(&self, element: u32, lengths: &[i64]) -> Pointer {
        call!(ggml_new_tensor(self.context, element, lengths.len() as i32, lengths.as_ptr()) -> Pointer)
    }

    pub fn seeded(&self, format: Format, lengths: &[i64]) -> Vec<u8> {
        let (rows, seed) = (lengths[1..].iter().product::<i64>() as usize, self.seed.replace(self.seed.get() + 1));
        kernel_measure::weights(format, rows, lengths[0] as usize, seed)
    }

    fn given(&self, element: u32, lengths: &[i64], bytes: &[u8]) -> Pointer {
        let tensor = self.tensor(element, lengths);
        data(tensor).copy_from_slice(bytes);
        tensor
    }

    /// In the context's memory.
    pub fn input(&self, format: Format, lengths: &[i64]) -> Pointer {
        self.given(format.gguf_type().unwrap(), lengths, &self.seeded(format, lengths))
    }

    /// `value` gets each value's index.
    pub fn values(&self, format: Format, lengths: &[i64], value: impl Fn(i64) -> f32) -> Pointer {
        let values: Vec<_> = (0..lengths.iter().product()).map(value).collect();
        let mut bytes = vec![0; format.row_bytes(values.len()).unwrap()];
        format.encode(&values, &mut bytes).unwrap();
        self.given(format.gguf_type().unwrap(), lengths, &bytes)
    }

    /// Bell-shaped, with a variance of 1.
    pub fn normal(&self, format: Format, lengths: &[i64]) -> Pointer {
        let values = kernel_measure::activations(
            lengths.iter().product::<i64>() as usize,
            self.seed.replace(self.seed.get() + 1),
        );
        self.values(format, lengths, |index| values[index as usize])
    }

    pub fn indices(&self, lengths: &[i64], value: impl Fn(i64) -> i64) -> Pointer {
        let bytes: Vec<_> =
            (0..lengths.iter().product()).flat_map(|index| (value(index) as i32).to_ne_bytes()).collect();
        self.given(I32, lengths, &bytes)
    }

    pub fn wide_indices(&self, values: &[i64]) -> Pointer {
        self.given(I64, &[values.len() as i64], bytemuck::cast_slice(values))
    }

    /// A tensor that has no memory yet.
    pub fn unplaced(&self, format: Format, lengths: &[i64]) -> Pointer {
        call!(ggml_set_no_alloc(self.context, true));
        let tensor = self.tensor(format.gguf_type().unwrap(), lengths);
        call!(ggml_set_no_alloc(self.context, false));
        tensor
    }

    /// In a mapped file, as llama.cpp has its weights.
    pub fn weights(&self, format: Format, lengths: &[i64]) -> Pointer {
        // SAFETY: the file has no name, so nothing can change it.
        let mapping = unsafe { Mmap::map(&read_only_file(&self.seeded(format, lengths))) }.unwrap();
        let tensor = self.unplaced(format, lengths);
        self.mappings.borrow_mut().push((place(tensor, mapping.as_ptr()), mapping));
        tensor
    }

    pub fn product(&self, weights: Pointer, activations: Pointer) -> Pointer {
        call!(ggml_mul_mat(self.context, weights, activations) -> Pointer)
    }

    /// Swaps the second axis and the third.
    pub fn permuted(&self, tensor: Pointer) -> Pointer {
        call!(ggml_permute(self.context, tensor, 0, 2, 1, 3) -> Pointer)
    }

    /// Computes `build`'s results as llama.cpp would: reordered by the backend, and placed by ggml's allocator, which
    /// reuses memory. Gives the values of each.
    pub fn scheduled(&self, backend: Backend, build: impl FnOnce() -> Vec<Pointer>) -> Vec<Vec<f32>> {
        call!(ggml_set_no_alloc(self.context, true));
        let results = build();
        call!(ggml_set_no_alloc(self.context, false));
        results.iter().for_each(|&result| call!(ggml_set_output(result)));
        let (graph, backends) = (self.build(&results).graph, [backend.0]);
        let scheduler = call!(ggml_backend_sched_new(backends.as_ptr(), NULL, 1, 2048usize, false, false) -> Pointer);
        assert_eq!(call!(ggml_backend_sched_graph_compute(scheduler, graph) -> i32), 0);
        let values = results.iter().map(|&result| bytemuck::cast_slice(data(result)).to_vec()).collect();
        call!(ggml_backend_sched_free(scheduler));
        values
    }

    /// Seeded F32 in a buffer, as a scheduler needs.
    pub fn buffered(&self, lengths: &[i64]) -> Pointer {
        self.in_buffer(self.normal(Format::F32, lengths))
    }

    /// Puts a buffer around a tensor that lies in the context.
    pub fn in_buffer(&self, tensor: Pointer) -> Pointer {
        let bytes = data(tensor);
        let room = data(self.tensor(I32, &[bytes.len() as i64 / 4 + 16]));
        let start = room.as_ptr().align_offset(64);
        room[start..][..bytes.len()].copy_from_slice(bytes);
        call!(ggml_set_no_alloc(self.context, true));
        let copy = call!(ggml_dup_tensor(self.context, tensor) -> Pointer);
        call!(ggml_set_no_alloc(self.context, false));
        place(copy, room[start..].as_ptr());
        copy
    }

    pub fn build(&self, results: &[Pointer]) -> Built {
        let graph = call!(ggml_new_graph(self.context) -> Pointer);
        results.iter().for_each(|&result| call!(ggml_build_forward_expand(graph, result)));
        Built { graph, result: *results.last().unwrap() }
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        self.mappings.take().into_iter().for_each(|(buffer, _mapping)| call!(ggml_backend_buffer_free(buffer)));
        call!(ggml_free(self.context));
    }
}

pub fn read_only_file(bytes: &[u8]) -> File {
    let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    std::fs::write(&path, bytes).unwrap();
    File::open(&path).unwrap()
}

/// Puts a tensor at an address, in a new buffer over that memory. Gives the buffer.
pub fn place(tensor: Pointer, address: *const u8) -> Pointer {
    let buffer = call!(ggml_backend_cpu_buffer_from_ptr(address, call!(ggml_nbytes(tensor) -> usize)) -> Pointer);
    call!(ggml_backend_tensor_alloc(buffer, tensor, address));
    call!(ggml_backend_buffer_set_usage(buffer, 1));
    buffer
}

pub fn data<'a>(tensor: Pointer) -> &'a mut [u8] {
    let (start, len) = (call!(ggml_get_data(tensor) -> *mut u8), call!(ggml_nbytes(tensor) -> usize));
    // SAFETY: the tests use the bytes at once, while the tensor lives and nothing computes.
    unsafe { slice::from_raw_parts_mut(start, len) }
}

/// A graph, and its last result.
#[derive(Clone, Copy)]
pub struct Built {
    pub graph: Pointer,
    result: Pointer,
}

impl Built {
    pub fn status(self, backend: Backend) -> i32 {
        data(self.result).fill(0xff);
        call!(ggml_backend_graph_compute(backend.0, self.graph) -> i32)
    }

    #[track_caller]
    pub fn compute(self, backend: Backend) -> Vec<f32> {
        assert_eq!(self.status(backend), 0);
        bytemuck::cast_slice(data(self.result)).to_vec()
    }
}

impl Backends {
    /// The plug-in's result, which must be near ggml's.
    #[track_caller]
    pub fn compare(&self, name: &str, tolerance: f64, graph: Built) -> Vec<f32> {
        let (expected, actual) = (graph.compute(self.stock), graph.compute(self.ours));
        let distance = distance(&expected, &actual);
        assert!(distance <= tolerance, "{name} is {distance:e} from ggml's result");
        actual
    }

    /// `run` computes something on a backend, with every node's result kept or not. The plug-in must be near ggml,
    /// and have the same bits both ways. Where all are kept, it can fuse little.
    #[track_caller]
    pub fn check_fusing(&self, name: &str, run: impl Fn(Backend, &dyn Fn(Pointer) -> Pointer) -> Vec<Vec<f32>>) {
        let kept = |node| {
            call!(ggml_set_output(node));
            node
        };
        let (expected, fused) = (run(self.stock, &|node| node), run(self.ours, &|node| node));
        assert_eq!(fused, run(self.ours, &kept), "fusing changes {name}");
        for (index, (expected, actual)) in expected.iter().zip(&fused).enumerate() {
            let distance = distance(expected, actual);
            assert!(distance <= EXACT, "result {index} of {name} is {distance:e} from ggml's");
        }
    }

    #[track_caller]
    pub fn check(&self, name: &str, tolerance: f64, build: impl Fn(&Graph) -> Pointer) {
        let graph = Graph::new();
        self.compare(name, tolerance, graph.build(&[build(&graph)]));
    }
}
