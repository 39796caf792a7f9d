//! Each tier's compiled routines, as a table of function pointers. Only these are generic: the drivers that call them
//! are compiled once, and can mix formats in one call.

use kernel_api::Format;

use crate::ahead::{Ahead, Prefetcher};
use crate::decode::{Decoder, iq1, iq2, iq3, k_high, k_low, nonlinear, small, ternary};
use crate::dense::element::{Bf16, Columns, Element, F16, F32};
use crate::dense::tile::Activations;
use crate::dense::{self, direct, pack};
use crate::int8::activations::{self, Layout, Source};
use crate::int8::shape::{Method, Shaped};
use crate::int8::{self, fused, panel};
use crate::interleave::interleave;
use crate::lanes::{Lanes, Tier};
use crate::rows::Rows;
use crate::sums::Sums;

/// Lists the quantised formats' decoders, each under its file's name.
macro_rules! decoders {
    ($($file:ident: $($decoder:ident),+;)+) => {
        const DECODERS: usize = [$($(stringify!($decoder)),+),+].len();

        /// Each quantised format, and its decoder's source file.
        pub(crate) const SOURCES: [(Format, &str); DECODERS] =
            [$($(($file::$decoder::FORMAT, concat!("crates/kernel-simd/src/decode/", stringify!($file), ".rs"))),+),+];

        const fn quantized<T: Tier>() -> [Quantized; DECODERS] {
            [$($(Quantized::of::<T, $file::$decoder>()),+),+]
        }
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

pub(crate) const DENSE_FORMATS: [Format; 3] = [Format::F32, Format::F16, Format::BF16];

type FusedPrepared = fn(&[u8], fused::Row<'_>, &mut [u8], Sums<'_>);

pub(crate) struct Quantized {
    pub(crate) format: Format,
    pub(crate) lanes: usize,
    pub(crate) interleave: fn(Rows<'_>, &mut [u8], &mut Prefetcher),
    /// For few rows of activations. The fused routines read its records too, and exact products its panels.
    pub(crate) few: Tiled,
    pub(crate) many: Tiled,
    pub(crate) fused_prepared: FusedPrepared,
    /// For two rows. Other formats would gain less, for much more code.
    pub(crate) fused_pair: Option<FusedPrepared>,
    pub(crate) fused_stored: fn(Rows<'_>, fused::Row<'_>, &mut [u8], Sums<'_>),
}

impl Quantized {
    const fn of<T: Tier, F: Decoder>() -> Self {
        let (few, many) = (Tiled::of::<T, F, F::Shape>(), Tiled::of::<T, F, <F::Shape as Shaped>::Many>());
        Self {
            format: F::FORMAT,
            lanes: T::Lanes::LANES,
            interleave: interleave::<T::Lanes, F>,
            few,
            // Routines that no table names are not compiled.
            many: if many.layout.method.words() { many } else { few },
            fused_prepared: if F::RUNS == 1 { fused::prepared_small::<T, F, 1> } else { fused::prepared::<T, F> },
            fused_pair: if F::RUNS == 1 { Some(fused::prepared_small::<T, F, 2>) } else { None },
            fused_stored: fused::stored::<T, F>,
        }
    }
}

/// A decoder, the tiles that read its panels, and the records that those take.
#[derive(Clone, Copy)]
pub(crate) struct Tiled {
    pub(crate) layout: Layout,
    pub(crate) decode: fn(&[u8], &mut [u8], &mut Prefetcher),
    pub(crate) tiles: fn(&[u8], usize, &[u32], Sums<'_>, &mut Prefetcher),
}

impl Tiled {
    const fn of<T: Tier, F: Decoder, S: Shaped>() -> Self {
        let method = Method::of::<T, S>();
        Self {
            layout: Layout { method, zero: if method.flip { 128 } else { F::ZERO } },
            decode: panel::decode::<T, F, S>,
            tiles: int8::tile::tiles::<T, S>,
        }
    }
}

pub(crate) struct Dense {
    pub(crate) lanes: usize,
    pub(crate) element_bytes: usize,
    pub(crate) pack_rows: fn(Rows<'_>, &mut [u8]),
    pub(crate) pack_columns: fn(Columns<'_>, &mut [u8]),
    pub(crate) direct_rows: fn(Rows<'_>, Activations<'_>, Sums<'_>),
    pub(crate) direct_columns: fn(Columns<'_>, usize, usize, Activations<'_>, Sums<'_>),
}

impl Dense {
    const fn of<L: Lanes, E: Element>() -> Self {
        Self {
            lanes: L::LANES,
            element_bytes: E::BYTES,
            pack_rows: pack::rows::<L, E>,
            pack_columns: pack::columns::<L, E>,
            direct_rows: direct::rows::<L, E>,
            direct_columns: direct::columns::<L, E>,
        }
    }
}

pub(crate) struct Routines {
    /// Whether this CPU can run them. The routines check again, so calling one without it is a panic.
    pub(crate) available: fn() -> bool,
    pub(crate) lanes: usize,
    pub(crate) int8_rows: usize,
    pub(crate) dense_rows: usize,
    pub(crate) round: fn(Source<'_>, Layout, &mut [u32]),
    pub(crate) expand: fn(&[u8], Layout, &mut [u8]),
    pub(crate) dense_tiles: fn(&[u8], Activations<'_>, Sums<'_>, Ahead),
    quantized: [Quantized; DECODERS],
    dense: [Dense; DENSE_FORMATS.len()],
}

impl Routines {
    /// Int8 products from `T`, and exact ones from `L`: its lanes, or the same with fused multiply-adds.
    #[allow(dead_code, reason = "some architectures have no tier")]
    pub(crate) const fn of<T: Tier, L: Lanes>() -> Self {
        assert!(L::LANES == T::Lanes::LANES);
        Self {
            available: || T::detect().is_some() && L::detect().is_some(),
            lanes: L::LANES,
            int8_rows: T::ROWS,
            dense_rows: L::DENSE_ROWS,
            round: activations::fill::<T::Lanes>,
            expand: pack::decoded::<T::Lanes>,
            dense_tiles: dense::tile::tiles::<L>,
            quantized: quantized::<T>(),
            dense: [Dense::of::<L, F32>(), Dense::of::<L, F16>(), Dense::of::<L, Bf16>()],
        }
    }

    pub(crate) fn find_quantized(&self, format: Format) -> Option<&Quantized> {
        self.quantized.iter().find(|routines| routines.format == format)
    }

    /// For a format that a kernel has accepted.
    pub(crate) fn quantized(&self, format: Format) -> &Quantized {
        self.find_quantized(format).expect("the format was accepted")
    }

    pub(crate) fn dense(&self, format: Format) -> Option<&Dense> {
        DENSE_FORMATS.iter().position(|&dense| dense == format).map(|index| &self.dense[index])
    }
}
