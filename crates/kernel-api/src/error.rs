//! The one error type of views, kernels and dispatch.

use kernel_formats::{Format, FormatError};

use crate::key::kernel_key::KernelKey;
use crate::key::operand::OperandKey;
use crate::key::operation::Operation;
use crate::limits::MAX_RANK;

/// Why a view could not be made or a call could not be computed.
///
/// A call with one output leaves it untouched, unless its kernel breaks the contract of
/// [`Kernel::run`](crate::Kernel::run). A call with several outputs may have completed some of them.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message explains its fields")]
pub enum Error {
    /// A shape has no dimensions, or too many.
    #[error("a tensor has 1 to {MAX_RANK} dimensions, not {rank}")]
    Rank { rank: usize },
    /// A row does not hold a whole number of blocks.
    #[error("rows of {values} values are no multiple of the {} values in a {format} block", format.block_len())]
    PartialBlock { format: Format, values: usize },
    /// A buffer does not have the size that its shape needs.
    #[error("shape {shape:?} in {format} needs {needed} bytes, but the buffer has {actual}")]
    BufferSize { format: Format, shape: Vec<usize>, needed: usize, actual: usize },
    /// A size does not fit this machine's addresses.
    #[error("the size of shape {shape:?} overflows this machine's addresses")]
    Overflow { shape: Vec<usize> },
    /// Strides do not suit their shape.
    #[error("strides {strides:?} do not suit shape {shape:?}: {reason}")]
    Strides { shape: Vec<usize>, strides: Vec<usize>, reason: &'static str },
    /// An axis, index, range or id lies outside its tensor.
    #[error("{what} {index} is out of range: there are {len}")]
    OutOfRange { what: &'static str, index: usize, len: usize },
    /// A view cannot take another shape without a copy.
    #[error("shape {from:?} cannot be viewed as {to:?}: {reason}")]
    Reshape { from: Vec<usize>, to: Vec<usize>, reason: &'static str },
    /// The rows of the weights and of the activations differ in length.
    #[error(
        "{} has rows of {weights} values, but the activations have {activations}{}",
        name.escape_debug(),
        flat_batch(*activations, *weights)
    )]
    RowLength { name: String, weights: usize, activations: usize },
    /// The operands' shapes do not make a product.
    #[error("{operation} cannot take activations {activations:?} with weights {weights:?}: {reason}")]
    Operands { operation: Operation, activations: Vec<usize>, weights: Vec<usize>, reason: &'static str },
    /// The output has another shape than the product.
    #[error("the output has shape {actual:?}, but the product has shape {expected:?}{}", flat_output(actual, expected))]
    OutputShape { expected: Vec<usize>, actual: Vec<usize> },
    /// A bias does not have one value for each column of its output.
    #[error("the bias has {bias} values, but the output has {columns} columns")]
    BiasLength { bias: usize, columns: usize },
    /// A scale has neither one factor nor one for each matrix.
    #[error("a scale for shape {shape:?} has one factor, or one for each matrix along a single axis, not {factors}")]
    ScaleLength { factors: usize, shape: Vec<usize> },
    /// An operand other than a product's weights has a scale.
    #[error("the {operand} have a scale, which only the weights of a product can have; decode them first")]
    Scaled { operand: &'static str },
    /// An indexed product has the wrong number of ids.
    #[error("{tokens} tokens with {used} experts each need {} ids, not {ids}", tokens.saturating_mul(*used))]
    IdCount { tokens: usize, used: usize, ids: usize },
    /// An operand has a shape that does not suit the others.
    #[error("the shape of the {operand} is {actual:?}, but {operation} needs {expected}")]
    OperandShape { operation: Operation, operand: &'static str, actual: Vec<usize>, expected: String },
    /// An option is out of range, or does not suit the operands.
    #[error("{operation} cannot use the {option}: {reason}")]
    InvalidOption { operation: Operation, option: &'static str, reason: String },
    /// A call needs more scratch memory than its [`Scope`](crate::Scope) allows.
    #[error("this call needs {needed} bytes of scratch, but its scope is limited to {limit}; raise the limit")]
    ScratchLimit { needed: usize, limit: usize },
    /// The allocator refused.
    #[error("could not allocate {bytes} bytes")]
    OutOfMemory { bytes: usize },
    /// A kernel does not serve these operands, and has written nothing. A dispatcher tries the next one.
    #[error("the kernel declined: {reason}")]
    Declined { reason: &'static str },
    /// Nothing that is registered serves the call.
    #[error("no kernel serves {key}; registered: {registered}")]
    NoKernel { key: Box<KernelKey>, registered: String },
    /// A strict dispatcher would have had to copy an operand.
    #[error(
        "no kernel reads the {operand} in place ({key}), and strict mode forbids gathering them into {bytes} bytes; \
         pass aligned rows of f32, or allow gathers"
    )]
    GatherRefused { operand: &'static str, key: OperandKey, bytes: usize },
    /// A tier cap names no target of any provider.
    #[error("no provider has a tier named {name:?}; the tiers are {}", known.join(", "))]
    UnknownTier { name: String, known: Vec<&'static str> },
    /// A provider cannot work on this machine.
    #[error("the {provider} provider is unavailable: {reason}")]
    Unavailable { provider: &'static str, reason: String },
    /// A kernel failed for a reason of its own.
    #[error("the {provider} provider failed: {reason}")]
    Failed { provider: &'static str, reason: String },
    /// Blocks could not be decoded or encoded.
    #[error(transparent)]
    Format(#[from] FormatError),
}

/// The way out, if one row of `len` values may be a batch that was passed as a slice.
fn flat_batch(len: usize, row_len: usize) -> String {
    match len.checked_div(row_len) {
        Some(rows @ 2..) if len.is_multiple_of(row_len) => format!(
            "; if that is a batch of {rows} rows, give its shape, as in `TensorView::from_slice(x, &[{rows}, {row_len}])`"
        ),
        _ => String::new(),
    }
}

/// The way out, if an output of the right size was passed as a slice.
fn flat_output(actual: &[usize], expected: &[usize]) -> String {
    match (actual, expected.iter().try_fold(1usize, |len, &axis| len.checked_mul(axis))) {
        (&[len], Some(needed)) if len == needed => {
            format!("; a slice is one row, so give its shape, as in `TensorViewMut::from_slice(y, &{expected:?})`")
        }
        _ => String::new(),
    }
}
