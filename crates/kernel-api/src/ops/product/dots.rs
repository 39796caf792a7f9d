//! A product whose output is one column, as a list of dot products. Tiles of it would leave all lanes but one empty.

use kernel_formats::Format;

use crate::error::Error;
use crate::key::operand::Layout;
use crate::ops::product::call::Call;
use crate::ops::product::pairing::Pairing;
use crate::tensor::floats::FloatRows;
use crate::tensor::view::TensorView;

/// Rows of activations, each with a row of F32 weights: the same for all if their stride is 0, or else its own.
#[derive(Clone, Copy, Debug)]
pub struct Dots<'a> {
    /// The number of rows.
    pub count: usize,
    /// The activations.
    pub activations: FloatRows<'a>,
    /// The weights.
    pub weights: FloatRows<'a>,
}

fn floats<'a>(view: &TensorView<'a>) -> Option<FloatRows<'a>> {
    let is_plain = view.format() == Format::F32 && view.is_aligned_f32() && !view.geometry.is_empty();
    Some(view.flatten_rows().filter(|_| is_plain)?.floats_along(0, &[0]))
}

impl<'a, 'v: 'a> Call<'a, 'v> {
    /// `None` unless the call is such a list, and its output is f32 without gaps and takes the sums as they are.
    #[inline]
    pub fn dots(&self) -> Option<Dots<'a>> {
        let [projection] = &*self.projections else { return None };
        let (output, count) = (&projection.output, self.activations.geometry.rows());
        if output.geometry.row_len() != 1 || self.pairing == Pairing::Indexed {
            return None;
        }
        let takes_sums = output.sink.finish().is_direct() && output.geometry.extent() == count * size_of::<f32>();
        let is_in_order = output.geometry.flatten().is_some() && projection.weights.key().layout() != Layout::Prepared;
        let weights =
            (takes_sums && is_in_order && projection.scale.is_none()).then(|| projection.weights.view().ok())??;
        let dots = Dots { count, activations: floats(&self.activations)?, weights: floats(&weights)? };
        [1, count].contains(&weights.geometry.rows()).then_some(dots)
    }

    /// Stores the sum of each of the [`dots`](Self::dots).
    ///
    /// # Errors
    ///
    /// [`Error::Declined`] unless the call has that many.
    pub fn store_dots(&mut self, sums: &[f32]) -> Result<(), Error> {
        if self.dots().is_none_or(|dots| dots.count != sums.len()) {
            return Err(Error::Declined { reason: "the call is not that many dot products" });
        }
        self.projections[0].output.sink.store(0, 0, sums, None);
        Ok(())
    }
}
