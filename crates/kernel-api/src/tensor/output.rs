//! Borrowed outputs.

use std::fmt;

use kernel_formats::Format;

use crate::error::Error;
use crate::key::operand::Layout;
use crate::tensor::geometry::{Geometry, check_index};
use crate::tensor::sink::Sink;
use crate::tensor::view::Element;

/// Where a product goes: rows of f32, f16 or bf16 that do not overlap. Kernels can store into it but never read it, so
/// its old contents reach a result only through [`accumulating`](Self::accumulating).
///
/// An entry becomes `old + (sum · scale + bias)`, in f32, and is then rounded to the output's type, with ties to even.
/// [`OutputVec`](crate::OutputVec) gives an output that needs no initialising.
pub struct TensorViewMut<'a> {
    pub(crate) sink: Sink<'a>,
    pub(crate) geometry: Geometry,
}

impl<'a> TensorViewMut<'a> {
    /// Views `values` as rows with no gaps. The length must match the shape exactly.
    pub fn from_slice<T: Element>(values: &'a mut [T], shape: &[usize]) -> Result<Self, Error> {
        let geometry = Geometry::packed(T::FORMAT, shape)?.check_buffer(size_of_val(values), true)?;
        Ok(Self { sink: Sink::new(values), geometry })
    }

    /// Views `values` with strides counted in values. The last stride must be 1, and rows must not overlap. The gaps
    /// between rows are never written.
    pub fn from_slice_strided<T: Element>(
        values: &'a mut [T],
        shape: &[usize],
        strides: &[usize],
    ) -> Result<Self, Error> {
        let geometry = Geometry::strided(T::FORMAT, shape, strides, size_of::<T>())?;
        let reason = if geometry.layout() == Layout::Strided {
            "an output's last stride must be 1"
        } else if geometry.may_overlap() {
            "an output's rows must not overlap"
        } else {
            let geometry = geometry.check_buffer(size_of_val(values), false)?;
            return Ok(Self { sink: Sink::new(values), geometry });
        };
        Err(Error::Strides { shape: shape.to_vec(), strides: strides.to_vec(), reason })
    }

    /// Makes a call add its finished product to what the output holds, for residuals.
    #[must_use]
    pub fn accumulating(mut self) -> Self {
        self.sink.accumulate();
        self
    }

    /// Makes a call add `bias` to each row of its product, in place of any earlier bias. It has a value for each
    /// column, or the result is [`Error::BiasLength`].
    pub fn with_bias(mut self, bias: &'a [f32]) -> Result<Self, Error> {
        if bias.len() != self.geometry.row_len() {
            return Err(Error::BiasLength { bias: bias.len(), columns: self.geometry.row_len() });
        }
        self.sink.set_bias(bias);
        Ok(self)
    }

    /// How the entries are stored: F32, F16 or BF16.
    #[inline]
    pub fn format(&self) -> Format {
        self.geometry.format
    }

    /// The length of each axis.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        self.geometry.shape()
    }

    /// Stores finished sums from `column` on in one row, counting rows through all leading dimensions.
    pub(crate) fn store(&mut self, row: usize, column: usize, sums: &[f32], scale: Option<f32>) -> Result<(), Error> {
        check_index("output row", row, self.geometry.rows())?;
        if let Some(last) = sums.len().checked_sub(1) {
            check_index("output column", column.saturating_add(last), self.geometry.row_len())?;
            self.sink.store(self.geometry.row_offset(row), column, sums, scale);
        }
        Ok(())
    }
}

impl fmt::Debug for TensorViewMut<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TensorViewMut({:?}, byte strides {:?})", self.shape(), self.geometry.strides())
    }
}

/// A slice is a rank-1 output.
impl<'a> From<&'a mut [f32]> for TensorViewMut<'a> {
    fn from(values: &'a mut [f32]) -> Self {
        Self { geometry: Geometry::vector(Format::F32, values.len()), sink: Sink::new(values) }
    }
}

impl<'a> From<&'a mut Vec<f32>> for TensorViewMut<'a> {
    fn from(values: &'a mut Vec<f32>) -> Self {
        values.as_mut_slice().into()
    }
}

impl<'a, const N: usize> From<&'a mut [f32; N]> for TensorViewMut<'a> {
    fn from(values: &'a mut [f32; N]) -> Self {
        values.as_mut_slice().into()
    }
}

/// Borrows an output for one call, so that it can be used again.
impl<'a> From<&'a mut TensorViewMut<'_>> for TensorViewMut<'a> {
    fn from(output: &'a mut TensorViewMut<'_>) -> Self {
        Self { sink: output.sink.reborrow(), geometry: output.geometry }
    }
}
