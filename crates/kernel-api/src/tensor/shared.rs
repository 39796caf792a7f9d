//! An output that several threads read and write at once, each in entries of its own.

use std::ops::Range;

use kernel_formats::Format;

use crate::runtime::aligned::ALIGNMENT;
use crate::tensor::finish::Finish;
use crate::tensor::geometry::Geometry;
use crate::tensor::output::TensorViewMut;
use crate::tensor::sink::{Byte, deliver};

/// It is initialised throughout. Its methods panic outside its shape.
pub(crate) struct SharedOutput<'a> {
    start: *mut Byte,
    geometry: &'a Geometry,
    finish: Finish<'a>,
}

// SAFETY: the pointer is used only by unsafe methods, whose callers promise that no two threads meet in an entry.
unsafe impl Sync for SharedOutput<'_> {}

impl<'a> SharedOutput<'a> {
    pub(crate) fn new(output: &'a mut TensorViewMut<'_>) -> Self {
        let TensorViewMut { sink, geometry } = output;
        sink.initialize();
        // SAFETY: only delivered sums, and floats, are written.
        Self { finish: *sink.finish(), start: unsafe { sink.lend() }.as_mut_ptr(), geometry }
    }

    /// Stores finished values from `column` on in the row at `index`.
    ///
    /// # Safety
    ///
    /// Nothing else may use these entries meanwhile.
    #[inline]
    pub(crate) unsafe fn store(&self, index: &[usize], column: usize, values: &[f32]) {
        // SAFETY: the caller's promise, and these are entries of the sink that the steps came from.
        unsafe { deliver(&self.finish, column, values, &mut *self.entries(index, column..column + values.len())) };
    }

    /// Decodes entries from `column` on in the row at `index`.
    ///
    /// # Safety
    ///
    /// Nothing may write them meanwhile.
    #[inline]
    pub(crate) unsafe fn load(&self, index: &[usize], column: usize, out: &mut [f32]) {
        // SAFETY: the caller's promise, and every entry is initialised.
        let bytes = unsafe { (*self.entries(index, column..column + out.len())).assume_init_ref() };
        if self.geometry.format == Format::F32 {
            bytemuck::cast_slice_mut(out).copy_from_slice(bytes);
        } else {
            self.geometry.format.decode(bytes, out).expect("the lengths agree");
        }
    }

    /// Some columns of some `rows` along an `axis` from `index` on, if they are one stretch in which each row is whole
    /// cache lines of f32, and a store would only copy values there.
    ///
    /// # Safety
    ///
    /// Nothing else may use these entries while the result lives.
    #[inline]
    #[expect(clippy::mut_from_ref, reason = "the caller promises that the entries are its own")]
    pub(crate) unsafe fn lines_mut(
        &self,
        index: &[usize],
        (axis, rows): (usize, usize),
        columns: Range<usize>,
    ) -> Option<&mut [f32]> {
        let (len, first, shape) = (columns.len(), self.entries(index, columns), self.geometry.shape());
        assert!(rows == 1 || (index.len() + 1 == shape.len() && index[axis] + rows <= shape[axis]));
        let suits = self.finish.is_plain()
            && (first.addr() | first.len()).is_multiple_of(ALIGNMENT)
            && (rows == 1 || self.geometry.strides()[axis] == first.len());
        // SAFETY: the caller's promise. A plain output is f32, and these entries are in it, initialised and aligned.
        suits.then(|| unsafe { std::slice::from_raw_parts_mut(first.cast(), rows * len) })
    }

    /// Whole rows of an f32 output, from `index` on along the last of the leading axes, which must have no gaps.
    ///
    /// # Safety
    ///
    /// Nothing else may use these rows while the result lives.
    #[inline]
    #[expect(clippy::mut_from_ref, reason = "the caller promises that the rows are its own")]
    pub(crate) unsafe fn rows_mut(&self, index: &[usize], rows: usize) -> &mut [f32] {
        let (len, axis) = (self.geometry.row_len(), self.geometry.shape().len().checked_sub(2));
        let (all, stride) = axis.map_or((1, 0), |axis| (self.geometry.shape()[axis], self.geometry.strides()[axis]));
        assert!(self.geometry.format == Format::F32 && index[index.len() - 1] + rows <= all);
        if rows * len == 0 {
            return &mut [];
        }
        assert!(rows == 1 || stride == len * size_of::<f32>());
        // SAFETY: the caller's promise. The rows lie in the shape with no gaps, and are initialised and aligned f32.
        unsafe { std::slice::from_raw_parts_mut(self.entries(index, 0..len).cast(), rows * len) }
    }

    /// `index` is matched with the leading axes from the right, and any that only one of them has must be 0.
    #[inline]
    fn entries(&self, index: &[usize], columns: Range<usize>) -> *mut [Byte] {
        let (&len, leading) = self.geometry.shape().split_last().expect("a view has an axis");
        let lengths = leading.iter().rev().chain(std::iter::repeat(&1));
        assert!(index.iter().rev().zip(lengths).all(|(index, len)| index < len) && columns.end <= len);
        assert!(!self.geometry.is_empty());
        let (offset, size) = (self.geometry.offset_at(index), self.finish.size());
        std::ptr::slice_from_raw_parts_mut(self.start.wrapping_add(offset + columns.start * size), columns.len() * size)
    }
}
