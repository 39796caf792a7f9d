//! Reading f32 where it lies, with the axes of length 1 repeated.

use crate::error::Error;
use crate::key::operation::Operation;
use crate::tensor::geometry::Geometry;
use crate::tensor::view::TensorView;

/// Rows of f32 that lie one stride apart.
#[derive(Clone, Copy, Debug)]
pub struct FloatRows<'a> {
    values: &'a [f32],
    stride: usize,
    len: usize,
}

impl<'a> FloatRows<'a> {
    /// Rows of `len` values, each of which starts `stride` values after the one before.
    #[inline]
    pub fn new(values: &'a [f32], stride: usize, len: usize) -> Self {
        Self { values, stride, len }
    }

    /// One row. Panics if that lies past the values.
    #[inline]
    pub fn row(&self, index: usize) -> &'a [f32] {
        &self.values[index * self.stride..][..self.len]
    }

    /// The values from the first row's start on, and the stride.
    #[inline]
    pub fn parts(&self) -> (&'a [f32], usize) {
        (self.values, self.stride)
    }

    /// The values in a row.
    #[inline]
    pub fn row_len(&self) -> usize {
        self.len
    }
}

impl Geometry {
    /// The stride of an axis in bytes, or 0 if it has length 1 and so stands for every index.
    #[inline]
    pub(crate) fn step(&self, axis: usize) -> usize {
        if self.shape()[axis] == 1 { 0 } else { self.strides()[axis] }
    }

    /// The byte offset of a row. `index` is matched with the leading axes from the right.
    #[inline]
    pub(crate) fn offset_at(&self, index: &[usize]) -> usize {
        (0..self.shape().len() - 1).rev().zip(index.iter().rev()).map(|(axis, index)| index * self.step(axis)).sum()
    }
}

/// These are for views that are aligned f32, and panic on others.
impl<'a> TensorView<'a> {
    /// The values from the start of a row on.
    #[inline]
    pub(crate) fn floats_from(&self, index: &[usize]) -> &'a [f32] {
        if self.bytes.is_empty() { &[] } else { bytemuck::cast_slice(&self.bytes[self.geometry.offset_at(index)..]) }
    }

    #[inline]
    pub(crate) fn floats_at(&self, index: &[usize]) -> &'a [f32] {
        &self.floats_from(index)[..self.geometry.row_len()]
    }

    /// The rows from `index` on along one of the leading axes.
    #[inline]
    pub(crate) fn floats_along(&self, axis: usize, index: &[usize]) -> FloatRows<'a> {
        let stride = if self.bytes.is_empty() { 0 } else { self.geometry.step(axis) / size_of::<f32>() };
        FloatRows::new(self.floats_from(index), stride, self.geometry.row_len())
    }

    /// The same view with leading axes of length 1, up to `rank` in all.
    pub(crate) fn padded(self, rank: usize) -> Self {
        Self { geometry: self.geometry.padded(rank), ..self }
    }

    /// For an operand that kernels read in place, and that is never gathered.
    pub(crate) fn require_floats(&self, operation: Operation, operand: &'static str) -> Result<(), Error> {
        self.refuse_scale(operand)?;
        if self.is_aligned_f32() {
            return Ok(());
        }
        let reason = format!("that must be aligned rows of f32, not {}; decode it first", self.key());
        Err(Error::InvalidOption { operation, option: operand, reason })
    }
}
