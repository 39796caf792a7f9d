//! What a tier supplies for products, as function pointers. Only the routines are generic: the drivers that call them
//! are compiled once, and can mix formats in one call.

use kernel_api::Format;

use super::exact::routines::ExactRoutines;
use super::int8::routines::{FormatRoutines, Int8Routines, Multiplies};
use crate::decode::decoder::Decoder;
use crate::decode::{iq1, iq2, iq3, k_high, k_low, nonlinear, small, ternary};
use crate::weights::prepared::PreparedLayout;

/// Lists the quantised formats' decoders, each under its file's name.
macro_rules! decoders {
    ($($file:ident: $($decoder:ident),+;)+) => {
        const DECODERS: usize = [$($(stringify!($decoder)),+),+].len();

        /// Each quantised format, and its decoder's source file.
        pub(crate) const SOURCES: [(Format, &str); DECODERS] =
            [$($(($file::$decoder::FORMAT, concat!("crates/kernel-simd/src/decode/", stringify!($file), ".rs"))),+),+];

        /// An int8 microkernel that has routines for every format.
        pub(crate) trait MultipliesAll: $($(Multiplies<$file::$decoder> +)+)+ Sized {
            const FORMATS: &[FormatRoutines] = &[$($(<Self as Multiplies<$file::$decoder>>::ROUTINES),+),+];
        }

        impl<T: $($(Multiplies<$file::$decoder> +)+)+ Sized> MultipliesAll for T {}
    };
}

decoders! {
    k_high: Q4K, Q5K, Q6K;
    small: Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q1_0, Q2_0;
    k_low: Q2K, Q3K;
    nonlinear: Iq4Nl, Iq4Xs, Mxfp4, Nvfp4;
    iq3: Iq3Xxs, Iq3S;
    iq2: Iq2Xxs, Iq2Xs, Iq2S;
    iq1: Iq1S, Iq1M;
    ternary: Tq1, Tq2;
}

/// One tier's routines. They check the CPU again, so calling one without the tier is a panic.
pub(crate) struct ProductRoutines {
    pub(super) int8: Int8Routines,
    pub(super) exact: ExactRoutines,
}

impl ProductRoutines {
    /// The exact microkernel must have the int8 microkernel's number of lanes, since it shares its decoders.
    pub(super) const fn new<T: MultipliesAll>(exact: ExactRoutines) -> Self {
        let panel = T::FORMATS[0].weights.panel;
        assert!(exact.panel.lanes == panel.lanes && panel.strips == T::STRIPS);
        Self { int8: Int8Routines::new::<T>(T::FORMATS), exact }
    }

    /// The order in which this tier prepares a format, and reads it. `None` if it has no decoder.
    pub(crate) fn prepared_layout(&self, format: Format) -> Option<PreparedLayout> {
        match self.exact.dense_format(format) {
            Some(_) => Some(PreparedLayout::Transposed(self.exact.panel)),
            None => Some(self.int8.find(format)?.weights.prepared_layout()),
        }
    }
}
