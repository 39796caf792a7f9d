//! Finding a dense matrix's weights, in either orientation or prepared.

use std::ops::Range;

use kernel_api::{Format, Layout, TensorView, Tile};

use super::element::{Bf16, Element, F16, F32, TransposedRows};
use super::prepared::{PanelShape, Place, PreparedLayout, PreparedOrder};
use crate::blocking::pieces;
use crate::blocking::prefetch::PrefetchPlan;
use crate::isa::memory::CACHE_LINE;
use crate::isa::rows::StoredRows;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum DenseOrder {
    /// `[n, k]`, with this stride between rows.
    Rows(usize),
    /// `[k, n]`, with this stride between depths.
    Transposed(usize),
    /// Panels of this shape. Each has a vector for each strip at each word of a row, as [`Element::arrange`] leaves
    /// it. If the rows end in half a word, those values follow side by side.
    Prepared(PanelShape),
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
    format: Format,
    pub(crate) element_bytes: usize,
    n: usize,
    k: usize,
}

impl<'a> DenseMatrix<'a> {
    /// The weights of a tile whose call has been accepted, by a tier that prepares panels of this shape.
    pub(crate) fn of(panel: PanelShape, tile: &Tile<'a, '_>) -> Self {
        match Place::of(tile, PreparedLayout::Transposed(panel)) {
            Place::Prepared { bytes, n, k } => {
                let format = tile.weights().format();
                Self { bytes, order: DenseOrder::Prepared(panel), format, element_bytes: format.block_bytes(), n, k }
            }
            Place::Stored(view) => Self::stored(&view),
        }
    }

    fn stored(view: &TensorView<'a>) -> Self {
        let (order, element_bytes) = (DenseOrder::of(view).expect("accepted"), view.format().block_bytes());
        Self {
            bytes: view.bytes(),
            order,
            format: view.format(),
            element_bytes,
            n: view.shape()[0],
            k: view.shape()[1],
        }
    }

    /// Where one weight lies, and the stride between its row's depths. If the weights are prepared, it is where a
    /// panel's word starts instead.
    fn locate(&self, row: usize, depth: usize) -> (usize, usize) {
        let size = self.element_bytes;
        match self.order {
            DenseOrder::Rows(stride) => (row * stride + depth * size, size),
            DenseOrder::Transposed(stride) => (row * size + depth * stride, stride),
            DenseOrder::Prepared(panel) => ((row * self.k + depth * panel.rows()) * size, panel.rows() * size),
        }
    }

    /// Some depths of the rows from `first` on, if the order is [`DenseOrder::Rows`] with this stride.
    pub(crate) fn rows(&self, stride: usize, first: usize, depths: Range<usize>) -> StoredRows<'a> {
        let bytes = &self.bytes[self.locate(first, depths.start).0..];
        StoredRows { bytes, stride, count: self.n - first, len: depths.len() * self.element_bytes }
    }

    /// The rows from `first` on, starting at `depth`, if the order is [`DenseOrder::Transposed`].
    pub(crate) fn transposed(&self, first: usize, depth: usize) -> TransposedRows<'a> {
        let (start, stride) = self.locate(first, depth);
        TransposedRows { bytes: &self.bytes[start..], stride }
    }

    /// Some words of the prepared panel that starts at row `first`.
    pub(crate) fn arranged(&self, first: usize, depths: Range<usize>) -> &'a [u8] {
        let (start, stride) = self.locate(first, depths.start);
        &self.bytes[start..][..depths.len() * stride]
    }

    /// The same for depths that may end in half a word, followed by zeros to the end of `out`.
    pub(crate) fn copy_arranged(&self, first: usize, depths: Range<usize>, out: &mut [u8]) {
        let DenseOrder::Prepared(panel) = self.order else { unreachable!("only prepared weights are arranged") };
        let bytes = self.arranged(first, depths.clone());
        let (words, half) = bytes.split_at(bytes.len() - bytes.len() % (4 * panel.rows()));
        out[..words.len()].copy_from_slice(words);
        out[words.len()..].fill(0);
        for (row, value) in half.chunks_exact(2).enumerate() {
            let at = PreparedRow::new(panel, self.format, row, depths.len() + 1).locate(depths.len() - 1);
            out[at..][..2].copy_from_slice(value);
        }
    }

    /// The bytes of some depths of some rows, if the first is in the matrix.
    pub(crate) fn prefetch_plan(&self, rows: Range<usize>, depths: Range<usize>) -> PrefetchPlan {
        if rows.start >= self.n {
            return PrefetchPlan::NONE;
        }
        let (start, depth_stride) = self.locate(rows.start, depths.start);
        let (stride, count, values) = match self.order {
            DenseOrder::Rows(stride) => (stride, rows.len(), depths.len()),
            DenseOrder::Transposed(stride) => (stride, depths.len(), rows.len()),
            DenseOrder::Prepared(panel) => {
                (self.k * depth_stride, rows.len() / panel.rows(), depths.len() * panel.rows())
            }
        };
        let (start, len) = (self.bytes[start..].as_ptr(), values * self.element_bytes);
        match self.order {
            // The depths before have brought in any line that they share with these.
            DenseOrder::Rows(_) if depths.start > 0 => {
                PrefetchPlan { start: start.wrapping_add(CACHE_LINE - 1), stride, count, len }
            }
            _ => PrefetchPlan { start, stride, count, len: start.addr() % CACHE_LINE + len },
        }
    }
}

