//! The angles of rotary embeddings. They are worked out once for a token, in f64, and serve every head and layer.

use std::f64::consts::TAU;

use crate::error::Error;
use crate::key::operation::Operation;
use crate::ops::rows::series::{cos_sin, exp, ln};
use crate::ops::rows::step::Pairs;

/// The pairs whose frequencies are on the stack at a time.
const BATCH: usize = 64;

/// YaRN, which stretches the slow pairs' angles, keeps the fast ones', and blends those between.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Yarn {
    /// The positions that the model was first trained on.
    pub original_context: usize,
    /// A pair that makes this many turns in the original context, or more, keeps its angle. It is usually 32.
    pub fast_turns: f32,
    /// One that makes this many or fewer is stretched in full. It is usually 1.
    pub slow_turns: f32,
    /// Whether the blend starts and ends at whole pairs, as it usually does.
    pub truncate: bool,
    /// How much of the blend applies: usually 1.
    pub strength: f32,
}

/// How the pairs are shared out among a token's four positions, which are time, height, width and one more.
/// Each number is that of the pairs that follow the position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RotaryAxes {
    /// In a section each, and then again, as in Qwen2-VL.
    Sections([usize; 4]),
    /// The first three positions take turns, as in Qwen3-VL and Qwen3.5.
    Interleaved([usize; 4]),
    /// In sections whose frequencies each start at 1 and fall twice as fast, as in Qwen's encoders of images.
    Restarting([usize; 4]),
}

/// The settings of a rotary embedding, which make the table for [`RowStep::Rotate`](crate::RowStep::Rotate).
///
/// ```
/// use kernel_api::{Pairs, Rotary};
///
/// // One pair, which turns by one radian for each position.
/// let mut turns = [0.0; 4];
/// Rotary::new(2, 10_000.0, Pairs::Adjacent).turns(&[3], &mut turns)?;
/// assert_eq!(turns, [3f64.cos(), 3f64.cos(), -3f64.sin(), 3f64.sin()].map(|each| each as f32));
/// # Ok::<(), kernel_api::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Rotary<'a> {
    values: usize,
    base: f32,
    pairs: Pairs,
    factors: Option<&'a [f32]>,
    frequency_scale: f32,
    magnitude: f32,
    yarn: Option<Yarn>,
    axes: Option<RotaryAxes>,
}

impl<'a> Rotary<'a> {
    /// Turns this many `values` of a head. Pair `i` turns by `base^(−2i / values)` for each position.
    pub fn new(values: usize, base: f32, pairs: Pairs) -> Self {
        Self { values, base, pairs, factors: None, frequency_scale: 1.0, magnitude: 1.0, yarn: None, axes: None }
    }

    /// Divides each pair's frequency by its factor, as Llama 3's `rope_freqs.weight` does.
    pub fn factors(self, factors: &'a [f32]) -> Self {
        Self { factors: Some(factors), ..self }
    }

    /// Multiplies the frequencies by this number, which is under 1 for a context that was stretched.
    pub fn frequency_scale(self, frequency_scale: f32) -> Self {
        Self { frequency_scale, ..self }
    }

    /// Multiplies the turned values by this number.
    pub fn magnitude(self, magnitude: f32) -> Self {
        Self { magnitude, ..self }
    }

    /// Applies the [frequency scale](Self::frequency_scale) `s` as YaRN does, and multiplies the turned values by
    /// `1 − ln(s) / 10`.
    pub fn yarn(self, yarn: Yarn) -> Self {
        Self { yarn: Some(yarn), ..self }
    }

    /// Gives each token four positions.
    pub fn axes(self, axes: RotaryAxes) -> Self {
        Self { axes: Some(axes), ..self }
    }

    /// The entries of the table for one token: a cosine for each value that is turned, and then a signed sine for each.
    pub fn turns_len(&self) -> usize {
        self.values.saturating_mul(2)
    }

    /// Writes the table `[tokens, turns_len]`. `positions` is `[tokens]`, or with [`axes`](Self::axes) `[4, tokens]`.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidOption`] or [`Error::OperandShape`], before anything is written.
    pub fn turns(&self, positions: &[i32], table: &mut [f32]) -> Result<(), Error> {
        let tokens = self.check(positions.len(), table.len())?;
        let magnitude =
            f64::from(self.magnitude) * self.yarn.map_or(1.0, |_| 1.0 - ln(self.frequency_scale.into()) / 10.0);
        let (count, log_base) = (self.values / 2, ln(self.base.into()));
        let blend = self.yarn.map(|yarn| (self.blended_pairs(&yarn, log_base), f64::from(yarn.strength)));
        for first in (0..count).step_by(BATCH) {
            let (mut axes, mut frequencies, len) = ([0; BATCH], [0.0; BATCH], BATCH.min(count - first));
            (0..len).for_each(|at| (axes[at], frequencies[at]) = self.pair(first + at, log_base, blend));
            for (token, table) in table.chunks_exact_mut(self.turns_len()).enumerate() {
                let mut turns = [[0.0; 2]; BATCH];
                for at in 0..len {
                    let angle = f64::from(positions[axes[at] * tokens + token]) * frequencies[at];
                    turns[at] = cos_sin(angle).map(|each| (each * magnitude) as f32);
                }
                let (cosines, sines) = table.split_at_mut(self.values);
                for (pair, &[cos, sin]) in (first..).zip(&turns[..len]) {
                    let [a, b] =
                        if self.pairs == Pairs::Adjacent { [2 * pair, 2 * pair + 1] } else { [pair, count + pair] };
                    (cosines[a], cosines[b], sines[a], sines[b]) = (cos, cos, -sin, sin);
                }
            }
        }
        Ok(())
    }

