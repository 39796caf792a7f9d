//! The loops around the exact microkernel.
//!
//! ```text
//! for each tile of the output
//!   for each section of k                      the activations are copied into L2
//!     for each panel of weight rows
//!       for each stage of the section          the next is prefetched into L2
//!         for each piece of the stage          packed into L1, unless it is prepared
//!           for each band of activation rows   one microkernel, with its sums in registers
//! ```
//!
//! `routes` says how the inner loops differ for few rows.

use std::ops::Range;

use kernel_api::{Error, Executor, Format, Precision, Products, Scope, Tile, Tiling};

use super::activations::{Form, PackedActivations};
use super::routes::Route;
use super::routines::ExactRoutines;
use super::source::Source;
use super::stage::{PIECE_BYTES, Schedule, Stages};
use super::transposed;
use crate::blocking::pieces;
use crate::blocking::sums::{self, BLOCK_COLUMNS, Sums};
use crate::cpu::profile::Profile;
use crate::decode::shape::CHUNK;
use crate::isa::memory::CACHE_LINE;
use crate::ops::product::route::Order;
use crate::weights::dense::{DenseMatrix, DenseOrder};
use crate::weights::quantized::{self, QuantizedFormat, QuantizedMatrix};

/// Multiply-adds in some 10 µs.
const GRAIN: usize = 1 << 19;

/// The sums that wait for the next section are in groups of up to [`BLOCK_COLUMNS`] columns. The more there are, the
/// less often the activations are copied. This has a bit for each group.
type Groups = u16;
const MOST_GROUPS: usize = Groups::BITS as usize;

/// What bounds a thread's scratch.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    /// Chunks of each row in a section.
    pub(super) section_chunks: usize,
    pub(super) sum_bytes: usize,
}

/// Gives the tier's routines for reading a format, if it is quantised.
type Decoders<'a> = &'a (dyn Fn(Format) -> Option<&'static QuantizedFormat> + Sync);

pub(crate) fn multiply(
    routines: &'static ExactRoutines,
    precision: Precision,
    decoder: Decoders<'_>,
    products: Products<'_, '_>,
    scope: &mut Scope,
    executor: &dyn Executor,
) -> Result<(), Error> {
    let limits = Limits { section_chunks: 64, sum_bytes: 2 << 20 };
    multiply_within(limits, routines, precision, decoder, products, scope, executor)
}

pub(super) fn multiply_within(
    limits: Limits,
    routines: &'static ExactRoutines,
    precision: Precision,
    decoder: Decoders<'_>,
    products: Products<'_, '_>,
    scope: &mut Scope,
    executor: &dyn Executor,
) -> Result<(), Error> {
    let (rounds, block_rows) = (precision == Precision::Bf16, Profile::host().exact_rows(2 * PIECE_BYTES));
    let rows = block_rows.min(products.longest_run());
    let quantized = products.weights().map(|weights| weights.format()).find(|format| !format.is_dense());
    let sizes = [
        routines.panel.rows() * PIECE_BYTES,
        routines.panel.rows() * PIECE_BYTES,
        quantized.and_then(decoder).map_or(0, |format| quantized::scratch_bytes(format.panel)),
        (block_rows * 3 / 2).min(rows * limits.section_chunks) * PIECE_BYTES,
        sums::scratch_bytes(rows) * (limits.sum_bytes / sums::scratch_bytes(rows)).clamp(1, MOST_GROUPS),
    ];
    let tiling = Tiling::new(routines.microkernel_rows, 2 * routines.panel.rows()).with_max(block_rows, usize::MAX);
    let tiling = tiling.with_grain(GRAIN).with_scratch(sizes.iter().sum());
    products.for_each_tile(tiling, scope, executor, |tile, mut free| {
        let [first, second, decoded, activations, sums] =
            sizes.map(|size| free.split_off_mut(..size).expect("asked for"));
        let (format, k) = (tile.weights().format(), tile.activations(tile.rows().start).len());
        if k == 0 {
            return sums::deliver_zeros(tile, sums);
        }
        let rows = tile.rows().len();
        let (source, route, by_pairs) = match routines.dense(format) {
            None => {
                let matrix = QuantizedMatrix::of(decoder(format).expect("accepted"), tile);
                (Source::Quantized(matrix, decoded), routines.decoded_route, None)
            }
            Some(dense) => {
                let matrix = DenseMatrix::of(dense.format, routines.panel, tile);
                let order = order_of(&matrix, tile.columns().len(), k);
                let route = if rounds { &routines.rounded_routes } else { &dense.routes }.choose(rows, order);
                if let Route::TransposedInPlace(routine) = route {
                    return transposed::multiply(routine, routines.in_place_columns, &matrix, tile, sums);
                }
                let tries_pairs = rounds && !matches!(order, Order::Transposed) && (routines.has_pairs)();
                (Source::Dense(matrix, dense), route, tries_pairs.then(|| routines.pair_routes.choose(rows, order)))
            }
        };
        let stages = Stages { routines, source, scratch: [first, second] };
        let sure = stages.schedule(route, if rounds { Form::Rounded } else { Form::Exact }, rows, k);
        let fast = by_pairs.map(|route| stages.schedule(route, Form::Pairs, rows, k));
        let activations = PackedActivations::new(activations, rows, routines.microkernel_rows);
        let width = BLOCK_COLUMNS - BLOCK_COLUMNS % (2 * routines.panel.rows());
        TileWork { stages, activations, sums, k, width }.run(tile, fast.as_ref(), &sure);
    })
}

fn order_of(matrix: &DenseMatrix<'_>, columns: usize, k: usize) -> Order {
    let row_bytes = k * matrix.element_bytes;
    match matrix.order {
        DenseOrder::Rows(_) => Order::File { whole_lines: row_bytes.is_multiple_of(CACHE_LINE) },
        DenseOrder::Transposed(_) => Order::Transposed,
        DenseOrder::Prepared(_) => Order::Prepared { bytes: columns * row_bytes },
    }
}

/// The operands and the scratch of one tile of the output.
struct TileWork<'a> {
    stages: Stages<'a>,
    activations: PackedActivations<'a>,
    sums: &'a mut [u8],
    k: usize,
    /// Columns in a group.
    width: usize,
}

