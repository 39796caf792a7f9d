//! The loops around the int8 tile.
//!
//! ```text
//! round the activations into records       once for all the weights that share them
//! for each block of activation rows        stays in L2
//!   for each panel of weight rows          one row in each lane
//!     for each chunk of k                  decoded once, into L1
//!       for each tile of activation rows   sums in registers
//! ```
//!
//! With few rows, the two inner loops are a single routine of `gemv` or `few`. `first_tile` joins them too.

use kernel_api::{Call, Error, Executor, Products, Scope, Serial, Tile, Tiling, WeightsRef, for_each_chunk};

use super::gemv::{GemvRoutines, Portion};
use super::record::{RecordFormat, RowRecords};
use super::rounding::Rounded;
use super::routines::{FormatRoutines, Int8Routines, MethodRoutines};
use super::{first_tile, halves};
use crate::blocking::prefetch::{piece_after, prefetch};
use crate::blocking::sums;
use crate::blocking::sums::Sums;
use crate::cpu::cache;
use crate::decode::shape::{CHUNK, RUN};
use crate::isa::memory::{view, view_mut};
use crate::weights::prepared::panels_in;
use crate::weights::quantized::{self, PanelBytes, PanelChunk, QuantizedMatrix};

/// Multiply-adds in some 10 µs.
const GRAIN: usize = 1 << 20;

/// Rounding an activation costs about as much as multiplying it by this many weights.
const ROUNDING_COST: usize = 64;

/// Fewer records than this are rounded in the 3 µs that handing them to other threads would take.
const SERIAL_RECORDS: usize = 32;

/// Columns whose sums are stored together.
const STORED_COLUMNS: usize = 128;
const _: () = assert!(STORED_COLUMNS <= sums::BLOCK_COLUMNS);

/// Chunks between a prefetch and its use.
const CHUNKS_AHEAD: usize = 2;

/// The records of one format: for each chunk in turn, one for each row. One more follows, to fill up a tile.
#[derive(Clone, Copy)]
struct Records<'a> {
    format: &'static RecordFormat,
    words: &'a [u32],
    rows: usize,
}

impl<'a> Records<'a> {
    fn from(&self, record: usize) -> &'a [u32] {
        &self.words[record * self.format.words..]
    }
}

pub(crate) fn multiply(
    routines: &'static Int8Routines,
    products: Products<'_, '_>,
    scope: &mut Scope,
    executor: &dyn Executor,
) -> Result<(), Error> {
    let longest_run = products.longest_run();
    let choose = |weights: &WeightsRef<'_>| {
        let format = routines.find(weights.format()).expect("the format was accepted");
        let prepared = panels_in(weights, format.weights.prepared_layout()).is_some();
        let few = format.gemv.and_then(|gemv| gemv.few).filter(|_| prepared);
        let few_rows = few.map_or(0, |few| few.most_rows).max(routines.few_rows);
        (format, if longest_run > few_rows { &format.many } else { &format.few })
    };
    let mut formats = [None::<&RecordFormat>; Call::MAX_PROJECTIONS];
    for weights in products.weights() {
        let format = &choose(weights).1.record;
        let slot = formats.iter_mut().find(|slot| slot.is_none_or(|other| other.key == format.key));
        *slot.expect("a slot for each projection") = Some(format);
    }
    let (rows, chunks) = (products.rows(), products.row_len().div_ceil(CHUNK));
    let (count, words) = (rows.saturating_mul(chunks), formats.iter().flatten().map(|format| format.words).sum());

    scope.with_scratch(count.saturating_add(1).saturating_mul(words), |mut free: &mut [u32], scope| {
        let mut rounded = [None::<Records<'_>>; Call::MAX_PROJECTIONS];
        for (index, &format) in formats.iter().flatten().enumerate() {
            let words = free.split_off_mut(..(count + 1) * format.words).expect("asked for");
            let (written, filler) = words.split_at_mut(count * format.words);
            filler.fill(0);
            let mut earlier = rounded.into_iter().flatten();
            let same_span = earlier.find(|other| other.format.key.span == format.key.span && other.format.keeps_values);
            write_records(routines, &products, format, same_span, written, executor);
            rounded[index] = Some(Records { format, words, rows });
        }

        let panel = routines.formats[0].weights.panel;
        let block_rows = cache::int8_rows(chunks * formats[0].expect("one projection").words * size_of::<u32>());
        let scratch = quantized::scratch_bytes(panel)
            + sums::scratch_bytes(block_rows.min(longest_run).max(first_tile::MOST_ROWS));
        let tiling = Tiling::new(routines.tile_rows, panel.rows()).with_max(block_rows, usize::MAX);
        products.for_each_tile(tiling.with_grain(GRAIN).with_scratch(scratch), scope, executor, |tile, scratch| {
            let (format, method) = choose(tile.weights());
            let records = rounded.iter().flatten().find(|records| records.format.key == method.record.key);
            multiply_block(format, method, tile, records.expect("rounded above"), scratch);
        })
    })
}

