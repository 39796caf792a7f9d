//! Reading a quantised matrix a panel and a chunk at a time, whether it is in file order or prepared.

use std::ops::Range;

use kernel_api::{Format, TensorView, Tile};

use super::decoded::{self, Bytes, Decoders};
use super::interleave::{self, BlockParts, Interleave};
use super::prepared::{PanelShape, Place, PreparedLayout, PreparedOrder};
use super::repack::RepackRoutines;
use crate::blocking::prefetch::{PrefetchPlan, Prefetcher, SHORT_STRETCH};
use crate::decode::decoder::Decoder;
use crate::decode::shape::Shape;
use crate::isa::lanes::Lanes;
use crate::isa::rows::StoredRows;

/// The largest chunk of one row is Q8_0's.
const MAX_CHUNK_BYTES: usize = 8 * 34;
const _: () = assert!(MAX_CHUNK_BYTES <= SHORT_STRETCH);

/// One tier's routines for reading one quantised format.
pub(crate) struct QuantizedFormat {
    pub(crate) format: Format,
    pub(crate) shape: Shape,
    pub(crate) panel: PanelShape,
    /// Leaves the codes as bytes.
    pub(crate) decode_bytes: Decoders,
    /// What one of those bytes stands for is `byte − zero`.
    pub(crate) zero: u8,
    parts: BlockParts,
    chunk_bytes: usize,
    interleave: Interleave,
    repack: Option<RepackRoutines>,
}

impl QuantizedFormat {
    /// For panels of `STRIPS` strips.
    pub(crate) const fn of<L: Lanes, F: Decoder, const STRIPS: usize>() -> Self {
        assert!(F::CHUNK_BYTES <= MAX_CHUNK_BYTES);
        Self {
            format: F::FORMAT,
            shape: F::SHAPE,
            panel: PanelShape::new(L::LANES, STRIPS),
            decode_bytes: Decoders::of::<L, F, Bytes, STRIPS>(),
            zero: Bytes::zero::<L, F>(),
            parts: BlockParts::of::<F>(),
            chunk_bytes: F::CHUNK_BYTES,
            interleave: interleave::routine::<L, F, STRIPS>(),
            repack: RepackRoutines::of::<L, F, STRIPS>(),
        }
    }

    pub(crate) const fn prepared_layout(&self) -> PreparedLayout {
        PreparedLayout::Interleaved(self.panel)
    }
}

/// The scratch that [`QuantizedMatrix::decode`] needs: the decoded strips, then a chunk that is being interleaved.
pub(crate) fn scratch_bytes(panel: PanelShape) -> usize {
    panel.strips * decoded::strip_bytes(panel.lanes) + panel.rows() * MAX_CHUNK_BYTES
}

/// One panel's weights.
#[derive(Clone, Copy)]
pub(crate) enum PanelBytes<'a> {
    Prepared(&'a [u8]),
    Stored(StoredRows<'a>),
}

/// One chunk of some strips of the panel that starts at row `first`.
pub(crate) struct PanelChunk {
    pub(crate) first: usize,
    pub(crate) strips: Range<usize>,
    pub(crate) chunk: usize,
}

pub(crate) struct QuantizedMatrix<'a> {
    pub(crate) format: &'static QuantizedFormat,
    bytes: &'a [u8],
    /// Between rows, unless the matrix is prepared.
    stride: Option<usize>,
    pub(crate) n: usize,
    row_bytes: usize,
}

impl<'a> QuantizedMatrix<'a> {
    /// The weights of a tile whose call has been accepted.
    pub(crate) fn of(format: &'static QuantizedFormat, tile: &Tile<'a, '_>) -> Self {
        match Place::of(tile, format.prepared_layout()) {
            Place::Prepared { bytes, n, k } => Self::new(format, bytes, n, k, None),
            Place::Stored(view) => Self::stored(format, &view),
        }
    }

    fn stored(format: &'static QuantizedFormat, view: &TensorView<'a>) -> Self {
        Self::new(format, view.bytes(), view.shape()[0], view.shape()[1], Some(view.strides()[0]))
    }

    fn new(format: &'static QuantizedFormat, bytes: &'a [u8], n: usize, k: usize, stride: Option<usize>) -> Self {
        Self { format, bytes, stride, n, row_bytes: k / format.format.block_len() * format.parts.bytes() }
    }

