//! Views of ndarray's arrays.
//!
//! Only arrays with no gaps convert. A tensor view borrows every byte from its first value to its last, and the gaps
//! of an ndarray view may belong to someone who is writing them.

use ndarray::{ArrayView, ArrayViewMut, Axis, Dimension};

use crate::error::Error;
use crate::limits::MAX_RANK;
use crate::tensor::geometry::check_rank;
use crate::tensor::output::TensorViewMut;
use crate::tensor::view::{Element, TensorView};

/// Takes an array with no gaps, in any order of axes, broadcast or not. To view part of one, convert the whole and
/// use [`TensorView::slice`].
impl<'a, T: Element, D: Dimension> TryFrom<ArrayView<'a, T, D>> for TensorView<'a> {
    type Error = Error;

    fn try_from(array: ArrayView<'a, T, D>) -> Result<Self, Error> {
        check_rank(array.ndim())?;
        if array.is_empty() {
            return Self::from_slice::<T>(&[], array.shape());
        }
        let (mut distinct, mut strides) = (array.clone(), [0; MAX_RANK]);
        for (axis, &stride) in array.strides().iter().enumerate() {
            if stride == 0 || array.shape()[axis] == 1 {
                distinct.collapse_axis(Axis(axis), 0);
                continue;
            }
            let reversed = |_| unsuitable(array.shape(), array.strides(), "an axis is reversed; copy the array first");
            strides[axis] = usize::try_from(stride).map_err(reversed)?;
        }
        let gaps = || unsuitable(array.shape(), array.strides(), "the array has gaps; convert it whole, then slice it");
        Self::from_slice_strided(
            distinct.to_slice_memory_order().ok_or_else(gaps)?,
            array.shape(),
            &strides[..array.ndim()],
        )
    }
}

/// Takes an array in standard layout.
impl<'a, D: Dimension> TryFrom<ArrayViewMut<'a, f32, D>> for TensorViewMut<'a> {
    type Error = Error;

    fn try_from(array: ArrayViewMut<'a, f32, D>) -> Result<Self, Error> {
        if !array.is_standard_layout() {
            return Err(unsuitable(array.shape(), array.strides(), "an output array must be in standard layout"));
        }
        let shape = array.raw_dim();
        Self::from_slice(array.into_slice().expect("the layout is standard"), shape.slice())
    }
}

fn unsuitable(shape: &[usize], strides: &[isize], reason: &'static str) -> Error {
    Error::Strides {
        shape: shape.to_vec(),
        strides: strides.iter().map(|stride| stride.unsigned_abs()).collect(),
        reason,
    }
}
