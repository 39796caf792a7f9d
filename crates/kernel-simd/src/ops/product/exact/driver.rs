//! The loops around the exact tile.
//!
//! ```text
//! for each block of activation rows, and of weight rows
//!   for each slab of k                        the activations are copied into L2
//!     for each panel of weight rows
//!       for each stage of the slab            the next is prefetched into L2
//!         for each piece of the stage         packed into L1, unless it is prepared
//!           for each tile of activation rows  sums in registers
//! ```
//!
//! A few rows by a transposed view go to `direct` instead.

use std::ops::Range;

use kernel_api::{Error, Executor, Format, Precision, Products, Scope, Tile, Tiling};

use super::direct;
use super::routines::ExactRoutines;
use super::slab::{Form, Slab};
use super::source::Source;
use super::stage::{Method, PIECE_BYTES, Stages};
use crate::blocking::pieces;
use crate::blocking::sums::{self, BLOCK_COLUMNS, Sums};
use crate::cpu::cache;
use crate::decode::shape::CHUNK;
use crate::weights::dense::{DenseMatrix, DenseOrder};
use crate::weights::quantized::{self, QuantizedFormat, QuantizedMatrix};

/// Multiply-adds in some 10 µs.
const GRAIN: usize = 1 << 19;

/// The sums that wait for the next slab are in groups of up to [`BLOCK_COLUMNS`] columns. The more there are, the less
/// often the activations are copied. This has a bit for each group.
type Groups = u16;
const MOST_GROUPS: usize = Groups::BITS as usize;

/// What bounds a thread's scratch.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    /// Chunks of each row in a slab.
    pub(super) slab_chunks: usize,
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
    let limits = Limits { slab_chunks: 64, sum_bytes: 2 << 20 };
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
    let (rounds, block_rows) = (precision == Precision::Bf16, cache::exact_rows(2 * PIECE_BYTES));
    let rows = block_rows.min(products.longest_run());
    let quantized = products.weights().map(|weights| weights.format()).find(|format| !format.is_dense());
    let sizes = [
        routines.panel.rows() * PIECE_BYTES,
        routines.panel.rows() * PIECE_BYTES,
        quantized.and_then(decoder).map_or(0, |format| quantized::scratch_bytes(format.panel)),
        (block_rows * 3 / 2).min(rows * limits.slab_chunks) * PIECE_BYTES,
        sums::scratch_bytes(rows) * (limits.sum_bytes / sums::scratch_bytes(rows)).clamp(1, MOST_GROUPS),
    ];
    let tiling = Tiling::new(routines.tile_rows, 2 * routines.panel.rows()).with_max(block_rows, usize::MAX);
    let tiling = tiling.with_grain(GRAIN).with_scratch(sizes.iter().sum());
    products.for_each_tile(tiling, scope, executor, |block, mut free| {
        let [first, second, decoded, slab, sums] = sizes.map(|size| free.split_off_mut(..size).expect("asked for"));
        let (format, k) = (block.weights().format(), block.activations(block.rows().start).len());
        if k == 0 {
            let sums = Sums::new(sums, block.rows().len());
            return sums::for_each_block(block, (1, BLOCK_COLUMNS), sums, |_, _, _| {});
        }
        let source = match routines.dense(format) {
            None => Source::Quantized(QuantizedMatrix::of(decoder(format).expect("accepted"), block), decoded),
            Some(dense) => {
                let matrix = DenseMatrix::of(dense.format, routines.panel, block);
                match dense.direct.filter(|_| !rounds && direct::suits(&matrix, block)) {
                    Some(direct) => return direct::multiply(direct, routines.direct_columns, &matrix, block, sums),
                    None => Source::Dense(matrix, dense),
                }
            }
        };
        let slab = Slab::new(slab, block.rows().len(), routines.tile_rows);
        let width = BLOCK_COLUMNS - BLOCK_COLUMNS % (2 * routines.panel.rows());
        Job { stages: Stages { routines, source, scratch: [first, second] }, slab, sums, k, width }.run(block, rounds);
    })
}

/// One tile of the output.
struct Job<'a> {
    stages: Stages<'a>,
    slab: Slab<'a>,
    sums: &'a mut [u8],
    k: usize,
    /// Columns in a group.
    width: usize,
}

impl Job<'_> {
    /// Where pairs of bf16 may have met a subnormal, the group is multiplied again, a step at a time.
    fn run(&mut self, block: &mut Tile<'_, '_>, rounds: bool) {
        let choose = |form| self.stages.method(&self.slab, form, self.k);
        let sure = choose(if rounds { Form::Rounded } else { Form::Exact }).expect("every tier has these forms");
        let fast = if rounds { choose(Form::Pairs) } else { None };
        let groups = (self.sums.len() / sums::scratch_bytes(self.slab.rows)).min(MOST_GROUPS);
        for columns in pieces(&block.columns(), even(block.columns().len(), groups * self.width, self.width)) {
            let mut left = Groups::MAX >> (MOST_GROUPS - columns.len().div_ceil(self.width));
            for method in fast.iter().chain([&sure]) {
                if left != 0 {
                    left &= !self.pass(block, method, &columns, left);
                }
            }
        }
    }

    /// Multiplies the `wanted` groups of some columns. It stores those that came out right, and says which they are.
    fn pass(
        &mut self,
        block: &mut Tile<'_, '_>,
        method: &Method,
        columns: &Range<usize>,
        mut wanted: Groups,
    ) -> Groups {
        let (k, rows, routines, order) = (self.k, self.slab.rows, self.stages.routines, self.stages.source.order());
        // A view's next panel shares this one's pages, and so should come soon.
        let most = if let Some(DenseOrder::Transposed(_)) = order { CHUNK } else { self.slab.capacity(method.form) };
        let slab_len = even(k, most, CHUNK);
        // Stages of one size take as long as the next takes to arrive. Quantised weights come in whole chunks.
        let stage_len = even(slab_len.min(k), method.depths, if order.is_some() { CHUNK / 4 } else { CHUNK });
        for depths in pieces(&(0..k), slab_len) {
            self.slab.fill(routines.copy, block, method.form, &depths);
            let walk = Walk { columns: columns.clone(), depths: depths.clone(), stage: [method.columns, stage_len], k };
            for (index, group) in pieces(columns, self.width).enumerate() {
                if wanted & 1 << index == 0 {
                    continue;
                }
                let place = if slab_len < k { index * sums::scratch_bytes(rows) } else { 0 };
                let mut sums = Sums::new(&mut self.sums[place..], rows);
                if depths.start == 0 {
                    sums.clear(group.len().next_multiple_of(routines.panel.rows()));
                }
                let right = pieces(&group, method.columns).all(|panels| {
                    pieces(&depths, stage_len).all(|stage| {
                        let (next, sums) = (walk.after(&panels, &stage), sums.from(panels.start - group.start));
                        self.stages.multiply(method, [(panels.clone(), stage), next], &self.slab, sums)
                    })
                });
                if !right {
                    wanted &= !(1 << index);
                } else if depths.end == k {
                    sums.deliver(block, group);
                }
            }
        }
        wanted
    }
}

/// The order of one slab's stages.
struct Walk {
    columns: Range<usize>,
    depths: Range<usize>,
    /// A stage's columns and depths.
    stage: [usize; 2],
    k: usize,
}

impl Walk {
    /// The columns and depths of the stage that follows, in this slab or the next.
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
