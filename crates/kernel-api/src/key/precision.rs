//! The arithmetic that a caller asks for, and that a kernel offers.

use std::fmt;

use kernel_formats::Format;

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

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
