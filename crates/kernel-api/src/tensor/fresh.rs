//! A new vector as an output, which is not zeroed first.

use std::fmt;

use crate::error::Error;
use crate::tensor::geometry::Geometry;
use crate::tensor::output::TensorViewMut;
use crate::tensor::sink::Sink;
use crate::tensor::view::Element;

/// A new output that needs no initialising, for an engine that returns each result in a vector of its own. Pass
/// `&mut` of it to a call, then take [the vector](Self::into_vec).
///
/// Nothing can read an entry before it is written, and one that no kernel has stored is zero.
///
/// ```
/// use kernel_api::{Call, OutputVec, Projection, TensorView, f16};
///
/// let (ones, mut y) = (TensorView::from_slice(&[1.0f32; 2], &[2, 1])?, OutputVec::<f16>::new(&[2, 2])?);
/// // A kernel that stores only the first row.
/// Call::matmul(ones, &mut [Projection::new(ones, &mut y)])?.store(0, 0, &[1.0, 2.0])?;
/// assert_eq!(y.into_vec(), [1.0, 2.0, 0.0, 0.0].map(f16::from_f32_const));
/// # Ok::<(), kernel_api::Error>(())
/// ```
pub struct OutputVec<T> {
    /// Empty, with room for every entry.
    values: Vec<T>,
    /// How many of the first bytes of that room are initialised.
    written: usize,
    geometry: Geometry,
}

impl<T: Element> OutputVec<T> {
    /// Allocates rows with no gaps, or gives [`Error::OutOfMemory`].
    pub fn new(shape: &[usize]) -> Result<Self, Error> {
        let (geometry, mut values) = (Geometry::packed(T::FORMAT, shape)?, Vec::new());
        let refused = |_| Error::OutOfMemory { bytes: geometry.extent() };
        values.try_reserve_exact(geometry.rows() * geometry.row_len()).map_err(refused)?;
        Ok(Self { values, written: 0, geometry })
    }

    /// The entries, last axis fastest, without a copy.
    pub fn into_vec(mut self) -> Vec<T> {
        self.sink().initialize();
        // SAFETY: the sink covers this many entries of the spare room, and has initialised them all.
        unsafe { self.values.set_len(self.len()) };
        self.values
    }

    fn len(&self) -> usize {
        self.geometry.rows() * self.geometry.row_len()
    }

    fn sink(&mut self) -> Sink<'_> {
        let len = self.len();
        // SAFETY: `written` starts at 0, and only sinks of this memory change it.
        unsafe { Sink::fresh(&mut self.values.spare_capacity_mut()[..len], &mut self.written) }
    }
}

impl<'a, T: Element> From<&'a mut OutputVec<T>> for TensorViewMut<'a> {
    fn from(output: &'a mut OutputVec<T>) -> Self {
        Self { geometry: output.geometry, sink: output.sink() }
    }
}

impl<T> fmt::Debug for OutputVec<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "OutputVec({} {:?})", self.geometry.format, self.geometry.shape())
    }
}
