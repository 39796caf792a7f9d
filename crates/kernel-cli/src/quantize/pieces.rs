//! Cuts a tensor into pieces of bounded size, however long its rows.

use std::ops::Range;

/// Whole rows of one matrix, or a part of one row. Its values lie one after another.
#[derive(Debug, PartialEq)]
pub struct Piece {
    pub matrix: usize,
    /// Counted from the start of the tensor.
    pub rows: Range<usize>,
    pub columns: Range<usize>,
}

impl Piece {
    pub fn len(&self) -> usize {
        self.rows.len() * self.columns.len()
    }
}

/// The pieces, in order, of `[matrices, rows, row_len]` values. None has more than `most`.
pub fn cut([matrices, rows, row_len]: [usize; 3], most: usize) -> impl Iterator<Item = Piece> {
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
