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
        use Cells::{EvenlySigned, Nudged, Signed};
        let name = Format::ALL.contains(&format).then(|| format.name())?;
        Some(match name {
            "F32" => dense(f32::MAX),
            // As far as rounds to a finite number.
            "F16" => dense(65520_f32.next_down()),
            "BF16" => dense(f32::from_bits(bf16::MAX.to_f32().to_bits() | 0x7fff)),

            "Q1_0" => step(Table::new([-1, 1]), 128, &[(1.0, 1.0, 1)], linear::q1_0),
            "TQ1_0" => step(even(-1, 1), 256, &[(1.0, 4.0, 10)], ternary::tq1_0),
            "TQ2_0" => step(even(-1, 1), 256, &[(1.0, 4.0, 10)], ternary::tq2_0),
            "Q2_0" => step(even(-1, 2), 64, &[(2.0, 3.5, 6), (-1.0, -3.0, 7)], linear::q2_0),
            "Q4_0" => step(even(-8, 7), 32, &[(-8.0, -9.4, 8), (-6.6, -7.8, 7), (6.4, 8.0, 9)], linear::q4_0),
            "Q5_0" => {
                step(even(-16, 15), 32, &[(-16.0, -17.25, 6), (-13.5, -15.75, 10), (13.75, 15.75, 9)], linear::q5_0)
            }
            "Q8_0" => step(even(-127, 127), 32, &[(127.0, 120.0, 15)], linear::q8_0),
            "IQ4_NL" => step(Table::new(IQ4_VALUES), 32, IQ4_SWEEP, lookup::iq4_nl),
            "MXFP4" => fp4(
                32,
                Floats::POWERS_OF_TWO,
                &[(12.0, 12.0, 1), (6.0, 24.0, 2)],
                1.5 * (1u128 << 127) as f32,
                lookup::mxfp4,
            ),
            "NVFP4" => fp4(
                16,
                Floats::HALF_E4M3,
                &[(12.0, 15.0, 5), (6.5, 11.3, 10)],
                12.0 * Floats::HALF_E4M3.most,
                lookup::nvfp4,
            ),

            "Q4_1" => step_and_base(offset_sweep(15, (-1.0, 2.0, 7), (-0.5, 0.5, 5)), linear::q4_1),
            "Q5_1" => step_and_base(offset_sweep(31, (-2.0, 1.5, 8), (-0.5, 0.5, 5)), linear::q5_1),

            "Q2_K" => scales_and_minimums(
                16,
                15,
                offset_sweep(3, (-0.3, 1.5, 4), (-0.3, 0.3, 3)),
                (13.0, 16.0, 4),
                k_quants::q2_k,
            ),
            "Q4_K" => scales_and_minimums(
                32,
                63,
                offset_sweep(15, (-1.0, 2.0, 7), (-0.5, 0.5, 5)),
                (60.0, 63.0, 4),
                k_quants::q4_k,
            ),
            "Q5_K" => scales_and_minimums(
                32,
                63,
                offset_sweep(31, (-2.0, 1.5, 8), (-0.5, 0.5, 5)),
                (60.0, 63.0, 4),
                k_quants::q5_k,
            ),

            "Q3_K" => signed_scales(even(-4, 3), 4.0, 16, 32, &[(-3.0, -5.25, 10), (2.5, 4.0, 7)], k_quants::q3_k),
            "Q6_K" => {
                signed_scales(even(-32, 31), 32.0, 16, 128, &[(-32.5, -27.0, 12), (31.5, 26.0, 12)], k_quants::q6_k)
            }
            "IQ4_XS" => signed_scales(Table::new(IQ4_VALUES), 127.0, 32, 32, IQ4_SWEEP, lookup::iq4_xs),

            "IQ1_S" => {
                book(Book::new(&IQ1_GRID, &IQ1_LEVELS, Nudged(32)), 9.0, 32, 15, 0.125, (9.0, 21.0, 3), grid::iq1_s)
            }
            "IQ1_M" => {
                book(Book::new(&IQ1_GRID, &IQ1_LEVELS, Nudged(8)), 9.0, 16, 15, 0.125, (9.0, 19.0, 3), grid::iq1_m)
            }
            "IQ2_XXS" => book(
                Book::new(&IQ2_XXS_GRID, &IQ2_LEVELS, EvenlySigned),
                43.0,
                32,
                31,
                0.125,
                (31.0, 67.0, 7),
                grid::iq2_xxs,
            ),
            "IQ2_XS" => book(
                Book::new(&IQ2_XS_GRID, &IQ2_LEVELS, EvenlySigned),
                43.0,
                16,
                31,
                0.125,
                (25.0, 61.0, 7),
                grid::iq2_xs,
            ),
            "IQ2_S" => {
                book(Book::new(&IQ2_S_GRID, &IQ2_LEVELS, Signed), 43.0, 16, 31, 0.125, (25.0, 61.0, 5), grid::iq2_s)
            }
            "IQ3_XXS" => book(
                Book::new(&IQ3_XXS_GRID, &IQ3_XXS_LEVELS, EvenlySigned),
                62.0,
                32,
                31,
                0.25,
                (44.0, 80.0, 7),
                grid::iq3_xxs,
            ),
            "IQ3_S" => {
                book(Book::new(&IQ3_S_GRID, &IQ3_S_LEVELS, Signed), 15.0, 32, 31, 1.0, (12.0, 19.0, 8), grid::iq3_s)
            }
            _ => return None,
        })
    }
}

