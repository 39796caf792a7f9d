//! Finding a dense matrix's weights, in either orientation or prepared.

use std::ops::Range;

use kernel_api::{Error, Layout, Prepared, TensorView, Tile};

use super::element::Columns;
use crate::ahead::Ahead;
use crate::prepared::{Panels, Place};
use crate::routines::Dense;
use crate::rows::Rows;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    /// `[n, k]`, with this stride between rows.
    Rows(usize),
    /// `[k, n]`, with this stride between steps of `k`.
    Columns(usize),
    /// Strips of two panels, each `[k, 4 · LANES]`.
    Prepared,
}

impl Order {
    /// `None` if neither of the last two axes is contiguous.
    pub(crate) fn of(view: &TensorView<'_>) -> Option<Self> {
        let ([.., n, _], &[.., rows, steps]) = (view.shape(), view.strides()) else { return None };
        match view.layout() {
            Layout::Contiguous => Some(Self::Rows(rows)),
            _ => (rows == view.format().block_bytes() || *n == 1).then_some(Self::Columns(steps)),
        }
    }
}

pub(crate) struct Matrix<'a> {
    routines: &'static Dense,
    bytes: &'a [u8],
    pub(crate) order: Order,
    n: usize,
    k: usize,
}

impl<'a> Matrix<'a> {
    /// The weights of a tile whose call has been accepted.
    pub(crate) fn of(routines: &'static Dense, tile: &Tile<'a, '_>) -> Self {
        match Place::of(tile, routines.lanes) {
            Place::Prepared { bytes, n, k } => Self { routines, bytes, order: Order::Prepared, n, k },
            Place::Stored(view) => Self::stored(routines, &view),
        }
    }

    fn stored(routines: &'static Dense, view: &TensorView<'a>) -> Self {
        let order = Order::of(view).expect("accepted");
        Self { routines, bytes: view.bytes(), order, n: view.shape()[0], k: view.shape()[1] }
    }

    /// Where one weight lies, and the stride between its row's steps of `k`.
    fn locate(&self, row: usize, step: usize) -> (usize, usize) {
        let (size, strip) = (self.routines.element_bytes, 4 * self.routines.lanes);
        match self.order {
            Order::Rows(stride) => (row * stride + step * size, size),
            Order::Columns(stride) => (row * size + step * stride, stride),
            Order::Prepared => ((row / strip * strip * self.k + step * strip + row % strip) * size, strip * size),
        }
    }

    /// Some steps of the rows from `first` on, if the order is [`Order::Rows`] with this stride.
    pub(crate) fn rows(&self, stride: usize, first: usize, steps: Range<usize>) -> Rows<'a> {
        let bytes = &self.bytes[self.locate(first, steps.start).0..];
        Rows { bytes, stride, count: self.n - first, len: steps.len() * self.routines.element_bytes }
    }

    /// The rows from `first` on, starting at `step`, in the other orders.
    pub(crate) fn columns(&self, first: usize, step: usize) -> Columns<'a> {
        let (start, stride) = self.locate(first, step);
        Columns { bytes: &self.bytes[start..], stride }
    }

    pub(crate) fn pack(&self, first: usize, steps: Range<usize>, out: &mut [u8]) {
        match self.order {
            Order::Rows(stride) => (self.routines.pack_rows)(self.rows(stride, first, steps), out),
            _ => (self.routines.pack_columns)(self.columns(first, steps.start), out),
        }
    }

    /// What [`pack`](Self::pack) would read.
    pub(crate) fn ahead(&self, first: usize, steps: Range<usize>) -> Ahead {
        if first >= self.n {
            return Ahead::NONE;
        }
        let (rows, size) = (2 * self.routines.lanes, self.routines.element_bytes);
        let (start, step_stride) = self.locate(first, steps.start);
        let (stride, runs, len) = match self.order {
            Order::Rows(stride) => (stride, rows, steps.len() * size),
            _ => (step_stride, steps.len(), rows * size),
        };
        let start = self.bytes[start..].as_ptr();
        Ahead { start, stride, runs, len: start.addr() % 64 + len }
    }
}

pub(crate) fn prepare(routines: &'static Dense, weights: &TensorView<'_>) -> Result<Option<Prepared>, Error> {
    let (size, strip) = (routines.element_bytes, 4 * routines.lanes);
    Panels::build(weights, routines.lanes, strip, |matrix, first, out| {
        let matrix = Matrix::stored(routines, matrix);
        if size == 4 { transpose::<4>(&matrix, first, strip, out) } else { transpose::<2>(&matrix, first, strip, out) }
    })
}

fn transpose<const SIZE: usize>(matrix: &Matrix<'_>, first: usize, strip: usize, out: &mut [u8]) {
    /// Steps whose part of the strip stays in L1.
    const STEPS: usize = 64;
    for (block, out) in out.as_chunks_mut::<SIZE>().0.chunks_mut(STEPS * strip).enumerate() {
        for lane in 0..strip.min(matrix.n - first) {
            let (start, stride) = matrix.locate(first + lane, block * STEPS);
            for (step, out) in out.chunks_exact_mut(strip).enumerate() {
                out[lane].copy_from_slice(&matrix.bytes[start + step * stride..][..SIZE]);
            }
        }
    }
}
