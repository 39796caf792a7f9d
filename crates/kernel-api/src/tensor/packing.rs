//! Making prepared weights:
//!
//! ```text
//! for each round of a few megabytes
//!   for each panel, on the executor's threads: pack its rows
//!   release the round's source, so that the two copies are never resident together
//! ```

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use kernel_formats::Format;

use crate::error::Error;
use crate::key::operand::Layout;
use crate::runtime::executor::{Executor, Serial, for_each_chunk};
use crate::runtime::storage::Storage;
use crate::tensor::geometry::Geometry;
use crate::tensor::panels::{PanelGrid, PanelOrder, Panels, STRETCH_BYTES};
use crate::tensor::view::TensorView;
use crate::tensor::weights::{Prepared, Weights};

const ROUND_BYTES: usize = 2 << 20;

/// Enough work to be worth waking a thread.
const TASK_BYTES: usize = 128 << 10;

/// How one tensor goes into one order. It is public for the dispatcher and the simd provider, through which
/// programs use it.
#[doc(hidden)]
pub struct Packing {
    order: Arc<dyn PanelOrder>,
    grid: PanelGrid,
    geometry: Geometry,
}

impl Packing {
    /// `None` if the tensor has no panels, being empty or a vector, or if they would be too large.
    pub fn new(order: Arc<dyn PanelOrder>, format: Format, shape: &[usize]) -> Result<Option<Self>, Error> {
        let geometry = Geometry::packed(format, shape)?;
        let grid = PanelGrid::new(&geometry, order.rows()).filter(|_| format.block_bytes() <= STRETCH_BYTES);
        Ok(grid.map(|grid| Self { order, grid, geometry }))
    }

    /// The size of a tensor in file order.
    pub fn file_bytes(format: Format, shape: &[usize]) -> Result<usize, Error> {
        Ok(Geometry::packed(format, shape)?.extent())
    }

    /// The size of the panels.
    pub fn bytes(&self) -> usize {
        self.grid.panels * self.grid.panel_bytes()
    }

    /// Packs weights into new memory, and releases their pages as it goes.
    pub fn pack(self, weights: &Weights, executor: &dyn Executor) -> Result<Prepared, Error> {
        let storage = Storage::leaving_headroom(self.bytes())?;
        self.fill(&weights.view(), storage, executor, |bytes| weights.release_part(bytes))
    }

    /// Packs weights into new memory, on the calling thread.
    pub fn pack_view(self, weights: &TensorView<'_>) -> Result<Prepared, Error> {
        let storage = Storage::for_weights(self.bytes())?;
        self.pack_into(weights, storage, &Serial)
    }

    /// Packs weights into the start of `memory`.
    pub fn pack_into(
        self,
        weights: &TensorView<'_>,
        memory: impl AsRef<[u8]> + AsMut<[u8]> + Send + Sync + 'static,
        executor: &dyn Executor,
    ) -> Result<Prepared, Error> {
        self.fill(weights, memory, executor, |_| {})
    }

    /// Copies weights into the start of `memory` in file order, for a kernel that has no better one.
    pub fn copy_into(
        weights: &TensorView<'_>,
        mut memory: impl AsRef<[u8]> + AsMut<[u8]> + Send + Sync + 'static,
    ) -> Result<Prepared, Error> {
        Self::check_rows(weights)?;
        let (format, shape) = (weights.format(), weights.shape());
        let out = room(weights, memory.as_mut(), Self::file_bytes(format, shape)?)?;
        let row_bytes = out.len() / weights.geometry.rows().max(1);
        for (row, out) in out.chunks_exact_mut(row_bytes.max(1)).enumerate() {
            out.copy_from_slice(weights.row(row).expect("the rows are side by side"));
        }
        let copy = Weights::shared(format, Arc::new(memory), 0, shape)?.with_scale(weights.scale())?;
        Ok(Prepared::unchanged(weights.name.into_iter().fold(copy, Weights::named)))
    }

    /// Fails unless each row's values lie side by side.
    pub fn check_rows(weights: &TensorView<'_>) -> Result<(), Error> {
        if weights.layout() != Layout::Strided {
            return Ok(());
        }
        let reason = "to be prepared, each row's values must lie side by side; copy the weights first";
        Err(Error::Strides { shape: weights.shape().to_vec(), strides: weights.strides().to_vec(), reason })
    }

    fn fill(
        self,
        weights: &TensorView<'_>,
        mut memory: impl AsRef<[u8]> + AsMut<[u8]> + Send + Sync + 'static,
        executor: &dyn Executor,
        release: impl Fn(Range<usize>),
    ) -> Result<Prepared, Error> {
        assert!(weights.format() == self.geometry.format && weights.shape() == self.geometry.shape());
        // This fails for blocks that run across rows, and then no other panel can.
        weights.matrix(0)?.slice(0, 0..1)?;
        let (out, Self { order, grid, .. }) = (room(weights, memory.as_mut(), self.bytes())?, self);
        let task = TASK_BYTES.div_ceil(grid.panel_bytes());
        let tasks = (ROUND_BYTES / (task * grid.panel_bytes())).max(executor.threads()).max(1);
        let round = task.saturating_mul(tasks).min(grid.panels);
        for (out, first) in out.chunks_mut(round * grid.panel_bytes()).zip((0..).step_by(round)) {
            for_each_chunk(executor, out, task * grid.panel_bytes(), |index, out| {
                for (out, panel) in out.chunks_exact_mut(grid.panel_bytes()).zip(first + index * task..) {
                    let (matrix, rows) = grid.source_of(panel);
                    if rows.len() * grid.row_bytes < out.len() {
                        // A kernel multiplies the padding too, and leftover bytes could be slow denormals.
                        out.fill(0);
                    }
                    let rows = weights.stored().matrix(matrix).and_then(|matrix| matrix.slice(0, rows));
                    order.pack(&rows.expect("the panel lies in the tensor"), out);
                }
            });
            release(grid.file_offset(first)..grid.file_offset(grid.panels.min(first + round)));
        }
        Ok(Prepared::new(weights, Panels { order, grid, memory: Box::new(memory) }))
    }
}

/// The first `needed` bytes of `memory`.
fn room<'a>(weights: &TensorView<'_>, memory: &'a mut [u8], needed: usize) -> Result<&'a mut [u8], Error> {
    let (format, shape, actual) = (weights.format(), weights.shape(), memory.len());
    memory.get_mut(..needed).ok_or_else(|| Error::BufferSize { format, shape: shape.to_vec(), needed, actual })
}

impl fmt::Debug for Packing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.grid.fmt(f)
    }
}
