//! The exact kernel's routes, and the rows and the weights that each is for.

use std::marker::PhantomData;

use super::bf16::{InF64, Pairs};
use super::file_order::{self, FileOrderRoutine, LINE_WORDS};
use super::microkernel::{Arithmetic, Microkernel, MultiplyAdd, microkernel};
use super::transposed::{self, TransposedRoutine};
use super::{f8, pack};
use crate::cpu::thresholds::{CONVERTING_ROWS, in_place_rows, transposing_rows};
use crate::isa::lanes::Lanes;
use crate::isa::pair_dot::PairDot;
use crate::ops::product::route::{ANY_ROWS, Routes, Weights};
use crate::weights::element::{Bf16, Element, F8, F16, F32};

/// Each list of routines has one for every height of microkernel, from one row up.
#[derive(Clone, Copy)]
pub(super) enum Route {
    /// A transposed view is read where it lies.
    TransposedInPlace(TransposedRoutine),
    /// Rows in file order are read from end to end, and transposed a cache line at a time.
    FileOrderInPlace(&'static [FileOrderRoutine]),
    /// Each microkernel takes two prepared panels, since one gives it too few sums to hide the latency of a step.
    TwoPanels(&'static [Microkernel]),
    /// The microkernels read one panel, as it was prepared or packed.
    OnePanel(&'static [Microkernel]),
    /// Each piece of a panel is first converted for all microkernels, to values of this many bytes.
    Widened(pack::Widen, usize, &'static [Microkernel]),
}

/// A list of `$routine` for each `$height` up to `$most`. It names no taller one, so those are not compiled.
macro_rules! by_height {
    ($type:ty, $most:expr, $height:ident => $routine:expr) => {
        by_height!($type, $most, $height => $routine, 1 2 3 4 5 6 7 8 9 10 11 12)
    };
    ($type:ty, $most:expr, $height:ident => $routine:expr, $($value:literal)*) => {{
        let all: &'static [$type] = &const {
            [$(if $value <= $most {
                const $height: usize = $value;
                $routine as $type
            } else {
                const $height: usize = 1;
                $routine as $type
            }),*]
        };
        all.split_at($most).0
    }};
}

/// The most rows of the routines that are written for very few.
const VERY_FEW: usize = 3;

/// Makes the tables of a tier whose microkernel has `ROWS` rows by `STRIPS` strips, and which reads `IN_PLACE` strips
/// of a transposed view at once.
pub(super) struct Tables<L, const ROWS: usize, const STRIPS: usize, const IN_PLACE: usize>(PhantomData<L>);

impl<L: Lanes, const ROWS: usize, const STRIPS: usize, const IN_PLACE: usize> Tables<L, ROWS, STRIPS, IN_PLACE> {
    /// The most rows that have registers for two panels.
    const TWO_PANEL_ROWS: usize = min((ROWS - 1) / 2, VERY_FEW);
    const VECTOR_IS_LINE: bool = L::LANES == LINE_WORDS;

    const fn one_panel<A: Arithmetic>() -> &'static [Microkernel] {
        by_height!(Microkernel, ROWS, M => microkernel::<A, M, STRIPS, 1>)
    }

    const fn two_panels<A: Arithmetic>() -> &'static [Microkernel] {
        by_height!(Microkernel, Self::TWO_PANEL_ROWS, M => microkernel::<A, M, STRIPS, 2>)
    }

    /// Converts all weights to f32 first. A transposed view has become that when it was packed.
    const fn general<A: Arithmetic, E: Element>() -> Routes<Route> {
        let floats = Self::one_panel::<A>();
        if E::BYTES == F32::BYTES {
            return Routes::new(Route::OnePanel(floats));
        }
        Routes::new(Route::Widened(pack::widen::<L, E, STRIPS>, F32::BYTES, floats))
    }

    /// The routes of a tier that does without most routines for few rows.
    pub(super) const fn basic<A: Arithmetic, E: Element>() -> Routes<Route> {
        let (is_f32, two_panels) = (E::BYTES == F32::BYTES, Route::TwoPanels(Self::two_panels::<A>()));
        Self::general::<A, E>().with(Weights::Transposed, ANY_ROWS, Route::OnePanel(Self::one_panel::<A>())).with_if(
            is_f32,
            Weights::Prepared,
            1..=Self::TWO_PANEL_ROWS,
            two_panels,
        )
    }

    /// The routes that start every full table. Reading a view in place skips the copy that rounds the activations.
    const fn for_views<E: Element>(rounds: bool) -> Routes<Route> {
        let in_place = Route::TransposedInPlace(transposed::routine::<L, E, IN_PLACE>);
        Self::general::<MultiplyAdd<L, F32>, E>()
            .with_if(!rounds, Weights::Transposed, 1..=in_place_rows(E::BYTES), in_place)
            .with(Weights::Transposed, ANY_ROWS, Route::OnePanel(Self::one_panel::<MultiplyAdd<L, F32>>()))
    }

    /// For F32, F16 and BF16, which microkernels convert as they load them.
    pub(super) const fn full<E: Element>(rounds: bool) -> Routes<Route> {
        let (file_order, file_order_rows) = if Self::VECTOR_IS_LINE {
            let routines = by_height!(FileOrderRoutine, ROWS, M => file_order::one_strip::<MultiplyAdd<L, E>, M>);
            (routines, min(transposing_rows(E::BYTES), CONVERTING_ROWS))
        } else if E::BYTES == F32::BYTES {
            (by_height!(FileOrderRoutine, VERY_FEW, M => file_order::two_strips_of_words::<L, M>), min(VERY_FEW, ROWS))
        } else {
            (by_height!(FileOrderRoutine, VERY_FEW, M => file_order::two_strips::<L, E, M>), min(VERY_FEW, ROWS))
        };
        Self::for_views::<E>(rounds)
            .with(Weights::InWholeLines, 1..=file_order_rows, Route::FileOrderInPlace(file_order))
            .with(
                Weights::Prepared,
                1..=Self::TWO_PANEL_ROWS,
                Route::TwoPanels(Self::two_panels::<MultiplyAdd<L, E>>()),
            )
            .with(Weights::Any, 1..=CONVERTING_ROWS, Route::OnePanel(Self::one_panel::<MultiplyAdd<L, E>>()))
    }

    /// For F8_E4M3, which becomes F16 in L1 on every route for few rows.
    pub(super) const fn f8() -> Routes<Route> {
        let file_order = match Self::VECTOR_IS_LINE {
            true => by_height!(FileOrderRoutine, VERY_FEW, M => file_order::one_strip::<MultiplyAdd<L, F8>, M>),
            false => by_height!(FileOrderRoutine, VERY_FEW, M => f8::in_file_order::<L, M>),
        };
        let two_panels = by_height!(Microkernel, Self::TWO_PANEL_ROWS, M => f8::two_panels::<L, M, STRIPS>);
        let as_f16 = Route::Widened(f8::widen::<L, STRIPS>, F16::BYTES, Self::one_panel::<MultiplyAdd<L, F16>>());
        Self::for_views::<F8>(false)
            .with(Weights::InWholeLines, 1..=min(VERY_FEW, ROWS), Route::FileOrderInPlace(file_order))
            .with(Weights::Prepared, 1..=Self::TWO_PANEL_ROWS, Route::TwoPanels(two_panels))
            .with(Weights::Any, 1..=CONVERTING_ROWS, as_f16)
    }

    /// For the bf16 precision, on lanes that have no fused multiply-add.
    pub(super) const fn in_f64() -> Routes<Route> {
        Self::basic::<InF64<L>, Bf16>()
    }

    /// For the bf16 precision, by pairs. It takes no transposed view.
    pub(super) const fn pairs<D: PairDot<Lanes = L>>() -> Routes<Route> {
        let file_order = by_height!(FileOrderRoutine, ROWS, M => file_order::one_strip::<Pairs<D>, M>);
        let file_order_rows = 1..=transposing_rows(Bf16::BYTES);
        Routes::new(Route::OnePanel(Self::one_panel::<Pairs<D>>()))
            .with_if(Self::VECTOR_IS_LINE, Weights::InWholeLines, file_order_rows, Route::FileOrderInPlace(file_order))
            .with(Weights::Prepared, 1..=Self::TWO_PANEL_ROWS, Route::TwoPanels(Self::two_panels::<Pairs<D>>()))
    }

    /// For quantised weights, which are f32 once they are packed.
    pub(super) const fn decoded() -> Route {
        Route::OnePanel(Self::one_panel::<MultiplyAdd<L, F32>>())
    }
}

const fn min(a: usize, b: usize) -> usize {
    if a < b { a } else { b }
}
