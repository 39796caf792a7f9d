//! Giving each row that a graph's tokens see its position in their text.
//!
//! ```text
//! for each token in order
//!   find the newest of the rows that it sees    by the record, or by the history if a row's contents have changed
//!   number those of them that nobody knows      after it, in the order in which they lie
//!   number the token's own row                  after those
//! ```
//!
//! Keys that lie in no cache are all unknown, so each text of a batch is numbered from 0.

use std::mem;
use std::sync::{Arc, Mutex};

use kernel_dispatch::Error;

use super::ledger::{Cell, Ledger, Record, print};
use super::mask::{Columns, Geometry, Sight};
use crate::sync::lock;

/// Where a node's rows lie among the cells of a record.
#[derive(Clone)]
pub(super) struct Cells {
    pub(super) record: Arc<Mutex<Record>>,
    /// That of the first stream's first row, and the step to the next stream's.
    pub(super) first: usize,
    pub(super) per_stream: usize,
}

impl Cells {
    pub(super) fn start_of(&self, stream: usize) -> usize {
        self.first + stream * self.per_stream
    }
}

/// A cache that the graph writes to.
pub(super) struct Cache<'a> {
    pub(super) ledger: &'a Ledger,
    /// The keys of its last layer, in which a row depends on all the text before it.
    pub(super) keys: &'a [u8],
    pub(super) row_bytes: usize,
    /// The cell of each token, stream by stream.
    pub(super) written: &'a [usize],
}

impl Cache<'_> {
    fn print(&self, cell: usize) -> u64 {
        print(&self.keys[cell * self.row_bytes..][..self.row_bytes])
    }

    /// Once the graph has written its rows.
    pub(super) fn remember(&self, record: &mut Record) {
        let mut history = lock(&self.ledger.history);
        for &index in self.written {
            let (cell, print) = (&mut record.cells[index], self.print(index));
            cell.print = Some(print);
            history.remember(print, cell.position.expect("its token has numbered it"));
        }
    }
}

/// Before the graph runs. The cache's written cells are in range.
pub(super) fn number(
    geometry: &Geometry,
    inputs: (&[u8], &[u8]),
    cells: &Cells,
    cache: Option<&Cache<'_>>,
) -> Result<(), Error> {
    let (record, written) = (&mut *lock(&cells.record), cache.map_or(&[][..], |cache| cache.written));
    let seen_end = cells.start_of(geometry.streams - 1) + geometry.rows;
    let missing = written.iter().fold(seen_end, |end, cell| end.max(cell + 1)).saturating_sub(record.cells.len());
    record.cells.try_reserve(missing).map_err(|_| Error::OutOfMemory { bytes: missing * size_of::<Cell>() })?;
    record.cells.resize(record.cells.len() + missing, Cell::default());
    record.graph += 1;
    written.iter().for_each(|&cell| record.cells[cell] = Cell { print: None, position: None, graph: record.graph });

    for stream in 0..geometry.streams {
        for head in 0..geometry.mask_heads() {
            let sight = geometry.sight(inputs, stream, head)?;
            let mut walk = Walk { record, cache, sight, start: cells.start_of(stream), unknown: Vec::new() };
            let own = |token| written.get(stream * geometry.tokens + token).copied();
            walk.tokens((0..geometry.tokens).map(own))?;
        }
    }
    Ok(())
}

/// A row's position and its column.
type Newest = Option<(u32, usize)>;

/// Over the tokens of one stream.
struct Walk<'a> {
    record: &'a mut Record,
    cache: Option<&'a Cache<'a>>,
    sight: Sight<'a>,
    /// The cell of the stream's first row.
    start: usize,
    /// The cells and columns that this token is the first to see, and that have no position.
    unknown: Vec<(usize, usize)>,
}

