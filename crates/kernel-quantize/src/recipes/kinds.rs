//! The kinds of recipe: what a row of the table says, and the search and the range that follow from it.
//!
//! These fields mean the same in every kind:
//!
//! | Field | Meaning |
//! |---|---|
//! | `group_len` | The values that share one step or scale |
//! | `extreme_at` | The levels at which the trials put a group's extreme value. Past the last level, it is clipped. |
//! | `top_level` | The highest level, where they count up from 0 |
//! | `excess` | By how many levels the trials let a group's range exceed the levels' |

use std::ops::RangeInclusive;

use crate::batch::Encoder;
use crate::floats::Floats;
use crate::levels::Levels;
use crate::levels::book::Book;
use crate::search::offset_fit::OffsetSweep;
use crate::search::scales::{ScaleRange, Scales};
use crate::search::scales_and_minimums::ScalesAndMinimums;
use crate::search::step::Step;
use crate::search::step_and_base::StepAndBase;

const F16_MAX: f32 = Floats::F16.most;

pub(crate) struct Recipe {
    /// None for a dense format, which `kernel-formats` encodes.
    pub(crate) search: Option<Box<dyn Encoder>>,
    /// The values that the format reaches.
    pub(crate) range: RangeInclusive<f32>,
}

impl Recipe {
    fn new(search: impl Encoder + 'static, range: RangeInclusive<f32>) -> Self {
        Self { search: Some(Box::new(search)), range }
    }
}

/// Evenly spaced numbers, with both ends.
#[derive(Clone, Copy)]
pub(super) struct Guesses {
    pub(super) from: f32,
    pub(super) to: f32,
    pub(super) count: u8,
}

fn points(all: &[Guesses]) -> Vec<f32> {
    let spread = |&Guesses { from, to, count }: &Guesses| {
        (0..count).map(move |at| from + (to - from) * f32::from(at) / f32::from(count.max(2) - 1))
    };
    all.iter().flat_map(spread).collect()
}

fn offsets(top_level: u8, excess: Guesses) -> OffsetSweep {
    OffsetSweep { top: top_level.into(), excesses: points(&[excess]) }
}

/// Each value is rounded by itself.
pub(super) struct Dense {
    /// The largest magnitude that rounds to one of the format's finite numbers.
    pub(super) largest: f32,
}

impl From<Dense> for Recipe {
    fn from(Dense { largest }: Dense) -> Self {
        Self { search: None, range: -largest..=largest }
    }
}

/// An f16 step for each group.
pub(super) struct FloatStep<L> {
    pub(super) levels: L,
    pub(super) group_len: usize,
    pub(super) extreme_at: &'static [Guesses],
}

impl<L: Levels> From<FloatStep<L>> for Recipe {
    fn from(FloatStep { levels, group_len, extreme_at }: FloatStep<L>) -> Self {
        let largest = levels.outermost() * F16_MAX;
        Self::new(Step { levels, group_len, floats: Floats::F16, sweep: points(extreme_at) }, -largest..=largest)
    }
}

/// Levels that are 4-bit floats, under a step of 8 bits.
pub(super) struct Fp4Step {
    pub(super) group_len: usize,
    pub(super) steps: Floats,
    /// The largest magnitude that the format holds.
    pub(super) largest: f32,
    pub(super) extreme_at: &'static [Guesses],
}

impl From<Fp4Step> for Recipe {
    fn from(Fp4Step { group_len, steps, largest, extreme_at }: Fp4Step) -> Self {
        let search = Step { levels: Floats::TWICE_E2M1, group_len, floats: steps, sweep: points(extreme_at) };
        Self::new(search, -largest..=largest)
    }
}

/// An f16 step and an f16 base for each block.
pub(super) struct FloatStepAndBase {
    pub(super) top_level: u8,
    pub(super) excess: Guesses,
}

impl From<FloatStepAndBase> for Recipe {
    fn from(FloatStepAndBase { top_level, excess }: FloatStepAndBase) -> Self {
        let sweep = offsets(top_level, excess);
        let range = -F16_MAX..=(sweep.top - 1.0) * F16_MAX;
        Self::new(StepAndBase { sweep }, range)
    }
}

/// An integer scale and minimum for each group, under `d` and `dmin`.
pub(super) struct WithMinimums {
    pub(super) top_level: u8,
    pub(super) group_len: usize,
    /// The largest scale, and the largest minimum.
    pub(super) top_scale: u8,
    pub(super) excess: Guesses,
    /// Where the guesses at `d` put the largest scale, and those at `dmin` the largest minimum.
    pub(super) largest_scale_at: Guesses,
}

impl From<WithMinimums> for Recipe {
    fn from(WithMinimums { top_level, group_len, top_scale, excess, largest_scale_at }: WithMinimums) -> Self {
        let (most, sweep, reaches) = (f32::from(top_scale), offsets(top_level, excess), points(&[largest_scale_at]));
        let range = -most * F16_MAX..=(sweep.top - 1.0) * most * F16_MAX;
        Self::new(ScalesAndMinimums { group_len, most, sweep, depths: reaches.clone(), reaches }, range)
    }
}

/// A signed integer scale for each group, under `d`.
pub(super) struct SignedScales<L> {
    pub(super) levels: L,
    pub(super) group_len: usize,
    /// The scales run from this to one under its magnitude.
    pub(super) least_scale: i8,
    /// They put the largest scale at the least, and at each integer above it in turn.
    pub(super) guesses_at_d: u8,
    pub(super) extreme_at: &'static [Guesses],
}

impl<L: Levels> From<SignedScales<L>> for Recipe {
    fn from(SignedScales { levels, group_len, least_scale, guesses_at_d, extreme_at }: SignedScales<L>) -> Self {
        let (least, floats, sweep) = (f32::from(least_scale), Floats::F16, points(extreme_at));
        let scales = ScaleRange { least, most: -least - 1.0, gap: 1.0 };
        let reaches = points(&[Guesses { from: least, to: least + f32::from(guesses_at_d - 1), count: guesses_at_d }]);
        let largest = levels.outermost() * scales.most * F16_MAX;
        Self::new(Scales { levels, group_len, floats, scales, sweep, reaches, neighbours: true }, -largest..=largest)
    }
}

/// Levels from a code book, and an odd scale for each group, under `d`.
pub(super) struct BookScales {
    pub(super) book: Book,
    pub(super) group_len: usize,
    pub(super) top_scale: u8,
    /// `d` is an f16 times this.
    pub(super) d_unit: f32,
    pub(super) extreme_at: Guesses,
}

impl From<BookScales> for Recipe {
    fn from(BookScales { book: levels, group_len, top_scale, d_unit, extreme_at }: BookScales) -> Self {
        let (most, floats, sweep) = (f32::from(top_scale), Floats::F16.times(d_unit), points(&[extreme_at]));
        let scales = ScaleRange { least: 1.0, most, gap: 2.0 };
        let largest_scale_at = Guesses { from: 0.8 * most, to: 1.1 * most, count: 16 };
        let (reaches, largest) = (points(&[largest_scale_at]), levels.outermost() * most * floats.most);
        Self::new(Scales { levels, group_len, floats, scales, sweep, reaches, neighbours: false }, -largest..=largest)
    }
}
