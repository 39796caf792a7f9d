//! The loops around the dense tile.

use std::ops::Range;

use kernel_api::{Error, Executor, Products, Scope, Tile, Tiling};

use super::direct;
use super::matrix::{Matrix, Order};
use super::tile::Activations;
use crate::ahead::Ahead;
use crate::isa::prefetch;
use crate::routines::{Dense, Routines};
use crate::sums::BLOCK_COLUMNS;
use crate::{CHUNK, cache, quantized, sums};

/// Multiply-adds in some 10 µs.
const GRAIN: usize = 1 << 19;

/// Up to this many rows, their activations stay in cache as they are, and each panel is read from end to end.
const FEW_ROWS: usize = 24;

/// Up to this many rows, transposed and prepared weights are read in place, in several passes. Each pass converts
/// 16-bit weights again, so they get half as many.
const IN_PLACE_ROWS: usize = 16;

/// Bytes between a prefetch of prepared weights and its use.
const DISTANCE: usize = 8192;

/// Steps of transposed weights that are in flight at once.
const DIRECT_STEPS: usize = 32;

/// A copied chunk of one row, and one more cache line, which keeps rows out of each other's cache sets.
const COPY_STRIDE: usize = CHUNK + 16;

pub(crate) fn run(
    routines: &'static Routines,
    products: Products<'_, '_>,
    scope: &mut Scope,
    executor: &dyn Executor,
) -> Result<(), Error> {
    let block_rows = cache::dense_rows((COPY_STRIDE + BLOCK_COLUMNS) * size_of::<f32>());
    let rows = block_rows.min(products.longest_run());
    let sizes = [
        CHUNK * 2 * routines.lanes * size_of::<f32>(),
        quantized::Matrix::scratch_bytes(routines.lanes),
        rows * COPY_STRIDE * size_of::<f32>(),
        sums::scratch_bytes(rows),
    ];
    let tiling = Tiling::new(routines.dense_rows, 4 * routines.lanes).with_max(block_rows, usize::MAX);
    products.for_each_tile(
        tiling.with_grain(GRAIN).with_scratch(sizes.iter().sum()),
        scope,
        executor,
        |tile, mut free| {
            let [packed, decoded, copies, sums] = sizes.map(|size| free.split_off_mut(..size).expect("asked for"));
            let (format, rows) = (tile.weights().format(), tile.rows().len());
            let source = match routines.dense(format) {
                None => Source::Quantized(quantized::Matrix::of(routines.quantized(format), tile)),
                Some(dense) => {
                    let matrix = Matrix::of(dense, tile);
                    match matrix.order {
                        Order::Rows(stride) if rows <= direct::ROWS => {
                            return multiply_rows(dense, &matrix, stride, tile, sums);
                        }
                        Order::Columns(_) | Order::Prepared
                            if rows <= IN_PLACE_ROWS * dense.element_bytes / size_of::<f32>() =>
                        {
                            return multiply_columns(dense, &matrix, tile, sums);
                        }
                        _ => Source::Dense(matrix),
                    }
                }
            };
            let mut packer = Packer { routines, source, packed, decoded };
            if rows <= FEW_ROWS && !matches!(&packer.source, Source::Dense(Matrix { order: Order::Columns(_), .. })) {
                multiply_few(&mut packer, tile, sums)
            } else {
                multiply_many(&mut packer, tile, copies, sums)
            }
        },
    )
}

enum Source<'a> {
    Dense(Matrix<'a>),
    Quantized(quantized::Matrix<'a>),
}

struct Packer<'a> {
    routines: &'static Routines,
    source: Source<'a>,
    packed: &'a mut [u8],
    decoded: &'a mut [u8],
}

impl Packer<'_> {
    /// Multiplies one chunk of the panel that starts at row `first`, while the `next` one is prefetched.
    fn multiply(
        &mut self,
        first: usize,
        steps: Range<usize>,
        next: (usize, Range<usize>),
        x: Activations<'_>,
        sums: sums::Sums<'_>,
    ) {
        let packed = &mut self.packed[..steps.len() * 2 * self.routines.lanes * size_of::<f32>()];
        let ahead = match &self.source {
            Source::Dense(matrix) => {
                matrix.pack(first, steps, packed);
                matrix.ahead(next.0, next.1)
            }
            Source::Quantized(matrix) => {
                let (tiled, chunk) = (&matrix.routines.few, steps.start / CHUNK);
                matrix.decode(tiled, first, chunk, self.decoded, &mut Ahead::NONE.over(1));
                (self.routines.expand)(self.decoded, tiled.layout, packed);
                matrix.ahead(next.0, next.1.start / CHUNK)
            }
        };
        (self.routines.dense_tiles)(packed, x, sums, ahead);
    }
}

