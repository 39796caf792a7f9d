//! A matrix with the scale and the bias that a file may keep beside it.

use kernel_dispatch::{Executor, Prepared};

use crate::math::for_each_row;

/// `y = scale · (x · weightsᵀ) + bias`. The library makes the product, and the engine does the rest.
#[derive(Debug)]
pub(crate) struct Linear {
    pub(crate) weights: Prepared,
    pub(crate) scale: Option<f32>,
    pub(crate) bias: Option<Vec<f32>>,
}

impl Linear {
    /// In a feed-forward block, llama.cpp adds the bias first and scales the sum.
    pub(crate) fn with_scaled_bias(mut self) -> Self {
        if let (Some(scale), Some(bias)) = (self.scale, &mut self.bias) {
            bias.iter_mut().for_each(|bias| *bias *= scale);
        }
        self
    }

    /// Turns the product into `y`.
    pub(crate) fn after_product(&self, executor: &dyn Executor, product: &mut [f32]) {
        self.apply_scale(executor, product, self.weights.shape()[0]);
        self.add_bias(executor, product);
    }

    /// Readies `x` and `sum`, so that adding the bare product to `sum` adds `y`.
    pub(crate) fn before_accumulating(&self, executor: &dyn Executor, x: &mut [f32], sum: &mut [f32]) {
        self.apply_scale(executor, x, self.weights.shape()[1]);
        self.add_bias(executor, sum);
    }

    fn apply_scale(&self, executor: &dyn Executor, rows: &mut [f32], len: usize) {
        if let Some(scale) = self.scale {
            for_each_row(executor, rows, len, |_, row| row.iter_mut().for_each(|value| *value *= scale));
        }
    }

    fn add_bias(&self, executor: &dyn Executor, rows: &mut [f32]) {
        if let Some(bias) = &self.bias {
            for_each_row(executor, rows, bias.len(), |_, row| row.iter_mut().zip(bias).for_each(|(y, b)| *y += b));
        }
    }
}
