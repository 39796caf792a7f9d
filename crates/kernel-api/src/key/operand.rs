//! What a key says of one operand.

use std::fmt;

use kernel_formats::Format;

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

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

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
