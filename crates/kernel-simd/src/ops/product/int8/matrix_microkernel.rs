//! The microkernel of a tier that has a [`ByteMatrix`]. For few rows it is the [`DotMicrokernel`] of the same lanes,
//! whose routines and prepared weights it shares.

use std::marker::PhantomData;

use super::dot_microkernel::DotMicrokernel;
use super::microkernel::chain::{StartsEvery4, StartsEvery8, WithSums};
use super::microkernel::matrices::sweep;
use super::microkernel::pairs::{STRIPS, decode_pairs};
use super::record::{Record, RecordFormat};
use super::rounding::Rounded;
use super::routines::{FormatRoutines, Int8Microkernel, MethodRoutines, Multiplies};
use crate::cpu::thresholds::UNPAIRED_ROWS;
use crate::decode::decoder::Decoder;
use crate::decode::repacked::Repacked;
use crate::decode::shape::{CHUNK, Codes, RUN};
use crate::isa::dot::{ByteDot, WHOLE_LANE};
use crate::isa::lanes::Lanes;
use crate::isa::matrix::ByteMatrix;
use crate::weights::decoded::{Bytes, Decoders};

/// `PAIRS` pairs of rows of activations by two strips.
pub(crate) struct MatrixMicrokernel<X, const PAIRS: usize>(PhantomData<X>);

type LanesOf<X> = <<X as ByteMatrix>::Dot as ByteDot>::Lanes;
type ForFewRows<X> = DotMicrokernel<<X as ByteMatrix>::Dot, 4, STRIPS>;

impl<X: ByteMatrix, const PAIRS: usize> Int8Microkernel for MatrixMicrokernel<X, PAIRS> {
    type Lanes = LanesOf<X>;
    const ROWS: usize = 2 * PAIRS;
    const STRIPS: usize = STRIPS;
    const FEW_ROWS: usize = UNPAIRED_ROWS;
}

impl<X: ByteMatrix, F: Decoder, const PAIRS: usize> Multiplies<F> for MatrixMicrokernel<X, PAIRS> {
    const ROUTINES: FormatRoutines = FormatRoutines {
        for_many_rows: match (F::SHAPE.span, F::SHAPE.group) {
            (RUN, 16) => Self::for_spans::<F, RUN, 16>(),
            (RUN, RUN) => Self::for_spans::<F, RUN, RUN>(),
            (CHUNK, 16) => Self::for_spans::<F, CHUNK, 16>(),
            (CHUNK, RUN) => Self::for_spans::<F, CHUNK, RUN>(),
            _ => panic!("add these spans and groups"),
        },
        ..<ForFewRows<X> as Multiplies<F>>::ROUTINES
    };
}

impl<X: ByteMatrix, const PAIRS: usize> MatrixMicrokernel<X, PAIRS> {
    /// Matrices read no starts. They take the dot product's records all the same, so that gemv can serve an expert
    /// with one row in a call where another has many.
    const fn for_spans<F: Decoder, const SPAN: usize, const GROUP: usize>() -> MethodRoutines {
        match F::SHAPE.codes {
            Codes::Plain(_) => Self::with::<F, WithSums, SPAN, GROUP>(),
            Codes::Signed if LanesOf::<X>::SIGNED_CODES => Self::with::<F, Rounded, SPAN, GROUP>(),
            _ if GROUP == RUN => Self::with::<F, StartsEvery8, SPAN, GROUP>(),
            _ => Self::with::<F, StartsEvery4, SPAN, GROUP>(),
        }
    }

    const fn with<F: Decoder, R: Record, const SPAN: usize, const GROUP: usize>() -> MethodRoutines {
        assert!(LanesOf::<X>::LANES == 4 && R::KEEPS_VALUES);
        MethodRoutines {
            record: RecordFormat::of::<X::Dot, R>(F::SHAPE, Bytes::zero::<LanesOf<X>, F>()),
            decode: (
                Decoders::among::<F>(
                    decode_pairs::<X, F, R, SPAN, GROUP>,
                    decode_pairs::<X, Repacked<F>, R, SPAN, GROUP>,
                ),
                WHOLE_LANE,
            ),
            sweep: sweep::<X, R, SPAN, GROUP, PAIRS>,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decode::{k_high, k_low, nonlinear, small};
    use crate::isa::model_matrix::Matrices;

    #[test]
    fn gemv_can_read_the_records_of_each_shape() {
        fn shares<F: Decoder>() -> bool {
            let keys = const {
                let routines = <MatrixMicrokernel<Matrices, 2> as Multiplies<F>>::ROUTINES;
                [routines.for_few_rows.record.key, routines.for_many_rows.record.key]
            };
            keys[0] == keys[1]
        }
        assert!(shares::<small::Q4_0>() && shares::<small::Q4_1>() && shares::<small::Q8_0>());
        assert!(shares::<k_high::Q4K>() && shares::<k_high::Q6K>() && shares::<k_low::Q2K>());
        assert!(shares::<nonlinear::Nvfp4>() && shares::<nonlinear::Iq4Xs>());
    }
}
