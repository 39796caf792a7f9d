//! The loops around the int8 tile: round the activations, then run through each panel of weights once.

use kernel_api::{Call, Error, Executor, Products, Scope, Serial, Tile, Tiling, for_each_chunk};

use super::activations::{Layout, Source, record_words};
use super::fused;
use super::shape::Split;
use crate::isa::prefetch;
use crate::quantized::{Matrix, Panel};
use crate::routines::{Quantized, Routines, Tiled};
use crate::{CHUNK, cache, sums};

/// Multiply-adds in some 10 µs.
const GRAIN: usize = 1 << 20;

/// Rounding an activation costs about as much as multiplying it by this many weights.
const ROUNDING_COST: usize = 64;

/// Fewer records than this are rounded in the 3 µs that handing them to other threads would take.
const SERIAL_RECORDS: usize = 32;

/// Up to this many rows, a cheap decoder counts for more than the fastest tile.
const FEW_ROWS: usize = 8;

/// Columns whose sums are stored together.
const STORED_COLUMNS: usize = sums::BLOCK_COLUMNS / 2;

/// Chunks between a prefetch and its use.
const DISTANCE: usize = 2;

/// The records of one layout: for each chunk in turn, one for each row.
#[derive(Clone, Copy)]
struct Records<'a> {
    layout: Layout,
    words: &'a [u32],
    rows: usize,
}

impl<'a> Records<'a> {
    fn from(&self, record: usize) -> &'a [u32] {
        &self.words[record * record_words(self.layout.method)..]
    }
}

pub(crate) fn run(
    routines: &'static Routines,
    products: Products<'_, '_>,
    scope: &mut Scope,
    executor: &dyn Executor,
) -> Result<(), Error> {
    let many = products.longest_run() > FEW_ROWS;
    let tiled = |format: &'static Quantized| if many { &format.many } else { &format.few };
    let mut layouts = [None; Call::MAX_PROJECTIONS];
    for weights in products.weights() {
        let layout = Some(tiled(routines.quantized(weights.format())).layout);
        let slot = layouts.iter_mut().find(|slot| slot.is_none() || **slot == layout);
        *slot.expect("a slot for each projection") = layout;
    }
    let (rows, chunks) = (products.rows(), products.row_len().div_ceil(CHUNK));
    let count = rows.saturating_mul(chunks);
    let words: usize = layouts.iter().flatten().map(|layout| record_words(layout.method)).sum();

    scope.with_scratch(count.saturating_mul(words), |mut free: &mut [u32], scope| {
        let mut rounded = [None::<Records<'_>>; Call::MAX_PROJECTIONS];
        for (index, &layout) in layouts.iter().flatten().enumerate() {
            let (words, rest) = std::mem::take(&mut free).split_at_mut(count * record_words(layout.method));
            let same_span = rounded.into_iter().flatten().find(|other| {
                other.layout.method.large == layout.method.large && other.layout.method.split == Split::None
            });
            round(routines, &products, layout, same_span, words, executor);
            (rounded[index], free) = (Some(Records { layout, words, rows }), rest);
        }

        let block_rows = cache::int8_rows(chunks * record_words(layouts[0].expect("one projection").method) * 4);
        let most_rows = block_rows.min(products.longest_run());
        let scratch = Matrix::scratch_bytes(routines.lanes) + sums::scratch_bytes(most_rows);
        let tiling = Tiling::new(routines.int8_rows, 2 * routines.lanes).with_max(block_rows, usize::MAX);
        products.for_each_tile(tiling.with_grain(GRAIN).with_scratch(scratch), scope, executor, |tile, scratch| {
            let format = routines.quantized(tile.weights().format());
            let records = rounded.iter().flatten().find(|records| records.layout == tiled(format).layout);
            multiply(format, tiled(format), tile, records.expect("rounded above"), scratch);
        })
    })
}

fn round(
    routines: &Routines,
    products: &Products<'_, '_>,
    layout: Layout,
    same_span: Option<Records<'_>>,
    out: &mut [u32],
    executor: &dyn Executor,
) {
    let (rows, words) = (products.rows(), record_words(layout.method));
    let count = out.len() / words;
    let columns = products.weights().map(|weights| weights.shape()[weights.shape().len() - 2]);
    let work = columns.fold(ROUNDING_COST, usize::saturating_add).saturating_mul(count).saturating_mul(CHUNK);
    let executor = if count < SERIAL_RECORDS || work < 4 * GRAIN { &Serial } else { executor };
    let piece = (count / executor.threads().max(1) / 2).clamp(2, 64);
    for_each_chunk(executor, out, piece * words, |index, out| {
        let first = index * piece;
        let (mut chunk, mut row) = (first / rows, first % rows);
        for (index, record) in out.chunks_exact_mut(words).enumerate() {
            let source = match same_span {
                Some(other) => Source::Record(other.from(first + index)),
                None => {
                    if row + 2 < rows {
                        prefetch(
                            products.activations(row + 2)[chunk * CHUNK..].as_ptr().cast(),
                            CHUNK * size_of::<f32>(),
                        );
                    }
                    let values = &products.activations(row)[chunk * CHUNK..];
                    Source::Values(&values[..CHUNK.min(values.len())])
                }
            };
            (routines.round)(source, layout, record);
            (chunk, row) = if row + 1 == rows { (chunk + 1, 0) } else { (chunk, row + 1) };
        }
    });
}

fn multiply(
    format: &'static Quantized,
    tiled: &Tiled,
    tile: &mut Tile<'_, '_>,
    records: &Records<'_>,
    scratch: &mut [u8],
) {
    let (first_row, panel) = (tile.rows().start, 2 * format.lanes);
    let (matrix, k) = (Matrix::of(format, tile), tile.activations(first_row).len());
    let (decoded, scratch) = scratch.split_at_mut(Matrix::scratch_bytes(format.lanes));
    let (chunks, fusable) = (k.div_ceil(CHUNK), records.layout == format.few.layout);
    let stride = records.rows * record_words(records.layout.method);
    sums::for_each_block(tile, STORED_COLUMNS, scratch, |_, columns, mut sums| {
        for first in columns.clone().step_by(panel).filter(|_| k > 0) {
            let (mut sums, row) =
                (sums.from(first - columns.start), fused::Row { words: records.from(first_row), stride });
            match (sums.rows(), matrix.panel(first), format.fused_pair) {
                (1, Panel::Stored(rows), _) if fusable => (format.fused_stored)(rows, row, decoded, sums),
                (1, Panel::Prepared(bytes), _) if fusable => (format.fused_prepared)(bytes, row, decoded, sums),
                (2, Panel::Prepared(bytes), Some(pair)) if fusable => pair(bytes, row, decoded, sums),
                (rows, ..) => {
                    for chunk in 0..chunks {
                        let (runs, next) = ((k - chunk * CHUNK).min(CHUNK) / 32, chunk + DISTANCE);
                        let (panels, next) = if next < chunks { (0, next) } else { (next / chunks, next % chunks) };
                        let ahead = &mut matrix
                            .ahead(first + panels * panel, next)
                            .over(runs * (matrix.decoding_work() + rows));
                        matrix.decode(tiled, first, chunk, decoded, ahead);
                        (tiled.tiles)(decoded, runs, &row.words[chunk * stride..], sums.from(0), ahead);
                    }
                }
            }
        }
    });
}
