//! For each format: its search, and the guesses that the search makes. [`kinds`] says what each field means.

mod kinds;

use kernel_api::bf16;
use kernel_formats::Format as F;
use kernel_formats::tables::*;

pub(crate) use self::kinds::Recipe;
use self::kinds::{BookScales, Dense, FloatStep, FloatStepAndBase, Fp4Step, Guesses, SignedScales, WithMinimums};
use crate::floats::Floats;
use crate::levels::book::Book;
use crate::levels::book::Cells::{EvenlySigned, Nudged, Signed};
use crate::levels::{Even, Table};

const TERNARY: FloatStep<Even> = FloatStep {
    levels: Even { least: -1.0, most: 1.0 },
    group_len: 256,
    extreme_at: &[Guesses { from: 1.0, to: 4.0, count: 10 }],
};

/// Past the table's negative end, short of it, and around its positive end.
const IQ4_EXTREME_AT: &[Guesses] = &[
    Guesses { from: -127.0, to: -151.0, count: 7 },
    Guesses { from: -123.0, to: -99.0, count: 7 },
    Guesses { from: 93.0, to: 133.0, count: 11 },
];

/// In eighths, before the nudge.
const IQ1_LEVELS: [i8; 3] = [-8, 0, 8];

/// A recipe is made when it is asked for, since a code book's takes work.
type Row = (F, fn() -> Recipe);

