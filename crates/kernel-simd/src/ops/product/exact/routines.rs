//! What a tier supplies to the exact kernel's driver.

use kernel_api::Format;

use super::activations::{self, CopyRoutine};
use super::burst_prefetcher::BurstPrefetcher;
use super::dots::{self, DotsRoutine};
use super::microkernel::MultiplyAdd;
use super::pack;
use super::routes::{Route, Tables};
use crate::blocking::sums::BLOCK_COLUMNS;
use crate::isa::lanes::Lanes;
use crate::isa::pair_dot::PairDot;
use crate::isa::rows::StoredRows;
use crate::ops::product::route::Routes;
use crate::weights::dense::DenseFormat;
use crate::weights::element::{Bf16, Element, F8, F16, F32, TransposedRows};
use crate::weights::prepared::PanelShape;
use crate::weights::quantized::QuantizedFormat;

pub(crate) const DENSE_FORMATS: [Format; 4] = [F32::FORMAT, F16::FORMAT, Bf16::FORMAT, F8::FORMAT];

/// One tier's routines for one dense format.
pub(super) struct DenseRoutines {
    pub(super) format: DenseFormat,
    pub(super) pack_stored: fn(StoredRows<'_>, &mut [u8], &mut BurstPrefetcher),
    pub(super) pack_transposed: fn(TransposedRows<'_>, &mut [u8]),
    /// For the exact precision.
    pub(super) routes: Routes<Route>,
}

impl DenseRoutines {
    const fn of<L: Lanes, E: Element, const STRIPS: usize>(routes: Routes<Route>) -> Self {
        let (pack_stored, pack_transposed) = (pack::stored::<L, E, STRIPS>, pack::transposed::<L, E, STRIPS>);
        Self { format: DenseFormat::of::<E>(), pack_stored, pack_transposed, routes }
    }
}

type PackDecoded = fn(&QuantizedFormat, (&[u8], usize), (&mut [u8], usize));

/// One tier's exact routines.
pub(crate) struct ExactRoutines {
    pub(super) microkernel_rows: usize,
    /// The microkernel's panel, in which dense weights are prepared.
    pub(crate) panel: PanelShape,
    /// The columns of a transposed view that are read in place at once.
    pub(super) in_place_columns: usize,
    pub(super) copy: CopyRoutine,
    pub(crate) dots: DotsRoutine,
    dense: [DenseRoutines; DENSE_FORMATS.len()],
    pub(super) pack_decoded: PackDecoded,
    /// The one route of quantised weights.
    pub(super) decoded_route: Route,
    /// For the bf16 precision, a step at a time.
    pub(super) rounded_routes: Routes<Route>,
    /// For the bf16 precision, two steps at a time. They may be used only if this CPU [has pairs](Self::has_pairs).
    pub(super) pair_routes: Routes<Route>,
    pub(super) has_pairs: fn() -> bool,
}

#[allow(dead_code, reason = "only x86 has basic tiers, and pairs")]
impl ExactRoutines {
    /// For a microkernel of `ROWS` rows of activations by `STRIPS` strips. `IN_PLACE` strips of a transposed view are
    /// read in place at once.
    pub(crate) const fn of<L: Lanes, const ROWS: usize, const STRIPS: usize, const IN_PLACE: usize>() -> Self {
        assert!(IN_PLACE * L::LANES <= BLOCK_COLUMNS);
        let mut routines = Self::basic::<L, ROWS, STRIPS>();
        routines.in_place_columns = IN_PLACE * L::LANES;
        routines.dense = [
            DenseRoutines::of::<L, F32, STRIPS>(Tables::<L, ROWS, STRIPS, IN_PLACE>::full::<F32>(false)),
            DenseRoutines::of::<L, F16, STRIPS>(Tables::<L, ROWS, STRIPS, IN_PLACE>::full::<F16>(false)),
            DenseRoutines::of::<L, Bf16, STRIPS>(Tables::<L, ROWS, STRIPS, IN_PLACE>::full::<Bf16>(false)),
            DenseRoutines::of::<L, F8, STRIPS>(Tables::<L, ROWS, STRIPS, IN_PLACE>::f8()),
        ];
        if L::FUSED {
            routines.rounded_routes = Tables::<L, ROWS, STRIPS, IN_PLACE>::full::<Bf16>(true);
        }
        routines
    }

    /// Converts the weights to f32 for any number of rows, which leaves most of the code out of the build.
    pub(crate) const fn basic<L: Lanes, const ROWS: usize, const STRIPS: usize>() -> Self {
        const fn routes<L: Lanes, E: Element, const ROWS: usize, const STRIPS: usize>() -> Routes<Route> {
            Tables::<L, ROWS, STRIPS, 0>::basic::<MultiplyAdd<L, F32>, E>()
        }
        assert!(2 * STRIPS * L::LANES <= BLOCK_COLUMNS);
        let decoded_route = Tables::<L, ROWS, STRIPS, 0>::decoded();
        Self {
            microkernel_rows: ROWS,
            panel: PanelShape::new(L::LANES, STRIPS),
            in_place_columns: 0,
            copy: activations::copy::<L>,
            dots: dots::routine::<L>,
            dense: [
                DenseRoutines::of::<L, F32, STRIPS>(routes::<L, F32, ROWS, STRIPS>()),
                DenseRoutines::of::<L, F16, STRIPS>(routes::<L, F16, ROWS, STRIPS>()),
                DenseRoutines::of::<L, Bf16, STRIPS>(routes::<L, Bf16, ROWS, STRIPS>()),
                DenseRoutines::of::<L, F8, STRIPS>(routes::<L, F8, ROWS, STRIPS>()),
            ],
            pack_decoded: pack::decoded::<L, STRIPS>,
            decoded_route,
            rounded_routes: match L::FUSED {
                true => routes::<L, Bf16, ROWS, STRIPS>(),
                false => Tables::<L, ROWS, STRIPS, 0>::in_f64(),
            },
            pair_routes: Routes::new(decoded_route),
            has_pairs: || false,
        }
    }

    /// Lets the bf16 precision use `D`, on a CPU that has it.
    pub(crate) const fn with_pair_dot<D: PairDot, const ROWS: usize, const STRIPS: usize>(mut self) -> Self {
        assert!(ROWS == self.microkernel_rows && STRIPS == self.panel.strips && D::Lanes::LANES == self.panel.lanes);
        self.pair_routes = Tables::<D::Lanes, ROWS, STRIPS, 0>::pairs::<D>();
        self.has_pairs = || D::detect().is_some();
        self
    }

    pub(super) fn dense(&self, format: Format) -> Option<&DenseRoutines> {
        self.dense.iter().find(|dense| dense.format.format == format)
    }

    pub(crate) fn dense_format(&self, format: Format) -> Option<DenseFormat> {
        Some(self.dense(format)?.format)
    }
}
