//! The storage of prepared weights.

use std::ops::DerefMut;

use kernel_api::{Error, Prepared, TensorView, Tile, WeightsRef};

use crate::isa::rows::MAX_LANES;

/// The rows of weights that are read together: some strips, each with one row in each lane.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct PanelShape {
    pub(crate) lanes: usize,
    pub(crate) strips: usize,
}

impl PanelShape {
    pub(crate) const fn new(lanes: usize, strips: usize) -> Self {
        assert!(lanes <= MAX_LANES && strips > 0);
        Self { lanes, strips }
    }

    #[inline(always)]
    pub(crate) const fn rows(self) -> usize {
        self.lanes * self.strips
    }
}

/// The id of an order of prepared weights. A tier reads the weights that any tier with the same id has prepared.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PreparedLayout {
    /// Quantised blocks, each panel's side by side: see `interleave`.
    Interleaved(PanelShape),
    /// Dense values, each panel as `[k, its rows]`.
    Transposed(PanelShape),
}

impl PreparedLayout {
    pub(crate) const fn panel(self) -> PanelShape {
        let (Self::Interleaved(panel) | Self::Transposed(panel)) = self;
        panel
    }
}

/// Matrices that are stored a panel at a time.
pub(crate) struct PreparedPanels {
    storage: Storage,
    layout: PreparedLayout,
    matrix_bytes: usize,
}

impl PreparedPanels {
    /// Stores every matrix of `weights`. `fill` gets a matrix, a panel's first row, and the panel's bytes.
    pub(crate) fn build(
        weights: &TensorView<'_>,
        layout: PreparedLayout,
        fill: impl Fn(&TensorView<'_>, usize, &mut [u8]),
    ) -> Result<Option<Prepared>, Error> {
        let rows = layout.panel().rows();
        let [leading @ .., n, k] = weights.shape() else { return Ok(None) };
        if weights.shape().contains(&0) {
            return Ok(None);
        }
        let sizes = || {
            let panel = weights.format().row_bytes(*k)?.checked_mul(rows)?;
            let matrix = panel.checked_mul(n.div_ceil(rows))?;
            Some((panel, matrix, matrix.checked_mul(leading.iter().product())?))
        };
        let (panel_bytes, matrix_bytes, total) =
            sizes().ok_or_else(|| Error::Overflow { shape: weights.shape().to_vec() })?;
        let mut storage = Storage::new(total)?;
        for (index, out) in storage.bytes_mut()[..total].chunks_exact_mut(matrix_bytes).enumerate() {
            let matrix = weights.matrix(index)?;
            for (panel, out) in out.chunks_exact_mut(panel_bytes).enumerate() {
                fill(&matrix, panel * rows, out);
            }
        }
        Ok(Some(Prepared::new(weights, Self { storage, layout, matrix_bytes })))
    }

    /// The panels of `weights`, if they were prepared in this layout.
    pub(crate) fn of<'a>(weights: &WeightsRef<'a>, layout: PreparedLayout) -> Option<&'a Self> {
        weights.prepared::<Self>().filter(|panels| panels.layout == layout)
    }
}

/// Where one matrix of weights lies.
pub(crate) enum Place<'a> {
    Prepared { bytes: &'a [u8], n: usize, k: usize },
    Stored(TensorView<'a>),
}

impl<'a> Place<'a> {
    /// The matrix of a tile whose call has been accepted.
    pub(crate) fn of(tile: &Tile<'a, '_>, layout: PreparedLayout) -> Self {
        let weights = tile.weights();
        match (PreparedPanels::of(weights, layout), weights.shape()) {
            (Some(PreparedPanels { storage, matrix_bytes, .. }), &[.., n, k]) => {
                Self::Prepared { bytes: &storage.bytes()[tile.matrix() * matrix_bytes..][..*matrix_bytes], n, k }
            }
            _ => Self::Stored(weights.view().and_then(|view| view.matrix(tile.matrix())).expect("accepted")),
        }
    }
}

/// Zeroed bytes that start on a cache line.
struct Storage {
    buffer: Box<dyn DerefMut<Target = [u8]> + Send + Sync>,
    start: usize,
}

impl Storage {
    fn new(bytes: usize) -> Result<Self, Error> {
        // Huge pages spare a stream of weights a page walk every 4 KB.
        #[cfg(target_os = "linux")]
        if bytes >= 2 << 20 {
            let map = memmap2::MmapMut::map_anon(bytes).map_err(|_| Error::OutOfMemory { bytes })?;
            // This is only advice, which a kernel without huge pages refuses.
            let _ = map.advise(memmap2::Advice::HugePage);
            return Ok(Self { buffer: Box::new(map), start: 0 });
        }
        let mut buffer = Vec::<u8>::new();
        let padded = bytes.saturating_add(64);
        buffer.try_reserve_exact(padded).map_err(|_| Error::OutOfMemory { bytes })?;
        buffer.resize(padded, 0);
        Ok(Self { start: buffer.as_ptr().addr().wrapping_neg() % 64, buffer: Box::new(buffer) })
    }

    fn bytes(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.buffer[self.start..]
    }
}
