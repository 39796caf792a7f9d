//! The microkernel of every tier that has a [`ByteDot`], and its choice of method for each shape of format.
//!
//! The choice turns constants into a method's type parameters, one at a time. Only the routines that a tier's table
//! ends up naming are compiled.

use std::marker::PhantomData;

use super::microkernel::accumulators::{ByteMethod, Method};
use super::microkernel::chain::{self, Chains, StartsEvery2, StartsEvery4, StartsEvery8, WithSums};
use super::microkernel::digits::Digits;
use super::microkernel::winograd::Winograd;
use super::record::Record;
use super::rounding::Rounded;
use super::routes::FormatRoutes;
use super::routines::{FormatRoutines, Int8Microkernel, MethodRoutines, Multiplies, ShortChains};
use crate::cpu::profile::gains_from_short_chains;
use crate::decode::decoder::Decoder;
use crate::decode::shape::{CHUNK, Codes, RUN};
use crate::isa::dot::ByteDot;
use crate::isa::lanes::Lanes;
use crate::weights::quantized::QuantizedFormat;

/// `ROWS` rows of activations by `STRIPS` strips. Without `ALL_ROUTES`, it has only the general route. The others
/// are most of a tier's code.
pub(crate) struct DotMicrokernel<D, const ROWS: usize, const STRIPS: usize, const ALL_ROUTES: bool = true>(
    PhantomData<D>,
);

impl<D: ByteDot, const ROWS: usize, const STRIPS: usize, const ALL_ROUTES: bool> Int8Microkernel
    for DotMicrokernel<D, ROWS, STRIPS, ALL_ROUTES>
{
    type Lanes = D::Lanes;
    const ROWS: usize = ROWS;
    const STRIPS: usize = STRIPS;
}

impl<D: ByteDot, F: Decoder, const ROWS: usize, const STRIPS: usize, const ALL_ROUTES: bool> Multiplies<F>
    for DotMicrokernel<D, ROWS, STRIPS, ALL_ROUTES>
{
    const ROUTINES: FormatRoutines = match (F::SHAPE.span, F::SHAPE.group) {
        (RUN, 16) => Self::for_spans::<F, RUN, 16>(),
        (RUN, RUN) => Self::for_spans::<F, RUN, RUN>(),
        (CHUNK, 16) => Self::for_spans::<F, CHUNK, 16>(),
        (CHUNK, RUN) => Self::for_spans::<F, CHUNK, RUN>(),
        _ => panic!("add these spans and groups"),
    };
}

impl<D: ByteDot, const ROWS: usize, const STRIPS: usize, const ALL_ROUTES: bool>
    DotMicrokernel<D, ROWS, STRIPS, ALL_ROUTES>
{
    const fn for_spans<F: Decoder, const SPAN: usize, const GROUP: usize>() -> FormatRoutines {
        match (chain::steps::<D>(F::SHAPE), F::SHAPE.codes) {
            (None, _) => Self::with::<F, Digits<D, SPAN>, Winograd<D, SPAN>>(),
            (Some(4), Codes::Plain(_)) => Self::chains::<F, WithSums, SPAN, GROUP, 4>(),
            (Some(8), Codes::Plain(_)) => Self::chains::<F, WithSums, SPAN, GROUP, 8>(),
            (Some(1), Codes::Signed) => Self::chains::<F, Rounded, SPAN, GROUP, 1>(),
            (Some(8), Codes::Signed) if D::Lanes::SIGNED_CODES => Self::chains::<F, Rounded, SPAN, GROUP, 8>(),
            (Some(2), Codes::Centred(_)) => Self::chains::<F, StartsEvery2, SPAN, GROUP, 2>(),
            (Some(4), Codes::Centred(_)) => Self::chains::<F, StartsEvery4, SPAN, GROUP, 4>(),
            (Some(8), Codes::Centred(_) | Codes::Signed) => Self::chains::<F, StartsEvery8, SPAN, GROUP, 8>(),
            _ => panic!("add this length of chain"),
        }
    }

    const fn chains<F: Decoder, R: Record, const SPAN: usize, const GROUP: usize, const STEPS: usize>() -> FormatRoutines
    {
        Self::with::<F, Chains<D, R, SPAN, GROUP, STEPS>, Chains<D, R, SPAN, GROUP, STEPS>>()
    }

    const fn short_chains<F: Decoder, R: Record, const GROUP: usize, const STEPS: usize>() -> Option<ShortChains> {
        let method = MethodRoutines::of::<Chains<D, R, CHUNK, GROUP, STEPS, true>, F, ROWS, STRIPS>();
        Some(ShortChains { gain: gains_from_short_chains::<D>, method })
    }

    const fn with<F: Decoder, ForFewRows: ByteMethod, ForManyRows: Method>() -> FormatRoutines {
        FormatRoutines {
            weights: QuantizedFormat::of::<D::Lanes, F, STRIPS>(),
            for_few_rows: MethodRoutines::of::<ForFewRows, F, ROWS, STRIPS>(),
            for_many_rows: MethodRoutines::of::<ForManyRows, F, ROWS, STRIPS>(),
            short_chains: match (chain::short_steps::<D>(F::SHAPE), F::SHAPE.group, F::SHAPE.has_minimums()) {
                (None, ..) => None,
                (Some(4), 16, true) => Self::short_chains::<F, WithSums, 16, 4>(),
                (Some(4), RUN, true) => Self::short_chains::<F, WithSums, RUN, 4>(),
                (Some(2), 16, false) => Self::short_chains::<F, StartsEvery2, 16, 2>(),
                (Some(4), RUN, false) => Self::short_chains::<F, StartsEvery4, RUN, 4>(),
                _ => panic!("add this length of chain"),
            },
            routes: if ALL_ROUTES { FormatRoutes::of::<ForFewRows, F, STRIPS>() } else { FormatRoutes::GENERAL_ONLY },
        }
    }
}