impl TileWork<'_> {
    /// Tries the `fast` schedule first, which takes pairs of bf16. Where those may have met a subnormal, the group is
    /// multiplied again by the `sure` one.
    fn run(&mut self, tile: &mut Tile<'_, '_>, fast: Option<&Schedule>, sure: &Schedule) {
        let groups = (self.sums.len() / sums::scratch_bytes(self.activations.rows)).min(MOST_GROUPS);
        for columns in pieces(&tile.columns(), even(tile.columns().len(), groups * self.width, self.width)) {
            let mut left = Groups::MAX >> (MOST_GROUPS - columns.len().div_ceil(self.width));
            for schedule in fast.into_iter().chain([sure]) {
                if left != 0 {
                    left &= !self.pass(tile, schedule, &columns, left);
                }
            }
        }
    }

    /// Multiplies the `wanted` groups of some columns. It stores those that came out right, and says which they are.
    fn pass(
        &mut self,
        tile: &mut Tile<'_, '_>,
        schedule: &Schedule,
        columns: &Range<usize>,
        mut wanted: Groups,
    ) -> Groups {
        let (k, rows, routines, order) =
            (self.k, self.activations.rows, self.stages.routines, self.stages.source.order());
        // A view's next panel shares this one's pages, and so should come soon.
        let most =
            if let Some(DenseOrder::Transposed(_)) = order { CHUNK } else { self.activations.capacity(schedule.form) };
        let section_len = even(k, most, CHUNK);
        // Stages of one size take as long as the next takes to arrive. Quantised weights come in whole chunks.
        let stage_len = even(section_len.min(k), schedule.depths, if order.is_some() { CHUNK / 4 } else { CHUNK });
        for depths in pieces(&(0..k), section_len) {
            self.activations.fill(routines.copy, tile, schedule.form, &depths);
            let walk =
                Walk { columns: columns.clone(), depths: depths.clone(), stage: [schedule.columns, stage_len], k };
            for (index, group) in pieces(columns, self.width).enumerate() {
                if wanted & 1 << index == 0 {
                    continue;
                }
                let place = if section_len < k { index * sums::scratch_bytes(rows) } else { 0 };
                let mut sums = Sums::new(&mut self.sums[place..], rows);
                if depths.start == 0 {
                    sums.clear(group.len().next_multiple_of(2 * routines.panel.rows()));
                }
                let right = pieces(&group, schedule.columns).all(|panels| {
                    pieces(&depths, stage_len).all(|stage| {
                        let (next, sums) = (walk.after(&panels, &stage), sums.from(panels.start - group.start));
                        self.stages.multiply(schedule, [(panels.clone(), stage), next], &self.activations, sums)
                    })
                });
                if !right {
                    wanted &= !(1 << index);
                } else if depths.end == k {
                    sums.deliver(tile, group);
                }
            }
        }
        wanted
    }
}

/// The order of one section's stages.
struct Walk {
    columns: Range<usize>,
    depths: Range<usize>,
    /// A stage's columns and depths.
    stage: [usize; 2],
    k: usize,
}

impl Walk {
    /// The columns and depths of the stage that follows, in this section or the next.
    fn after(&self, columns: &Range<usize>, depths: &Range<usize>) -> (Range<usize>, Range<usize>) {
        let (column, depth) = if depths.end < self.depths.end {
            (columns.start, depths.end)
        } else if columns.end < self.columns.end {
            (columns.end, self.depths.start)
        } else if depths.end < self.k {
            (self.columns.start, depths.end)
        } else {
            (columns.end, 0)
        };
        (column..column + self.stage[0], depth..self.k.min(depth + self.stage[1]))
    }
}

/// The size that cuts `len` into the fewest equal parts of at most `most`, in whole steps.
fn even(len: usize, most: usize, step: usize) -> usize {
    let steps = len.div_ceil(step).max(1);
    steps.div_ceil(steps.div_ceil(most / step)) * step
}
