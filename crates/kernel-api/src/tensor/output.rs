//! Borrowed outputs.

use std::fmt;

use kernel_formats::Format;

use crate::error::Error;
use crate::key::kernel_key::Layout;
use crate::tensor::geometry::{Geometry, check_index};

/// Where a product goes: f32 rows that do not overlap. Kernels can store into it but never read it, so its old
/// contents reach a result only through [`accumulating`](Self::accumulating).
pub struct TensorViewMut<'a> {
    pub(crate) values: &'a mut [f32],
    pub(crate) geometry: Geometry,
    pub(crate) accumulate: bool,
}

impl<'a> TensorViewMut<'a> {
    /// Views `values` as rows with no gaps. The length must match the shape exactly.
    pub fn from_slice(values: &'a mut [f32], shape: &[usize]) -> Result<Self, Error> {
        let geometry = Geometry::packed(Format::F32, shape)?.check_buffer(size_of_val(values), true)?;
        Ok(Self { values, geometry, accumulate: false })
    }

    /// Views `values` with strides counted in values. The last stride must be 1, and rows must not overlap. The gaps
    /// between rows are never written.
    pub fn from_slice_strided(values: &'a mut [f32], shape: &[usize], strides: &[usize]) -> Result<Self, Error> {
        let geometry = Geometry::strided(Format::F32, shape, strides, size_of::<f32>())?;
        let reason = if geometry.layout() == Layout::Strided {
            "an output's last stride must be 1"
        } else if geometry.may_overlap() {
            "an output's rows must not overlap"
        } else {
            let geometry = geometry.check_buffer(size_of_val(values), false)?;
            return Ok(Self { values, geometry, accumulate: false });
        };
        Err(Error::Strides { shape: shape.to_vec(), strides: strides.to_vec(), reason })
    }

    /// Makes a call add its finished product to what the output holds, for residuals and biases.
    #[must_use]
    pub fn accumulating(self) -> Self {
        Self { accumulate: true, ..self }
    }

    /// The length of each axis.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        self.geometry.shape()
    }

    /// Stores finished sums from `column` on in one row, counting rows through all leading dimensions. A kernel
    /// stores each entry exactly once.
    pub fn store(&mut self, row: usize, column: usize, sums: &[f32]) -> Result<(), Error> {
        check_index("output row", row, self.geometry.rows())?;
        if let Some(last) = sums.len().checked_sub(1) {
            check_index("output column", column.saturating_add(last), self.geometry.row_len())?;
            let start = self.geometry.row_offset(row) / size_of::<f32>() + column;
            deliver(sums, &mut self.values[start..][..sums.len()], self.accumulate);
        }
        Ok(())
    }
}

#[inline(always)]
pub(crate) fn deliver(sums: &[f32], out: &mut [f32], accumulate: bool) {
    if accumulate {
        out.iter_mut().zip(sums).for_each(|(out, sum)| *out += sum);
    } else {
        out.copy_from_slice(sums);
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
        Self { geometry: Geometry::vector(Format::F32, values.len()), values, accumulate: false }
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
        Self { values: output.values, geometry: output.geometry, accumulate: output.accumulate }
    }
}
