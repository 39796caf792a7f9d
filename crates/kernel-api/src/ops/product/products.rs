//! Any product as plain ones, cut into tiles for threads. A kernel written over tiles serves all three.

use std::fmt;
use std::ops::Range;

use crate::error::Error;
use crate::limits::MAX_PROJECTIONS;
use crate::ops::product::call::{Call, Projection};
use crate::ops::product::claims::{ClaimedTile, TileClaims};
use crate::ops::product::pairing::Pairing;
use crate::ops::product::runs::Runs;
use crate::ops::product::tiling::{Grid, Tiling};
use crate::runtime::executor::{Crew, Executor, run_workers_with_scratch};
use crate::runtime::scope::Scope;
use crate::tensor::view::TensorView;
use crate::tensor::weights::WeightsRef;

/// A call's rows of f32 activations, ordered so that the rows of each matrix of weights are neighbours. Tokens are
/// grouped by expert, and grouped query heads form one run. Rows are numbered in that order throughout.
#[derive(Debug)]
pub struct Products<'a, 'v> {
    rows: ActivationRows<'a>,
    pairing: Pairing,
    ids: &'a [u32],
    projections: &'a mut [Projection<'v>],
}

#[derive(Clone, Copy, Debug)]
struct ActivationRows<'a> {
    view: &'a TensorView<'a>,
    runs: Runs<'a>,
}

impl<'a> ActivationRows<'a> {
    #[inline]
    fn get(&self, position: usize) -> &'a [f32] {
        assert!(position < self.runs.positions(), "no such row");
        match self.view.geometry.row_len() * size_of::<f32>() {
            0 => &[],
            len => {
                let start = self.view.geometry.row_offset(self.runs.row(position));
                bytemuck::cast_slice(&self.view.bytes[start..][..len])
            }
        }
    }
}

impl<'v> Call<'_, 'v> {
    /// Hands the call to `work` as plain products, unless its outputs are empty. It declines activations that
    /// [`Products::accepts`] does not.
    pub fn with_products(
        &mut self,
        scope: &mut Scope,
        work: impl FnOnce(Products<'_, 'v>, &mut Scope) -> Result<(), Error>,
    ) -> Result<(), Error> {
        Products::accepts(&self.activations)?;
        if self.projections.len() > MAX_PROJECTIONS {
            return Err(Error::Declined { reason: "the call has more projections than a kernel takes at once" });
        }
        if self.projections.iter().all(|projection| projection.output.geometry.is_empty()) {
            return Ok(());
        }
        let (pairing, ids, view, total) = (self.pairing, self.ids, &self.activations, self.activations.geometry.rows());
        let (weights, projections) = (self.projections[0].weights, &mut *self.projections);
        let len = match pairing {
            Pairing::Plain => total,
            Pairing::Batched => shared_rows(view.shape(), weights.shape()),
            Pairing::Indexed => {
                return scope.with_scratch(total.saturating_add(weights.shape()[0]), |scratch, scope| {
                    let rows = ActivationRows { view, runs: Runs::by_expert(ids, scratch) };
                    work(Products { rows, pairing, ids, projections }, scope)
                });
            }
        };
        let rows = ActivationRows { view, runs: Runs::Even { count: total / len, len } };
        work(Products { rows, pairing, ids, projections }, scope)
    }
}

/// How many neighbouring rows of a batched product use the same matrix.
fn shared_rows(x: &[usize], w: &[usize]) -> usize {
    let mut rows = x[x.len() - 2];
    for (&len, &matrices) in x.iter().rev().zip(w.iter().rev().chain(std::iter::repeat(&1))).skip(2) {
        rows *= len / matrices;
        if matrices > 1 {
            break;
        }
    }
    rows
}

impl<'a, 'v> Products<'a, 'v> {
    /// Declines activations unless each row is an aligned run of f32.
    #[inline]
    pub fn accepts(activations: &TensorView<'_>) -> Result<(), Error> {
        if activations.is_aligned_f32() {
            return Ok(());
        }
        Err(Error::Declined { reason: "the activations are not aligned rows of f32" })
    }

