//! For each format: its search, the guesses that the search makes, its packer and its range.

use std::ops::RangeInclusive;

use kernel_api::bf16;
use kernel_formats::Format;
use kernel_formats::tables::*;

use crate::batch::Encoder;
use crate::floats::Floats;
use crate::levels::{Book, Cells, Even, Levels, Table};
use crate::pack::{Packer, grid, k_quants, linear, lookup, ternary};
use crate::search::{OffsetSweep, ScaleRange, Scales, ScalesAndMinimums, Step, StepAndBase};

const F16_MAX: f32 = Floats::F16.most;

/// Evenly spaced numbers: the first, the last, and how many.
type Line = (f32, f32, u8);

pub(crate) struct Recipe {
    /// None for a dense format, which `kernel-formats` encodes.
    pub(crate) search: Option<(Box<dyn Encoder>, Packer)>,
    /// The values that the format reaches.
    pub(crate) range: RangeInclusive<f32>,
}

impl Recipe {
    pub(crate) fn of(format: Format) -> Option<Self> {
        let name = Format::ALL.contains(&format).then(|| format.name())?;
        float_steps(name).or_else(|| integer_scales(name)).or_else(|| books(name)).or_else(|| dense(name))
    }

    fn new(search: impl Encoder + 'static, pack: Packer, range: RangeInclusive<f32>) -> Self {
        Self { search: Some((Box::new(search), pack)), range }
    }
}

const IQ4_SWEEP: &[Line] = &[(-127.0, -151.0, 7), (-123.0, -99.0, 7), (93.0, 133.0, 11)];

fn float_steps(name: &str) -> Option<Recipe> {
    const MXFP4_MAX: f32 = 1.5 * (1u128 << 127) as f32;
    const NVFP4_MAX: f32 = Floats::TWICE_E2M1.most * Floats::HALF_E4M3.most;
    Some(match name {
        "Q1_0" => step(Table::new([-1, 1]), 128, &[(1.0, 1.0, 1)], linear::q1_0),
        "TQ1_0" => step(even(-1, 1), 256, &[(1.0, 4.0, 10)], ternary::tq1_0),
        "TQ2_0" => step(even(-1, 1), 256, &[(1.0, 4.0, 10)], ternary::tq2_0),
        "Q2_0" => step(even(-1, 2), 64, &[(2.0, 3.5, 6), (-1.0, -3.0, 7)], linear::q2_0),
        "Q4_0" => step(even(-8, 7), 32, &[(-8.0, -9.4, 8), (-6.6, -7.8, 7), (6.4, 8.0, 9)], linear::q4_0),
        "Q5_0" => step(even(-16, 15), 32, &[(-16.0, -17.25, 6), (-13.5, -15.75, 10), (13.75, 15.75, 9)], linear::q5_0),
        "Q8_0" => step(even(-127, 127), 32, &[(127.0, 120.0, 15)], linear::q8_0),
        "IQ4_NL" => step(Table::new(IQ4_VALUES), 32, IQ4_SWEEP, lookup::iq4_nl),
        "MXFP4" => fp4(32, Floats::POWERS_OF_TWO, &[(12.0, 12.0, 1), (6.0, 24.0, 2)], MXFP4_MAX, lookup::mxfp4),
        "NVFP4" => fp4(16, Floats::HALF_E4M3, &[(12.0, 15.0, 5), (6.5, 11.3, 10)], NVFP4_MAX, lookup::nvfp4),
        "Q4_1" => step_and_base(offsets(15, (-1.5, 1.5, 10)), linear::q4_1),
        "Q5_1" => step_and_base(offsets(31, (-4.0, 1.0, 12)), linear::q5_1),
        _ => return None,
    })
}

fn integer_scales(name: &str) -> Option<Recipe> {
    Some(match name {
        "Q2_K" => scales_and_minimums(offsets(3, (-0.9, 1.5, 5)), 16, 15, (15.0, 12.0, 4), k_quants::q2_k),
        "Q4_K" => scales_and_minimums(offsets(15, (-1.0, 1.5, 7)), 32, 63, (63.0, 60.0, 4), k_quants::q4_k),
        "Q5_K" => scales_and_minimums(offsets(31, (-3.0, 1.0, 6)), 32, 63, (63.0, 60.0, 4), k_quants::q5_k),
        "Q3_K" => signed_scales(even(-4, 3), 16, 32, 2, &[(-3.4, -4.9, 5), (2.8, 3.6, 3)], k_quants::q3_k),
        "Q6_K" => signed_scales(even(-32, 31), 16, 128, 8, &[(-32.5, -27.0, 12), (31.5, 26.0, 12)], k_quants::q6_k),
        "IQ4_XS" => signed_scales(Table::new(IQ4_VALUES), 32, 32, 8, IQ4_SWEEP, lookup::iq4_xs),
        _ => return None,
    })
}

