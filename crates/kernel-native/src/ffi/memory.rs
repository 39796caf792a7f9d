//! What ggml allocates: contexts of tensors, buffers, and repacked weights.

use std::ffi::c_void;
use std::fmt;
use std::ptr::null_mut;

use kernel_api::{Error, Format, Layout, TensorView};

use super::api::{F32, Handle, I32, InitParams, Type};
use super::library::Ggml;
use super::shapes::{check_size, matrices_of};
use crate::error::failed;

/// ggml aborts on a buffer whose base is not a multiple of this.
const BASE_ALIGNMENT: usize = 32;

/// Room for the descriptions of tensors. Their data lies elsewhere.
pub(super) struct Context {
    ggml: &'static Ggml,
    pub(super) handle: Handle,
}

impl Context {
    pub(super) fn new(ggml: &'static Ggml, tensors: usize) -> Result<Self, Error> {
        // SAFETY: these calls have no preconditions. The size is what ggml says the tensors and their graph take.
        let handle = unsafe {
            let size = tensors * (ggml.base.tensor_overhead)() + (ggml.base.graph_overhead_custom)(tensors, false);
            (ggml.base.init)(InitParams { size, buffer: null_mut(), no_alloc: true })
        };
        if handle.is_null() { Err(failed("ggml could not make a context")) } else { Ok(Self { ggml, handle }) }
    }

    /// A tensor with no data yet. The shape is outermost first, which is the reverse of ggml's order.
    ///
    /// # Safety
    ///
    /// The context has room, the library knows the type, and the rows are whole blocks.
    pub(super) unsafe fn tensor(&self, number: Type, shape: [usize; 3]) -> Handle {
        let [outer, rows, len] = shape.map(|len| len as i64);
        // SAFETY: the caller's.
        unsafe { (self.ggml.base.new_tensor_3d)(self.handle, number, len, rows, outer) }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: the context is ours, and its tensors are not used again.
        unsafe { (self.ggml.base.free)(self.handle) }
    }
}

/// Memory that ggml can place a tensor in.
pub(super) struct Buffer {
    ggml: &'static Ggml,
    handle: Handle,
    start: *mut c_void,
}

impl Buffer {
    /// Wraps memory of ours at any address. The base is rounded down, and the bytes before `start` are never touched.
    pub(super) fn around(ggml: &'static Ggml, start: *mut u8, len: usize) -> Result<Self, Error> {
        let lead = start.addr() % BASE_ALIGNMENT;
        // SAFETY: the base is aligned, and ggml only records it.
        let handle = unsafe { (ggml.base.backend_cpu_buffer_from_ptr)(start.wrapping_sub(lead).cast(), lead + len) };
        if handle.is_null() {
            return Err(failed("ggml could not wrap a buffer"));
        }
        Ok(Self { ggml, handle, start: start.cast() })
    }

    /// Gives `tensor` this buffer's memory.
    ///
    /// # Safety
    ///
    /// The tensor has no data yet, fits the buffer, and is not used after the buffer or its memory is gone.
    pub(super) unsafe fn place(&self, tensor: Handle) -> Result<Handle, Error> {
        // SAFETY: the caller's.
        match unsafe { (self.ggml.base.backend_tensor_alloc)(self.handle, tensor, self.start) } {
            0 => Ok(tensor),
            status => Err(failed(format!("ggml could not place a tensor (status {status})"))),
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the buffer is ours. ggml frees only memory that it allocated.
        unsafe { (self.ggml.base.backend_buffer_free)(self.handle) }
    }
}

/// Weights in one of ggml's interleaved layouts.
///
/// It keeps no tensor, because building a graph writes to its tensors. Each call describes the buffer anew, so any
/// number of threads can use it at once.
pub struct Repacked {
    pub(super) buffer: Buffer,
    pub(super) format: Format,
    pub(super) shape: [usize; 3],
    /// Whether it was repacked for indexed products.
    pub(super) stacked: bool,
}

// SAFETY: a CPU buffer belongs to no thread, and nothing writes to this one after `new`.
unsafe impl Send for Repacked {}
// SAFETY: as for `Send`.
unsafe impl Sync for Repacked {}

impl Repacked {
    /// Repacks `[n, k]` or `[experts, n, k]`, or gives `None` if ggml has no layout for that format and shape here.
    pub(crate) fn new(ggml: &'static Ggml, weights: &TensorView<'_>) -> Result<Option<Self>, Error> {
        let format = weights.format();
        let (Some(repacking), Ok(number), Ok(shape @ [experts, n, k]), Layout::Blocked) =
            (ggml.repacking, ggml.type_of(format), matrices_of(weights.shape()), weights.layout())
        else {
            return Ok(None);
        };
        let Some(bytes) = format.row_bytes(experts * n * k).filter(|&bytes| bytes > 0) else { return Ok(None) };
        if check_size(1, weights.shape()).is_err() {
            return Ok(None);
        }
        // SAFETY: the buffer type is the backend's own. A failure is a null.
        let handle = unsafe { (ggml.base.backend_buft_alloc_buffer)(repacking, bytes) };
        if handle.is_null() {
            return Err(Error::OutOfMemory { bytes });
        }
        // SAFETY: the buffer was just made.
        let buffer = Buffer { ggml, handle, start: unsafe { (ggml.base.backend_buffer_get_base)(handle) } };
        let (context, stacked) = (Context::new(ggml, 4)?, weights.shape().len() == 3);

        // SAFETY: four tensors at most are made, with a known type and shapes that multiply. The buffer has the
        // tensor's size. Setting the tensor would crash if the backend did not support the product.
        unsafe {
            let tensor = buffer.place(context.tensor(number, shape))?;
            let x = context.tensor(F32, [1, 1, k]);
            let product = if stacked {
                (ggml.base.mul_mat_id)(context.handle, tensor, x, context.tensor(I32, [1, 1, 1]))
            } else {
                (ggml.base.mul_mat)(context.handle, tensor, x)
            };
            if !(ggml.base.backend_dev_supports_op)(ggml.device, product) {
                return Ok(None);
            }
            let gathered;
            let mut source = weights.bytes();
            if weights.reshape(&[experts * n, k]).is_err() {
                gathered = without_gaps(weights, experts * n, bytes)?;
                source = &gathered;
            }
            assert_eq!(source.len(), bytes);
            (ggml.base.backend_tensor_set)(tensor, source.as_ptr().cast(), 0, bytes);
        }
        Ok(Some(Self { buffer, format, shape, stacked }))
    }
}

fn without_gaps(weights: &TensorView<'_>, rows: usize, bytes: usize) -> Result<Vec<u8>, Error> {
    let mut copy = Vec::new();
    copy.try_reserve_exact(bytes).map_err(|_| Error::OutOfMemory { bytes })?;
    (0..rows).filter_map(|row| weights.row(row)).for_each(|row| copy.extend_from_slice(row));
    Ok(copy)
}

impl fmt::Debug for Repacked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Repacked({} {:?})", self.format, self.shape)
    }
}
