//! The layouts of prepared weights, and finding a matrix whether it is prepared or not.

use kernel_api::{PanelOrder, TensorView, Tile, WeightsRef};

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
    /// Dense values, each panel as `[k, its rows]`, with 16-bit values in pairs: see `dense`.
    Transposed(PanelShape),
}

impl PreparedLayout {
    pub(crate) const fn panel(self) -> PanelShape {
        let (Self::Interleaved(panel) | Self::Transposed(panel)) = self;
        panel
    }
}

type Pack = dyn Fn(&TensorView<'_>, &mut [u8]) + Send + Sync;
type Unpack = dyn Fn(&[u8], usize, usize, &mut [u8]) + Send + Sync;

/// A layout, with the ways into it and out of it for one format. They are [`PanelOrder`]'s.
pub(crate) struct PreparedOrder {
    pub(crate) layout: PreparedLayout,
    pub(crate) pack: Box<Pack>,
    pub(crate) unpack: Box<Unpack>,
}

impl PanelOrder for PreparedOrder {
    fn rows(&self) -> usize {
        self.layout.panel().rows()
    }

    fn pack(&self, rows: &TensorView<'_>, panel: &mut [u8]) {
        (self.pack)(rows, panel);
    }

    fn unpack(&self, panel: &[u8], row: usize, first: usize, out: &mut [u8]) {
        (self.unpack)(panel, row, first, out);
    }
}

/// The panels of every matrix of `weights`, if they were prepared in this layout.
pub(crate) fn panels_in<'a>(weights: &WeightsRef<'a>, layout: PreparedLayout) -> Option<&'a [u8]> {
    weights.panels::<PreparedOrder>().filter(|(order, _)| order.layout == layout).map(|(_, panels)| panels)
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
        match (panels_in(weights, layout), weights.shape()) {
            (Some(panels), &[ref leading @ .., n, k]) => {
                let matrix_bytes = panels.len() / leading.iter().product::<usize>();
                Self::Prepared { bytes: &panels[tile.matrix() * matrix_bytes..][..matrix_bytes], n, k }
            }
            _ => Self::Stored(weights.view().and_then(|view| view.matrix(tile.matrix())).expect("accepted")),
        }
    }
}
