//! A *stage*: some depths of a few rows of weights, multiplied by every row of activations while the next stage is
//! prefetched.

use std::ops::Range;

use super::activations::{Form, PackedActivations};
use super::burst_prefetcher::BurstPrefetcher;
use super::file_order::{self, FileOrderRoutine};
use super::microkernel::{Operands, Turn, turn_work};
use super::routes::Route;
use super::routines::ExactRoutines;
use super::source::Source;
use super::{bf16, pack};
use crate::blocking::pieces;
use crate::blocking::prefetch::PrefetchPlan;
use crate::blocking::sums::{BLOCK_COLUMNS, Sums};
use crate::cpu::fetch::prefetches_dense_stream;
use crate::cpu::thresholds::reads_as_stream;
use crate::decode::shape::CHUNK;

/// The most bytes of each row of weights in a piece, and in a stage that is prefetched as a whole.
pub(super) const PIECE_BYTES: usize = CHUNK * size_of::<f32>();

/// A route, and how it cuts the weights into stages.
pub(super) struct Schedule {
    route: Route,
    pub(super) form: Form,
    /// The most rows of weights in a stage, and the most depths.
    pub(super) columns: usize,
    pub(super) depths: usize,
    /// The most depths that are packed at a time.
    piece: usize,
    prefetching: Prefetching,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Prefetching {
    /// The next stage is brought into L2.
    NextStage,
    /// The microkernel prefetches along its own weights.
    AlongWeights,
    /// It is left to the core.
    Unaided,
}

/// A tile's weights, and the scratch that they are packed into.
pub(super) struct Stages<'a> {
    pub(super) routines: &'static ExactRoutines,
    pub(super) source: Source<'a>,
    /// Each has room for a piece of a panel.
    pub(super) scratch: [&'a mut [u8]; 2],
}

impl Stages<'_> {
    /// For `rows` rows of `k` activations in this form.
    pub(super) fn schedule(&self, route: Route, form: Form, rows: usize, k: usize) -> Schedule {
        let (panel, bytes) = (self.routines.panel, self.source.packed_bytes());
        let (depths, prefetching) = (PIECE_BYTES / bytes, Prefetching::NextStage);
        let plain = Schedule { route, form, columns: panel.rows(), depths, piece: depths, prefetching };
        match route {
            Route::OnePanel(_) => plain,
            Route::Widened(_, bytes, _) => Schedule { piece: PIECE_BYTES / bytes, ..plain },
            Route::TwoPanels(_) if !reads_as_stream(rows * size_of::<Turn>() / (bytes * form.turn()), bytes) => {
                Schedule { columns: 2 * panel.rows(), ..plain }
            }
            Route::TwoPanels(_) => {
                // Rows that end in part of a turn are copied to be filled up, and the copy must fit the scratch.
                let depths = if k.is_multiple_of(form.turn()) { usize::MAX } else { depths };
                let prefetching = match prefetches_dense_stream(panel.lanes, rows, bytes) {
                    true => Prefetching::AlongWeights,
                    false => Prefetching::Unaided,
                };
                Schedule { columns: 2 * panel.rows(), depths, piece: depths, prefetching, ..plain }
            }
            Route::FileOrderInPlace(_) | Route::TransposedInPlace(_) => {
                Schedule { columns: BLOCK_COLUMNS, depths: usize::MAX, prefetching: Prefetching::AlongWeights, ..plain }
            }
        }
    }

    /// Resumes the sums of some rows of weights over some depths, and says whether they are right. `next` is the
    /// stage after this.
    pub(super) fn multiply(
        &mut self,
        schedule: &Schedule,
        [(columns, depths), next]: [(Range<usize>, Range<usize>); 2],
        activations: &PackedActivations<'_>,
        mut sums: Sums<'_>,
    ) -> bool {
        let Some(safe_exponent) = bf16::safe_exponent(activations.least) else { return false };
        let microkernels = match schedule.route {
            Route::OnePanel(microkernels) | Route::TwoPanels(microkernels) | Route::Widened(.., microkernels) => {
                microkernels
            }
            Route::FileOrderInPlace(routines) => {
                return self.multiply_in_file_order(routines, (columns, depths), safe_exponent, activations, sums);
            }
            Route::TransposedInPlace(_) => unreachable!("that route has no stages"),
        };
        let (routines, panel) = (self.routines, self.routines.panel);
        let panels = if matches!(schedule.route, Route::TwoPanels(_)) { 2 } else { 1 };
        let mut prefetcher = self.prefetcher(schedule, [(columns.clone(), depths.clone()), next], activations, panels);
        pieces(&depths, schedule.piece).all(|piece| {
            let ([packed, spare], turns) = (&mut self.scratch, activations.turns_of(&piece));
            let mut fetch = |first, scratch| {
                self.source.fetch(routines, (first, piece.clone(), schedule.form.turn()), scratch, &mut prefetcher)
            };
            let first = fetch(columns.start, packed);
            let weights = match schedule.route {
                Route::Widened(widen, ..) => [widen(first, turns.len(), spare); 2],
                _ if columns.len() > panel.rows() => [first, fetch(columns.start + panel.rows(), spare)],
                // A microkernel of two panels takes a lone last panel twice, and its second sums are dropped.
                _ => [first; 2],
            };
            activations.bands().all(|band| {
                let (x, streams) = (activations.get(&band, &turns), schedule.prefetching == Prefetching::AlongWeights);
                let operands = Operands { panels: weights, x, first: band.start, streams, safe_exponent };
                microkernels[band.len() - 1](&operands, sums.from(0), &mut prefetcher)
            })
        })
    }

    /// Spreads the next stage's weights over all the work that this stage reports.
    fn prefetcher(
        &self,
        schedule: &Schedule,
        [(columns, depths), next]: [(Range<usize>, Range<usize>); 2],
        activations: &PackedActivations<'_>,
        panels: usize,
    ) -> BurstPrefetcher {
        let turn_work: usize = activations.bands().map(|band| turn_work(band.len(), panels)).sum();
        let stored = self.source.stored_rows(columns.start, depths.clone());
        let packing_work = stored.map_or(0, |rows| pack::stored_work(self.routines.panel, rows.len));
        let plan = match schedule.prefetching {
            Prefetching::NextStage => self.source.prefetch_plan(next.0, next.1),
            Prefetching::AlongWeights | Prefetching::Unaided => PrefetchPlan::NONE,
        };
        BurstPrefetcher::new(plan, activations.turns_of(&depths).len() * turn_work + packing_work)
    }

    fn multiply_in_file_order(
        &self,
        routines: &[FileOrderRoutine],
        (columns, depths): (Range<usize>, Range<usize>),
        safe_exponent: u8,
        activations: &PackedActivations<'_>,
        mut sums: Sums<'_>,
    ) -> bool {
        let turns = activations.turns_of(&depths);
        pieces(&columns, file_order::columns(self.routines.panel.lanes)).all(|part| {
            let rows = self.source.stored_rows(part.start, depths.clone()).expect("the route suits them");
            activations.bands().all(|band| {
                let (x, sums) = (activations.get(&band, &turns), sums.from(part.start - columns.start));
                routines[band.len() - 1](rows, x, (band.start, safe_exponent), sums)
            })
        })
    }
}
