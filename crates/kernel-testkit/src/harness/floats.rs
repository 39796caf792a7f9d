//! Tensors of f32 beside a guard page, as inputs or outputs, and the functions of one value in f64.

use kernel_api::{Activation, Error, OperandKey, TensorView, TensorViewMut};

use super::operand::{Order, guard, row_offsets};
use super::verdict::{Stop, require};
use crate::guarded::Guarded;

/// A NaN that no arithmetic gives, so that it marks what was never written.
pub(crate) const UNWRITTEN: f32 = f32::from_bits(0x7fc5_a5a5);

pub(crate) struct Floats {
    shape: Vec<usize>,
    strides: Vec<usize>,
    /// Where each entry lies, last axis fastest.
    places: Vec<usize>,
    memory: Guarded<f32>,
}

impl Floats {
    /// The entries that `values` lacks, and the gaps, are [`UNWRITTEN`].
    pub(crate) fn new(shape: &[usize], order: Order, values: &[f32]) -> Self {
        let (strides, extent) = order.strides(OperandKey::F32, shape);
        let strides: Vec<_> = strides.iter().map(|stride| stride / size_of::<f32>()).collect();
        let places = row_offsets(&[shape, &[1]].concat(), &strides);
        let mut memory = vec![UNWRITTEN; extent / size_of::<f32>()];
        places.iter().zip(values).for_each(|(&place, &value)| memory[place] = value);
        Self { shape: shape.to_vec(), strides, places, memory: guard(&memory, (order == Order::Gaps).then_some(1)) }
    }

    pub(crate) fn view(&self) -> Result<TensorView<'_>, Error> {
        TensorView::from_slice_strided(&self.memory, &self.shape, &self.strides)
    }

    /// Some of the output along one axis.
    pub(crate) fn part_mut(&mut self, axis: usize, range: std::ops::Range<usize>) -> Result<TensorViewMut<'_>, Error> {
        let (mut shape, start) = (self.shape.clone(), self.memory.len().min(range.start * self.strides[axis]));
        shape[axis] = range.len();
        TensorViewMut::from_slice_strided(&mut self.memory[start..], &shape, &self.strides)
    }

    pub(crate) fn view_mut(&mut self) -> Result<TensorViewMut<'_>, Error> {
        self.part_mut(0, 0..self.shape[0])
    }

    /// The entries, if no gap has been written.
    pub(crate) fn entries(&self) -> Result<Vec<f32>, Stop> {
        let entries: Vec<_> = self.places.iter().map(|&place| self.memory[place]).collect();
        let written = |values: &[f32]| values.iter().filter(|value| value.to_bits() != UNWRITTEN.to_bits()).count();
        require(written(&entries) == written(&self.memory), "wrote between the rows of an output").map(|()| entries)
    }
}

pub(crate) fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

/// By the system's own functions.
pub(crate) fn activated(activation: Activation, x: f64) -> f64 {
    match activation {
        Activation::Silu => x * sigmoid(x),
        Activation::Gelu => x * sigmoid(2.0 * std::f64::consts::FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))),
        Activation::GeluErf => x * normal_distribution(x),
        Activation::GeluQuick => x * sigmoid(1.702 * x),
        Activation::Sigmoid => sigmoid(x),
        Activation::Softplus => x.max(0.0) + (-x.abs()).exp().ln_1p(),
        Activation::Tanh => x.tanh(),
        Activation::Exp => x.exp(),
        Activation::Relu => x.max(0.0),
    }
}

/// `½ + density(x) · (x + x³/3 + x⁵/(3·5) + …)`.
fn normal_distribution(x: f64) -> f64 {
    let x = x.clamp(-8.0, 8.0);
    let terms = (1..200).scan(x, |term, index| Some(std::mem::replace(term, *term * x * x / f64::from(2 * index + 1))));
    0.5 + terms.sum::<f64>() * (-x * x / 2.0).exp() / std::f64::consts::TAU.sqrt()
}
