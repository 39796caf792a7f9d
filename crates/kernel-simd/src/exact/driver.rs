//! The loops around the exact tile.
//!
//! ```text
//! for each block of activation rows, and of weight rows   their sums stay in L2
//!   for each chunk of k                                   the activations are copied into L2
//!     for each panel of weight rows                       packed as f32, into L1
//!       for each tile of activation rows                  sums in registers
//! ```
//!
//! With few rows, the loops over chunks and panels change places, and nothing is copied. With fewer still, `direct`
//! reads the weights in place.

use std::ops::Range;

use kernel_api::{Error, Executor, Format, Precision, Products, Scope, Tile, Tiling};

use super::routines::{DenseRoutines, DirectRoutines, ExactRoutines};
use super::tile::ActivationRows;
use super::{bf16, direct};
use crate::blocking::prefetch::{DISTANCE, PrefetchPlan, Prefetcher, piece_after, prefetch};
use crate::blocking::sums::{BLOCK_COLUMNS, Sums};
use crate::blocking::{cache, sums};
use crate::decode::shape::CHUNK;
use crate::isa::dot::WHOLE_LANE;
use crate::isa::memory::CACHE_LINE;
use crate::weights::dense::{DenseMatrix, DenseOrder};
use crate::weights::quantized::{self, PanelChunk, QuantizedFormat, QuantizedMatrix};

/// Multiply-adds in some 10 µs.
const GRAIN: usize = 1 << 19;

/// Up to this many rows, their activations stay in cache as they are, and each panel is read from end to end.
const FEW_ROWS: usize = 24;

/// Up to this many rows, transposed and prepared weights are read in place, in several passes. Each pass converts
/// 16-bit weights again, so they get half as many.
const IN_PLACE_ROWS: usize = 16;

/// Depths of transposed weights that are in flight at once.
const DIRECT_DEPTHS: usize = 32;

/// A copied chunk of one row, and one more cache line, which keeps rows out of each other's cache sets.
const COPY_STRIDE: usize = CHUNK + CACHE_LINE / size_of::<f32>();

/// `decoder` gives the tier's routines for reading a format, if it is quantised.
pub(crate) fn multiply(
    routines: &'static ExactRoutines,
    precision: Precision,
    decoder: &(dyn Fn(Format) -> Option<&'static QuantizedFormat> + Sync),
    products: Products<'_, '_>,
    scope: &mut Scope,
    executor: &dyn Executor,
) -> Result<(), Error> {
    let rounds = precision == Precision::Bf16;
    let block_rows = cache::exact_rows((COPY_STRIDE + BLOCK_COLUMNS) * size_of::<f32>());
    let rows = block_rows.min(products.longest_run());
    let quantized = products.weights().map(|weights| weights.format()).find(|format| !format.is_dense());
    let sizes = [
        CHUNK * routines.panel.rows() * size_of::<f32>(),
        quantized.and_then(decoder).map_or(0, |format| quantized::scratch_bytes(format.panel)),
        rows * COPY_STRIDE * size_of::<f32>(),
        sums::scratch_bytes(rows),
    ];
    let tiling = Tiling::new(routines.tile_rows, routines.prepared.rows()).with_max(block_rows, usize::MAX);
    let tiling = tiling.with_grain(GRAIN).with_scratch(sizes.iter().sum());
    products.for_each_tile(tiling, scope, executor, |block, mut free| {
        let [packed, decoded, copies, sums] = sizes.map(|size| free.split_off_mut(..size).expect("asked for"));
        let (format, rows) = (block.weights().format(), block.rows().len());
        let (weights, by_panels) = match routines.dense(format) {
            None => {
                (Unpacked::Quantized(QuantizedMatrix::of(decoder(format).expect("accepted"), block), decoded), true)
            }
            Some(dense) => {
                let matrix = DenseMatrix::of(routines.prepared, block);
                let in_place_rows = IN_PLACE_ROWS * matrix.element_bytes / size_of::<f32>();
                match (matrix.order, dense.direct.as_ref().filter(|_| !rounds)) {
                    (DenseOrder::Rows(stride), Some(direct)) if rows <= direct::ROWS => {
                        return multiply_stored(routines, direct, &matrix, stride, block, sums);
                    }
                    (DenseOrder::Transposed(_) | DenseOrder::Prepared(_), Some(direct)) if rows <= in_place_rows => {
                        return multiply_transposed(routines, direct, &matrix, block, sums);
                    }
                    (order, _) => (Unpacked::Dense(matrix, dense), !matches!(order, DenseOrder::Transposed(_))),
                }
            }
        };
        let mut packer = Packer { routines, rounds, weights, packed, k: block.activations(block.rows().start).len() };
        if rows <= FEW_ROWS && by_panels && !rounds {
            multiply_few(&mut packer, block, sums)
        } else {
            multiply_many(&mut packer, block, copies, sums)
        }
    })
}

/// Weights, with what it takes to pack them: routines, or scratch to decode into.
enum Unpacked<'a> {
    Dense(DenseMatrix<'a>, &'static DenseRoutines),
    Quantized(QuantizedMatrix<'a>, &'a mut [u8]),
}

