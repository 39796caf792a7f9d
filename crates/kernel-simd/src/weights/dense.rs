//! Finding a dense matrix's weights, in either orientation or prepared.

use std::ops::Range;

use kernel_api::{Format, Layout, TensorView, Tile};

use super::element::{Element, TransposedRows};
use super::prepared::{PanelShape, Place, PreparedLayout, PreparedOrder};
use crate::blocking::pieces;
use crate::blocking::prefetch::PrefetchPlan;
use crate::isa::memory::CACHE_LINE;
use crate::isa::rows::StoredRows;

/// What code that is compiled once knows of an [`Element`]. Only an `Element` makes one, so no format can be taken
/// for another.
#[derive(Clone, Copy)]
pub(crate) struct DenseFormat {
    pub(crate) format: Format,
    arranged_at: fn(usize, usize, usize) -> usize,
    prepare_panel: fn(&DenseMatrix<'_>, PanelShape, &mut [u8]),
}

impl DenseFormat {
    pub(crate) const fn of<E: Element>() -> Self {
        Self { format: E::FORMAT, arranged_at: E::arranged_at, prepare_panel: prepare_panel::<E> }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum DenseOrder {
    /// `[n, k]`, with this stride between rows.
    Rows(usize),
    /// `[k, n]`, with this stride between depths.
    Transposed(usize),
    /// Panels of this shape. Each has a vector for each strip at each word of a row, as [`Element::arrange`] leaves
    /// it. If the rows end in part of a word, those values follow side by side.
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
    format: DenseFormat,
    pub(crate) element_bytes: usize,
    n: usize,
    k: usize,
}

impl<'a> DenseMatrix<'a> {
    /// The weights of a tile whose call has been accepted, by a tier that prepares panels of this shape.
    pub(crate) fn of(format: DenseFormat, panel: PanelShape, tile: &Tile<'a, '_>) -> Self {
        match Place::of(tile, PreparedLayout::Transposed(panel)) {
            Place::Prepared { bytes, n, k } => Self::new(format, bytes, DenseOrder::Prepared(panel), [n, k]),
            Place::Stored(view) => Self::stored(format, &view),
        }
    }

    fn stored(format: DenseFormat, view: &TensorView<'a>) -> Self {
        Self::new(format, view.bytes(), DenseOrder::of(view).expect("accepted"), [view.shape()[0], view.shape()[1]])
    }

    fn new(format: DenseFormat, bytes: &'a [u8], order: DenseOrder, [n, k]: [usize; 2]) -> Self {
        Self { bytes, order, format, element_bytes: format.format.block_bytes(), n, k }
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

    /// The same for depths that may end in part of a word, followed by zeros to the end of `out`.
    pub(crate) fn copy_arranged(&self, first: usize, depths: Range<usize>, out: &mut [u8]) {
        let DenseOrder::Prepared(panel) = self.order else { unreachable!("only prepared weights are arranged") };
        let (bytes, size) = (self.arranged(first, depths.clone()), self.element_bytes);
        let (words, rest) = bytes.split_at(bytes.len() - bytes.len() % (WORD * panel.rows()));
        out[..words.len()].copy_from_slice(words);
        out[words.len()..].fill(0);
        for (index, value) in rest.chunks_exact(size).enumerate() {
            let row = PreparedRow::new(self.format, panel, index % panel.rows(), WORD);
            out[words.len() + row.locate(index / panel.rows(), size)..][..size].copy_from_slice(value);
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

/// The bytes of one lane.
const WORD: usize = 4;

/// Where one row's weights lie in a prepared panel.
struct PreparedRow {
    /// For each byte of the row's first word in the file, where the value that holds it lies.
    starts: [usize; WORD],
    row: usize,
    panel_rows: usize,
    /// The depths that lie in whole words.
    in_words: usize,
}

impl PreparedRow {
    fn new(format: DenseFormat, panel: PanelShape, row: usize, k: usize) -> Self {
        let (lane, in_word) = (row % panel.lanes, WORD / format.format.block_bytes());
        let starts = std::array::from_fn(|nth| {
            WORD * (row - lane) + (format.arranged_at)(panel.lanes, lane, nth * in_word / WORD)
        });
        Self { starts, row, panel_rows: panel.rows(), in_words: k - k % in_word }
    }

    /// For values of `size` bytes.
    #[inline(always)]
    fn locate(&self, depth: usize, size: usize) -> usize {
        match depth < self.in_words {
            true => self.starts[depth * size % WORD] + depth * size / WORD * WORD * self.panel_rows,
            false => (depth * self.panel_rows + self.row) * size,
        }
    }
}

pub(crate) fn prepared_order(panel: PanelShape, format: DenseFormat) -> PreparedOrder {
    let size = format.format.block_bytes();
    PreparedOrder {
        layout: PreparedLayout::Transposed(panel),
        pack: Box::new(move |matrix, out| (format.prepare_panel)(&DenseMatrix::stored(format, matrix), panel, out)),
        unpack: Box::new(move |bytes, row, first, out| {
            let row = PreparedRow::new(format, panel, row, bytes.len() / (panel.rows() * size));
            for (out, depth) in out.chunks_exact_mut(size).zip(first..) {
                out.copy_from_slice(&bytes[row.locate(depth, size)..][..size]);
            }
        }),
    }
}

fn prepare_panel<E: Element>(matrix: &DenseMatrix<'_>, panel: PanelShape, out: &mut [u8]) {
    /// Depths whose part of the panel stays in L1.
    const DEPTHS: usize = 128;
    for depths in pieces(&(0..matrix.k), DEPTHS) {
        for row in 0..matrix.n {
            let (start, stride) = matrix.locate(row, 0);
            let place = PreparedRow::new(matrix.format, panel, row, matrix.k);
            for depth in depths.clone() {
                let value = &matrix.bytes[start + depth * stride..][..E::BYTES];
                out[place.locate(depth, E::BYTES)..][..E::BYTES].copy_from_slice(value);
            }
        }
    }
}
