//! Reading a quantised matrix a panel and a chunk at a time, whether it is in file order or prepared.

use kernel_api::{Error, Prepared, TensorView, Tile};

use crate::CHUNK;
use crate::ahead::{Ahead, Prefetcher};
use crate::int8::panel;
use crate::prepared::{Panels, Place};
use crate::routines::{Quantized, Tiled};
use crate::rows::Rows;

/// The largest chunk of one row is Q8_0's.
pub(crate) const MAX_CHUNK_BYTES: usize = 8 * 34;

/// One panel's weights.
pub(crate) enum Panel<'a> {
    Prepared(&'a [u8]),
    Stored(Rows<'a>),
}

pub(crate) struct Matrix<'a> {
    pub(crate) routines: &'static Quantized,
    bytes: &'a [u8],
    /// Between rows, unless the matrix is prepared.
    stride: Option<usize>,
    n: usize,
    row_bytes: usize,
    chunk_bytes: usize,
}

impl<'a> Matrix<'a> {
    /// The scratch that [`decode`](Self::decode) needs: the decoded panel, then a chunk that is being interleaved.
    pub(crate) fn scratch_bytes(lanes: usize) -> usize {
        panel::bytes(lanes) + 2 * lanes * MAX_CHUNK_BYTES
    }

    /// The weights of a tile whose call has been accepted.
    pub(crate) fn of(routines: &'static Quantized, tile: &Tile<'a, '_>) -> Self {
        match Place::of(tile, routines.lanes) {
            Place::Prepared { bytes, n, k } => Self::new(routines, bytes, n, k, None),
            Place::Stored(view) => Self::stored(routines, &view),
        }
    }

    fn stored(routines: &'static Quantized, view: &TensorView<'a>) -> Self {
        Self::new(routines, view.bytes(), view.shape()[0], view.shape()[1], Some(view.strides()[0]))
    }

    fn new(routines: &'static Quantized, bytes: &'a [u8], n: usize, k: usize, stride: Option<usize>) -> Self {
        let size = |values| values / routines.format.block_len() * routines.format.block_bytes();
        Self { routines, bytes, stride, n, row_bytes: size(k), chunk_bytes: size(CHUNK) }
    }

    /// The panel that starts at row `first`.
    #[inline]
    pub(crate) fn panel(&self, first: usize) -> Panel<'a> {
        let len = self.row_bytes;
        match self.stride {
            None => Panel::Prepared(&self.bytes[first * len..][..2 * self.routines.lanes * len]),
            Some(stride) => {
                Panel::Stored(Rows { bytes: &self.bytes[first * stride..], stride, count: self.n - first, len })
            }
        }
    }

    /// Where a chunk starts in its rows, and its bytes in each.
    #[inline]
    fn stretch(&self, chunk: usize) -> (usize, usize) {
        let at = chunk * self.chunk_bytes;
        (at, self.chunk_bytes.min(self.row_bytes - at))
    }

    /// What [`decode`](Self::decode) would read.
    #[inline]
    pub(crate) fn ahead(&self, first: usize, chunk: usize) -> Ahead {
        if first >= self.n {
            return Ahead::NONE;
        }
        let ((at, len), runs) = (self.stretch(chunk), 2 * self.routines.lanes);
        let (start, stride) = match self.stride {
            None => (first * self.row_bytes + runs * at, len),
            Some(stride) => (first * stride + at, stride),
        };
        Ahead { start: self.bytes[start..].as_ptr(), stride, runs, len }
    }

    /// The work that [`decode`](Self::decode) reports for each run of 32 values: one unit for each half and stage.
    #[inline]
    pub(crate) fn decoding_work(&self) -> usize {
        if self.stride.is_some() { 4 } else { 2 }
    }

    /// Decodes one chunk of a panel to the start of `scratch`.
    #[inline]
    pub(crate) fn decode(&self, tiled: &Tiled, first: usize, chunk: usize, scratch: &mut [u8], ahead: &mut Prefetcher) {
        let (lanes, (at, len)) = (self.routines.lanes, self.stretch(chunk));
        let (decoded, staging) = scratch.split_at_mut(panel::bytes(lanes));
        let bytes = match self.panel(first) {
            Panel::Prepared(bytes) => &bytes[2 * lanes * at..],
            Panel::Stored(rows) => {
                (self.routines.interleave)(Rows { bytes: &rows.bytes[at..], len, ..rows }, staging, ahead);
                staging
            }
        };
        (tiled.decode)(&bytes[..2 * lanes * len], decoded, ahead);
    }
}

pub(crate) fn prepare(routines: &'static Quantized, weights: &TensorView<'_>) -> Result<Option<Prepared>, Error> {
    Panels::build(weights, routines.lanes, 2 * routines.lanes, |matrix, first, out| {
        if let Panel::Stored(rows) = Matrix::stored(routines, matrix).panel(first) {
            (routines.interleave)(rows, out, &mut Ahead::NONE.over(1));
        }
    })
}