    /// The number of rows, over all products.
    #[inline]
    pub fn rows(&self) -> usize {
        self.rows.runs.positions()
    }

    /// The most rows that one matrix of weights is multiplied by.
    pub fn longest_run(&self) -> usize {
        self.rows.runs.longest()
    }

    /// The length of a row, `k`.
    #[inline]
    pub fn row_len(&self) -> usize {
        self.rows.view.geometry.row_len()
    }

    /// One row of activations. Panics if there is no such row.
    #[inline]
    pub fn activations(&self, row: usize) -> &'a [f32] {
        self.rows.get(row)
    }

    /// The weights of every projection.
    pub fn weights(&self) -> impl ExactSizeIterator<Item = &WeightsRef<'v>> {
        self.projections.iter().map(|projection| &projection.weights)
    }

    /// Calls `work` exactly once for each tile of the outputs, with scratch of its thread's own. Threads claim tiles
    /// as they finish others, and a call too small to gain stays on the calling thread.
    pub fn for_each_tile(
        self,
        tiling: Tiling,
        scope: &mut Scope,
        executor: &dyn Executor,
        work: impl Fn(&mut Tile<'_, 'v>, &mut [u8]) + Sync,
    ) -> Result<(), Error> {
        let Self { rows, pairing, ids, projections } = self;
        let mut widths = [0; MAX_PROJECTIONS];
        widths.iter_mut().zip(&*projections).for_each(|(n, each)| *n = each.output.geometry.row_len());
        let grid = Grid::new(rows.runs, widths, rows.view.geometry.row_len(), tiling, executor.threads());
        let crew = Crew::new(grid.workers, grid.tiles());
        TileClaims::lend(projections, grid, |claims| {
            run_workers_with_scratch(executor, crew, tiling.scratch, scope, &|task, scratch| {
                for mut claimed in claims.of(task) {
                    let first = rows.runs.row(claimed.bounds().rows.start);
                    let matrix = pairing.matrix(rows.view.shape(), claimed.projection().weights.shape(), ids, first);
                    claimed.scale_for(matrix);
                    let mut tile = Tile { claimed, rows, matrix };
                    work(&mut tile, scratch);
                    tile.claimed.finish();
                }
            })
        })
    }
}

/// A rectangle of one output: some rows of activations, times some rows of one matrix of weights.
pub struct Tile<'a, 'v> {
    claimed: ClaimedTile<'a, 'v>,
    rows: ActivationRows<'a>,
    matrix: usize,
}

impl<'a, 'v> Tile<'a, 'v> {
    /// The tile's rows, numbered as in [`Products`].
    #[inline]
    pub fn rows(&self) -> Range<usize> {
        self.claimed.bounds().rows.clone()
    }

    /// The tile's columns, which are rows of the weights.
    #[inline]
    pub fn columns(&self) -> Range<usize> {
        self.claimed.bounds().columns.clone()
    }

    /// Which of the call's projections the tile belongs to.
    #[inline]
    pub fn projection(&self) -> usize {
        self.claimed.bounds().projection
    }

    /// That projection's weights.
    #[inline]
    pub fn weights(&self) -> &'a WeightsRef<'v> {
        &self.claimed.projection().weights
    }

    /// Which [`matrix`](TensorView::matrix) of those weights to use.
    #[inline]
    pub fn matrix(&self) -> usize {
        self.matrix
    }

    /// One row of activations. Panics if the call has no such row.
    #[inline]
    pub fn activations(&self, row: usize) -> &'a [f32] {
        self.rows.get(row)
    }

    /// Stores finished sums from `column` on in one row. A kernel stores each entry of its tile exactly once.
    /// Panics outside the tile.
    #[inline(always)]
    pub fn store(&mut self, row: usize, column: usize, sums: &[f32]) {
        self.claimed.store(row, column, sums);
    }
}

impl fmt::Debug for Tile<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tile({:?} × {:?} of matrix {})", self.rows(), self.columns(), self.matrix)
    }
}
