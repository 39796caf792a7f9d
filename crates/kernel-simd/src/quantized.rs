//! Reading a quantised matrix a panel and a chunk at a time, whether it is in file order or prepared.

use std::ops::Range;

use kernel_api::{Error, Prepared, TensorView, Tile};

use crate::CHUNK;
use crate::int8::panel;
use crate::isa::prefetch;
use crate::prepared::Panels;
use crate::routines::Quantized;
use crate::rows::Rows;

/// The largest chunk of one row is Q8_0's.
const MAX_CHUNK_BYTES: usize = 8 * 34;

/// Chunks between a prefetch and its use.
const DISTANCE: usize = 2;

/// One panel's weights.
pub(crate) enum Panel<'a> {
    Prepared(&'a [u8]),
    Stored(Rows<'a>),
}

pub(crate) struct Matrix<'a> {
    routines: &'static Quantized,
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
        let weights = tile.weights();
        match Panels::of(weights, routines.lanes) {
            Some(panels) => Self::new(routines, panels.matrix(tile.matrix()), weights.shape(), None),
            None => {
                Self::stored(routines, &weights.view().and_then(|view| view.matrix(tile.matrix())).expect("accepted"))
            }
        }
    }

    fn stored(routines: &'static Quantized, matrix: &TensorView<'a>) -> Self {
        Self::new(routines, matrix.bytes(), matrix.shape(), Some(matrix.strides()[0]))
    }

    fn new(routines: &'static Quantized, bytes: &'a [u8], shape: &[usize], stride: Option<usize>) -> Self {
        let size = |values| values / routines.format.block_len() * routines.format.block_bytes();
        let (n, k) = (shape[shape.len() - 2], shape[shape.len() - 1]);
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

    /// Decodes one chunk of a panel to the start of `scratch`. A later chunk is prefetched in parts, between the
    /// stages, since a core stalls on too many at once.
    #[inline]
    pub(crate) fn decode(&self, first: usize, chunk: usize, scratch: &mut [u8]) {
        let (lanes, at) = (self.routines.lanes, chunk * self.chunk_bytes);
        let len = self.chunk_bytes.min(self.row_bytes - at);
        let (decoded, staging) = scratch.split_at_mut(panel::bytes(lanes));
        match self.panel(first) {
            Panel::Prepared(bytes) => {
                let bytes = &bytes[2 * lanes * at..][..2 * lanes * len];
                let ahead = bytes.as_ptr().wrapping_add(DISTANCE * 2 * lanes * self.chunk_bytes);
                prefetch(ahead, lanes * len);
                (self.routines.decode)(bytes, decoded);
                prefetch(ahead.wrapping_add(lanes * len), lanes * len);
            }
            Panel::Stored(rows) => {
                // Past its end, a row's prefetches go on in the same row of the next panel.
                let (next, chunks) = (chunk + DISTANCE, self.row_bytes.div_ceil(self.chunk_bytes));
                let (panels, next) = if next < chunks { (0, next) } else { (next / chunks, next % chunks) };
                let prefetch_rows = |range: Range<usize>| {
                    for row in range {
                        let start =
                            rows.stride.wrapping_mul(2 * lanes * panels + row).wrapping_add(next * self.chunk_bytes);
                        prefetch(rows.bytes.as_ptr().wrapping_add(start), self.chunk_bytes);
                    }
                };
                let staging = &mut staging[..2 * lanes * len];
                prefetch_rows(0..lanes / 2);
                (self.routines.interleave)(Rows { bytes: &rows.bytes[at..], len, ..rows }, staging);
                prefetch_rows(lanes / 2..lanes);
                (self.routines.decode)(staging, decoded);
                prefetch_rows(lanes..2 * lanes);
            }
        }
    }
}

pub(crate) fn prepare(routines: &'static Quantized, weights: &TensorView<'_>) -> Result<Option<Prepared>, Error> {
    Panels::build(weights, routines.lanes, 2 * routines.lanes, |matrix, first, out| {
        if let Panel::Stored(rows) = Matrix::stored(routines, matrix).panel(first) {
            (routines.interleave)(rows, out);
        }
    })
}
