//! The operands of a convolution, checked against each other.

use crate::error::Error;
use crate::key::operation::Operation;
use crate::key::signature::Signature;
use crate::ops::rows::Activation;
use crate::tensor::view::TensorView;

const OPERATION: Operation = Operation::Convolution;

/// A causal convolution with a few weights for each channel: a token's result is the sum of the weights times the
/// channel's last `width` inputs, with the token's own last.
///
/// The [`State`](crate::State) holds the inputs before the first token, `[sequences, channels, width − 1]`, oldest
/// first. The output is `[sequences, tokens, channels]`. Leading axes of length 1 may be left out everywhere.
#[derive(Clone, Copy, Debug)]
pub struct Convolution<'a> {
    /// It has three axes.
    pub(super) tokens: TensorView<'a>,
    pub(super) weights: TensorView<'a>,
    pub(super) bias: Option<&'a [f32]>,
    pub(super) activation: Option<Activation>,
}

impl<'a> Convolution<'a> {
    /// `inputs` is `[sequences, tokens, channels]`, and is read in place if a token's channels or a channel's tokens lie
    /// side by side. `weights` is `[channels, width]`, in rows of f32.
    ///
    /// # Errors
    ///
    /// [`Error::OperandShape`] or [`Error::InvalidOption`].
    pub fn new(inputs: TensorView<'a>, weights: TensorView<'a>) -> Result<Self, Error> {
        inputs.refuse_scale("inputs")?;
        weights.require_floats(OPERATION, "weights")?;
        let (tokens, padded) = (inputs.padded(3), weights.padded(2));
        let &[_, _, channels] = tokens.shape() else {
            return Err(mismatch("inputs", inputs.shape(), "[sequences, tokens, channels]".to_owned()));
        };
        if !matches!(*padded.shape(), [rows, width] if rows == channels && width > 0) {
            return Err(mismatch("weights", weights.shape(), format!("[{channels} channels, a width of 1 or more]")));
        }
        Ok(Self { tokens, weights: padded, bias: None, activation: None })
    }

    /// Adds a value for each channel to the sums, before any activation.
    ///
    /// # Errors
    ///
    /// [`Error::OperandShape`].
    pub fn bias(self, bias: &'a [f32]) -> Result<Self, Error> {
        match self.output_shape() {
            [.., channels] if channels == bias.len() => Ok(Self { bias: Some(bias), ..self }),
            [.., channels] => Err(mismatch("bias", &[bias.len()], format!("[channels] = [{channels}]"))),
        }
    }

    /// Ends with an activation, which has the bits of the same [step](crate::RowStep::Activate).
    #[must_use]
    pub fn then(self, activation: Activation) -> Self {
        Self { activation: Some(activation), ..self }
    }

    /// The activation, if there is one.
    pub fn activation(&self) -> Option<Activation> {
        self.activation
    }

    /// The operation and the inputs' key.
    pub fn signature(&self) -> Signature {
        Signature::new(OPERATION, self.tokens.key(), self.tokens.key())
    }

    /// `[sequences, tokens, channels]`.
    #[inline]
    pub fn output_shape(&self) -> [usize; 3] {
        self.tokens.shape().try_into().expect("the rank was checked")
    }

    /// The weights of one channel.
    #[inline]
    pub fn width(&self) -> usize {
        self.weights.shape()[1]
    }

    /// Declines unless the inputs are aligned f32, in rows by token or by channel.
    pub fn require_rows(&self) -> Result<(), Error> {
        if self.tokens.is_aligned_f32() || self.by_channel().is_aligned_f32() {
            return Ok(());
        }
        Err(Error::Declined { reason: "the inputs are not aligned rows of f32, by token or by channel" })
    }

    /// The inputs as `[sequences, channels, tokens]`.
    pub(super) fn by_channel(&self) -> TensorView<'a> {
        self.tokens.transpose(1, 2).expect("the inputs have three axes and no scale")
    }
}

pub(super) fn mismatch(operand: &'static str, actual: &[usize], expected: String) -> Error {
    Error::OperandShape { operation: OPERATION, operand, actual: actual.to_vec(), expected }
}
