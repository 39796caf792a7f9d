//! The quantised formats that can be written.

use crate::float16::{narrow, widen};
use crate::tables::IQ4_VALUES;

/// The largest magnitude of each block becomes ±127, and halves round away from zero.
pub(crate) fn q8_0(values: &[f32], out: &mut [u8]) {
    for (values, block) in values.as_chunks::<32>().0.iter().zip(out.as_chunks_mut::<34>().0) {
        // On the bits, a NaN is the largest magnitude. It reaches the step, so it cannot decode as a number.
        let largest = values.iter().fold(0, |largest, value| value.abs().to_bits().max(largest));
        let d = f32::from_bits(largest) / 127.0;
        let inverse = inverse(d);
        block[..2].copy_from_slice(&narrow(d).to_le_bytes());
        for (code, value) in block[2..].iter_mut().zip(values) {
            *code = round_half_away(value * inverse).cast_unsigned();
        }
    }
}

/// `f32::round` is a library call on baseline x86. Adding the float just below a half and truncating is the same.
fn round_half_away(value: f32) -> i8 {
    (value + 0.5_f32.next_down().copysign(value)) as i8
}

pub(crate) fn q4_0(values: &[f32], out: &mut [u8]) {
    for (values, block) in values.as_chunks().0.iter().zip(out.as_chunks_mut::<18>().0) {
        let codes = centred(values, 8, &mut block[..2]);
        put_nibbles(&codes, &mut block[2..]);
    }
}

pub(crate) fn q4_1(values: &[f32], out: &mut [u8]) {
    for (values, block) in values.as_chunks().0.iter().zip(out.as_chunks_mut::<20>().0) {
        let codes = counted_up(values, 15, &mut block[..4]);
        put_nibbles(&codes, &mut block[4..]);
    }
}

pub(crate) fn q5_0(values: &[f32], out: &mut [u8]) {
    for (values, block) in values.as_chunks().0.iter().zip(out.as_chunks_mut::<22>().0) {
        let codes = centred(values, 16, &mut block[..2]);
        put_five_bits(&codes, &mut block[2..]);
    }
}

pub(crate) fn q5_1(values: &[f32], out: &mut [u8]) {
    for (values, block) in values.as_chunks().0.iter().zip(out.as_chunks_mut::<24>().0) {
        let codes = counted_up(values, 31, &mut block[..4]);
        put_five_bits(&codes, &mut block[4..]);
    }
}

/// Tries a few levels for the block's extreme value, fits a step to each by least squares, and keeps the best.
pub(crate) fn iq4_nl(values: &[f32], out: &mut [u8]) {
    const EXTREME_LEVELS: [f32; 6] = [-127.0, 113.0, -119.0, 105.0, -135.0, 121.0];
    for (values, block) in values.as_chunks().0.iter().zip(out.as_chunks_mut::<18>().0) {
        let extreme = extreme(values);
        // Within ±1, no sum can overflow.
        let unit = values.map(|value| value * inverse(extreme));
        let (mut step, mut best) = (0.0, 0.0);
        for level in EXTREME_LEVELS {
            let levels = nearest_iq4(&unit, level).map(|code| f32::from(IQ4_VALUES[usize::from(code)]));
            let dot = |with: &Block| levels.iter().zip(with).map(|(level, other)| level * other).sum::<f32>();
            let (along, norm) = (dot(&unit), dot(&levels));
            if along * along / norm > best {
                (step, best) = (along / norm, along * along / norm);
            }
        }
        let d = narrow(step * extreme);
        block[..2].copy_from_slice(&d.to_le_bytes());
        put_nibbles(&nearest_iq4(values, inverse(widen(d))), &mut block[2..]);
    }
}

type Block = [f32; 32];
type Codes = [u8; 32];

/// The code of the level that is nearest to each value times `factor`: the number of midpoints below it.
fn nearest_iq4(values: &Block, factor: f32) -> Codes {
    let (scaled, mut counts) = (values.map(|value| value * factor), [0u32; 32]);
    for pair in IQ4_VALUES.windows(2) {
        let midpoint = (f32::from(pair[0]) + f32::from(pair[1])) / 2.0;
        counts.iter_mut().zip(&scaled).for_each(|(count, &value)| *count += u32::from(value > midpoint));
    }
    counts.map(|count| count as u8)
}

/// The first value of the largest magnitude, or NaN unless all are finite. That NaN reaches the block's step.
fn extreme(values: &Block) -> f32 {
    let largest = values.iter().fold(0, |largest, value| value.abs().to_bits().max(largest));
    match f32::from_bits(largest) {
        0.0 => 0.0,
        largest => values.iter().copied().find(|value| value.abs() == largest && value.is_finite()).unwrap_or(f32::NAN),
    }
}

fn inverse(step: f32) -> f32 {
    if step == 0.0 { 0.0 } else { 1.0 / step }
}

/// Codes around `zero`, which reach further below it than above: so the extreme value gets code 0. Writes `d`.
fn centred(values: &Block, zero: u8, header: &mut [u8]) -> Codes {
    let d = extreme(values) / -f32::from(zero);
    header.copy_from_slice(&narrow(d).to_le_bytes());
    values.map(|value| ((value * inverse(d) + (f32::from(zero) + 0.5)) as u8).min(2 * zero - 1))
}

/// Codes from 0 for the least value to `top` for the greatest. Writes `d` and `m`.
fn counted_up(values: &Block, top: u8, header: &mut [u8]) -> Codes {
    let least = values.iter().fold(f32::MAX, |least, &value| if value < least { value } else { least });
    let most = values.iter().fold(f32::MIN, |most, &value| if value > most { value } else { most });
    let d = if values.iter().all(|value| value.is_finite()) { (most - least) / f32::from(top) } else { f32::NAN };
    header[..2].copy_from_slice(&narrow(d).to_le_bytes());
    header[2..].copy_from_slice(&narrow(least).to_le_bytes());
    values.map(|value| (((value - least) * inverse(d) + 0.5) as u8).min(top))
}

/// The low four bits of codes 0..16 go to the low nibbles, and those of 16..32 to the high ones.
fn put_nibbles(codes: &Codes, out: &mut [u8]) {
    for ((byte, low), high) in out.iter_mut().zip(&codes[..16]).zip(&codes[16..]) {
        *byte = low & 15 | high << 4;
    }
}

fn put_five_bits(codes: &Codes, out: &mut [u8]) {
    let high = codes.iter().rev().fold(0, |bits, code| bits << 1 | u32::from(code >> 4));
    out[..4].copy_from_slice(&high.to_le_bytes());
    put_nibbles(codes, &mut out[4..]);
}