fn books(name: &str) -> Option<Recipe> {
    use Cells::{EvenlySigned, Nudged, Signed};
    // In eighths, before the nudge.
    let iq1 = |cells| Book::new(&IQ1_GRID, &[-8_i8, 0, 8], cells);
    let iq2 = |grid, cells| Book::new(grid, &IQ2_LEVELS, cells);
    let iq3_xxs = || Book::new(&IQ3_XXS_GRID, &IQ3_XXS_LEVELS, EvenlySigned);
    Some(match name {
        "IQ1_S" => book(iq1(Nudged(32)), 32, 15, 0.125, (13.0, 19.0, 2), grid::iq1_s),
        "IQ1_M" => book(iq1(Nudged(8)), 16, 15, 0.125, (10.0, 16.0, 2), grid::iq1_m),
        "IQ2_XXS" => book(iq2(&IQ2_XXS_GRID, EvenlySigned), 32, 31, 0.125, (37.0, 73.0, 7), grid::iq2_xxs),
        "IQ2_XS" => book(iq2(&IQ2_XS_GRID, EvenlySigned), 16, 31, 0.125, (25.0, 61.0, 7), grid::iq2_xs),
        "IQ2_S" => book(iq2(&IQ2_S_GRID, Signed), 16, 31, 0.125, (25.0, 61.0, 5), grid::iq2_s),
        "IQ3_XXS" => book(iq3_xxs(), 32, 31, 0.25, (44.0, 80.0, 7), grid::iq3_xxs),
        "IQ3_S" => book(Book::new(&IQ3_S_GRID, &IQ3_S_LEVELS, Signed), 32, 31, 1.0, (11.0, 18.0, 6), grid::iq3_s),
        _ => return None,
    })
}

/// These reach as far as rounds to a finite number.
fn dense(name: &str) -> Option<Recipe> {
    let limit = match name {
        "F32" => f32::MAX,
        "F16" => 65520_f32.next_down(),
        "BF16" => f32::from_bits(bf16::MAX.to_f32().to_bits() | 0x7fff),
        "F8_E4M3" => 464.0,
        _ => return None,
    };
    Some(Recipe { search: None, range: -limit..=limit })
}

fn points(lines: &[Line]) -> Vec<f32> {
    let line = |&(first, last, count): &Line| {
        (0..count).map(move |at| first + (last - first) * f32::from(at) / f32::from(count.max(2) - 1))
    };
    lines.iter().flat_map(line).collect()
}

fn even(least: i8, most: i8) -> Even {
    Even { least: least.into(), most: most.into() }
}

fn offsets(top: u8, excesses: Line) -> OffsetSweep {
    OffsetSweep { top: top.into(), excesses: points(&[excesses]) }
}

fn step(levels: impl Levels, group_len: usize, sweep: &[Line], pack: Packer) -> Recipe {
    let limit = levels.outermost() * F16_MAX;
    Recipe::new(Step { levels, group_len, floats: Floats::F16, sweep: points(sweep) }, pack, -limit..=limit)
}

fn fp4(group_len: usize, floats: Floats, sweep: &[Line], limit: f32, pack: Packer) -> Recipe {
    Recipe::new(Step { levels: Floats::TWICE_E2M1, group_len, floats, sweep: points(sweep) }, pack, -limit..=limit)
}

fn step_and_base(sweep: OffsetSweep, pack: Packer) -> Recipe {
    let range = -F16_MAX..=(sweep.top - 1.0) * F16_MAX;
    Recipe::new(StepAndBase { sweep }, pack, range)
}

fn scales_and_minimums(sweep: OffsetSweep, group_len: usize, most: u8, reaches: Line, pack: Packer) -> Recipe {
    let most = f32::from(most);
    let range = -most * F16_MAX..=(sweep.top - 1.0) * most * F16_MAX;
    let (reaches, depths) = (points(&[reaches]), points(&[reaches]));
    Recipe::new(ScalesAndMinimums { group_len, most, sweep, reaches, depths }, pack, range)
}

/// The scales run from `-most` to `most - 1`, and there are `guesses` at `d`.
fn signed_scales(levels: impl Levels, group_len: usize, most: u8, guesses: u8, sweep: &[Line], pack: Packer) -> Recipe {
    let (most, floats) = (f32::from(most), Floats::F16);
    let scales = ScaleRange { least: -most, most: most - 1.0, gap: 1.0 };
    let (sweep, reaches) = (points(sweep), points(&[(-most, f32::from(guesses - 1) - most, guesses)]));
    let limit = levels.outermost() * (most - 1.0) * F16_MAX;
    Recipe::new(Scales { levels, group_len, floats, scales, sweep, reaches, neighbours: true }, pack, -limit..=limit)
}

/// The scales are the odd numbers up to `most`, and `d` is an f16 times `unit`.
fn book(levels: Book, group_len: usize, most: u8, unit: f32, sweep: Line, pack: Packer) -> Recipe {
    let (most, floats) = (f32::from(most), Floats::F16.times(unit));
    let scales = ScaleRange { least: 1.0, most, gap: 2.0 };
    let (sweep, reaches) = (points(&[sweep]), points(&[(0.8 * most, 1.1 * most, 16)]));
    let limit = levels.outermost() * most * floats.most;
    Recipe::new(Scales { levels, group_len, floats, scales, sweep, reaches, neighbours: false }, pack, -limit..=limit)
}