struct Packer<'a> {
    routines: &'static ExactRoutines,
    /// Whether the precision is bf16.
    rounds: bool,
    weights: Unpacked<'a>,
    packed: &'a mut [u8],
    k: usize,
}

impl Packer<'_> {
    fn depths(&self, chunk: usize) -> Range<usize> {
        chunk * CHUNK..self.k.min((chunk + 1) * CHUNK)
    }

    /// Multiplies one chunk of a panel, while the `next` is prefetched. Each is a first row and a chunk's number.
    fn multiply(
        &mut self,
        (first, chunk): (usize, usize),
        next: (usize, usize),
        x: ActivationRows<'_>,
        sums: Sums<'_>,
    ) {
        let (panel, depths, plan) = (self.routines.panel, self.depths(chunk), self.prefetch_plan(next));
        let packed = &mut self.packed[..depths.len() * panel.rows() * size_of::<f32>()];
        match &mut self.weights {
            Unpacked::Dense(matrix, dense) => match matrix.order {
                DenseOrder::Rows(stride) => (dense.pack_stored)(matrix.rows(stride, first, depths), packed),
                _ => (dense.pack_transposed)(matrix.transposed(first, depths.start), packed),
            },
            // The decoder's panels may have another number of strips than ours.
            Unpacked::Quantized(matrix, decoded) => {
                let (format, theirs) = (matrix.format, matrix.format.panel);
                let (mut start, mut from, mut to) =
                    (first - first % theirs.rows(), first % theirs.rows() / panel.lanes, 0);
                while to < panel.strips && start < matrix.n {
                    let strips = from..theirs.strips.min(from + panel.strips - to);
                    let part = PanelChunk { first: start, strips: strips.clone(), chunk };
                    matrix.decode((format.decode_bytes, WHOLE_LANE), part, decoded, &mut Prefetcher::idle());
                    for from in strips {
                        (self.routines.pack_decoded)(format, (decoded, from), (packed, to));
                        to += 1;
                    }
                    (start, from) = (start + theirs.rows(), 0);
                }
            }
        }
        match self.rounds && !self.routines.fused {
            true => bf16::sweep_in_f64(packed, panel.rows(), x, sums),
            false => (self.routines.sweep)(packed, x, sums, plan),
        }
    }

    fn prefetch_plan(&self, (first, chunk): (usize, usize)) -> PrefetchPlan {
        match &self.weights {
            Unpacked::Dense(matrix, _) => {
                matrix.prefetch_plan(first..first + self.routines.panel.rows(), self.depths(chunk))
            }
            Unpacked::Quantized(matrix, _) => matrix.prefetch_plan(first - first % matrix.format.panel.rows(), chunk),
        }
    }
}

fn pieces(k: usize, len: usize) -> impl Iterator<Item = Range<usize>> {
    (0..k).step_by(len).map(move |start| start..k.min(start.saturating_add(len)))
}

/// The first `N` of a block's rows of activations, then empty ones.
fn activations<'a, const N: usize>(block: &Tile<'a, '_>) -> [&'a [f32]; N] {
    let mut rows = [&[][..]; N];
    rows.iter_mut().zip(block.rows()).for_each(|(out, row)| *out = block.activations(row));
    rows
}

