//! An array's memory, borrowed through the buffer protocol so that it can be used without the GIL.

use std::slice;

use bytemuck::Pod;
use kernel_dispatch::{Format, TensorView};
use pyo3::buffer::PyUntypedBuffer;
use pyo3::prelude::*;

use crate::error::{Result, bad_value};

/// In C's order, with no gaps. It keeps the array alive, and from being resized.
pub(crate) struct Array(PyUntypedBuffer);

impl FromPyObject<'_, '_> for Array {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let buffer = PyUntypedBuffer::get(&object)?;
        let is_plain = buffer.is_c_contiguous() && buffer.buf_ptr().addr().is_multiple_of(buffer.item_size().max(1));
        if is_plain || buffer.len_bytes() == 0 { Ok(Self(buffer)) } else { Err(bad_value("the array has gaps").into()) }
    }
}

impl Array {
    pub(crate) fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    pub(crate) fn values<T: Pod>(&self) -> &[T] {
        match self.0.len_bytes() {
            0 => &[],
            // SAFETY: the buffer has these bytes for as long as it is held. As with NumPy's own functions, no other
            // thread may write an argument during a call.
            len => bytemuck::cast_slice(unsafe { slice::from_raw_parts(self.0.buf_ptr().cast::<u8>(), len) }),
        }
    }

    /// For an array of float32 or float16.
    pub(crate) fn view(&self) -> Result<TensorView<'_>> {
        let format = if self.0.item_size() == size_of::<f32>() { Format::F32 } else { Format::F16 };
        Ok(TensorView::new(format, self.values(), self.shape())?)
    }
}

impl AsRef<[u8]> for Array {
    fn as_ref(&self) -> &[u8] {
        self.values()
    }
}

/// An array that the package has just made for a result, and has shown to nobody.
pub(crate) struct Output(Array);

impl FromPyObject<'_, '_> for Output {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let array = Array::extract(object)?;
        if array.0.readonly() { Err(bad_value("the output is read-only").into()) } else { Ok(Self(array)) }
    }
}

impl Output {
    pub(crate) fn values<T: Pod>(&mut self) -> &mut [T] {
        match self.0.0.len_bytes() {
            0 => &mut [],
            // SAFETY: the buffer has these bytes and may be written, and nothing else refers to a new array.
            len => bytemuck::cast_slice_mut(unsafe { slice::from_raw_parts_mut(self.0.0.buf_ptr().cast::<u8>(), len) }),
        }
    }
}
