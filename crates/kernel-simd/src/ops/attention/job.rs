//! One accepted call, and the steps that both paths take: finding and decoding rows, and finishing a query.

use std::ops::Range;

use kernel_api::{AttentionInputs, Error, Format, QueryBlock};

use super::few_microkernels::{DenseRows, FewQueriesMicrokernels};
use super::partial;
use super::routines::AttentionRoutines;
use super::sheet::{self, DecodeRows, LINE, Line, SHEET, SheetColumn};
use super::visibility::{Positions, SEGMENT, positions_in, stretches};
use crate::blocking::prefetch::{PrefetchPlan, prefetch};
use crate::decode::shape::RUN;
use crate::isa::memory::CACHE_LINE;
use crate::isa::rows::StoredRows;

/// Sheets in a segment.
pub(super) const SHEETS: usize = SEGMENT / SHEET;

/// Queries between a prefetch and its use.
const QUERIES_AHEAD: usize = 6;

pub(crate) struct Job<'a> {
    pub(super) routines: &'static AttentionRoutines,
    pub(super) inputs: &'a AttentionInputs<'a>,
    pub(super) keys: Operand,
    pub(super) values: Operand,
    pub(super) group: usize,
    /// In one query's partial result.
    pub(super) partial_lines: usize,
}

/// How to read the keys or the values.
#[derive(Clone, Copy)]
pub(super) struct Operand {
    decode: DecodeRows,
    row_bytes: usize,
    /// The microkernels that read it where it lies, if any do.
    direct: Option<&'static FewQueriesMicrokernels>,
    /// In a decoded sheet.
    pub(super) columns: usize,
}

/// The keys or the values of one segment of one key head.
#[derive(Clone, Copy)]
pub(super) struct SegmentRows<'a> {
    operand: Operand,
    bytes: &'a [u8],
    stride: usize,
}

impl<'a> Job<'a> {
    pub(crate) fn new(routines: &'static AttentionRoutines, inputs: &'a AttentionInputs<'a>) -> Result<Self, Error> {
        inputs.require_rows()?;
        let operand = |format: Format, length: usize, unit: usize, reason| {
            let decode = routines.decoders.iter().find(|(each, _)| *each == format).map(|&(_, decode)| decode);
            let (decode, row_bytes) = decode.zip(format.row_bytes(length)).ok_or(Error::Declined { reason })?;
            let direct = [(Format::F16, &routines.few_f16), (Format::F32, &routines.few_f32)];
            let direct = direct
                .into_iter()
                .find(|&(each, _)| each == format && length.is_multiple_of(unit))
                .map(|(_, microkernels)| microkernels);
            Ok::<_, Error>(Operand { decode, row_bytes, direct, columns: sheet::columns(length) })
        };
        Ok(Self {
            routines,
            inputs,
            keys: operand(inputs.key_format(), inputs.length(), RUN, "the keys' format is not one of a cache")?,
            values: operand(
                inputs.value_format(),
                inputs.value_length(),
                4 * LINE,
                "the values' format is not one of a cache",
            )?,
            group: inputs.group(),
            partial_lines: partial::lines(inputs.value_length()),
        })
    }

    /// The queries of each key head.
    pub(super) fn queries(&self) -> usize {
        self.inputs.tokens() * self.group
    }

    /// The elements of a key and a value.
    pub(super) fn row_length(&self) -> usize {
        self.inputs.length().saturating_add(self.inputs.value_length())
    }

    /// The tokens that some queries of a key head belong to.
    pub(super) fn tokens(&self, queries: &Range<usize>) -> Range<usize> {
        queries.start / self.group..queries.end.div_ceil(self.group)
    }

    /// The token and the head of each of those queries.
    pub(super) fn tokens_and_heads(
        &self,
        key_head: usize,
        queries: &Range<usize>,
    ) -> impl Iterator<Item = (usize, usize)> + use<> {
        let heads = key_head * self.group..(key_head + 1) * self.group;
        let all = self.tokens(queries).flat_map(move |token| heads.clone().map(move |head| (token, head)));
        all.skip(queries.start % self.group).take(queries.len())
    }

    /// The segments that causal masking and the window leave to some tokens.
    pub(super) fn segments(&self, tokens: &Range<usize>) -> Range<usize> {
        self.inputs.visible(tokens.start).start / SEGMENT..self.inputs.visible(tokens.end - 1).end.div_ceil(SEGMENT)
    }

    /// Those that they leave to any token.
    pub(super) fn all_segments(&self) -> Range<usize> {
        self.segments(&(0..self.inputs.tokens()))
    }

    /// A segment's keys and its values.
    pub(super) fn rows(&self, key_head: usize, segment: usize) -> [SegmentRows<'a>; 2] {
        let rows = |operand, (bytes, stride)| SegmentRows { operand, bytes, stride };
        [rows(self.keys, self.inputs.keys(key_head, segment)), rows(self.values, self.inputs.values(key_head, segment))]
    }

