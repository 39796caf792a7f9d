//! The operands of a recurrence, checked against each other.

use crate::error::Error;
use crate::key::operation::Operation;
use crate::key::signature::Signature;
use crate::tensor::view::TensorView;

/// Places among the operands.
pub(super) const QUERIES: usize = 0;
pub(super) const KEYS: usize = 1;
pub(super) const VALUES: usize = 2;
pub(super) const DECAYS: usize = 3;
pub(super) const RATES: usize = 4;

/// The tokens of some sequences, which a recurrence takes one after another.
///
/// Each head has a state `S` of `[value length, key length]`. A token lets it decay, adds a column times its key, and
/// gives `S` times its query. The [`State`](crate::State) is `[sequences, heads, value length, key length]`, and the
/// output `[sequences, tokens, heads, value length]`. Leading axes of length 1 may be left out everywhere.
///
/// The new state may have one more leading axis, of *snapshots*, for taking tokens back. Snapshot `i` gets the state as
/// it was `i` tokens before the end, and those from before the call's first token stay as they are.
///
/// The outputs and the state have the same bits however the tokens are cut into calls.
#[derive(Clone, Copy, Debug)]
pub struct Recurrence<'a> {
    pub(super) operation: Operation,
    /// Each has four axes.
    pub(super) operands: [TensorView<'a>; 5],
}

impl<'a> Recurrence<'a> {
    /// The gated delta rule: `S ← e^gate · S`, then `S ← S + strength · (v − S·k) · kᵀ`, and the output is
    /// `S·q / √(key length)`.
    ///
    /// | Operand | Shape after `[sequences, tokens]` |
    /// |---|---|
    /// | `queries`, `keys` | `[key heads, key length]`. Head `h` uses key head `h mod key heads`, as in GGUF files. |
    /// | `values` | `[heads, value length]` |
    /// | `gates` | `[heads, 1]`, or `[heads, key length]` for a gate for each channel |
    /// | `strengths` | `[heads, 1]` |
    ///
    /// # Errors
    ///
    /// [`Error::OperandShape`].
    pub fn delta_rule(
        queries: TensorView<'a>,
        keys: TensorView<'a>,
        values: TensorView<'a>,
        gates: TensorView<'a>,
        strengths: TensorView<'a>,
    ) -> Result<Self, Error> {
        Self::new(Operation::DeltaRule, [queries, keys, values, gates, strengths])
    }

    /// Mamba's selective scan: with `Δ = softplus(step)`, `S ← e^(Δ·A) · S + Δ · x · Bᵀ`, and the output is `S·C`.
    ///
    /// | Operand | Shape after `[sequences, tokens]` |
    /// |---|---|
    /// | `inputs` | `[heads, value length]` |
    /// | `steps` | `[heads, 1]` |
    /// | `a` | `[heads, 1]` in Mamba-2, or `[heads, key length]` in Mamba-1. It has no sequences or tokens. |
    /// | `b`, `c` | `[groups, key length]`. Each group serves `heads / groups` neighbouring heads. |
    ///
    /// # Errors
    ///
    /// [`Error::OperandShape`].
    pub fn selective_scan(
        inputs: TensorView<'a>,
        steps: TensorView<'a>,
        a: TensorView<'a>,
        b: TensorView<'a>,
        c: TensorView<'a>,
    ) -> Result<Self, Error> {
        Self::new(Operation::SelectiveScan, [c, b, inputs, a, steps])
    }

    fn new(operation: Operation, given: [TensorView<'a>; 5]) -> Result<Self, Error> {
        let (operands, names) = (given.map(|operand| operand.padded(4)), operation.operands());
        let mismatch = |place: usize, expected| {
            Err(Error::OperandShape {
                operation,
                operand: names[place],
                actual: given[place].shape().to_vec(),
                expected,
            })
        };
        operands.iter().zip(names).try_for_each(|(operand, name)| operand.refuse_scale(name))?;
        let &[sequences, tokens, heads, _] = operands[VALUES].shape() else {
            return mismatch(VALUES, "[sequences, tokens, heads, value length]".to_owned());
        };
        let len = match *operands[KEYS].shape() {
            [each, all, key_heads, len] if [each, all] == [sequences, tokens] && heads.is_multiple_of(key_heads) => len,
            _ => return mismatch(KEYS, format!("[{sequences}, {tokens}, a divisor of {heads} heads, key length]")),
        };
        let [s, t] = if operation == Operation::SelectiveScan { [1, 1] } else { [sequences, tokens] };
        if operands[QUERIES].shape() != operands[KEYS].shape() {
            mismatch(QUERIES, format!("{:?}, like the {}", operands[KEYS].shape(), names[KEYS]))
        } else if ![1, len].iter().any(|&len| operands[DECAYS].shape() == [s, t, heads, len]) {
            mismatch(DECAYS, format!("[{s}, {t}, {heads}, 1 or {len}]"))
        } else if operands[RATES].shape() != [sequences, tokens, heads, 1] {
            mismatch(RATES, format!("[{sequences}, {tokens}, {heads}, 1]"))
        } else {
            Ok(Self { operation, operands })
        }
    }

    /// [`Operation::DeltaRule`] or [`Operation::SelectiveScan`].
    #[inline]
    pub fn operation(&self) -> Operation {
        self.operation
    }

    /// The operation and the operands' keys.
    pub fn signature(&self) -> Signature {
        let first = Signature::new(self.operation, self.operands[0].key(), self.operands[1].key());
        (2..self.operands.len()).fold(first, |all, place| all.with_operand(place, self.operands[place].key()))
    }

    /// `[sequences, tokens, heads, value length]`.
    #[inline]
    pub fn output_shape(&self) -> [usize; 4] {
        self.operands[VALUES].shape().try_into().expect("the rank was checked")
    }

    /// The length of a key, and of a row of the state.
    #[inline]
    pub fn key_length(&self) -> usize {
        self.operands[KEYS].shape()[3]
    }

    /// Declines unless every operand is aligned rows of f32.
    pub fn require_rows(&self) -> Result<(), Error> {
        let all_are = self.operands.iter().all(TensorView::is_aligned_f32);
        if all_are { Ok(()) } else { Err(Error::Declined { reason: "an operand is not aligned rows of f32" }) }
    }

    /// The head of the keys and queries that serves a head of the values.
    pub(super) fn key_head(&self, head: usize) -> usize {
        let (heads, key_heads) = (self.output_shape()[2], self.operands[KEYS].shape()[2]);
        if self.operation == Operation::DeltaRule { head % key_heads } else { head / (heads / key_heads) }
    }
}
