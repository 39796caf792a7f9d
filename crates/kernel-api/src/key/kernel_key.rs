//! Keys: what a kernel declares that it accepts.

use std::fmt;

use kernel_formats::Format;

use crate::key::hardware::{Capabilities, Placement};
use crate::key::operand::OperandKey;
use crate::key::operation::Operation;
use crate::key::precision::Precision;
use crate::key::signature::Signature;

/// All that a kernel accepts and requires. It prints as
/// `matmul(Float32/Dense(4B) contiguous × Float32/Q8_0 blocked) @host [avx2,f16c,fma]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KernelKey {
    signature: Signature,
    placement: Placement,
    precision: Precision,
    capabilities: Capabilities,
}

impl KernelKey {
    /// The key of [`Signature::new`]. For a product, `first` is the activations and `others` the weights.
    pub const fn new(operation: Operation, first: OperandKey, others: OperandKey) -> Self {
        Self::of(Signature::new(operation, first, others))
    }

    /// A key on the host, in the default precision for its operands, that requires no capabilities.
    pub const fn of(signature: Signature) -> Self {
        let precision = default_precision(&signature);
        Self { signature, placement: Placement::HOST, precision, capabilities: Capabilities::NONE }
    }

    /// The same key at another placement.
    #[must_use]
    pub const fn with_placement(self, placement: Placement) -> Self {
        Self { placement, ..self }
    }

    /// The same key in another precision. `Int8` stands for the default, which is `Exact` but for a product by
    /// quantised weights. So does `Bf16`, but for a product by BF16 weights.
    #[must_use]
    pub const fn with_precision(self, precision: Precision) -> Self {
        let format = self.format();
        let has_bf16 = format.is(Format::BF16) && self.operation().has_precisions();
        match precision {
            Precision::Bf16 if has_bf16 => Self { precision, ..self },
            Precision::Int8 | Precision::Bf16 => Self { precision: default_precision(&self.signature), ..self },
            _ => Self { precision, ..self },
        }
    }

    /// The same key, requiring these capabilities.
    #[must_use]
    pub const fn with_capabilities(self, capabilities: Capabilities) -> Self {
        Self { capabilities, ..self }
    }

    /// The operation and its operands.
    pub const fn signature(&self) -> &Signature {
        &self.signature
    }

    /// What the kernel computes.
    pub const fn operation(&self) -> Operation {
        self.signature.operation()
    }

    /// The format and the layout class of each of the operation's [operands](Operation::operands).
    pub const fn operands(&self) -> &[OperandKey] {
        self.signature.operands()
    }

    /// The format of the [stored operand](Operation::stored_operand), such as a product's weights.
    pub const fn format(&self) -> Format {
        self.signature.format()
    }

    /// Where the kernel runs.
    pub const fn placement(&self) -> Placement {
        self.placement
    }

    /// The kernel's arithmetic.
    pub const fn precision(&self) -> Precision {
        self.precision
    }

    /// What the device must have.
    pub const fn capabilities(&self) -> Capabilities {
        self.capabilities
    }
}

const fn default_precision(signature: &Signature) -> Precision {
    if signature.operation().has_precisions() { Precision::default_for(signature.format()) } else { Precision::Exact }
}

impl fmt::Display for KernelKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} @{}", self.signature, self.placement)?;
        match self.precision {
            precision if precision == default_precision(&self.signature) => {}
            // Marked, so that no provider's name prints like a precision of ours.
            Precision::Custom(name) => write!(f, " custom:{name}")?,
            precision => write!(f, " {precision}")?,
        }
        if self.capabilities != Capabilities::NONE {
            write!(f, " {}", self.capabilities)?;
        }
        Ok(())
    }
}
