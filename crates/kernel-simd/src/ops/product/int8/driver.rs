//! The loops around the int8 microkernel.
//!
//! ```text
//! round the activations into records       once for all the weights that share them
//! for each tile of the output              its rows of activations stay in L2
//!   for each panel of weight rows          one row in each lane
//!     for each chunk of k                  decoded once, into L1
//!       for each few rows of activations   one microkernel, with its sums in registers
//! ```
//!
//! That is the general route. The others, in `routes`, join the two inner loops.

use kernel_api::{Call, Error, Executor, Products, Scope, Serial, Tile, Tiling, WeightsRef, for_each_chunk};

use super::gemv::Portion;
use super::record::{RecordFormat, RowRecords};
use super::rounding::Rounded;
use super::routes::Route;
use super::routines::{FormatRoutines, Int8Routines, MethodRoutines};
use super::{decoding_microkernel, two_streams};
use crate::blocking::prefetch::{piece_after, prefetch};
use crate::blocking::sums;
use crate::blocking::sums::Sums;
use crate::cpu::fetch::CHUNKS_AHEAD;
use crate::cpu::profile::Profile;
use crate::decode::shape::{CHUNK, RUN};
use crate::isa::memory::{view, view_mut};
use crate::ops::product::route::Order;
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

/// The records of one format: for each chunk in turn, one for each row. One more follows, if a microkernel may be
/// filled up.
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
    let format_of = |weights: &WeightsRef<'_>| routines.find(weights.format()).expect("the format was accepted");
    let choose = |weights: &WeightsRef<'_>| {
        let format = format_of(weights);
        let prepared = panels_in(weights, format.weights.prepared_layout()).is_some();
        let few_rows = routines.few_rows.max(if prepared { format.routes.row_by_row_rows } else { 0 });
        (format, if longest_run > few_rows { format.best_for_many_rows() } else { &format.for_few_rows })
    };
    let fills_up = |weights| format_of(weights).routes.filled_up_rows.is_some_and(|rows| rows <= longest_run);
    let fillers = usize::from(longest_run > 1 && products.weights().any(fills_up));
    let mut formats = [None::<&RecordFormat>; Call::MAX_PROJECTIONS];
    for weights in products.weights() {
        let format = &choose(weights).1.record;
        let slot = formats.iter_mut().find(|slot| slot.is_none_or(|other| other.key == format.key));
        *slot.expect("a slot for each projection") = Some(format);
    }
    let (rows, chunks) = (products.rows(), products.row_len().div_ceil(CHUNK));
    let (count, words) = (rows.saturating_mul(chunks), formats.iter().flatten().map(|format| format.words).sum());

    scope.with_scratch(count.saturating_add(fillers).saturating_mul(words), |mut free: &mut [u32], scope| {
        let mut rounded = [None::<Records<'_>>; Call::MAX_PROJECTIONS];
        for (index, &format) in formats.iter().flatten().enumerate() {
            let words = free.split_off_mut(..(count + fillers) * format.words).expect("asked for");
            let (written, filler) = words.split_at_mut(count * format.words);
            filler.fill(0);
            let mut earlier = rounded.into_iter().flatten();
            let same_span = earlier.find(|other| other.format.key.span == format.key.span && other.format.keeps_values);
            write_records(routines, &products, format, same_span, written, executor);
            rounded[index] = Some(Records { format, words, rows });
        }

        let panel = routines.formats[0].weights.panel;
        let block_rows =
            Profile::host().int8_rows(chunks * formats[0].expect("one projection").words * size_of::<u32>());
        let scratch = quantized::scratch_bytes(panel)
            + sums::scratch_bytes(block_rows.min(longest_run).max(decoding_microkernel::MOST_ROWS));
        let tiling = Tiling::new(routines.microkernel_rows, panel.rows()).with_max(block_rows, usize::MAX);
        products.for_each_tile(tiling.with_grain(GRAIN).with_scratch(scratch), scope, executor, |tile, scratch| {
            let (format, method) = choose(tile.weights());
            let records = rounded.iter().flatten().find(|records| records.format.key == method.record.key);
            multiply_tile(format, method, tile, records.expect("rounded above"), scratch);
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

/// Multiplies one tile's rows of activations by each panel of its columns.
fn multiply_tile(
    format: &'static FormatRoutines,
    method: &MethodRoutines,
    tile: &mut Tile<'_, '_>,
    records: &Records<'_>,
    scratch: &mut [u8],
) {
    let (first_row, panel) = (tile.rows().start, format.weights.panel);
    let (matrix, k) = (QuantizedMatrix::of(&format.weights, tile), tile.activations(first_row).len());
    let (decoded, scratch) = scratch.split_at_mut(quantized::scratch_bytes(panel));
    if k == 0 {
        return sums::deliver_zeros(tile, scratch);
    }
    let prepared = matrix.prepared(tile.columns());
    let order = prepared.map_or(Order::File { whole_lines: false }, |bytes| Order::Prepared { bytes: bytes.len() });
    let route = match records.format.key == format.for_few_rows.record.key {
        true => format.routes.table.choose(tile.rows().len(), order),
        false => Route::DecodedChunks,
    };
    let row = RowRecords { words: records.from(first_row), stride: records.rows };
    let least_rows = match (route, prepared) {
        (Route::TwoStreams(gemv), Some(bytes)) => {
            return two_streams::multiply(gemv, (bytes, panel.rows()), tile, row, [decoded, scratch]);
        }
        (Route::DecodingMicrokernel(_, height), _) => height,
        _ => 0,
    };
    sums::for_each_block(tile, (panel.rows(), STORED_COLUMNS), (scratch, least_rows), |_, columns, mut sums| {
        for first in columns.clone().step_by(panel.rows()) {
            let mut sums = sums.from(first - columns.start);
            match (route, matrix.panel(first)) {
                (Route::GemvInFileOrder(gemv), PanelBytes::Stored(rows)) => {
                    for first in (0..rows.count.min(panel.rows())).step_by(panel.lanes) {
                        gemv(Portion::Strip(rows.skip(first)), row, decoded, sums.from(first));
                    }
                }
                (Route::GemvPrepared(gemv), PanelBytes::Prepared(bytes)) => {
                    gemv(Portion::Panels(&[bytes]), row, decoded, sums)
                }
                (Route::DecodingMicrokernel(multiply, _), PanelBytes::Prepared(bytes)) => {
                    multiply(bytes, row, decoded, sums, method.sweep);
                }
                (Route::RowByRow(multiply), PanelBytes::Prepared(bytes)) => multiply(bytes, row, decoded, sums),
                _ => multiply_decoded_chunks(method, &matrix, (first, k), row, decoded, sums),
            }
        }
    });
}

/// Multiplies the panel that starts at row `first`, a chunk of its `k` values at a time.
fn multiply_decoded_chunks(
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