/// Rounds the activations, or takes their rounded values from records with the `same_span`.
fn write_records(
    routines: &Int8Routines,
    products: &Products<'_, '_>,
    format: &RecordFormat,
    same_span: Option<Records<'_>>,
    out: &mut [u32],
    executor: &dyn Executor,
) {
    let (rows, count) = (products.rows(), out.len() / format.words);
    let columns = products.weights().map(|weights| weights.shape()[weights.shape().len() - 2]);
    let work = columns.fold(ROUNDING_COST, usize::saturating_add).saturating_mul(count).saturating_mul(CHUNK);
    let executor = if count < SERIAL_RECORDS || work < 4 * GRAIN { &Serial } else { executor };
    let piece = (count / executor.threads().max(1) / 2).clamp(2, 64);
    for_each_chunk(executor, out, piece * format.words, |index, out| {
        let first = index * piece;
        let (mut chunk, mut row) = (first / rows, first % rows);
        for (index, record) in out.chunks_exact_mut(format.words).enumerate() {
            let rounded = view_mut::<Rounded>(bytemuck::cast_slice_mut(record));
            if let Some(other) = same_span {
                *rounded = *view(bytemuck::cast_slice(other.from(first + index)));
            } else {
                if row + 2 < rows {
                    prefetch(products.activations(row + 2)[chunk * CHUNK..].as_ptr().cast(), CHUNK * size_of::<f32>());
                }
                let values = &products.activations(row)[chunk * CHUNK..];
                (routines.round)(&values[..CHUNK.min(values.len())], format.key.span, rounded);
            }
            (format.complete)(record, &format.key);
            (chunk, row) = if row + 1 == rows { (chunk + 1, 0) } else { (chunk, row + 1) };
        }
    });
}

/// Multiplies one block of activation rows by each panel of its columns.
fn multiply_block(
    format: &'static FormatRoutines,
    method: &MethodRoutines,
    block: &mut Tile<'_, '_>,
    records: &Records<'_>,
    scratch: &mut [u8],
) {
    let (first_row, panel) = (block.rows().start, format.weights.panel);
    let (matrix, k) = (QuantizedMatrix::of(&format.weights, block), block.activations(first_row).len());
    let (decoded, scratch) = scratch.split_at_mut(quantized::scratch_bytes(panel));
    if k == 0 {
        let sums = Sums::new(scratch, block.rows().len());
        return sums::for_each_block(block, (1, STORED_COLUMNS), sums, |_, _, _| {});
    }
    let gemv = format.gemv.filter(|_| records.format.key == format.few.record.key);
    let (rows, row) = (block.rows().len(), RowRecords { words: records.from(first_row), stride: records.rows });
    if let (1, Some(gemv), Some(bytes)) = (rows, gemv, matrix.prepared(block.columns()))
        && bytes.len() >= halves::LEAST_BYTES
        && (gemv.takes_two_streams)()
    {
        return halves::multiply(gemv.prepared, (bytes, panel.rows()), block, row, [decoded, scratch]);
    }
    let few = gemv.and_then(|gemv| gemv.few).filter(|few| rows <= few.most_rows);
    let first_tile = gemv.and_then(|gemv| gemv.first_tile).filter(|tile| rows >= tile.least_rows);
    let height = first_tile.map_or(rows, |tile| tile.rows.max(rows));
    sums::for_each_block(block, (panel.rows(), STORED_COLUMNS), Sums::new(scratch, height), |_, columns, mut sums| {
        for first in columns.clone().step_by(panel.rows()) {
            let mut sums = sums.from(first - columns.start);
            match (rows, matrix.panel(first), gemv, first_tile, few) {
                (1, PanelBytes::Stored(rows), Some(gemv), ..) => {
                    for first in (0..rows.count.min(panel.rows())).step_by(panel.lanes) {
                        (gemv.stored)(Portion::Strip(rows.skip(first)), row, decoded, sums.from(first));
                    }
                }
                (1, PanelBytes::Prepared(bytes), Some(GemvRoutines { prepared: gemv, .. }), ..)
                | (2, PanelBytes::Prepared(bytes), Some(GemvRoutines { prepared_pair: Some(gemv), .. }), ..) => {
                    gemv(Portion::Panels(&[bytes]), row, decoded, sums);
                }
                (_, PanelBytes::Prepared(bytes), _, Some(tile), _) => {
                    (tile.multiply)(bytes, row, decoded, sums, method.sweep);
                }
                (_, PanelBytes::Prepared(bytes), .., Some(few)) => (few.multiply)(bytes, row, decoded, sums),
                _ => multiply_panel(method, &matrix, (first, k), row, decoded, sums),
            }
        }
    });
}

/// Multiplies the panel that starts at row `first`, a chunk of its `k` values at a time.
fn multiply_panel(
    method: &MethodRoutines,
    matrix: &QuantizedMatrix<'_>,
    (first, k): (usize, usize),
    records: RowRecords<'_>,
    decoded: &mut [u8],
    mut sums: Sums<'_>,
) {
    let (panel, chunks) = (matrix.format.panel, k.div_ceil(CHUNK));
    for chunk in 0..chunks {
        let (runs, (panels, later)) = ((k - chunk * CHUNK).min(CHUNK) / RUN, piece_after(chunk, CHUNKS_AHEAD, chunks));
        let plan = matrix.prefetch_plan(first + panels * panel.rows(), later);
        let mut prefetcher = plan.over(runs * (matrix.decoding_work() + sums.rows()));
        matrix.decode(method.decode, PanelChunk { first, strips: 0..panel.strips, chunk }, decoded, &mut prefetcher);
        let records = &records.words[chunk * records.stride * method.record.words..];
        (method.sweep)(decoded, runs, records, sums.from(0), prefetcher);
    }
}
