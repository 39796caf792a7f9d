//! Reading a quantised matrix a panel and a chunk at a time, whether it is in file order or prepared.

use kernel_api::{Error, Prepared, TensorView, Tile};

use crate::CHUNK;
use crate::interleave::Rows;
use crate::prepared::Panels;
use crate::routines::Quantized;

/// The largest chunk of one row is Q8_0's.
const MAX_CHUNK_BYTES: usize = 8 * 34;

/// How far ahead prepared weights are prefetched: enough to cover the latency of memory.
const DISTANCE: usize = 4096;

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
    /// The scratch that [`chunk`](Self::chunk) needs.
    pub(crate) fn staging_bytes(lanes: usize) -> usize {
        2 * lanes * MAX_CHUNK_BYTES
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

    /// One interleaved chunk of the panel that starts at row `first`, and where to prefetch as many bytes.
    #[inline]
    pub(crate) fn chunk<'s>(&self, first: usize, chunk: usize, staging: &'s mut [u8]) -> (&'s [u8], *const u8)
    where
        'a: 's,
    {
        let (rows, at) = (2 * self.routines.lanes, chunk * self.chunk_bytes);
        let len = self.chunk_bytes.min(self.row_bytes - at);
        let Some(stride) = self.stride else {
            let bytes = &self.bytes[first * self.row_bytes + rows * at..][..rows * len];
            return (bytes, bytes.as_ptr().wrapping_add(crate::knob(0, DISTANCE)));
        };
        let (bytes, staging) = (&self.bytes[first * stride..], &mut staging[..rows * len]);
        (self.routines.interleave)(Rows { bytes: &bytes[at..], stride, count: self.n - first, len }, staging);
        // The next panel is swept from its start, since memory serves one stream better than a stream for each row.
        (staging, bytes.as_ptr().wrapping_add(rows.wrapping_mul(stride.wrapping_add(at))))
    }
}

pub(crate) fn prepare(routines: &'static Quantized, weights: &TensorView<'_>) -> Result<Option<Prepared>, Error> {
    Panels::build(weights, routines.lanes, 2 * routines.lanes, |matrix, first, out| {
        let (stride, Matrix { bytes, n, row_bytes, .. }) = (matrix.strides()[0], Matrix::stored(routines, matrix));
        (routines.interleave)(Rows { bytes: &bytes[first * stride..], stride, count: n - first, len: row_bytes }, out);
    })
}
