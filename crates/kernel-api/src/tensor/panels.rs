//! Prepared weights that lie in panels of rows, and so can be sized beforehand, made in parallel and read back.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use crate::error::Error;
use crate::tensor::geometry::Geometry;
use crate::tensor::view::TensorView;

/// The most bytes of a row that are read back at once, on the stack.
pub(crate) const STRETCH_BYTES: usize = 2048;

/// A kernel's own order for the weights of one format.
///
/// Each matrix is cut into *panels* of neighbouring rows, which follow each other in memory. A panel takes the bytes
/// that its rows take in a file, and a matrix's last panel takes as many as a full one. It may start at any address.
pub trait PanelOrder: Any + Send + Sync {
    /// The rows in a full panel.
    fn rows(&self) -> usize;

    /// Writes `panel` from `rows`, a matrix of at least one row and at most a full panel's. Each row's values lie
    /// side by side.
    fn pack(&self, rows: &TensorView<'_>, panel: &mut [u8]);

    /// Fills `out` with whole blocks of one of the panel's rows, from block `first` on, as a file holds them.
    fn unpack(&self, panel: &[u8], row: usize, first: usize, out: &mut [u8]);
}

/// Where each panel of a tensor that is not empty lies.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PanelGrid {
    /// The rows of a full panel, and of a matrix.
    panel_rows: usize,
    n: usize,
    pub(crate) row_bytes: usize,
    /// Through all matrices.
    pub(crate) panels: usize,
}

impl PanelGrid {
    /// `None` if the tensor is empty or has no rows, or its padded size overflows.
    pub(crate) fn new(geometry: &Geometry, panel_rows: usize) -> Option<Self> {
        let &[.., n, k] = geometry.shape() else { return None };
        let row_bytes = geometry.format.row_bytes(k).filter(|_| !geometry.is_empty() && panel_rows > 0)?;
        let panels = geometry.rows() / n * n.div_ceil(panel_rows);
        panels.checked_mul(panel_rows)?.checked_mul(row_bytes)?;
        Some(Self { panel_rows, n, row_bytes, panels })
    }

    pub(crate) fn panel_bytes(&self) -> usize {
        self.panel_rows * self.row_bytes
    }

    /// A panel's matrix, and its rows there.
    pub(crate) fn source_of(&self, panel: usize) -> (usize, Range<usize>) {
        let in_matrix = self.n.div_ceil(self.panel_rows);
        let first = panel % in_matrix * self.panel_rows;
        (panel / in_matrix, first..self.n.min(first + self.panel_rows))
    }

    /// Where a panel's first row starts in file order.
    pub(crate) fn file_offset(&self, panel: usize) -> usize {
        let (matrix, rows) = self.source_of(panel);
        (matrix * self.n + rows.start) * self.row_bytes
    }

    /// The bytes of the panel that holds a row, counted through all matrices, and the row's place in it.
    fn locate(&self, row: usize) -> (Range<usize>, usize) {
        let (matrix, row) = (row / self.n, row % self.n);
        let panel = matrix * self.n.div_ceil(self.panel_rows) + row / self.panel_rows;
        (panel * self.panel_bytes()..(panel + 1) * self.panel_bytes(), row % self.panel_rows)
    }
}

/// A tensor's panels, with the order that they are in.
pub(crate) struct Panels {
    pub(crate) order: Arc<dyn PanelOrder>,
    pub(crate) grid: PanelGrid,
    pub(crate) memory: Box<dyn AsRef<[u8]> + Send + Sync>,
}

impl Panels {
    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        &(*self.memory).as_ref()[..self.grid.panels * self.grid.panel_bytes()]
    }

    /// Fills `out` with a row's blocks from block `first` on.
    pub(crate) fn copy_row(&self, row: usize, first: usize, out: &mut [u8]) {
        let (panel, place) = self.grid.locate(row);
        self.order.unpack(&self.bytes()[panel], place, first, out);
    }

    pub(crate) fn decode_row(&self, geometry: &Geometry, row: usize, out: &mut [f32]) -> Result<(), Error> {
        let (format, mut stretch) = (geometry.format, [0; STRETCH_BYTES]);
        let blocks = STRETCH_BYTES / format.block_bytes();
        for (index, out) in out.chunks_mut(blocks * format.block_len()).enumerate() {
            let bytes = &mut stretch[..out.len() / format.block_len() * format.block_bytes()];
            self.copy_row(row, index * blocks, bytes);
            format.decode(bytes, out)?;
        }
        Ok(())
    }
}
