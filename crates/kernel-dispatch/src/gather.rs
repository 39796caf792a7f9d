//! Copying an operand into aligned rows of f32, which every fast kernel reads.

use std::fmt;

use kernel_api::{Error, Format, Layout, MAX_RANK, OperandKey, Operation, Scope, TensorView};

/// A copy that the dispatcher makes of one operand, before it looks for a kernel again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Adapter {
    operand: &'static str,
    from: OperandKey,
    bytes: usize,
}

impl Adapter {
    /// `gather` if the values are f32 already, else `convert`.
    pub fn kind(&self) -> &'static str {
        if self.from.format() == Format::F32 { "gather" } else { "convert" }
    }

    /// The operand's name, such as `activations`, `weights` or `queries`.
    pub fn operand(&self) -> &'static str {
        self.operand
    }

    /// The operand's format and layout class before the copy.
    pub fn source(&self) -> OperandKey {
        self.from
    }

    /// The size of the copy.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl fmt::Display for Adapter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} the {} from {} into {} bytes", self.kind(), self.operand, self.from, self.bytes)
    }
}

/// A copy that has not been made yet.
pub(crate) struct Gather<'a> {
    operation: Operation,
    /// Among the operation's operands.
    place: usize,
    view: TensorView<'a>,
}

impl<'a> Gather<'a> {
    /// `None` if a copy would change nothing.
    pub(crate) fn unless_packed_f32(operation: Operation, place: usize, view: TensorView<'a>) -> Option<Self> {
        (view.format() != Format::F32 || !is_packed(&view)).then_some(Self { operation, place, view })
    }

    /// `None` if a copy of these dense values would change nothing but their format.
    pub(crate) fn unless_packed(operation: Operation, place: usize, view: TensorView<'a>) -> Option<Self> {
        (!is_packed(&view)).then_some(Self { operation, place, view })
    }

    pub(crate) fn place(&self) -> usize {
        self.place
    }

    pub(crate) fn adapter(&self) -> Adapter {
        let bytes = packed_strides(&self.view).1.saturating_mul(size_of::<f32>());
        Adapter { operand: self.operation.operands()[self.place], from: self.view.key(), bytes }
    }

    /// Lends the copy to `work`. It has the operand's shape, and a repeated axis is stored once.
    pub(crate) fn with_copy<R>(
        &self,
        scope: &mut Scope,
        work: impl FnOnce(TensorView<'_>, &mut Scope) -> Result<R, Error>,
    ) -> Result<R, Error> {
        let (shape, (strides, len)) = (self.view.shape(), packed_strides(&self.view));
        let mut repeated = (0..shape.len()).filter(|&axis| is_repeated(&self.view, axis));
        let distinct = repeated.try_fold(self.view, |view, axis| view.slice(axis, 0..1))?;
        scope.with_scratch(len, |values: &mut [f32], scope| {
            distinct.decode(values)?;
            work(TensorView::from_slice_strided(values, shape, &strides[..shape.len()])?, scope)
        })
    }
}

/// Whether a leading axis holds the same values at every index. A block format that is transposed may have its blocks
/// along that axis, where a stride of 0 repeats a block rather than a value.
fn is_repeated(view: &TensorView<'_>, axis: usize) -> bool {
    let whole_values = view.format().is_dense() || view.layout() == Layout::Blocked;
    axis + 1 < view.shape().len() && view.strides()[axis] == 0 && view.shape()[axis] > 1 && whole_values
}

/// The strides of a copy and its length, in values.
fn packed_strides(view: &TensorView<'_>) -> ([usize; MAX_RANK], usize) {
    let (mut strides, mut len) = ([0; MAX_RANK], 1);
    for axis in (0..view.shape().len()).rev().filter(|&axis| !is_repeated(view, axis)) {
        strides[axis] = len;
        len *= view.shape()[axis];
    }
    (strides, len)
}

/// Whether dense values are aligned, and lie as a copy's would.
fn is_packed(view: &TensorView<'_>) -> bool {
    let size = view.format().block_bytes();
    let mut axes = view.shape().iter().zip(view.strides()).zip(packed_strides(view).0);
    view.bytes().as_ptr().addr().is_multiple_of(size)
        && axes.all(|((&len, &stride), packed)| len == 1 || Some(stride) == packed.checked_mul(size))
}
