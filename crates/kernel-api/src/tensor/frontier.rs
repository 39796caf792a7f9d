//! How far a kernel has got in writing a rectangle of an output that was not initialised.
//!
//! It follows stores that go down the rows, one band of columns after another, which takes two numbers. Its owner
//! zeroes what is left at the first store in any other order, and at the end.

use std::ops::Range;

pub(crate) struct Frontier {
    rows: Range<usize>,
    /// The columns before these are written in every row.
    columns: Range<usize>,
    /// The rows before this one are written up to `band_end`.
    next_row: usize,
    band_end: usize,
}

impl Frontier {
    pub(crate) fn new(rows: Range<usize>, columns: Range<usize>) -> Self {
        Self { next_row: rows.start, band_end: columns.start, rows, columns }
    }

    /// Records a store within the rectangle. False, with nothing recorded, unless it is the next in order.
    #[inline]
    pub(crate) fn advance(&mut self, row: usize, columns: Range<usize>) -> bool {
        let keeps_band = row == self.rows.start || columns.end == self.band_end;
        if row != self.next_row || columns.start != self.columns.start || !keeps_band {
            return false;
        }
        (self.next_row, self.band_end) = (row + 1, columns.end);
        if self.next_row == self.rows.end {
            (self.next_row, self.columns.start) = (self.rows.start, self.band_end);
        }
        true
    }

    /// Each row that is not finished, with the columns that it lacks.
    pub(crate) fn unwritten(self) -> impl Iterator<Item = (usize, Range<usize>)> {
        let Self { rows, columns, next_row, band_end } = self;
        rows.map(move |row| (row, if row < next_row { band_end } else { columns.start }..columns.end))
            .filter(|(_, columns)| !columns.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::Frontier;

    #[test]
    fn stores_in_bands_leave_nothing_to_zero() {
        let mut frontier = Frontier::new(2..4, 10..30);
        assert!([(2, 10..26), (3, 10..26), (2, 26..30), (3, 26..30)].map(|(r, c)| frontier.advance(r, c)) == [true; 4]);
        assert_eq!(frontier.unwritten().count(), 0);
    }

    #[test]
    fn a_store_out_of_order_is_not_recorded() {
        for (row, columns) in [(2, 10..26), (4, 10..26), (3, 11..26), (3, 10..25), (3, 10..27)] {
            let mut frontier = Frontier::new(2..5, 10..30);
            assert!(frontier.advance(2, 10..26) && !frontier.advance(row, columns));
            assert_eq!(Vec::from_iter(frontier.unwritten()), [(2, 26..30), (3, 10..30), (4, 10..30)]);
        }
    }
}