const IQ4_SWEEP: &[Line] = &[(-127.0, -151.0, 7), (-123.0, -99.0, 7), (93.0, 133.0, 11)];
/// In eighths, before the nudge.
const IQ1_LEVELS: [i8; 3] = [-8, 0, 8];

fn points(lines: &[Line]) -> Vec<f32> {
    let line = |&(first, last, count): &Line| {
        (0..count).map(move |at| first + (last - first) * f32::from(at) / f32::from(count.max(2) - 1))
    };
    lines.iter().flat_map(line).collect()
}

fn even(least: i8, most: i8) -> Even {
    Even { least: least.into(), most: most.into() }
}

fn offset_sweep(top: u8, excesses: Line, shifts: Line) -> OffsetSweep {
    OffsetSweep { top: top.into(), excesses: points(&[excesses]), shifts: points(&[shifts]) }
}

fn dense(limit: f32) -> Recipe {
    Recipe { search: None, range: -limit..=limit }
}

fn searched(search: impl Encoder + 'static, pack: Packer, range: RangeInclusive<f32>) -> Recipe {
    Recipe { search: Some((Box::new(search), pack)), range }
}

fn step<L: Levels>(levels: L, group_len: usize, sweep: &[Line], pack: Packer) -> Recipe
where
    Step<L>: Encoder + 'static,
{
    let limit = sweep[0].0.abs() * F16_MAX;
    searched(Step { levels, group_len, floats: Floats::F16, sweep: points(sweep) }, pack, -limit..=limit)
}

fn fp4(group_len: usize, floats: Floats, sweep: &[Line], limit: f32, pack: Packer) -> Recipe {
    searched(Step { levels: Table::new(FP4_VALUES), group_len, floats, sweep: points(sweep) }, pack, -limit..=limit)
}

fn step_and_base(sweep: OffsetSweep, pack: Packer) -> Recipe {
    let range = -F16_MAX..=(sweep.top - 1.0) * F16_MAX;
    searched(StepAndBase { sweep }, pack, range)
}

fn scales_and_minimums(group_len: usize, most: u8, sweep: OffsetSweep, reaches: Line, pack: Packer) -> Recipe {
    let most = f32::from(most);
    let range = -most * F16_MAX..=(sweep.top - 1.0) * most * F16_MAX;
    searched(
        ScalesAndMinimums { group_len, most, sweep, reaches: points(&[reaches]), depths: points(&[reaches]) },
        pack,
        range,
    )
}

fn signed_scales<L: Levels>(
    levels: L,
    outermost: f32,
    group_len: usize,
    most: u8,
    sweep: &[Line],
    pack: Packer,
) -> Recipe
where
    Scales<L>: Encoder + 'static,
{
    let most = f32::from(most);
    let scales = ScaleRange { least: -most, most: most - 1.0, gap: 1.0 };
    let (sweep, reaches) = (points(sweep), points(&[(-most, 7.0 - most, 8)]));
    let limit = outermost * (most - 1.0) * F16_MAX;
    searched(
        Scales { levels, group_len, floats: Floats::F16, scales, sweep, reaches, neighbours: true },
        pack,
        -limit..=limit,
    )
}

fn book(levels: Book, outermost: f32, group_len: usize, most: u8, unit: f32, sweep: Line, pack: Packer) -> Recipe {
    let (most, floats) = (f32::from(most), Floats::F16.times(unit));
    let scales = ScaleRange { least: 1.0, most, gap: 2.0 };
    let (sweep, reaches) = (points(&[sweep]), points(&[(0.8 * most, 1.1 * most, 16)]));
    let limit = outermost * most * floats.most;
    searched(Scales { levels, group_len, floats, scales, sweep, reaches, neighbours: false }, pack, -limit..=limit)
}
