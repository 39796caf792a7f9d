//! A tensor as a stack of matrices, cut into pieces of bounded size however long its rows.

use std::ops::Range;

use kernel_gguf::TensorInfo;

pub(super) fn row_len(tensor: &TensorInfo) -> usize {
    tensor.shape().last().copied().unwrap_or(1)
}

/// How many matrices a tensor stacks: its experts or heads, or 1.
pub(super) fn stacked(tensor: &TensorInfo) -> usize {
    tensor.shape().iter().rev().skip(2).product()
}

/// Whole rows of one matrix, or a part of one row. Its values lie one after another.
pub(super) struct Piece {
    pub(super) matrix: usize,
    /// Counted from the start of the tensor.
    pub(super) rows: Range<usize>,
    pub(super) columns: Range<usize>,
}

impl Piece {
    pub(super) fn len(&self) -> usize {
        self.rows.len() * self.columns.len()
    }
}

/// The pieces, in order, of `[matrices, rows, row_len]` values. None has more than `most`.
pub(super) fn cut([matrices, rows, row_len]: [usize; 3], most: usize) -> impl Iterator<Item = Piece> {
    let together = (most / row_len.max(1)).max(1);
    (0..matrices).flat_map(move |matrix| {
        spans(matrix * rows..(matrix + 1) * rows, together).flat_map(move |rows| {
            spans(0..row_len, most).map(move |columns| Piece { matrix, rows: rows.clone(), columns })
        })
    })
}

fn spans(all: Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> {
    let end = all.end;
    all.step_by(len).map(move |start| start..end.min(start + len))
}
