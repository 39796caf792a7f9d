//! The factors that a file keeps beside a tensor: the model's values are the stored ones times these.

use std::ops::Range;

use crate::error::Error;
use crate::tensor::geometry::Geometry;

/// No factor, one for the whole tensor, or one for each matrix of a stack that lies along a single axis.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Scale<'a>(pub(crate) &'a [f32]);

impl<'a> Scale<'a> {
    pub(crate) fn new(factors: &'a [f32], geometry: &Geometry) -> Result<Self, Error> {
        let scale = Self(factors);
        if scale.suits(geometry) {
            return Ok(scale);
        }
        Err(Error::ScaleLength { factors: factors.len(), shape: geometry.shape().to_vec() })
    }

    #[inline]
    pub(crate) fn is_none(self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub(crate) fn is_per_matrix(self) -> bool {
        self.0.len() > 1
    }

    /// Whether a tensor of this geometry has a matrix for each factor, if that is needed.
    pub(crate) fn suits(self, geometry: &Geometry) -> bool {
        let stack = geometry.stack();
        !self.is_per_matrix() || (stack.contains(&self.0.len()) && stack.iter().product::<usize>() == self.0.len())
    }

    #[inline]
    pub(crate) fn of_matrix(self, matrix: usize) -> Option<f32> {
        self.0.get(if self.is_per_matrix() { matrix } else { 0 }).copied()
    }

    /// The scale of some of the matrices.
    pub(crate) fn part(self, matrices: Range<usize>) -> Self {
        if self.is_per_matrix() { Self(&self.0[matrices]) } else { self }
    }

    /// Turns stored values of one row, counted through all matrices, into the model's.
    pub(crate) fn apply(self, geometry: &Geometry, row: usize, values: &mut [f32]) {
        let matrix = if self.is_per_matrix() { row / (geometry.rows() / self.0.len()) } else { 0 };
        if let Some(factor) = self.of_matrix(matrix) {
            values.iter_mut().for_each(|value| *value *= factor);
        }
    }
}