    /// The panel that starts at row `first`.
    #[inline]
    pub(crate) fn panel(&self, first: usize) -> PanelBytes<'a> {
        let len = self.row_bytes;
        match self.stride {
            None => PanelBytes::Prepared(&self.bytes[first * len..][..self.format.panel.rows() * len]),
            Some(stride) => PanelBytes::Stored(StoredRows {
                bytes: &self.bytes[first * stride..],
                stride,
                count: self.n - first,
                len,
            }),
        }
    }

    /// The panels that hold some rows, if the matrix is prepared.
    #[inline]
    pub(crate) fn prepared(&self, rows: Range<usize>) -> Option<&'a [u8]> {
        let end = rows.end.next_multiple_of(self.format.panel.rows());
        self.stride.is_none().then(|| &self.bytes[rows.start * self.row_bytes..end * self.row_bytes])
    }

    /// Where a chunk starts in its rows, and its bytes in each.
    #[inline]
    fn stretch(&self, chunk: usize) -> (usize, usize) {
        let at = chunk * self.format.chunk_bytes;
        (at, self.format.chunk_bytes.min(self.row_bytes - at))
    }

    /// The bytes of one chunk of the panel that starts at row `first`, if there is one.
    #[inline]
    pub(crate) fn prefetch_plan(&self, first: usize, chunk: usize) -> PrefetchPlan {
        if first >= self.n {
            return PrefetchPlan::NONE;
        }
        let ((at, len), count) = (self.stretch(chunk), self.format.panel.rows());
        let (start, stride) = match self.stride {
            None => (first * self.row_bytes + count * at, len),
            Some(stride) => (first * stride + at, stride),
        };
        PrefetchPlan { start: self.bytes[start..].as_ptr(), stride, count, len }
    }

    /// The work that [`decode`](Self::decode) reports for each run of a whole panel.
    #[inline]
    pub(crate) fn decoding_work(&self) -> usize {
        self.format.panel.strips * if self.stride.is_some() { 2 } else { 1 }
    }

    /// Decodes into `scratch`, where [`DecodedStrip::of`](decoded::DecodedStrip::of) finds each strip.
    #[inline]
    pub(crate) fn decode(
        &self,
        (decoders, scale_bytes): (Decoders, [u8; 4]),
        PanelChunk { first, strips, chunk }: PanelChunk,
        scratch: &mut [u8],
        prefetcher: &mut Prefetcher,
    ) {
        let (&QuantizedFormat { panel, parts, interleave, .. }, (at, len)) = (self.format, self.stretch(chunk));
        let (decoded, staging) = scratch.split_at_mut(panel.strips * decoded::strip_bytes(panel.lanes));
        let (decode, bytes) = match self.panel(first) {
            PanelBytes::Prepared(bytes) => (decoders.prepared, &bytes[panel.rows() * at..]),
            PanelBytes::Stored(rows) => {
                let rows = StoredRows { bytes: &rows.bytes[at..], len, ..rows };
                interleave(parts, rows, strips.clone(), staging, prefetcher);
                (decoders.stored, &*staging)
            }
        };
        decode(&bytes[..panel.rows() * len], strips, scale_bytes, decoded, prefetcher);
    }
}

pub(crate) fn prepared_order(format: &'static QuantizedFormat) -> PreparedOrder {
    let QuantizedFormat { panel, parts, interleave, repack, .. } = *format;
    PreparedOrder {
        layout: format.prepared_layout(),
        pack: Box::new(move |matrix, out| {
            if let PanelBytes::Stored(rows) = QuantizedMatrix::stored(format, matrix).panel(0) {
                interleave(parts, rows, 0..panel.strips, out, &mut Prefetcher::idle());
            }
            repack.inspect(|routines| (routines.repack)(out));
        }),
        unpack: Box::new(move |bytes, row, first, out| {
            let blocks = bytes.chunks_exact(panel.rows() * parts.bytes()).skip(first);
            for (out, block) in out.chunks_exact_mut(parts.bytes()).zip(blocks) {
                restore_block(parts, panel, block, row, out);
                repack.inspect(|routines| (routines.restore)(block, row, out));
            }
        }),
    }
}

/// Takes one row out of an interleaved block.
fn restore_block(parts: BlockParts, panel: PanelShape, block: &[u8], row: usize, out: &mut [u8]) {
    let [words, planes] = parts.of_strip(panel.lanes, panel.strips, row / panel.lanes);
    let (lane, (words_at, plane_at), plane) = (row % panel.lanes, parts.starts(), parts.plane.bytes());
    let words = block[words].as_chunks::<4>().0.iter().skip(lane).step_by(panel.lanes);
    out[words_at..].as_chunks_mut().0.iter_mut().zip(words).for_each(|(out, word)| *out = *word);
    out[plane_at..][..plane].copy_from_slice(&block[planes][lane * plane..][..plane]);
}
