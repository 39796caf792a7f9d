//! What is remembered from one graph to the next: the position in its text of each row of a cache.
//!
//! llama.cpp moves rows outside any graph, when it restores a saved prompt or copies a sequence. So a position is kept
//! with a *print* of the row's contents, and a row whose print has changed is looked up by its new one.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::mem;
use std::sync::{Arc, Mutex};

use foldhash::fast::FixedState;

use crate::sync::lock;

/// The bytes of a row that make its print: one cache line.
const PRINTED: usize = 64;

/// The prints that are remembered for certain. They fill a table of 2²⁰ places, of which there are two.
const HISTORY: usize = 7 << 17;

/// Past this many caches, the records of those that no graph is using are dropped.
const CACHES: usize = 256;

pub(super) fn print(row: &[u8]) -> u64 {
    FixedState::default().hash_one(&row[..row.len().min(PRINTED)])
}

/// One row of a cache, for all the layers that have it.
#[derive(Clone, Copy, Default)]
pub(super) struct Cell {
    /// `None` while the row is being written.
    pub(super) print: Option<u64>,
    /// `None` until a token has numbered it.
    pub(super) position: Option<u32>,
    /// The last graph for which the position was found to hold.
    pub(super) graph: u64,
}

/// The rows of one cache.
#[derive(Default)]
pub(super) struct Record {
    pub(super) cells: Vec<Cell>,
    /// Counts the graphs that have used it.
    pub(super) graph: u64,
}

/// The positions of rows that any cache of the process has held, by their prints.
#[derive(Default)]
pub(super) struct History {
    newer: HashMap<u64, u32, FixedState>,
    older: HashMap<u64, u32, FixedState>,
}

impl History {
    /// With no memory for it, the row is forgotten.
    pub(super) fn remember(&mut self, print: u64, position: u32) {
        if self.newer.len() >= HISTORY {
            self.older = mem::take(&mut self.newer);
        }
        if self.newer.try_reserve(1).is_ok() {
            self.newer.insert(print, position);
        }
    }

    pub(super) fn recall(&mut self, print: u64) -> Option<u32> {
        let position = *self.newer.get(&print).or_else(|| self.older.get(&print))?;
        self.remember(print, position);
        Some(position)
    }
}

#[derive(Default)]
pub(super) struct Ledger {
    pub(super) history: Mutex<History>,
    /// By a cache's address. Another cache may come to lie there, whose prints then differ.
    records: Mutex<HashMap<usize, Arc<Mutex<Record>>>>,
}

impl Ledger {
    pub(super) fn record(&self, address: usize) -> Arc<Mutex<Record>> {
        let mut records = lock(&self.records);
        if records.len() >= CACHES {
            records.retain(|_, record| Arc::strong_count(record) > 1);
        }
        records.entry(address).or_default().clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_history_keeps_the_latest_prints_and_those_that_were_recalled() {
        let (mut history, count) = (History::default(), HISTORY as u64);
        (0..=count).for_each(|print| history.remember(print, print as u32));
        assert_eq!(history.recall(7), Some(7));
        (count + 1..=2 * count).for_each(|print| history.remember(print, print as u32));
        assert_eq!([7, 8, count].map(|print| history.recall(print)), [Some(7), None, Some(count as u32)]);
    }
}
