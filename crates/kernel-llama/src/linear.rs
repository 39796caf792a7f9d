//! A matrix with the bias that a file may keep beside it.

use kernel_dispatch::{Prepared, Projection, TensorViewMut};

use crate::error::Error;

/// `y = x · weightsᵀ + bias`. The weights carry their own scale, if they have one.
#[derive(Debug)]
pub(crate) struct Linear {
    pub(crate) weights: Prepared,
    pub(crate) bias: Option<Vec<f32>>,
}

impl Linear {
    /// `y`, with the bias for a product to add.
    pub(crate) fn biased<'a>(&'a self, y: TensorViewMut<'a>) -> Result<TensorViewMut<'a>, Error> {
        Ok(self.bias.as_deref().into_iter().try_fold(y, TensorViewMut::with_bias)?)
    }

    pub(crate) fn projection<'a>(&'a self, y: TensorViewMut<'a>) -> Result<Projection<'a>, Error> {
        Ok(Projection::new(&self.weights, self.biased(y)?))
    }
}
