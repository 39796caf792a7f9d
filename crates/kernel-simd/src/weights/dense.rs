//! Finding a dense matrix's weights, in either orientation or prepared.

use std::ops::Range;

use kernel_api::{Format, Layout, TensorView, Tile};

use super::element::TransposedRows;
use super::prepared::{PanelShape, Place, PreparedLayout, PreparedOrder};
use crate::blocking::prefetch::PrefetchPlan;
use crate::isa::memory::CACHE_LINE;
use crate::isa::rows::StoredRows;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum DenseOrder {
    /// `[n, k]`, with this stride between rows.
    Rows(usize),
    /// `[k, n]`, with this stride between depths.
    Transposed(usize),
    /// Panels of this many rows, each `[k, its rows]`.
    Prepared(usize),
}

impl DenseOrder {
    /// `None` if neither of the last two axes is contiguous.
    pub(crate) fn of(view: &TensorView<'_>) -> Option<Self> {
        let ([.., n, _], &[.., rows, depths]) = (view.shape(), view.strides()) else { return None };
        match view.layout() {
            Layout::Contiguous => Some(Self::Rows(rows)),
            _ => (rows == view.format().block_bytes() || *n == 1).then_some(Self::Transposed(depths)),
        }
    }
}

pub(crate) struct DenseMatrix<'a> {
    bytes: &'a [u8],
    pub(crate) order: DenseOrder,
    pub(crate) element_bytes: usize,
    n: usize,
    k: usize,
}

impl<'a> DenseMatrix<'a> {
    /// The weights of a tile whose call has been accepted, by a tier that prepares panels of this shape.
    pub(crate) fn of(panel: PanelShape, tile: &Tile<'a, '_>) -> Self {
        match Place::of(tile, PreparedLayout::Transposed(panel)) {
            Place::Prepared { bytes, n, k } => {
                let element_bytes = tile.weights().format().block_bytes();
                Self { bytes, order: DenseOrder::Prepared(panel.rows()), element_bytes, n, k }
            }
            Place::Stored(view) => Self::stored(&view),
        }
    }

    fn stored(view: &TensorView<'a>) -> Self {
        let (order, element_bytes) = (DenseOrder::of(view).expect("accepted"), view.format().block_bytes());
        Self { bytes: view.bytes(), order, element_bytes, n: view.shape()[0], k: view.shape()[1] }
    }

    /// Where one weight lies, and the stride between its row's depths.
    fn locate(&self, row: usize, depth: usize) -> (usize, usize) {
        let size = self.element_bytes;
        match self.order {
            DenseOrder::Rows(stride) => (row * stride + depth * size, size),
            DenseOrder::Transposed(stride) => (row * size + depth * stride, stride),
            DenseOrder::Prepared(panel) => {
                let within = row % panel;
                (((row - within) * self.k + depth * panel + within) * size, panel * size)
            }
        }
    }

    /// Some depths of the rows from `first` on, if the order is [`DenseOrder::Rows`] with this stride.
    pub(crate) fn rows(&self, stride: usize, first: usize, depths: Range<usize>) -> StoredRows<'a> {
        let bytes = &self.bytes[self.locate(first, depths.start).0..];
        StoredRows { bytes, stride, count: self.n - first, len: depths.len() * self.element_bytes }
    }

    /// The rows from `first` on, starting at `depth`, in the other orders.
    pub(crate) fn transposed(&self, first: usize, depth: usize) -> TransposedRows<'a> {
        let (start, stride) = self.locate(first, depth);
        TransposedRows { bytes: &self.bytes[start..], stride }
    }

    /// The bytes of some depths of some rows, if the first is in the matrix.
    pub(crate) fn prefetch_plan(&self, rows: Range<usize>, depths: Range<usize>) -> PrefetchPlan {
        if rows.start >= self.n {
            return PrefetchPlan::NONE;
        }
        let (start, depth_stride) = self.locate(rows.start, depths.start);
        let (stride, count, values) = match self.order {
            DenseOrder::Rows(stride) => (stride, rows.len(), depths.len()),
            _ => (depth_stride, depths.len(), rows.len()),
        };
        let start = self.bytes[start..].as_ptr();
        PrefetchPlan { start, stride, count, len: start.addr() % CACHE_LINE + values * self.element_bytes }
    }
}

pub(crate) fn prepared_order(panel: PanelShape, format: Format) -> PreparedOrder {
    let (size, rows) = (format.block_bytes(), panel.rows());
    let transpose = if size == 4 { transpose::<4> } else { transpose::<2> };
    PreparedOrder {
        layout: PreparedLayout::Transposed(panel),
        pack: Box::new(move |matrix, out| transpose(&DenseMatrix::stored(matrix), rows, out)),
        unpack: Box::new(move |panel, row, first, out| {
            for (out, depth) in out.chunks_exact_mut(size).zip(panel.chunks_exact(rows * size).skip(first)) {
                out.copy_from_slice(&depth[row * size..][..size]);
            }
        }),
    }
}

fn transpose<const SIZE: usize>(matrix: &DenseMatrix<'_>, rows: usize, out: &mut [u8]) {
    /// Depths whose part of the panel stays in L1.
    const DEPTHS: usize = 64;
    for (block, out) in out.as_chunks_mut::<SIZE>().0.chunks_mut(DEPTHS * rows).enumerate() {
        for row in 0..matrix.n {
            let (start, stride) = matrix.locate(row, block * DEPTHS);
            for (depth, out) in out.chunks_exact_mut(rows).enumerate() {
                out[row].copy_from_slice(&matrix.bytes[start + depth * stride..][..SIZE]);
            }
        }
    }
}
