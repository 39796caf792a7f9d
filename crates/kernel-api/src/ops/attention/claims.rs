//! Mutable access from several threads to disjoint blocks of attention's output.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::runtime::chunks::{RowRun, RowRuns};
use crate::tensor::finish::Finish;
use crate::tensor::frontier::Frontier;
use crate::tensor::output::TensorViewMut;
use crate::tensor::sink::{Byte, ZERO, deliver};

/// An output whose blocks can each be claimed once, from any thread.
pub(crate) struct BlockClaims<'a> {
    runs: RowRuns<'a, Byte>,
    finish: Finish<'a>,
    row_len: usize,
    /// If the output was not initialised, the rows of its finished blocks.
    finished: Option<AtomicUsize>,
}

impl BlockClaims<'_> {
    /// Lends `work` the blocks of an output that is not empty, and whose key heads serve `group` heads each.
    pub(crate) fn lend<R>(
        output: &mut TensorViewMut<'_>,
        group: usize,
        queries_per_block: usize,
        work: impl FnOnce(&BlockClaims<'_>) -> R,
    ) -> R {
        let TensorViewMut { sink, geometry } = output;
        let (finish, row_len, finished) =
            (*sink.finish(), geometry.row_len(), sink.is_fresh().then(AtomicUsize::default));
        let axes = [0, 1].map(|axis| (geometry.shape()[axis], geometry.strides()[axis]));
        // SAFETY: blocks write only zeros and delivered sums.
        let runs = RowRuns::new(unsafe { sink.lend() }, axes, row_len * finish.size(), group, queries_per_block);
        let claims = BlockClaims { runs, finish, row_len, finished };
        let result = work(&claims);
        if claims.finished.map(AtomicUsize::into_inner) == Some(geometry.rows()) {
            // SAFETY: a finished block is written throughout, no two share a row, and a fresh output has no gaps.
            unsafe { sink.assume_written() };
        }
        result
    }

    pub(crate) fn count(&self) -> usize {
        self.runs.count()
    }

    pub(crate) fn claim(&self) -> Option<ClaimedBlock<'_>> {
        let rows = self.runs.claim()?;
        let frontier = self.finished.is_some().then(|| Frontier::new(rows.rows(), 0..self.row_len));
        Some(ClaimedBlock { all: self, rows, frontier })
    }
}

/// The sole right to write one block of an output.
pub(crate) struct ClaimedBlock<'a> {
    all: &'a BlockClaims<'a>,
    rows: RowRun<'a, Byte>,
    /// `None` once the whole block is initialised.
    frontier: Option<Frontier>,
}

impl ClaimedBlock<'_> {
    #[inline]
    pub(crate) fn key_head(&self) -> usize {
        self.rows.band()
    }

    #[inline]
    pub(crate) fn queries(&self) -> Range<usize> {
        self.rows.rows()
    }

    /// Panics unless the query is the block's and the row is whole.
    #[inline]
    pub(crate) fn store(&mut self, query: usize, row: &[f32]) {
        assert!(self.queries().contains(&query), "the row belongs to another block");
        assert_eq!(row.len(), self.all.row_len, "a row of the output is stored whole");
        if self.frontier.as_mut().is_some_and(|frontier| !frontier.advance(query, 0..row.len())) {
            self.zero_unwritten();
        }
        // SAFETY: this is a row of the sink that the steps came from.
        unsafe { deliver(&self.all.finish, 0, row, self.rows.row_mut(query)) };
    }

    /// Zeroes the rows of a fresh output that the kernel has left out.
    pub(crate) fn finish(mut self) {
        if let Some(finished) = &self.all.finished {
            self.zero_unwritten();
            finished.fetch_add(self.queries().len(), Relaxed);
        }
    }

    fn zero_unwritten(&mut self) {
        for (query, _) in self.frontier.take().into_iter().flat_map(Frontier::unwritten) {
            self.rows.row_mut(query).fill(ZERO);
        }
    }
}
