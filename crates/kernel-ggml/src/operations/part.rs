//! An operand of F32 in rows, or a part of one.

use std::ops::Range;

use kernel_dispatch::{Error, Format, TensorView};

use crate::ggml::{Operand, Span, Tensor};

const FLOAT: usize = size_of::<f32>();

#[derive(Clone)]
pub(crate) struct Part {
    pub(super) span: Span,
    pub(super) operand: Operand,
}

impl Part {
    /// One of a node's operands.
    pub(super) fn source(node: Tensor<'_>, place: usize) -> Result<Self, &'static str> {
        Self::of(node.source(place).ok_or("an operand is missing")?)
    }

    pub(super) fn of(tensor: Tensor<'_>) -> Result<Self, &'static str> {
        Self::new(tensor.span(), tensor.operand())
    }

    pub(super) fn new(span: Span, mut operand: Operand) -> Result<Self, &'static str> {
        if operand.lengths[0] == 1 {
            operand.strides[0] = FLOAT;
        }
        let is_aligned =
            operand.strides.iter().chain([&span.addresses().start]).all(|bytes| bytes.is_multiple_of(FLOAT));
        let is_plain = operand.format == Some(Format::F32) && operand.strides[0] == FLOAT && is_aligned;
        if is_plain { Ok(Self { span, operand }) } else { Err("an operand is not rows of F32") }
    }

    pub(super) fn lengths(&self) -> [usize; 4] {
        self.operand.lengths
    }

    /// Some places along one axis, of which there must be at least one.
    pub(super) fn slice(mut self, axis: usize, places: Range<usize>) -> Self {
        self.operand.lengths[axis] = places.len();
        let (Operand { lengths, strides, .. }, start) = (self.operand, places.start * self.operand.strides[axis]);
        let last: usize = (0..4).map(|axis| (lengths[axis] - 1) * strides[axis]).sum();
        Self { span: self.span.part(start..start + last + FLOAT), ..self }
    }

    /// The same values with one more innermost axis, of length 1. The outermost must have length 1.
    pub(super) fn in_rows_of_one(mut self) -> Self {
        let (Operand { lengths: [a, b, c, _], strides: [i, j, k, _], .. }, operand) = (self.operand, &mut self.operand);
        (operand.lengths, operand.strides) = ([1, a, b, c], [FLOAT, i, j, k]);
        self
    }

    /// Whether both have the same values in the same places.
    pub(super) fn is(&self, other: &Self) -> bool {
        let same_step =
            |axis: usize| self.lengths()[axis] == 1 || self.operand.strides[axis] == other.operand.strides[axis];
        self.span == other.span && self.lengths() == other.lengths() && (0..4).all(same_step)
    }

    /// Whether it has a value for each of these, if its axes of length 1 are repeated.
    pub(super) fn repeats_to(&self, lengths: [usize; 4]) -> bool {
        self.lengths().into_iter().zip(lengths).all(|(ours, theirs)| ours == theirs || ours == 1)
    }
}

/// With all four axes.
pub(super) fn view<'a>(operand: &Operand, bytes: &'a [u8]) -> Result<TensorView<'a>, Error> {
    operand.view(bytes, &[3, 2, 1, 0])
}

/// ggml's lengths as a shape, outermost first.
pub(super) fn shape([a, b, c, d]: [usize; 4]) -> [usize; 4] {
    [d, c, b, a]
}
