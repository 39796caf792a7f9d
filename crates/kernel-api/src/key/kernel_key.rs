//! Keys: what a kernel declares that it accepts.

use std::fmt;

use kernel_formats::Format;

use crate::key::hardware::{Capabilities, Placement};

/// A kind of product, or attention.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Operation {
    /// One matrix of weights: see [`Call::matmul`](crate::Call::matmul).
    Matmul,
    /// A stack of matrices on both sides: see [`Call::batched`](crate::Call::batched).
    BatchedMatmul,
    /// Matrices chosen by id for each token: see [`Call::indexed`](crate::Call::indexed).
    IndexedMatmul,
    /// Fused attention: see [`Attention`](crate::Attention). In its keys the queries stand for the activations and the
    /// keys for the weights, and the default precision is [`Precision::Exact`].
    Attention,
}

impl Operation {
    /// Every product: the operations that a [`Kernel`](crate::Kernel) serves. Attention is not among them.
    pub const ALL: &'static [Self] = &[Self::Matmul, Self::BatchedMatmul, Self::IndexedMatmul];

    /// The name that keys print.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Matmul => "matmul",
            Self::BatchedMatmul => "batched_matmul",
            Self::IndexedMatmul => "indexed_matmul",
            Self::Attention => "attention",
        }
    }

    const fn default_precision(self, format: Format) -> Precision {
        if matches!(self, Self::Attention) { Precision::Exact } else { Precision::default_for(format) }
    }
}

/// How an operand's values lie in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Layout {
    /// Dense, with each row's values side by side. Rows may lie any stride apart.
    Contiguous,
    /// Any other strides, such as a transposed view.
    Strided,
    /// File order: each row's blocks side by side, in order. Rows may lie any stride apart.
    Blocked,
    /// A kernel's own order: see [`Prepared`](crate::Prepared).
    Prepared,
}

impl Layout {
    /// The name that keys print.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Contiguous => "contiguous",
            Self::Strided => "strided",
            Self::Blocked => "blocked",
            Self::Prepared => "prepared",
        }
    }
}

/// The arithmetic of a product.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// Activations are rounded to int8, with one scale for each span of 32 or 256 values. This is the default.
    /// Dense weights ignore it, and run as [`Exact`](Self::Exact).
    #[default]
    Int8,
    /// f32 activations, and f32 sums in order of `k`.
    Exact,
    /// A provider's own arithmetic, by name. It may serve a request for the default, never one for `Exact`.
    Custom(&'static str),
    /// For BF16 weights, activations are rounded to bf16, and then multiplied as in [`Exact`](Self::Exact). Weights in
    /// any other format run as by default.
    Bf16,
}

impl Precision {
    /// What the default means for weights in `format`.
    pub const fn default_for(format: Format) -> Self {
        if format.is_dense() { Self::Exact } else { Self::Int8 }
    }

    /// The name that keys print.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Int8 => "int8",
            Self::Exact => "exact",
            Self::Custom(name) => name,
            Self::Bf16 => "bf16",
        }
    }
}

macro_rules! display_name {
    ($($type:ty),*) => {$(
        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.name())
            }
        }
    )*};
}
display_name!(Operation, Layout, Precision);

/// One operand's format and layout class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct OperandKey {
    format: Format,
    layout: Layout,
}

impl OperandKey {
    /// The usual activations: rows of f32.
    pub const F32: Self = Self::new(Format::F32, Layout::Contiguous);

    /// An operand in this format and layout class.
    pub const fn new(format: Format, layout: Layout) -> Self {
        Self { format, layout }
    }

    /// An operand as a GGUF file stores it: contiguous if the format is dense, else blocked.
    pub const fn stored(format: Format) -> Self {
        Self::new(format, if format.is_dense() { Layout::Contiguous } else { Layout::Blocked })
    }

    /// How the values are stored.
    pub const fn format(&self) -> Format {
        self.format
    }

    /// How the values lie in memory.
    pub const fn layout(&self) -> Layout {
        self.layout
    }
}

impl fmt::Display for OperandKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { format, layout } = *self;
        let dense = [
            (Format::F32, "Float32"),
            (Format::F16, "Float16"),
            (Format::BF16, "BFloat16"),
            (Format::F8_E4M3, "Float8E4M3"),
        ];
        match dense.iter().find(|(dense, _)| *dense == format) {
            Some((_, element)) => write!(f, "{element}/Dense({}B) {layout}", format.block_bytes()),
            None => write!(f, "Float32/{format} {layout}"),
        }
    }
}

/// All that a kernel accepts and requires. It prints as
/// `matmul(Float32/Dense(4B) contiguous × Float32/Q8_0 blocked) @host [avx2,f16c,fma]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KernelKey {
    operation: Operation,
    activations: OperandKey,
    weights: OperandKey,
    placement: Placement,
    precision: Precision,
    capabilities: Capabilities,
}

impl KernelKey {
    /// A key on the host, in the weights' default precision, that requires no capabilities.
    pub const fn new(operation: Operation, activations: OperandKey, weights: OperandKey) -> Self {
        let precision = operation.default_precision(weights.format);
        Self {
            operation,
            activations,
            weights,
            placement: Placement::HOST,
            precision,
            capabilities: Capabilities::NONE,
        }
    }

    /// The same key at another placement.
    #[must_use]
    pub const fn with_placement(self, placement: Placement) -> Self {
        Self { placement, ..self }
    }

    /// The same key in another precision. For dense weights and for attention, `Int8` becomes `Exact`. `Bf16` becomes
    /// the default, unless this is a product by BF16 weights.
    #[must_use]
    pub const fn with_precision(self, precision: Precision) -> Self {
        let (operation, format) = (self.operation, self.weights.format);
        let has_bf16 = matches!(format.name().as_bytes(), b"BF16") && !matches!(operation, Operation::Attention);
        match precision {
            Precision::Bf16 if has_bf16 => Self { precision, ..self },
            Precision::Int8 | Precision::Bf16 => Self { precision: operation.default_precision(format), ..self },
            _ => Self { precision, ..self },
        }
    }

    /// The same key, requiring these capabilities.
    #[must_use]
    pub const fn with_capabilities(self, capabilities: Capabilities) -> Self {
        Self { capabilities, ..self }
    }

    /// The kind of product, or attention.
    pub const fn operation(&self) -> Operation {
        self.operation
    }

    /// The activations' format and layout class.
    pub const fn activations(&self) -> OperandKey {
        self.activations
    }

    /// The weights' format and layout class.
    pub const fn weights(&self) -> OperandKey {
        self.weights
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

impl fmt::Display for KernelKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}({} × {}) @{}", self.operation, self.activations, self.weights, self.placement)?;
        match self.precision {
            precision if precision == self.operation.default_precision(self.weights.format) => {}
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