    /// Writes some queries times the scale, each with a line for each column of the keys.
    pub(super) fn scale_queries(&self, key_head: usize, queries: &Range<usize>, mut out: &mut [Line]) {
        // A prompt's queries come from memory, in stretches too short for the hardware to prefetch.
        let mut later = self.tokens_and_heads(key_head, &(queries.start..self.queries())).skip(QUERIES_AHEAD);
        for (token, head) in self.tokens_and_heads(key_head, queries) {
            if let Some(query) = later.next().map(|(token, head)| self.inputs.query(token, head)) {
                prefetch(query.as_ptr().cast(), size_of_val(query));
            }
            let out = out.split_off_mut(..self.keys.columns).expect("room for each query");
            (self.routines.scale)(self.inputs.query(token, head), self.inputs.scale(), out);
        }
    }

    /// Stores some queries, from their partial results over all segments. `spare` has room for one more.
    pub(super) fn finish(
        &self,
        block: &mut QueryBlock<'_>,
        queries: Range<usize>,
        mut partials: &mut [Line],
        spare: &mut [Line],
    ) {
        for ((_, head), query) in self.tokens_and_heads(block.key_head(), &queries).zip(queries) {
            let partial = partials.split_off_mut(..self.partial_lines).expect("one for each query");
            if let Some(sink) = self.inputs.sink(head) {
                partial::clear(&mut spare[..self.partial_lines]);
                let totals = partial::parts(spare).0;
                (totals.maximum, totals.weight) = (sink, 1.0);
                (self.routines.merge)(partial, spare, self.partial_lines);
            }
            (self.routines.normalize)(partial);
            block.store(query, &partial::parts(partial).1[..self.inputs.value_length()]);
        }
    }
}

impl<'a> SegmentRows<'a> {
    pub(super) fn direct_microkernels(&self) -> Option<&'static FewQueriesMicrokernels> {
        self.operand.direct
    }

    /// Whether other rows, such as those of other heads, lie between these.
    pub(super) fn has_gaps(&self) -> bool {
        self.stride > self.operand.row_bytes
    }

    /// The whole `nth` sheet as it is stored, with the microkernels for it, unless it must be decoded.
    pub(super) fn in_place(&self, nth: usize) -> Option<(DenseRows<'a>, &'static FewQueriesMicrokernels)> {
        let Operand { row_bytes, columns, direct, .. } = self.operand;
        let microkernels = direct.filter(|_| columns > 0)?;
        let rows = StoredRows {
            bytes: &self.bytes[nth * SHEET * self.stride..],
            stride: self.stride,
            count: SHEET,
            len: row_bytes,
        };
        Some((DenseRows { rows, column_stride: row_bytes / columns, columns }, microkernels))
    }

    /// Decodes the `wanted` positions of the `nth` sheet, and sets its others to zeros.
    pub(super) fn decode(&self, nth: usize, wanted: Positions, sheet: &mut [SheetColumn]) {
        let (first, sheet) = (nth * SHEET, &mut sheet[..self.operand.columns]);
        if sheet.is_empty() {
            return;
        }
        for rows in stretches(wanted & sheet_positions(nth)) {
            let bytes = &self.bytes[rows.start * self.stride..];
            let stored = StoredRows { bytes, stride: self.stride, count: rows.len(), len: self.operand.row_bytes };
            (self.operand.decode)(stored, sheet, rows.start - first);
        }
        for rows in stretches(!wanted & sheet_positions(nth)) {
            sheet.iter_mut().for_each(|column| column[rows.start - first..rows.end - first].fill([0.0; LINE]));
        }
    }

    pub(super) fn prefetch_plan(&self, positions: Range<usize>) -> PrefetchPlan {
        let (start, len) =
            (self.bytes.as_ptr().wrapping_add(positions.start.wrapping_mul(self.stride)), self.operand.row_bytes);
        // A row that starts within a line may end in one more, which only a neighbour would fetch.
        let aligned = self.stride == len || (start.addr() | self.stride).is_multiple_of(CACHE_LINE);
        PrefetchPlan {
            start,
            stride: self.stride,
            count: positions.len(),
            len: if aligned { len } else { len + CACHE_LINE - 1 },
        }
    }
}

pub(super) fn sheet_positions(nth: usize) -> Positions {
    positions_in(nth * SHEET..(nth + 1) * SHEET)
}

/// Whether some positions of the `nth` sheet are finite. A weight of zero hides no other value.
pub(super) fn is_finite(sheet: &[SheetColumn], nth: usize, positions: Positions) -> bool {
    stretches(positions & sheet_positions(nth)).all(|rows| {
        let mut lines =
            sheet.iter().map(|column| column[rows.start - nth * SHEET..rows.end - nth * SHEET].as_flattened());
        lines.all(|values| values.iter().fold(true, |all, value| all & value.is_finite()))
    })
}