/// Reads weights in file order in place.
fn multiply_stored(
    routines: &ExactRoutines,
    direct: &DirectRoutines,
    matrix: &DenseMatrix<'_>,
    stride: usize,
    block: &mut Tile<'_, '_>,
    scratch: &mut [u8],
) {
    let x = ActivationRows { rows: &activations::<{ direct::ROWS }>(block), start: 0 };
    let (k, panel) = (x.rows[0].len(), direct::STORED_STRIPS * routines.panel.lanes);
    sums::for_each_block(block, (panel, BLOCK_COLUMNS), scratch, |_, columns, mut sums| {
        for first in columns.clone().step_by(panel).filter(|_| k > 0) {
            (direct.stored)(matrix.rows(stride, first, 0..k), x, sums.from(first - columns.start));
        }
    });
}

/// Reads transposed or prepared weights in place, each in the order in which they lie.
fn multiply_transposed(
    routines: &ExactRoutines,
    direct: &DirectRoutines,
    matrix: &DenseMatrix<'_>,
    block: &mut Tile<'_, '_>,
    scratch: &mut [u8],
) {
    let rows = &activations::<IN_PLACE_ROWS>(block);
    let (k, panel) = (rows[0].len(), routines.prepared.rows());
    sums::for_each_block(block, (panel, BLOCK_COLUMNS), scratch, |_, columns, mut sums| {
        let (panels, passes) = (columns.clone().step_by(panel), sums.rows() > direct::ROWS);
        let mut multiply = |first: usize, depths: Range<usize>, distance: usize| {
            let (x, sums) = (ActivationRows { rows, start: depths.start }, sums.from(first - columns.start));
            (direct.transposed)(matrix.transposed(first, depths.start), depths.len(), distance, x, sums);
        };
        if let DenseOrder::Transposed(stride) = matrix.order {
            for depths in pieces(k, DIRECT_DEPTHS) {
                panels.clone().for_each(|first| multiply(first, depths.clone(), stride.wrapping_mul(DIRECT_DEPTHS)));
            }
        } else {
            let len = if passes { 2 * DIRECT_DEPTHS } else { usize::MAX };
            panels.for_each(|first| pieces(k, len).for_each(|depths| multiply(first, depths, DISTANCE)));
        }
    });
}

fn multiply_few(packer: &mut Packer<'_>, block: &mut Tile<'_, '_>, scratch: &mut [u8]) {
    let rows = &activations::<FEW_ROWS>(block);
    let (chunks, panel) = (packer.k.div_ceil(CHUNK), packer.routines.panel.rows());
    sums::for_each_block(block, (panel, BLOCK_COLUMNS), scratch, |_, columns, mut sums| {
        for first in columns.clone().step_by(panel) {
            for chunk in 0..chunks {
                let ((panels, next), x) =
                    (piece_after(chunk, 1, chunks), ActivationRows { rows, start: chunk * CHUNK });
                packer.multiply((first, chunk), (first + panels * panel, next), x, sums.from(first - columns.start));
            }
        }
    });
}

fn multiply_many(packer: &mut Packer<'_>, block: &mut Tile<'_, '_>, copies: &mut [u8], scratch: &mut [u8]) {
    let (chunks, panel) = (packer.k.div_ceil(CHUNK), packer.routines.panel.rows());
    let copies = bytemuck::cast_slice_mut::<u8, [f32; COPY_STRIDE]>(copies);
    sums::for_each_block(block, (panel, BLOCK_COLUMNS), scratch, |block, columns, mut sums| {
        for chunk in 0..chunks {
            let (depths, mut rows) = (packer.depths(chunk), [&[][..]; cache::MAX_ROWS]);
            for ((out, copy), row) in rows.iter_mut().zip(copies.iter_mut()).zip(block.rows()) {
                if row + 3 < block.rows().end {
                    prefetch(
                        block.activations(row + 3)[depths.start..].as_ptr().cast(),
                        depths.len() * size_of::<f32>(),
                    );
                }
                copy[..depths.len()].copy_from_slice(&block.activations(row)[depths.clone()]);
                if packer.rounds {
                    copy[..depths.len()].iter_mut().for_each(|x| *x = bf16::round(*x));
                }
                *out = copy;
            }
            for first in columns.clone().step_by(panel) {
                let next = match (first + panel < columns.end, chunk + 1 < chunks) {
                    (true, _) => (first + panel, chunk),
                    (false, true) => (columns.start, chunk + 1),
                    (false, false) => (columns.end, 0),
                };
                let x = ActivationRows { rows: &rows, start: 0 };
                packer.multiply((first, chunk), next, x, sums.from(first - columns.start));
            }
        }
    });
}
