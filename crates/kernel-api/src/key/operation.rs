//! The table of operations. Each row belongs to a [family](crate::Family), whose folder in `ops/` has the rest.

use std::fmt;

/// The most operands that a key names.
pub(crate) const MAX_OPERANDS: usize = 5;

/// What keys, plans, traces and the manual need to know of an operation.
struct Row {
    name: &'static str,
    /// Those whose formats and layouts decide the kernel.
    operands: &'static [&'static str],
    complexity: &'static str,
    /// Whether a caller chooses the precision. Otherwise it is always exact.
    has_precisions: bool,
}

const fn product(name: &'static str, complexity: &'static str) -> Row {
    Row { name, operands: &["activations", "weights"], complexity, has_precisions: true }
}

const fn exact(name: &'static str, operands: &'static [&'static str], complexity: &'static str) -> Row {
    assert!(!operands.is_empty() && operands.len() <= MAX_OPERANDS);
    Row { name, operands, complexity, has_precisions: false }
}

macro_rules! operations {
    ($($(#[$doc:meta])* $variant:ident = $row:expr,)*) => {
        /// Something that kernels compute.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Operation {
            $($(#[$doc])* $variant,)*
        }

        impl Operation {
            /// Every operation. [`Family::OPERATIONS`](crate::Family::OPERATIONS) has those of one family.
            pub const ALL: &'static [Self] = &[$(Self::$variant),*];
        }

        const ROWS: &[Row] = &[$($row),*];
    };
}

operations! {
    /// One matrix of weights: see [`Call::matmul`](crate::Call::matmul).
    Matmul = product("matmul", "O(m·n·k)"),
    /// A stack of matrices on both sides: see [`Call::batched`](crate::Call::batched).
    BatchedMatmul = product("batched_matmul", "O(batch·m·n·k)"),
    /// Matrices chosen by id for each token: see [`Call::indexed`](crate::Call::indexed).
    IndexedMatmul = product("indexed_matmul", "O(tokens·used·n·k)"),
    /// Fused attention: see [`Attention`](crate::Attention).
    Attention = exact("attention", &["queries", "keys", "values"], "O(tokens·heads·positions·length)"),
    /// Norms, rotations, activations and the like: see [`RowStep`](crate::RowStep).
    MapRows = exact("map_rows", &["rows"], "O(steps·rows·length)"),
    /// The same, ending in each row's sum.
    SumRows = exact("sum_rows", &["rows"], "O(steps·rows·length)"),
    /// The same, ending in the places of each row's largest values.
    TopRows = exact("top_rows", &["rows"], "O(rows·(steps·length + k·log k))"),
    /// The gated delta rule: see [`Recurrence::delta_rule`](crate::Recurrence::delta_rule).
    DeltaRule = exact("delta_rule", &["queries", "keys", "values", "gates", "strengths"], "O(tokens·state)"),
    /// Mamba's selective scan: see [`Recurrence::selective_scan`](crate::Recurrence::selective_scan).
    SelectiveScan = exact("selective_scan", &["C", "B", "inputs", "A", "steps"], "O(tokens·state)"),
    /// A short causal convolution: see [`Convolution`](crate::Convolution).
    Convolution = exact("convolution", &["inputs"], "O(tokens·channels·width)"),
}

impl Operation {
    /// The name that keys print.
    pub const fn name(self) -> &'static str {
        ROWS[self as usize].name
    }

    /// The names of the operands that its keys hold, in order.
    #[inline]
    pub const fn operands(self) -> &'static [&'static str] {
        ROWS[self as usize].operands
    }

    /// The place of the operand by whose format its kernels are listed, such as the weights of a product. It is the
    /// second, if there is one.
    #[inline]
    pub const fn stored_operand(self) -> usize {
        (self.operands().len() > 1) as usize
    }

    /// Whether a caller chooses its [`Precision`](crate::Precision). Otherwise that is always exact.
    #[inline]
    pub const fn has_precisions(self) -> bool {
        ROWS[self as usize].has_precisions
    }

    pub(crate) const fn complexity(self) -> &'static str {
        ROWS[self as usize].complexity
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