impl Walk<'_> {
    /// Takes each token's own cell. A token mostly sees what the one before it saw, so only the rest is looked at.
    fn tokens(&mut self, tokens: impl Iterator<Item = Option<usize>>) -> Result<(), Error> {
        let (mut seen, mut before, mut newest): (Columns, Columns, Newest) = Default::default();
        for (token, own) in tokens.enumerate() {
            seen.read(&self.sight.mask, token)?;
            if !newest.is_some_and(|(_, column)| seen.contains(column)) {
                before.clear();
                newest = None;
            }
            let mut own_column = None;
            for column in seen.without(&before) {
                let cell = self.start + self.sight.row(column)?;
                own_column = if own == Some(cell) { Some(column) } else { own_column };
                newest = newest.max(self.position(cell, column).map(|position| (position, column)));
            }
            let next = |newest: Newest| newest.map_or(0, |(position, _)| position.saturating_add(1));
            self.unknown.sort_unstable();
            for (cell, column) in mem::take(&mut self.unknown) {
                let cell = &mut self.record.cells[cell];
                cell.position = Some(next(newest));
                newest = Some((next(newest), column));
                if let Some((cache, print)) = self.cache.zip(cell.print) {
                    lock(&cache.ledger.history).remember(print, next(newest) - 1);
                }
            }
            if let Some(position) = own.map(|own| &mut self.record.cells[own].position) {
                newest = Some(*position.get_or_insert(next(newest))).zip(own_column);
            }
            mem::swap(&mut seen, &mut before);
        }
        Ok(())
    }

    /// `None` for the row of a token that is still to come, and for one that joins the unknown.
    fn position(&mut self, index: usize, column: usize) -> Option<u32> {
        let cell = &mut self.record.cells[index];
        if mem::replace(&mut cell.graph, self.record.graph) != self.record.graph {
            let print = self.cache.map(|cache| cache.print(index));
            if mem::replace(&mut cell.print, print) != print || print.is_none() {
                cell.position =
                    self.cache.zip(print).and_then(|(cache, print)| lock(&cache.ledger.history).recall(print));
            }
            self.unknown.extend(cell.position.is_none().then_some((index, column)));
        }
        cell.position
    }
}

#[cfg(test)]
mod tests {
    use super::super::mask::tests::drawn;
    use super::*;

    /// A cache whose rows are one byte each.
    struct Bench {
        ledger: Ledger,
        keys: Vec<u8>,
    }

    impl Bench {
        fn new(rows: usize) -> Self {
            Self { ledger: Ledger::default(), keys: vec![0; rows] }
        }

        /// Runs a graph whose tokens write these keys to these cells, and gives the cells' positions.
        fn run(&mut self, mask: &[&str], written: &[usize], keys: &str) -> String {
            let ((geometry, mask), record) = (drawn(mask), self.ledger.record(0));
            let cells = Cells { record, first: 0, per_stream: 0 };
            let cache = Cache { ledger: &self.ledger, keys: &self.keys, row_bytes: 1, written };
            number(&geometry, (&mask, &[]), &cells, Some(&cache)).unwrap();
            written.iter().zip(keys.bytes()).for_each(|(&cell, key)| self.keys[cell] = key);
            let cache = Cache { ledger: &self.ledger, keys: &self.keys, row_bytes: 1, written };
            cache.remember(&mut lock(&cells.record));
            positions(&cells)
        }
    }

    /// A digit for each cell that the last graph used.
    fn positions(cells: &Cells) -> String {
        let record = lock(&cells.record);
        let digit = |cell: &Cell| char::from_digit(cell.position.filter(|_| cell.graph == record.graph)?, 10);
        record.cells.iter().map(|cell| digit(cell).unwrap_or('-')).collect()
    }

    #[test]
    fn a_ring_goes_on_counting_after_it_wraps() {
        let mut ring = Bench::new(4);
        assert_eq!(ring.run(&[".xxx", "..xx", "x..x"], &[0, 1, 2], "abc"), "012-");
        assert_eq!(ring.run(&["xx..", ".xx."], &[3, 0], "de"), "4-23");
        assert_eq!(ring.run(&["..xx"], &[1], "f"), "45--");
    }

    #[test]
    fn sequences_that_share_a_prefix_each_go_on_from_it() {
        let mut shared = Bench::new(6);
        shared.run(&["xxxx.x", "xx.x.x"], &[4, 2], "ab");
        assert_eq!(shared.run(&["xx.x..", "x..x.x", ".x.x.."], &[5, 1, 0], "cde"), "321-02");
    }

    #[test]
    fn rows_that_were_moved_keep_their_positions_and_strangers_follow_them() {
        let mut cache = Bench::new(6);
        cache.run(&["xx.xxx", ".x.xxx", "...xxx"], &[2, 0, 1], "abc");
        cache.keys = b"?cYabZ".to_vec();
        assert_eq!(cache.run(&["......"], &[0], "d"), "523014");
    }

    #[test]
    fn tokens_that_see_each_other_are_numbered_in_their_order() {
        assert_eq!(Bench::new(4).run(&["xxx.", "....", "....", "...."], &[3, 1, 2, 0], "abcd"), "3120");
    }

    #[test]
    fn each_text_without_a_cache_is_numbered_from_its_own_start() {
        let (geometry, mask) = drawn(&["..xxxx", "..xxxx", "xx..xx", "xx...x", "xxx...", "xxxx.."]);
        let cells = Cells { record: Arc::default(), first: 0, per_stream: 0 };
        for _ in 0..2 {
            number(&geometry, (&mask, &[]), &cells, None).unwrap();
            assert_eq!(positions(&cells), "010123");
        }
    }
}
