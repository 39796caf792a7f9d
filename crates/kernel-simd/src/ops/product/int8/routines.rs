//! What a tier's int8 microkernel supplies to the driver.

use super::microkernel::accumulators::Method;
use super::microkernel::sweep::{Sweep, sweep};
use super::record::RecordFormat;
use super::rounding::{Rounded, round};
use super::routes::FormatRoutes;
use crate::cpu::thresholds::CHEAP_DECODER_ROWS;
use crate::decode::decoder::Decoder;
use crate::isa::dot::ByteDot;
use crate::isa::lanes::Lanes;
use crate::weights::decoded::{Bytes, Decoders};
use crate::weights::quantized::QuantizedFormat;

/// A tier's int8 microkernel. Its lanes and strips also name the prepared layout that it reads.
pub(crate) trait Int8Microkernel: 'static {
    type Lanes: Lanes;
    /// Rows of activations.
    const ROWS: usize;
    /// Strips of weights.
    const STRIPS: usize;
    /// Up to this many rows, a cheap decoder counts for more than the fastest microkernel.
    const FEW_ROWS: usize = CHEAP_DECODER_ROWS;
}

/// An [`Int8Microkernel`] that has routines for the format of `F`. A microkernel implements this once, for every `F`.
pub(crate) trait Multiplies<F: Decoder>: Int8Microkernel {
    const ROUTINES: FormatRoutines;
}

/// One tier's routines for one quantised format.
pub(crate) struct FormatRoutines {
    pub(crate) weights: QuantizedFormat,
    /// For few rows of activations, where a cheap decoder counts for more than the fastest microkernel.
    pub(super) for_few_rows: MethodRoutines,
    pub(super) for_many_rows: MethodRoutines,
    pub(super) short_chains: Option<ShortChains>,
    pub(super) routes: FormatRoutes,
}

/// A method for many rows that is faster on some processors.
#[derive(Clone, Copy)]
pub(super) struct ShortChains {
    pub(super) gain: fn() -> bool,
    pub(super) method: MethodRoutines,
}

impl FormatRoutines {
    pub(super) fn best_for_many_rows(&self) -> &MethodRoutines {
        self.short_chains.as_ref().filter(|chains| (chains.gain)()).map_or(&self.for_many_rows, |chains| &chains.method)
    }
}

/// A decoder, the microkernels that read what it leaves, and the records that those take.
#[derive(Clone, Copy)]
pub(super) struct MethodRoutines {
    pub(super) record: RecordFormat,
    pub(super) decode: (Decoders, [u8; 4]),
    pub(super) sweep: Sweep,
}

impl MethodRoutines {
    /// The decoder depends on the lanes alone, and the microkernels on the method alone, so both are widely shared.
    pub(super) const fn of<M: Method, F: Decoder, const ROWS: usize, const STRIPS: usize>() -> Self {
        assert!(M::SPAN == F::SHAPE.span && M::GROUP == F::SHAPE.group);
        Self {
            record: RecordFormat::of::<M::Dot, M::Record>(F::SHAPE, Bytes::zero::<<M::Dot as ByteDot>::Lanes, F>()),
            decode: (Decoders::of::<<M::Dot as ByteDot>::Lanes, F, M::Codes, STRIPS>(), M::SCALE_BYTES),
            sweep: sweep::<M, ROWS, STRIPS>,
        }
    }
}

/// One tier's int8 routines.
pub(crate) struct Int8Routines {
    pub(crate) microkernel_rows: usize,
    pub(crate) few_rows: usize,
    pub(crate) round: fn(&[f32], usize, &mut Rounded),
    pub(crate) formats: &'static [FormatRoutines],
}

impl Int8Routines {
    pub(crate) const fn new<T: Int8Microkernel>(formats: &'static [FormatRoutines]) -> Self {
        Self { microkernel_rows: T::ROWS, few_rows: T::FEW_ROWS, round: round::<T::Lanes>, formats }
    }

    pub(crate) fn find(&self, format: kernel_api::Format) -> Option<&'static FormatRoutines> {
        self.formats.iter().find(|routines| routines.weights.format == format)
    }
}