    /// The position that a pair follows, and its angle for each step of that.
    fn pair(&self, pair: usize, log_base: f64, blend: Option<([f64; 2], f64)>) -> (usize, f64) {
        let (axis, exponent) = match self.axes {
            None => (0, pair),
            Some(RotaryAxes::Sections(sections)) => (section_of(pair, sections).0, pair),
            Some(RotaryAxes::Restarting(sections)) => {
                let (axis, place) = section_of(pair, sections);
                (axis, 2 * place)
            }
            Some(RotaryAxes::Interleaved(sections)) => {
                let place = pair % sections.iter().sum::<usize>();
                (if place / 3 < sections[place % 3] { place % 3 } else { 3 }, pair)
            }
        };
        let factor = self.factors.map_or(1.0, |factors| f64::from(factors[pair]));
        let plain = exp(-2.0 * exponent as f64 / self.values as f64 * log_base) / factor;
        let kept = blend.map_or(0.0, |([start, end], strength)| {
            (1.0 - ((pair as f64 - start) / (end - start).max(0.001)).clamp(0.0, 1.0)) * strength
        });
        (axis, plain * (f64::from(self.frequency_scale) * (1.0 - kept) + kept))
    }

    /// The pairs at which YaRN's blend starts and ends.
    fn blended_pairs(&self, yarn: &Yarn, log_base: f64) -> [f64; 2] {
        let span = if let Some(RotaryAxes::Restarting(_)) = self.axes { self.values / 2 } else { self.values } as f64;
        let pair_that_makes =
            |turns: f32| span * ln(yarn.original_context as f64 / (f64::from(turns) * TAU)) / (2.0 * log_base);
        let [start, end] = [yarn.fast_turns, yarn.slow_turns].map(pair_that_makes);
        let [start, end] = if yarn.truncate { [start.floor(), end.ceil()] } else { [start, end] };
        [start.max(0.0), end.min(span - 1.0)]
    }

    /// Gives the number of tokens.
    fn check(&self, positions: usize, entries: usize) -> Result<usize, Error> {
        let operation = Operation::MapRows;
        let invalid = |option, reason: &str| Err(Error::InvalidOption { operation, option, reason: reason.to_owned() });
        let is_positive = |value: &f32| (f32::MIN_POSITIVE..=f32::MAX).contains(value);
        let sections = self
            .axes
            .map(|(RotaryAxes::Sections(all) | RotaryAxes::Interleaved(all) | RotaryAxes::Restarting(all))| all);
        let axes = if sections.is_some() { 4 } else { 1 };
        if !self.values.is_multiple_of(2) {
            invalid("number of rotated values", "it must be even")
        } else if ![self.base, self.frequency_scale].iter().all(is_positive) || !self.magnitude.is_finite() {
            invalid("rotary settings", "the base and the frequency scale must be positive, and all must be finite")
        } else if self
            .factors
            .is_some_and(|all| all.len() != self.values / 2 || all.iter().any(|each| *each == 0.0 || each.is_nan()))
        {
            invalid("frequency factors", "there must be one for each pair, and none may be 0 or NaN")
        } else if self.yarn.is_some_and(|yarn| {
            let is_sound = [yarn.fast_turns, yarn.slow_turns].iter().all(is_positive) && yarn.strength.is_finite();
            !is_sound || yarn.original_context == 0 || self.base == 1.0
        }) {
            invalid(
                "YaRN settings",
                "the context and the turns must be positive and finite, and the base must not be 1",
            )
        } else if sections.is_some_and(|all| {
            all.iter().try_fold(0, |sum: usize, &each| sum.checked_add(each)).is_none_or(|sum| sum == 0)
        }) {
            invalid("rotary axes", "their sections must hold some pairs")
        } else if !positions.is_multiple_of(axes) || (positions / axes).checked_mul(self.turns_len()) != Some(entries) {
            let expected = format!("{} entries for each {axes} of the {positions} positions", self.turns_len());
            Err(Error::OperandShape { operation, operand: "turns", actual: vec![entries], expected })
        } else {
            Ok(positions / axes)
        }
    }
}

/// A pair's section, and its place there.
fn section_of(pair: usize, sections: [usize; 4]) -> (usize, usize) {
    let (mut axis, mut place) = (0, pair % sections.iter().sum::<usize>());
    while place >= sections[axis] {
        (place, axis) = (place - sections[axis], axis + 1);
    }
    (axis, place)
}
