//! What a tier's exact tile supplies to the driver.

use kernel_api::Format;

use super::tile::{self, ActivationRows};
use super::{direct, pack};
use crate::blocking::prefetch::PrefetchPlan;
use crate::blocking::sums::{BLOCK_COLUMNS, Sums};
use crate::isa::lanes::Lanes;
use crate::isa::rows::StoredRows;
use crate::weights::element::{Bf16, Element, F16, F32, TransposedRows};
use crate::weights::prepared::PanelShape;
use crate::weights::quantized::QuantizedFormat;

pub(crate) const DENSE_FORMATS: [Format; 3] = [Format::F32, Format::F16, Format::BF16];

/// One tier's routines for one dense format.
pub(super) struct DenseRoutines {
    pub(super) pack_stored: fn(StoredRows<'_>, &mut [u8]),
    pub(super) pack_transposed: fn(TransposedRows<'_>, &mut [u8]),
    pub(super) direct: Option<DirectRoutines>,
}

/// For a few rows, by weights that are read in place.
pub(super) struct DirectRoutines {
    pub(super) stored: fn(StoredRows<'_>, ActivationRows<'_>, Sums<'_>),
    pub(super) transposed: fn(TransposedRows<'_>, usize, usize, ActivationRows<'_>, Sums<'_>),
}

impl DenseRoutines {
    const fn of<L: Lanes, E: Element, const STRIPS: usize, const PREPARED: usize>() -> Self {
        Self {
            pack_stored: pack::stored::<L, E, STRIPS>,
            pack_transposed: pack::transposed::<L, E, STRIPS>,
            direct: Some(DirectRoutines {
                stored: direct::stored::<L, E>,
                transposed: direct::transposed::<L, E, PREPARED>,
            }),
        }
    }
}

type PackDecoded = fn(&QuantizedFormat, (&[u8], usize), (&mut [u8], usize));

/// One tier's exact routines.
pub(crate) struct ExactRoutines {
    /// Whether this CPU can run them.
    pub(crate) available: fn() -> bool,
    pub(super) fused: bool,
    pub(super) tile_rows: usize,
    /// The register tile's panel.
    pub(super) panel: PanelShape,
    /// The panel in which dense weights are prepared, and transposed ones are read in place.
    pub(crate) prepared: PanelShape,
    pub(super) sweep: fn(&[u8], ActivationRows<'_>, Sums<'_>, PrefetchPlan),
    pub(super) pack_decoded: PackDecoded,
    dense: [DenseRoutines; DENSE_FORMATS.len()],
}

impl ExactRoutines {
    /// For a tile of `ROWS` rows of activations by `STRIPS` strips, and prepared panels of `PREPARED` strips.
    #[allow(dead_code, reason = "some architectures have no tier")]
    pub(crate) const fn of<L: Lanes, const ROWS: usize, const STRIPS: usize, const PREPARED: usize>() -> Self {
        assert!(PREPARED.is_multiple_of(STRIPS), "a packed panel comes from one prepared panel");
        assert!(PREPARED * L::LANES <= BLOCK_COLUMNS);
        Self {
            available: || L::detect().is_some(),
            fused: L::FUSED,
            tile_rows: ROWS,
            panel: PanelShape::new(L::LANES, STRIPS),
            prepared: PanelShape::new(L::LANES, PREPARED),
            sweep: tile::sweep::<L, ROWS, STRIPS>,
            pack_decoded: pack::decoded::<L, STRIPS>,
            dense: [
                DenseRoutines::of::<L, F32, STRIPS, PREPARED>(),
                DenseRoutines::of::<L, F16, STRIPS, PREPARED>(),
                DenseRoutines::of::<L, Bf16, STRIPS, PREPARED>(),
            ],
        }
    }

    /// Packs the weights for any number of rows, which leaves most of the code out of the build.
    #[allow(dead_code, reason = "only the oldest tiers of x86 do without")]
    pub(crate) const fn without_direct(mut self) -> Self {
        let [a, b, c] = &mut self.dense;
        (a.direct, b.direct, c.direct) = (None, None, None);
        self
    }

    pub(super) fn dense(&self, format: Format) -> Option<&DenseRoutines> {
        DENSE_FORMATS.iter().position(|&dense| dense == format).map(|index| &self.dense[index])
    }
}
