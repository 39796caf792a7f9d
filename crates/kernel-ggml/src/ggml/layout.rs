//! Checking each field of a tensor against what ggml's own functions put there.

use std::ffi::{c_int, c_void};
use std::ptr;

use super::api::{Api, required, text};
use super::raw::{Object, Raw, SOURCES};
use super::sketch::{Handle, Sketch};

/// The meanings of a tensor's flags.
#[derive(Clone, Copy)]
pub(super) struct Flags {
    /// What a node must have to be computed. An old ggml computes every node, and has none.
    pub(super) computed: u32,
    /// Those and the ones that do not change what a node computes.
    pub(super) known: u32,
}

fn require(holds: bool, what: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(format!("this ggml's tensors have {what} than the plug-in knows")) }
}

pub(super) fn check(api: &Api) -> Result<Flags, String> {
    let sketch = Sketch::new(api);
    // SAFETY: the context is live. An empty buffer takes only the header that a tensor has too.
    let size = unsafe {
        (api.base.new_buffer)(sketch.context, 0);
        (api.base.tensor_overhead)().wrapping_sub((api.base.used_mem)(sketch.context))
    };
    require(size == size_of::<Raw>(), "another size")?;

    let element = sketch.type_named("F16")?;
    let tensor = sketch.tensor(element, &[2, 3, 5, 7], |_| 0);
    let header = tensor.header();
    let shape = (header.element_type, header.lengths, header.strides);
    require(shape == (element.0, [2, 3, 5, 7], [2, 4, 12, 60]), "their shape in another place")?;
    // SAFETY: the tensor is live.
    let (data, name) = unsafe { ((api.base.get_data)(tensor.0), (api.base.get_name)(tensor.0)) };
    let has_name = name.addr() == tensor.0.addr() + std::mem::offset_of!(Raw, name);
    require(data == header.data && has_name, "their data in another place")?;

    let view = sketch.view_1d(tensor, 2, 12)?;
    require((view.header().view_source, view.header().view_offset) == (tensor.0, 12), "views of another kind")?;
    check_node(api, &sketch)?;
    check_buffer(api, &sketch)?;
    flags(&sketch, sketch.mul_mat(tensor, tensor)?)
}

fn check_node(api: &Api, sketch: &Sketch<'_>) -> Result<(), String> {
    unsafe extern "C" fn never_called(_: *mut Raw, _: c_int, _: c_int, _: *mut c_void) {}
    let sources = (1..SOURCES).map(|_| sketch.floats("F32", &[1])).collect::<Result<Vec<_>, _>>()?;
    let node = sketch.custom(&sources, never_called)?;
    let header = node.header();
    let expected = sources.iter().map(|source| source.0).chain([ptr::null_mut()]);
    require(expected.eq(header.sources), "their operands in another place")?;
    let function = bytemuck::pod_read_unaligned::<usize>(&bytemuck::bytes_of(&header.parameters)[..size_of::<usize>()]);
    require(function == never_called as *const () as usize, "their parameters in another place")?;
    // SAFETY: the node is live, and the names are constants. The fields on both sides of the number are in their
    // places, so it is the node's operation.
    let has_operation = unsafe {
        text((api.base.op_desc)(node.0)) == "CUSTOM" && text((api.base.op_name)(header.operation)) == "CUSTOM"
    };
    require(has_operation, "their operation in another place")
}

fn check_buffer(api: &Api, sketch: &Sketch<'_>) -> Result<(), String> {
    let tensor = sketch.floats("F32", &[1])?;
    // SAFETY: the signature is that of `ggml-backend.h`. The tensor has no data, as that function demands, and is not
    // used again once its buffer is freed.
    let has_buffer = unsafe {
        let place: unsafe extern "C" fn(Object, *mut Raw, *mut u8) =
            required(api.library, "ggml_backend_tensor_alloc")?;
        let buffer = (api.base.backend_buft_alloc_buffer)((api.base.backend_cpu_buffer_type)(), 64);
        let buffer = buffer.present().ok_or("there is no memory")?;
        (*tensor.0).header.data = ptr::null_mut();
        place(buffer, tensor.0, (api.base.backend_buffer_get_base)(buffer));
        (api.base.backend_buffer_free)(buffer);
        tensor.header().buffer == buffer
    };
    require(has_buffer, "their buffer in another place")
}

fn flags<'s>(sketch: &'s Sketch<'_>, node: Handle<'s>) -> Result<Flags, String> {
    let at_first = node.header().flags;
    sketch.graph(&[node]);
    let computed = node.header().flags;
    sketch.set_output(node)?;
    let known = node.header().flags;
    require(at_first == 0 && computed.count_ones() <= 1 && (known ^ computed).count_ones() == 1, "other flags")?;
    Ok(Flags { computed, known })
}