fn chunks(k: usize, len: usize) -> impl Iterator<Item = Range<usize>> {
    (0..k).step_by(len).map(move |start| start..k.min(start.saturating_add(len)))
}

/// The first `N` of a tile's rows of activations, then empty ones.
fn activations<'a, const N: usize>(tile: &Tile<'a, '_>) -> [&'a [f32]; N] {
    let mut rows = [&[][..]; N];
    rows.iter_mut().zip(tile.rows()).for_each(|(out, row)| *out = tile.activations(row));
    rows
}

/// Reads weights in file order in place.
fn multiply_rows(dense: &Dense, matrix: &Matrix<'_>, stride: usize, tile: &mut Tile<'_, '_>, scratch: &mut [u8]) {
    let x = Activations { rows: &activations::<{ direct::ROWS }>(tile), start: 0 };
    let k = x.rows[0].len();
    sums::for_each_block(tile, BLOCK_COLUMNS, scratch, |_, columns, mut sums| {
        for first in columns.clone().step_by(2 * dense.lanes).filter(|_| k > 0) {
            (dense.direct_rows)(matrix.rows(stride, first, 0..k), x, sums.from(first - columns.start));
        }
    });
}

/// Reads transposed or prepared weights in place, each in the order in which they lie.
fn multiply_columns(dense: &Dense, matrix: &Matrix<'_>, tile: &mut Tile<'_, '_>, scratch: &mut [u8]) {
    let rows = &activations::<IN_PLACE_ROWS>(tile);
    let k = rows[0].len();
    sums::for_each_block(tile, BLOCK_COLUMNS, scratch, |_, columns, mut sums| {
        let (strips, passes) = (columns.clone().step_by(4 * dense.lanes), sums.rows() > direct::ROWS);
        let mut strip = |first: usize, steps: Range<usize>, ahead: usize| {
            let (x, sums) = (Activations { rows, start: steps.start }, sums.from(first - columns.start));
            (dense.direct_columns)(matrix.columns(first, steps.start), steps.len(), ahead, x, sums);
        };
        if let Order::Columns(stride) = matrix.order {
            for steps in chunks(k, DIRECT_STEPS) {
                strips.clone().for_each(|first| strip(first, steps.clone(), stride.wrapping_mul(DIRECT_STEPS)));
            }
        } else {
            let len = if passes { 2 * DIRECT_STEPS } else { usize::MAX };
            strips.for_each(|first| chunks(k, len).for_each(|steps| strip(first, steps, DISTANCE)));
        }
    });
}

fn multiply_few(packer: &mut Packer<'_>, tile: &mut Tile<'_, '_>, scratch: &mut [u8]) {
    let rows = &activations::<FEW_ROWS>(tile);
    let (k, panel) = (rows[0].len(), 2 * packer.routines.lanes);
    sums::for_each_block(tile, BLOCK_COLUMNS, scratch, |_, columns, mut sums| {
        for first in columns.clone().step_by(panel) {
            for steps in chunks(k, CHUNK) {
                let next = if steps.end < k {
                    (first, steps.end..k.min(steps.end + CHUNK))
                } else {
                    (first + panel, 0..k.min(CHUNK))
                };
                let x = Activations { rows, start: steps.start };
                packer.multiply(first, steps, next, x, sums.from(first - columns.start));
            }
        }
    });
}

fn multiply_many(packer: &mut Packer<'_>, tile: &mut Tile<'_, '_>, copies: &mut [u8], scratch: &mut [u8]) {
    let (k, panel) = (tile.activations(tile.rows().start).len(), 2 * packer.routines.lanes);
    let copies = bytemuck::cast_slice_mut::<u8, [f32; COPY_STRIDE]>(copies);
    sums::for_each_block(tile, BLOCK_COLUMNS, scratch, |tile, columns, mut sums| {
        for steps in chunks(k, CHUNK) {
            let mut rows = [&[][..]; cache::MAX_ROWS];
            for ((out, copy), row) in rows.iter_mut().zip(copies.iter_mut()).zip(tile.rows()) {
                if row + 3 < tile.rows().end {
                    prefetch(tile.activations(row + 3)[steps.start..].as_ptr().cast(), steps.len() * size_of::<f32>());
                }
                copy[..steps.len()].copy_from_slice(&tile.activations(row)[steps.clone()]);
                *out = copy;
            }
            for first in columns.clone().step_by(panel) {
                let next = match (first + panel < columns.end, steps.end < k) {
                    (true, _) => (first + panel, steps.clone()),
                    (false, true) => (columns.start, steps.end..k.min(steps.end + CHUNK)),
                    (false, false) => (columns.end, 0..k.min(CHUNK)),
                };
                packer.multiply(
                    first,
                    steps.clone(),
                    next,
                    Activations { rows: &rows, start: 0 },
                    sums.from(first - columns.start),
                );
            }
        }
    });
}
