//! The steps that a row can go through. The manual's guarantees give the formula of each.

use crate::tensor::view::TensorView;

/// The rows that a call starts from, or an operand of one of its steps.
///
/// An operand's axes are matched with the rows' from the right, and one that is missing or has length 1 is repeated.
/// So `[length]` has a value for each column, and `[rows, 1]` one for each row.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum RowInput<'a> {
    /// A tensor. As a step's operand it must be aligned rows of f32.
    View(TensorView<'a>),
    /// What the call's output holds beforehand, for working in place.
    Output,
    /// What the output of [`RowStep::Keep`] holds when the row is read.
    Kept,
}

impl<'a, T: Into<TensorView<'a>>> From<T> for RowInput<'a> {
    fn from(view: T) -> Self {
        Self::View(view.into())
    }
}

/// A function of one value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    /// `x · sigmoid(x)`.
    Silu,
    /// GELU by its usual approximation with tanh.
    Gelu,
    /// GELU by the error function.
    GeluErf,
    /// `x · sigmoid(1.702 · x)`.
    GeluQuick,
    /// `1 / (1 + e⁻ˣ)`.
    Sigmoid,
    /// `ln(1 + eˣ)`.
    Softplus,
    /// The hyperbolic tangent.
    Tanh,
    /// `eˣ`.
    Exp,
    /// `max(x, 0)`.
    Relu,
}

impl Activation {
    /// Every activation.
    pub const ALL: [Self; 9] = [
        Self::Silu,
        Self::Gelu,
        Self::GeluErf,
        Self::GeluQuick,
        Self::Sigmoid,
        Self::Softplus,
        Self::Tanh,
        Self::Exp,
        Self::Relu,
    ];
}

/// Which values of a head a rotary embedding turns together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pairs {
    /// Values `2i` and `2i + 1`, as in GGUF files of Llama.
    Adjacent,
    /// Value `i` of the first half and of the second, as in GPT-NeoX and Qwen.
    Halves,
}

/// One thing that happens to a row `x`. Each rounds its results to f32, so steps give the same bits in one call as in
/// a call each.
///
/// A caller's operands are [`RowInput`]s. A kernel gets each as a slice: a row's worth, or one value for the whole row.
#[derive(Clone, Copy, Debug)]
pub enum RowStep<T> {
    /// `x + a`.
    Add(T),
    /// `x · a`. After an activation, this gives its gated form.
    Multiply(T),
    /// `x + a · b`, with the product rounded, as for weighing and summing experts.
    AddProduct(T, T),
    /// `x · factor + bias`, with the product rounded.
    Scale {
        /// What each value is multiplied by.
        factor: f32,
        /// What is then added, unless it is 0.
        bias: f32,
    },
    /// Replaces each value by a function of it.
    Activate(Activation),
    /// `g · sigmoid(slope · g) · (u + shift)`, where `g` is `x` capped at `limit`, and `u` is `up` clamped to ±`limit`.
    ClampedSwiglu {
        /// The values that are gated.
        up: T,
        /// 1.702 in gpt-oss, and 1 for SiLU.
        slope: f32,
        /// It is at least 0.
        limit: f32,
        /// 1 in gpt-oss.
        shift: f32,
    },
    /// `x / √(mean(x²) + ε)`, for this ε.
    RmsNorm(f32),
    /// `(x − mean(x)) / √(variance(x) + ε)`.
    LayerNorm(f32),
    /// `x / max(√Σx², ε)`.
    L2Norm(f32),
    /// `eˣ / Σeˣ`, where the sum also has `e` to the power of the sink, if there is one. That is one value for a row.
    Softmax(Option<T>),
    /// A rotary embedding.
    Rotate {
        /// The table that [`Rotary::turns`](crate::Rotary::turns) wrote, with two entries for each value that is turned.
        turns: T,
        /// The same as the table's.
        pairs: Pairs,
        /// The place of the first value that is turned. The values outside the table's reach stay as they are.
        first: usize,
    },
    /// Stores the row as it is now in the call's second output, as for a residual that is then normalised.
    Keep,
}

impl<T> RowStep<T> {
    /// Whether each value's result depends on its own place alone.
    pub(super) fn is_pointwise(&self) -> bool {
        use RowStep::{Activate, Add, AddProduct, ClampedSwiglu, Keep, Multiply, Scale};
        matches!(self, Add(_) | Multiply(_) | AddProduct(..) | Scale { .. } | Activate(_) | ClampedSwiglu { .. } | Keep)
    }

    /// The time for each value, in additions. An exponential takes several.
    pub(super) fn cost(&self) -> usize {
        if matches!(self, Self::Activate(_) | Self::ClampedSwiglu { .. } | Self::Softmax(_)) { 6 } else { 1 }
    }

    /// The same step with other operands.
    #[inline]
    pub fn map<'s, U>(&'s self, mut each: impl FnMut(&'s T) -> U) -> RowStep<U> {
        match *self {
            Self::Add(ref a) => RowStep::Add(each(a)),
            Self::Multiply(ref a) => RowStep::Multiply(each(a)),
            Self::AddProduct(ref a, ref b) => RowStep::AddProduct(each(a), each(b)),
            Self::Scale { factor, bias } => RowStep::Scale { factor, bias },
            Self::Activate(activation) => RowStep::Activate(activation),
            Self::ClampedSwiglu { ref up, slope, limit, shift } => {
                RowStep::ClampedSwiglu { up: each(up), slope, limit, shift }
            }
            Self::RmsNorm(epsilon) => RowStep::RmsNorm(epsilon),
            Self::LayerNorm(epsilon) => RowStep::LayerNorm(epsilon),
            Self::L2Norm(epsilon) => RowStep::L2Norm(epsilon),
            Self::Softmax(ref sink) => RowStep::Softmax(sink.as_ref().map(each)),
            Self::Rotate { ref turns, pairs, first } => RowStep::Rotate { turns: each(turns), pairs, first },
            Self::Keep => RowStep::Keep,
        }
    }
}
