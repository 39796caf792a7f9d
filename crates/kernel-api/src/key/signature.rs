//! The part of a key that a call's operands decide.

use std::fmt;

use kernel_formats::Format;

use crate::key::operand::OperandKey;
use crate::key::operation::{MAX_OPERANDS, Operation};

/// An operation, with the format and the layout class of each of its [operands](Operation::operands).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Signature {
    operation: Operation,
    /// The places that the operation does not have hold [`OperandKey::F32`], so that equal signatures compare equal.
    operands: [OperandKey; MAX_OPERANDS],
}

impl Signature {
    /// The operation on a `first` operand, with all its further operands like `others`.
    #[inline]
    pub const fn new(operation: Operation, first: OperandKey, others: OperandKey) -> Self {
        let (mut operands, mut place) = ([OperandKey::F32; MAX_OPERANDS], 0);
        while place < operation.operands().len() {
            operands[place] = if place == 0 { first } else { others };
            place += 1;
        }
        Self { operation, operands }
    }

    /// The same with another operand in one place.
    ///
    /// # Panics
    ///
    /// If the operation has no operand there.
    #[inline]
    #[must_use]
    pub const fn with_operand(mut self, place: usize, operand: OperandKey) -> Self {
        assert!(place < self.operation.operands().len(), "the operation has no operand in this place");
        self.operands[place] = operand;
        self
    }

    /// What is computed.
    #[inline]
    pub const fn operation(&self) -> Operation {
        self.operation
    }

    /// One for each of the operation's operands.
    #[inline]
    pub const fn operands(&self) -> &[OperandKey] {
        self.operands.split_at(self.operation.operands().len()).0
    }

    /// The format of the [stored operand](Operation::stored_operand).
    #[inline]
    pub const fn format(&self) -> Format {
        self.operands[self.operation.stored_operand()].format()
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}(", self.operation)?;
        for (place, operand) in self.operands().iter().enumerate() {
            write!(f, "{}{operand}", if place == 0 { "" } else { " × " })?;
        }
        f.write_str(")")
    }
}
