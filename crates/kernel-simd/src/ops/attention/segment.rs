//! Where the keys or the values of one segment lie, in order or by a list, and reading them a sheet at a time.

use std::ops::Range;

use kernel_api::Format;

use super::few_microkernels::{DenseRows, FewQueriesMicrokernels};
use super::routines::AttentionRoutines;
use super::sheet::{self, DecodeRows, LINE, SHEET, SheetColumn};
use super::visibility::{Positions, SEGMENT, positions_in, stretches};
use crate::blocking::prefetch::{ListedPlan, PrefetchPlan};
use crate::isa::memory::CACHE_LINE;
use crate::isa::places::RowOffsets;

/// Room for where a sheet's listed rows lie.
pub(super) type ListedOffsets = Option<RowOffsets<SHEET>>;

/// How to read the keys or the values.
pub(super) struct Operand {
    decode: DecodeRows,
    row_bytes: usize,
    stride: usize,
    /// Of a sheet whose rows lie in order.
    offsets: RowOffsets<SHEET>,
    /// The microkernels that read it where it lies, if any do.
    direct: Option<&'static FewQueriesMicrokernels>,
    /// In a decoded sheet.
    pub(super) columns: usize,
}

impl Operand {
    /// `None` for a format that no cache has. Only rows of whole `unit`s are read where they lie.
    pub(super) fn new(
        routines: &'static AttentionRoutines,
        format: Format,
        length: usize,
        unit: usize,
        stride: usize,
    ) -> Option<Self> {
        let &(_, decode) = routines.decoders.iter().find(|(each, _)| *each == format)?;
        let direct = [(Format::F16, &routines.few_f16), (Format::F32, &routines.few_f32)];
        let direct = direct.into_iter().find(|&(each, _)| each == format && length.is_multiple_of(unit));
        Some(Self {
            decode,
            row_bytes: format.row_bytes(length)?,
            stride,
            offsets: RowOffsets::evenly(stride),
            direct: direct.map(|(_, microkernels)| microkernels),
            columns: sheet::columns(length),
        })
    }

    /// A segment that starts where `bytes` do.
    pub(super) fn in_order<'a>(&'a self, bytes: &'a [u8]) -> SegmentRows<'a> {
        SegmentRows { operand: self, bytes, listed: None }
    }

    /// A segment whose positions from `first` on are these rows of a pool.
    pub(super) fn listed<'a>(&'a self, pool: &'a [u8], first: usize, rows: &'a [u32]) -> SegmentRows<'a> {
        SegmentRows { operand: self, bytes: pool, listed: Some((first, rows)) }
    }
}

/// The keys or the values of one segment of one key head.
#[derive(Clone, Copy)]
pub(super) struct SegmentRows<'a> {
    operand: &'a Operand,
    bytes: &'a [u8],
    /// The first position that has a row, and the rows from there on.
    listed: Option<(usize, &'a [u32])>,
}

impl<'a> SegmentRows<'a> {
    pub(super) fn direct_microkernels(&self) -> Option<&'static FewQueriesMicrokernels> {
        self.operand.direct
    }

    /// Whether other rows, such as those of other heads, lie between these.
    pub(super) fn has_gaps(&self) -> bool {
        self.operand.stride > self.operand.row_bytes
    }

    /// The listed rows among some positions, and the position of the first.
    fn listed_among(&self, positions: Range<usize>) -> Option<(usize, &'a [u32])> {
        let (first, rows) = self.listed?;
        let [start, end] = [positions.start, positions.end].map(|edge| edge.saturating_sub(first).min(rows.len()));
        Some((first.clamp(positions.start, positions.end), &rows[start..end]))
    }

    /// Where the rows of the `nth` sheet lie, and in which bytes.
    fn locate<'s>(&self, nth: usize, room: &'s mut ListedOffsets) -> (&'s RowOffsets<SHEET>, &'a [u8])
    where
        'a: 's,
    {
        let (start, stride) = (nth * SHEET, self.operand.stride);
        match self.listed_among(start..start + SHEET) {
            Some((first, rows)) => (room.insert(RowOffsets::listed(first - start, rows, stride)), self.bytes),
            None => (&self.operand.offsets, &self.bytes[start * stride..]),
        }
    }

    /// The whole `nth` sheet as it is stored, with the microkernels for it, unless it must be decoded.
    pub(super) fn in_place<'s>(
        &self,
        nth: usize,
        room: &'s mut ListedOffsets,
    ) -> Option<(DenseRows<'s>, &'static FewQueriesMicrokernels)>
    where
        'a: 's,
    {
        let Operand { row_bytes, columns, direct, .. } = *self.operand;
        let microkernels = direct.filter(|_| columns > 0)?;
        let (offsets, bytes) = self.locate(nth, room);
        let rows = offsets.rows(bytes, 0..SHEET, row_bytes);
        Some((DenseRows { rows, column_stride: row_bytes / columns, columns }, microkernels))
    }

    /// Decodes the `wanted` positions of the `nth` sheet, and sets its others to zeros.
    pub(super) fn decode(&self, nth: usize, wanted: Positions, sheet: &mut [SheetColumn]) {
        let (sheet, room) = (&mut sheet[..self.operand.columns], &mut None);
        let places = |positions: Positions| stretches((positions & sheet_positions(nth)) >> (nth * SHEET));
        if !sheet.is_empty() && wanted & sheet_positions(nth) != 0 {
            let (offsets, bytes) = self.locate(nth, room);
            for places in places(wanted) {
                (self.operand.decode)(offsets.rows(bytes, places.clone(), self.operand.row_bytes), sheet, places.start);
            }
        }
        for places in places(!wanted) {
            sheet.iter_mut().for_each(|column| column[places.clone()].fill([0.0; LINE]));
        }
    }

    /// For the rows of some positions, wherever they lie.
    pub(super) fn prefetch_plan(&self, positions: Range<usize>) -> ListedPlan<'a> {
        let (stride, len) = (self.operand.stride, self.operand.row_bytes);
        let (first, count, rows) = match self.listed_among(positions.clone()) {
            None => (positions.start, positions.len(), &[][..]),
            Some((_, rows @ &[first, .., last])) if last.wrapping_sub(first) as usize == rows.len() - 1 => {
                (first as usize, rows.len(), &[][..])
            }
            Some((_, rows)) => (0, rows.len(), rows),
        };
        let start = self.bytes.as_ptr().wrapping_add(first.wrapping_mul(stride));
        // A row that starts within a line may end in one more, which only a neighbour would fetch.
        let aligned = (stride == len && rows.is_empty()) || (start.addr() | stride).is_multiple_of(CACHE_LINE);
        let len = if aligned { len } else { len + CACHE_LINE - 1 };
        ListedPlan { plan: PrefetchPlan { start, stride, count, len }, rows }
    }

    /// For the whole segment, if its rows are neighbours. Decoding a sheet asks for all its rows at once anyway.
    pub(super) fn even_prefetch_plan(&self) -> PrefetchPlan {
        let ListedPlan { plan, rows } = self.prefetch_plan(0..SEGMENT);
        if rows.is_empty() { plan } else { PrefetchPlan::NONE }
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
