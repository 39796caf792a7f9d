//! What a tier supplies to the attention driver.

use kernel_api::{Format, KvCache};

use super::few_microkernels::{self, FewQueriesMicrokernels};
use super::many_microkernels::{self, PanelWork};
use super::sheet::{self, DecodeRows, LINE, Line};
use super::{partial, softmax};
use crate::blocking::prefetch::Prefetcher;
use crate::isa::lanes::Lanes;
use crate::isa::rows::StoredRows;
use crate::weights::element::{F16, F32};
use crate::weights::prepared::PanelShape;

/// One tier's attention routines. Each is described where it is defined.
#[derive(Clone, Copy)]
pub(crate) struct AttentionRoutines {
    /// The shape of the microkernel for many queries.
    pub(super) panel: PanelShape,
    pub(super) decoders: [(Format, DecodeRows); KvCache::FORMATS.len()],
    pub(super) scale: fn(&[f32], f32, &mut [Line]),
    pub(super) soft_cap: fn(&mut [f32], f32),
    pub(super) merge: fn(&mut [Line], &[Line], usize),
    pub(super) normalize: fn(&mut [Line]),
    /// These also read decoded sheets.
    pub(super) few_f32: FewQueriesMicrokernels,
    pub(super) few_f16: FewQueriesMicrokernels,
    pub(super) weigh_few: fn(&mut [f32]) -> f32,
    pub(super) transpose: fn(StoredRows<'_>, &mut [f32], usize),
    pub(super) score_many: fn(&PanelWork<'_>, &[f32], &mut [f32], &mut Prefetcher),
    pub(super) mix_many: fn(&PanelWork<'_>, &mut [f32], &mut [f32], &mut Prefetcher),
}

impl AttentionRoutines {
    /// For a microkernel of `ROWS` positions or elements by `STRIPS` vectors of queries.
    pub(crate) const fn of<L: Lanes, const ROWS: usize, const STRIPS: usize>() -> Self {
        assert!(LINE.is_multiple_of(ROWS), "a microkernel lies within one column of one sheet");
        Self {
            panel: PanelShape::new(L::LANES, STRIPS),
            decoders: sheet::decoders::<L>(),
            scale: sheet::scale::<L>,
            soft_cap: softmax::soft_cap::<L>,
            merge: partial::merge::<L>,
            normalize: partial::normalize::<L>,
            few_f32: FewQueriesMicrokernels::of::<L, F32>(),
            few_f16: FewQueriesMicrokernels::of::<L, F16>(),
            weigh_few: few_microkernels::weigh::<L>,
            transpose: many_microkernels::transpose::<L>,
            score_many: many_microkernels::score::<L, ROWS, STRIPS>,
            mix_many: many_microkernels::mix::<L, ROWS, STRIPS>,
        }
    }
}