#[rustfmt::skip]
static RECIPES: &[Row] = &[
    (F::F32, || Dense { largest: f32::MAX }.into()),
    (F::F16, || Dense { largest: 65520_f32.next_down() }.into()),
    (F::BF16, || Dense { largest: f32::from_bits(bf16::MAX.to_f32().to_bits() | 0x7fff) }.into()),
    (F::F8_E4M3, || Dense { largest: 464.0 }.into()),

    (F::Q1_0, || FloatStep {
        levels: Table::new([-1, 1]), group_len: 128,
        extreme_at: &[Guesses { from: 1.0, to: 1.0, count: 1 }],
    }.into()),
    (F::TQ1_0, || TERNARY.into()),
    (F::TQ2_0, || TERNARY.into()),
    (F::Q2_0, || FloatStep {
        levels: Even { least: -1.0, most: 2.0 }, group_len: 64,
        extreme_at: &[Guesses { from: 2.0, to: 3.5, count: 6 }, Guesses { from: -1.0, to: -3.0, count: 7 }],
    }.into()),
    (F::Q4_0, || FloatStep {
        levels: Even { least: -8.0, most: 7.0 }, group_len: 32,
        extreme_at: &[
            Guesses { from: -8.0, to: -9.4, count: 8 },
            Guesses { from: -6.6, to: -7.8, count: 7 },
            Guesses { from: 6.4, to: 8.0, count: 9 },
        ],
    }.into()),
    (F::Q5_0, || FloatStep {
        levels: Even { least: -16.0, most: 15.0 }, group_len: 32,
        extreme_at: &[
            Guesses { from: -16.0, to: -17.25, count: 6 },
            Guesses { from: -13.5, to: -15.75, count: 10 },
            Guesses { from: 13.75, to: 15.75, count: 9 },
        ],
    }.into()),
    (F::Q8_0, || FloatStep {
        levels: Even { least: -127.0, most: 127.0 }, group_len: 32,
        extreme_at: &[Guesses { from: 127.0, to: 120.0, count: 15 }],
    }.into()),
    (F::IQ4_NL, || FloatStep { levels: Table::new(IQ4_VALUES), group_len: 32, extreme_at: IQ4_EXTREME_AT }.into()),

    (F::MXFP4, || Fp4Step {
        group_len: 32, steps: Floats::POWERS_OF_TWO, largest: 1.5 * (1u128 << 127) as f32,
        extreme_at: &[Guesses { from: 12.0, to: 12.0, count: 1 }, Guesses { from: 6.0, to: 24.0, count: 2 }],
    }.into()),
    (F::NVFP4, || Fp4Step {
        group_len: 16, steps: Floats::HALF_E4M3, largest: Floats::TWICE_E2M1.most * Floats::HALF_E4M3.most,
        extreme_at: &[Guesses { from: 12.0, to: 15.0, count: 5 }, Guesses { from: 6.5, to: 11.3, count: 10 }],
    }.into()),

    (F::Q4_1, || FloatStepAndBase { top_level: 15, excess: Guesses { from: -1.5, to: 1.5, count: 10 } }.into()),
    (F::Q5_1, || FloatStepAndBase { top_level: 31, excess: Guesses { from: -4.0, to: 1.0, count: 12 } }.into()),

    (F::Q2_K, || WithMinimums {
        top_level: 3, group_len: 16, top_scale: 15,
        excess: Guesses { from: -0.9, to: 1.5, count: 5 },
        largest_scale_at: Guesses { from: 15.0, to: 12.0, count: 4 },
    }.into()),
    (F::Q4_K, || WithMinimums {
        top_level: 15, group_len: 32, top_scale: 63,
        excess: Guesses { from: -1.0, to: 1.5, count: 7 },
        largest_scale_at: Guesses { from: 63.0, to: 60.0, count: 4 },
    }.into()),
    (F::Q5_K, || WithMinimums {
        top_level: 31, group_len: 32, top_scale: 63,
        excess: Guesses { from: -3.0, to: 1.0, count: 6 },
        largest_scale_at: Guesses { from: 63.0, to: 60.0, count: 4 },
    }.into()),

    (F::Q3_K, || SignedScales {
        levels: Even { least: -4.0, most: 3.0 }, group_len: 16, least_scale: -32, guesses_at_d: 2,
        extreme_at: &[Guesses { from: -3.4, to: -4.9, count: 5 }, Guesses { from: 2.8, to: 3.6, count: 3 }],
    }.into()),
    (F::Q6_K, || SignedScales {
        levels: Even { least: -32.0, most: 31.0 }, group_len: 16, least_scale: -128, guesses_at_d: 8,
        extreme_at: &[Guesses { from: -32.5, to: -27.0, count: 12 }, Guesses { from: 31.5, to: 26.0, count: 12 }],
    }.into()),
    (F::IQ4_XS, || SignedScales {
        levels: Table::new(IQ4_VALUES), group_len: 32, least_scale: -32, guesses_at_d: 8, extreme_at: IQ4_EXTREME_AT,
    }.into()),

    (F::IQ1_S, || BookScales {
        book: Book::new(&IQ1_GRID, &IQ1_LEVELS, Nudged(32)), group_len: 32, top_scale: 15, d_unit: 0.125,
        extreme_at: Guesses { from: 13.0, to: 19.0, count: 2 },
    }.into()),
    (F::IQ1_M, || BookScales {
        book: Book::new(&IQ1_GRID, &IQ1_LEVELS, Nudged(8)), group_len: 16, top_scale: 15, d_unit: 0.125,
        extreme_at: Guesses { from: 10.0, to: 16.0, count: 2 },
    }.into()),
    (F::IQ2_XXS, || BookScales {
        book: Book::new(&IQ2_XXS_GRID, &IQ2_LEVELS, EvenlySigned), group_len: 32, top_scale: 31, d_unit: 0.125,
        extreme_at: Guesses { from: 37.0, to: 73.0, count: 7 },
    }.into()),
    (F::IQ2_XS, || BookScales {
        book: Book::new(&IQ2_XS_GRID, &IQ2_LEVELS, EvenlySigned), group_len: 16, top_scale: 31, d_unit: 0.125,
        extreme_at: Guesses { from: 25.0, to: 61.0, count: 7 },
    }.into()),
    (F::IQ2_S, || BookScales {
        book: Book::new(&IQ2_S_GRID, &IQ2_LEVELS, Signed), group_len: 16, top_scale: 31, d_unit: 0.125,
        extreme_at: Guesses { from: 25.0, to: 61.0, count: 5 },
    }.into()),
    (F::IQ3_XXS, || BookScales {
        book: Book::new(&IQ3_XXS_GRID, &IQ3_XXS_LEVELS, EvenlySigned), group_len: 32, top_scale: 31, d_unit: 0.25,
        extreme_at: Guesses { from: 44.0, to: 80.0, count: 7 },
    }.into()),
    (F::IQ3_S, || BookScales {
        book: Book::new(&IQ3_S_GRID, &IQ3_S_LEVELS, Signed), group_len: 32, top_scale: 31, d_unit: 1.0,
        extreme_at: Guesses { from: 11.0, to: 18.0, count: 6 },
    }.into()),
];

impl Recipe {
    pub(crate) fn of(format: F) -> Option<Self> {
        RECIPES.iter().find(|(each, _)| *each == format).map(|(_, make)| make())
    }
}