/// Where one row's weights lie in a prepared panel.
struct PreparedRow {
    /// Of the first word's first and second depth.
    starts: [usize; 2],
    /// Between words.
    stride: usize,
    /// Whether a word has two depths.
    pairs: bool,
    /// The depth that has no word, if there is one, and where it lies.
    odd: (usize, usize),
}

impl PreparedRow {
    fn new(panel: PanelShape, format: Format, row: usize, k: usize) -> Self {
        let arranged_at = match format {
            _ if format == Format::F16 => F16::arranged_at,
            _ if format == Format::BF16 => Bf16::arranged_at,
            _ => F32::arranged_at,
        };
        let (lane, stride, pairs) = (row % panel.lanes, 4 * panel.rows(), format.block_bytes() == 2);
        let starts = [0, 1].map(|nth| 4 * (row - lane) + arranged_at(panel.lanes, lane, nth));
        Self { starts, stride, pairs, odd: (k - k % 2, k / 2 * stride + 2 * row) }
    }

    #[inline(always)]
    fn locate(&self, depth: usize) -> usize {
        match self.pairs {
            false => self.starts[0] + depth * self.stride,
            true if depth == self.odd.0 => self.odd.1,
            true => self.starts[depth % 2] + depth / 2 * self.stride,
        }
    }
}

pub(crate) fn prepared_order(panel: PanelShape, format: Format) -> PreparedOrder {
    let size = format.block_bytes();
    let transpose = if size == 4 { transpose::<4> } else { transpose::<2> };
    PreparedOrder {
        layout: PreparedLayout::Transposed(panel),
        pack: Box::new(move |matrix, out| transpose(&DenseMatrix::stored(matrix), panel, out)),
        unpack: Box::new(move |bytes, row, first, out| {
            let row = PreparedRow::new(panel, format, row, bytes.len() / (panel.rows() * size));
            for (out, depth) in out.chunks_exact_mut(size).zip(first..) {
                out.copy_from_slice(&bytes[row.locate(depth)..][..size]);
            }
        }),
    }
}

fn transpose<const SIZE: usize>(matrix: &DenseMatrix<'_>, panel: PanelShape, out: &mut [u8]) {
    /// Depths whose part of the panel stays in L1.
    const DEPTHS: usize = 128;
    for depths in pieces(&(0..matrix.k), DEPTHS) {
        for row in 0..matrix.n {
            let ((start, stride), place) =
                (matrix.locate(row, 0), PreparedRow::new(panel, matrix.format, row, matrix.k));
            for depth in depths.clone() {
                out[place.locate(depth)..][..SIZE].copy_from_slice(&matrix.bytes[start + depth * stride..][..SIZE]);
            }
        }
    }
}
