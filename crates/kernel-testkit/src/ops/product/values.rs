//! The distinct rows that a case's operands are made of.
//!
//! An operand repeats a few rows in random order. The expected outputs then cost the same at any size, while a kernel
//! that mixes up rows or columns still gets most of them wrong.

use kernel_api::Format;
use kernel_measure::steps::{EXTREME_F16, Steps};
use kernel_measure::{Rng, activations, weights};

/// Bytes that give the largest and smallest codes and scales, in one format or another.
const FILLS: [u8; 6] = [0x00, 0xff, 0x80, 0x7f, 0x77, 0x88];
/// Large blocks keep their integer scales within this many bytes of an end.
const EDGE: usize = 18;

/// Both zeros, the ends of the subnormals and of the normal values, and both NaNs.
const EXTREME_F8: [u8; 9] = [0x00, 0x80, 0x01, 0x87, 0x08, 0x7e, 0xfe, 0x7f, 0xff];

/// 2⁻¹¹⁹: the smallest span that is not rounded to zeros.
const SMALLEST_SPAN: f32 = f32::from_bits(8 << 23);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Values {
    Typical,
    /// Codes and integer scales at their limits, against activations that all round to ±127.
    ExtremeCodes {
        first: usize,
    },
    /// Float steps, or dense values, that are zero, subnormal, huge or not finite.
    ExtremeScales,
    /// Rows of activations with one special span each, from the `first` kind on.
    SpecialActivations {
        first: usize,
    },
}

impl Values {
    pub(super) const SPECIAL_ROWS: usize = 11;

    /// Up to `most` rows of activations.
    pub(super) fn activations(self, format: Format, most: usize, k: usize, rng: &mut Rng) -> Vec<Vec<u8>> {
        let count = most.min(if self == Self::Typical { 7 } else { Self::SPECIAL_ROWS });
        let rows = (0..count).map(|row| {
            let mut x = activations(k, rng.next_u64());
            match self {
                Self::ExtremeCodes { first } => saturate(&mut x, first + row),
                Self::SpecialActivations { first } => make_special(&mut x, first + row, rng),
                Self::Typical | Self::ExtremeScales => {}
            }
            let mut bytes = vec![0; format.row_bytes(k).expect("k is whole blocks")];
            if format.encode(&x, &mut bytes).is_ok() { bytes } else { weights(format, 1, k, rng.next_u64()) }
        });
        rows.collect()
    }

    /// Up to `most` rows of weights.
    pub(super) fn weights(self, format: Format, most: usize, k: usize, rng: &mut Rng) -> Vec<Vec<u8>> {
        let (count, size) = (most.min(if self == Self::Typical { 11 } else { 37 }), format.block_bytes());
        let rows = (0..count).map(|row| {
            let mut bytes = weights(format, 1, k, rng.next_u64());
            let chosen = rng.below(bytes.len() / size) * size;
            match (self, Steps::of(format)) {
                (Self::ExtremeCodes { .. }, Some(steps)) if row < FILLS.len().pow(2) => {
                    for block in bytes.chunks_exact_mut(size) {
                        block.fill(FILLS[row / FILLS.len()]);
                        let middle = if size > 3 * EDGE { EDGE..size - EDGE } else { size / 4..size };
                        block[middle].fill(FILLS[row % FILLS.len()]);
                        steps.set_typical(block, rng);
                    }
                }
                (Self::ExtremeScales, Some(steps)) => {
                    // Alone in its row, a tiny step is not lost in the sum of the others.
                    bytes.chunks_exact_mut(size).for_each(|block| steps.set_extreme(block, row));
                }
                (Self::ExtremeScales, None) if format.is_dense() && row < EXTREME_F16.len() => {
                    bytes.chunks_exact_mut(size).for_each(|value| set_extreme(value, row));
                }
                (Self::ExtremeScales, None) if format.is_dense() => set_extreme(&mut bytes[chosen..][..size], row),
                // Files fill this format's whole range, and keep the scale apart.
                (Self::Typical, None) if format == Format::F8_E4M3 => {
                    bytes.fill_with(|| (rng.below(0x7f) | rng.below(2) << 7) as u8);
                }
                _ => {}
            }
            bytes
        });
        rows.collect()
    }
}

/// Makes a dense value zero, subnormal, huge or a NaN. An extreme f16's bits are that at the top of any wider format.
fn set_extreme(value: &mut [u8], index: usize) {
    if let [code] = value {
        return *code = EXTREME_F8[index % EXTREME_F8.len()];
    }
    let bits = if index % 9 == 8 { 0x7f80 } else { EXTREME_F16[index % 9] };
    value.fill(0);
    *value.last_chunk_mut().expect("the other dense formats have two bytes at least") = bits.to_le_bytes();
}

fn saturate(x: &mut [f32], pattern: usize) {
    for (index, x) in x.iter_mut().enumerate() {
        *x = match pattern {
            0 => 3.0,
            1 => -3.0,
            2 => [3.0, 3.0, -3.0, -3.0][index % 4],
            _ => 3.0f32.copysign(*x),
        };
    }
}

fn make_special(x: &mut [f32], kind: usize, rng: &mut Rng) {
    let at = rng.below(x.len());
    let mut scale_to = |max: f32| {
        x.iter_mut().for_each(|x| *x = (*x / 3.0).clamp(-1.0, 1.0) * max);
        x.iter_mut().step_by(32).for_each(|x| *x = max);
    };
    match kind % Values::SPECIAL_ROWS {
        0 => x[at] = -f32::NAN,
        1 => x[at] = f32::INFINITY,
        2 => x.fill(-0.0),
        3 => scale_to(SMALLEST_SPAN),
        4 => scale_to(SMALLEST_SPAN.next_down()),
        5 => scale_to(1e30),
        6 => x[at] = f32::MIN,
        7 => x.iter_mut().take(256).for_each(|x| *x = 0.0),
        8 => x[at] = 1e4,
        9 => {
            // With a largest value of 127, every other one lies halfway between two codes.
            x.iter_mut().for_each(|x| *x = (*x * 30.0).floor() + 0.5);
            x.iter_mut().step_by(32).for_each(|x| *x = -127.0);
        }
        _ => {}
    }
}
