//! Quick quantisers for the formats of a cache of keys and values. Each chooses a block's parts for its packer.

use crate::block::BlockParts;
use crate::float16::{narrow, widen};
use crate::pack::{linear, lookup};
use crate::tables::IQ4_VALUES;

type Values = [f32; 32];

#[inline(always)]
fn encode<const BYTES: usize>(
    values: &[f32],
    out: &mut [u8],
    choose: impl Fn(&Values, &mut BlockParts),
    pack: impl Fn(&BlockParts, &mut [u8]),
) {
    let mut parts = BlockParts::default();
    for (values, block) in values.as_chunks().0.iter().zip(out.as_chunks_mut::<BYTES>().0) {
        choose(values, &mut parts);
        *block = [0; BYTES];
        pack(&parts, block);
    }
}

pub(crate) fn q8_0(values: &[f32], out: &mut [u8]) {
    encode::<34>(values, out, symmetric, linear::q8_0);
}

pub(crate) fn q4_0(values: &[f32], out: &mut [u8]) {
    encode::<18>(values, out, centred::<8>, linear::q4_0);
}

pub(crate) fn q4_1(values: &[f32], out: &mut [u8]) {
    encode::<20>(values, out, counted_up::<15>, linear::q4_1);
}

pub(crate) fn q5_0(values: &[f32], out: &mut [u8]) {
    encode::<22>(values, out, centred::<16>, linear::q5_0);
}

pub(crate) fn q5_1(values: &[f32], out: &mut [u8]) {
    encode::<24>(values, out, counted_up::<31>, linear::q5_1);
}

pub(crate) fn iq4_nl(values: &[f32], out: &mut [u8]) {
    encode::<18>(values, out, from_table, lookup::iq4_nl);
}

/// The largest magnitude becomes ±127, and halves round away from zero.
#[inline(always)]
fn symmetric(values: &Values, parts: &mut BlockParts) {
    // On the bits, a NaN is the largest magnitude. It reaches the step, so it cannot decode as a number.
    let largest = values.iter().fold(0, |largest, value| value.abs().to_bits().max(largest));
    parts.d[0] = f32::from_bits(largest) / 127.0;
    let inverse = inverse(parts.d[0]);
    set_levels(parts, values.map(|value| round_half_away(value * inverse)));
}

/// `f32::round` is a library call on baseline x86. Adding the float just below a half and truncating is the same.
#[inline(always)]
fn round_half_away(value: f32) -> i8 {
    let (sign, most) = if value < 0.0 { (-1, 128) } else { (1, 127) };
    (sign * truncate(value.abs() + 0.5_f32.next_down(), most)) as i8
}

/// The same as `(value as u8).min(most)`, but the compiler turns this into vector instructions.
#[inline(always)]
fn truncate(value: f32, most: u8) -> i32 {
    /// Neighbouring f32 of this size are 1 apart, so adding it rounds to an integer, which is then in the low bits.
    const ROUNDER: f32 = (1 << 23) as f32;
    let value = if value > 0.0 { value } else { 0.0 };
    let value = if value < f32::from(most) { value } else { f32::from(most) };
    let rounded = value + ROUNDER;
    (rounded.to_bits() & 0xff).cast_signed() - i32::from(rounded - ROUNDER > value)
}

/// Levels from `-ZERO` to `ZERO - 1`, which reach further below zero than above: so the extreme value gets the least.
#[inline(always)]
fn centred<const ZERO: u8>(values: &Values, parts: &mut BlockParts) {
    parts.d[0] = extreme(values) / -f32::from(ZERO);
    let inverse = inverse(parts.d[0]);
    let codes = values.map(|value| truncate(value * inverse + (f32::from(ZERO) + 0.5), 2 * ZERO - 1));
    set_levels(parts, codes.map(|code| (code - i32::from(ZERO)) as i8));
}

/// Levels from 0 for the least value to `TOP` for the greatest.
#[inline(always)]
fn counted_up<const TOP: u8>(values: &Values, parts: &mut BlockParts) {
    let least = values.iter().fold(f32::MAX, |least, &value| if value < least { value } else { least });
    let most = values.iter().fold(f32::MIN, |most, &value| if value > most { value } else { most });
    let d = if values.iter().all(|value| value.is_finite()) { (most - least) / f32::from(TOP) } else { f32::NAN };
    (parts.d[0], parts.base) = (d, least);
    set_levels(parts, values.map(|value| truncate((value - least) * inverse(d) + 0.5, TOP) as i8));
}

/// Tries a few levels for the block's extreme value, fits a step to each by least squares, and keeps the best.
#[inline(always)]
fn from_table(values: &Values, parts: &mut BlockParts) {
    const EXTREME_LEVELS: [f32; 6] = [-127.0, 113.0, -119.0, 105.0, -135.0, 121.0];
    let extreme = extreme(values);
    // Within ±1, no sum can overflow.
    let unit = values.map(|value| value * inverse(extreme));
    let (mut step, mut best) = (0.0, 0.0);
    for level in EXTREME_LEVELS {
        let levels = nearest_iq4(&unit, level).map(f32::from);
        let dot = |with: &Values| levels.iter().zip(with).map(|(level, other)| level * other).sum::<f32>();
        let (along, norm) = (dot(&unit), dot(&levels));
        if along * along / norm > best {
            (step, best) = (along / norm, along * along / norm);
        }
    }
    parts.d[0] = widen(narrow(step * extreme));
    set_levels(parts, nearest_iq4(values, inverse(parts.d[0])));
}

/// The level that is nearest to each value times `factor`. Its place is the number of midpoints below that.
fn nearest_iq4(values: &Values, factor: f32) -> [i8; 32] {
    let (scaled, mut counts) = (values.map(|value| value * factor), [0u32; 32]);
    for pair in IQ4_VALUES.windows(2) {
        let midpoint = (f32::from(pair[0]) + f32::from(pair[1])) / 2.0;
        counts.iter_mut().zip(&scaled).for_each(|(count, &value)| *count += u32::from(value > midpoint));
    }
    counts.map(|count| IQ4_VALUES[count as usize])
}

/// The first value of the largest magnitude, or NaN unless all are finite. That NaN reaches the block's step.
fn extreme(values: &Values) -> f32 {
    let largest = values.iter().fold(0, |largest, value| value.abs().to_bits().max(largest));
    match f32::from_bits(largest) {
        0.0 => 0.0,
        largest => values.iter().copied().find(|value| value.abs() == largest && value.is_finite()).unwrap_or(f32::NAN),
    }
}

fn inverse(step: f32) -> f32 {
    if step == 0.0 { 0.0 } else { 1.0 / step }
}

#[inline(always)]
fn set_levels(parts: &mut BlockParts, levels: [i8; 32]) {
    parts.levels[..32].copy_from_slice(&levels);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn truncating_and_rounding_agree_with_the_languages_casts() {
        let near_halves =
            (-600..600_i16).map(|at| f32::from(at) / 2.0).flat_map(|it| [it.next_down(), it, it.next_up()]);
        for value in near_halves.chain([-0.0, f32::NAN, f32::INFINITY, f32::NEG_INFINITY, f32::MAX]) {
            assert_eq!(truncate(value, 31), i32::from((value as u8).min(31)), "{value}");
            // Near a half this sum is exact. MinGW's `roundf` takes the float below a half for a half.
            assert_eq!(round_half_away(value), (f64::from(value) + 0.5_f64.copysign(value.into())) as i8, "{value}");
        }
    }
}
