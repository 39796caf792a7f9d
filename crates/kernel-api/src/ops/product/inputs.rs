//! What decides a product's kernel: its activations and its weights, checked against each other.

use crate::error::Error;
use crate::key::kernel_key::KernelKey;
use crate::key::operand::OperandKey;
use crate::key::operation::Operation;
use crate::key::signature::Signature;
use crate::limits::MAX_RANK;
use crate::ops::product::pairing::Pairing;
use crate::tensor::view::TensorView;
use crate::tensor::weights::WeightsRef;

/// A product without its output, as a kernel sees it.
#[derive(Clone, Copy, Debug)]
pub struct ProductInputs<'a> {
    pub(crate) pairing: Pairing,
    pub(crate) activations: TensorView<'a>,
    pub(crate) weights: WeightsRef<'a>,
}

impl<'a> ProductInputs<'a> {
    /// The place of the activations in a product's key.
    pub const ACTIVATIONS: usize = 0;
    /// The place of the weights.
    pub const WEIGHTS: usize = 1;

    /// Checks activations against weights, as a [`Call`](crate::Call) does. With no ids to count, an indexed product's
    /// `[tokens, k]` becomes `[tokens, 1, k]`.
    pub fn new(operation: Operation, x: TensorView<'a>, w: WeightsRef<'a>) -> Result<Self, Error> {
        let no_product = || mismatch(operation, &x, &w, "it is no product, and has a plan of its own");
        let pairing = Pairing::of(operation).ok_or_else(no_product)?;
        Ok(Self { pairing, activations: checked_activations(pairing, x, &w)?, weights: w.split_scale().0 })
    }

    /// The operation and the operands' keys.
    #[inline]
    pub fn signature(&self) -> Signature {
        Signature::new(self.pairing.operation(), self.activations.key(), self.weights.key())
    }

    /// The activations, with one row for each row of the output.
    #[inline]
    pub fn activations(&self) -> &TensorView<'a> {
        &self.activations
    }

    /// The stored values of the weights.
    #[inline]
    pub fn weights(&self) -> &WeightsRef<'a> {
        &self.weights
    }
}

/// The operands of a product's key.
impl KernelKey {
    /// The activations' format and layout class.
    pub const fn activations(&self) -> OperandKey {
        self.operands()[ProductInputs::ACTIVATIONS]
    }

    /// The weights' format and layout class.
    pub const fn weights(&self) -> OperandKey {
        self.operands()[self.operation().stored_operand()]
    }
}

/// Checks the ranks and the row length, and gives the activations in the shape that a kernel sees.
#[inline]
pub(crate) fn checked_activations<'a>(
    pairing: Pairing,
    x: TensorView<'a>,
    w: &WeightsRef<'_>,
) -> Result<TensorView<'a>, Error> {
    check_operands(pairing, &x, w)?;
    Ok(match pairing {
        Pairing::Plain => x.flatten_rows().unwrap_or(x),
        Pairing::Batched => broadcast(x, w)?,
        Pairing::Indexed if x.shape().len() == 2 => TensorView { geometry: x.geometry.with_axis(1), ..x },
        Pairing::Indexed => x,
    })
}

#[inline]
pub(crate) fn check_operands(pairing: Pairing, x: &TensorView<'_>, w: &WeightsRef<'_>) -> Result<(), Error> {
    x.refuse_scale("activations")?;
    let (weights, activations) = (w.shape()[w.shape().len() - 1], x.geometry.row_len());
    let reason = match (pairing, x.shape().len(), w.shape().len()) {
        (Pairing::Plain, _, 2) | (Pairing::Batched, 2.., 2..) | (Pairing::Indexed, 2..=3, 3) => {
            if weights == activations {
                return Ok(());
            }
            let name = w.name().unwrap_or("the weight matrix").to_owned();
            return Err(Error::RowLength { name, weights, activations });
        }
        (Pairing::Plain, ..) => "the weights must be one matrix, [n, k]",
        (Pairing::Batched, ..) => "both need two dimensions at least",
        (Pairing::Indexed, ..) => {
            "the weights must be [experts, n, k], and the activations [tokens, k] or [tokens, used, k]"
        }
    };
    Err(mismatch(pairing.operation(), x, w, reason))
}

fn mismatch(operation: Operation, x: &TensorView<'_>, w: &WeightsRef<'_>, reason: &'static str) -> Error {
    Error::Operands { operation, activations: x.shape().to_vec(), weights: w.shape().to_vec(), reason }
}

/// Repeats a batched product's activations to the output's leading dimensions.
fn broadcast<'a>(x: TensorView<'a>, weights: &WeightsRef<'_>) -> Result<TensorView<'a>, Error> {
    let w = weights.shape();
    let rank = x.shape().len().max(w.len());
    let padded = x.geometry.padded(rank);
    let mut leading = [1; MAX_RANK];
    leading[..rank - 2].copy_from_slice(&padded.shape()[..rank - 2]);
    for (len, &matrices) in leading[rank - w.len()..].iter_mut().zip(&w[..w.len() - 2]) {
        if *len == 1 {
            *len = matrices;
        } else if !len.is_multiple_of(matrices) {
            let reason = "each leading dimension of the weights must divide that of the activations";
            return Err(mismatch(Operation::BatchedMatmul, &x, weights, reason));
        }
    }
    Ok(TensorView { geometry: padded.repeated(&leading[..rank - 2])?, ..x })
}
