//! Where each built-in quantised format keeps its floats. Any bytes are valid in the rest of a block.

use kernel_api::{Format, f16};

use crate::rng::Rng;

/// Zeros, the ends of the subnormals, the largest numbers, an infinity and a NaN.
pub const EXTREME_F16: [u16; 8] = [0x0000, 0x8000, 0x0001, 0x83ff, 0x7bff, 0xfbff, 0x7c00, 0x7e00];
/// The bytes at which E8M0 and E4M3 change their behaviour.
const EXTREME_BYTES: [u8; 8] = [0x00, 0x01, 0x02, 0x7e, 0x7f, 0x80, 0xfe, 0xff];

#[derive(Clone, Copy, Debug)]
enum Field {
    /// An f16 at this offset.
    Half(usize),
    /// An f16 at this offset, then the step of the minimums, whose ratio to it centres the values on zero.
    Pair(usize, f32),
    /// An f16 in the top nibbles of the last four 16-bit words.
    Nibbles,
    /// One E8M0 byte.
    Exponent,
    /// Four E4M3 bytes.
    Bytes,
}

/// Where a format keeps its floats, and about the largest integer that a step multiplies. A format that is not listed
/// starts with an f16, and reaches about 256.
const LAYOUTS: &[(Format, Field, f32)] = &[
    (Format::Q4_1, Field::Pair(0, -7.5), 8.0),
    (Format::Q5_1, Field::Pair(0, -15.5), 16.0),
    (Format::Q2_K, Field::Pair(80, 1.5), 45.0),
    (Format::Q4_K, Field::Pair(0, 7.5), 945.0),
    (Format::Q5_K, Field::Pair(0, 15.5), 1953.0),
    (Format::Q3_K, Field::Half(108), 128.0),
    (Format::Q6_K, Field::Half(208), 4096.0),
    (Format::TQ1_0, Field::Half(52), 4.0),
    (Format::TQ2_0, Field::Half(64), 4.0),
    (Format::IQ1_M, Field::Nibbles, 17.0),
    (Format::MXFP4, Field::Exponent, 6.0),
    (Format::NVFP4, Field::Bytes, 6.0),
    (Format::IQ4_XS, Field::Half(0), 4064.0),
    (Format::Q1_0, Field::Half(0), 4.0),
    (Format::Q2_0, Field::Half(0), 4.0),
    (Format::Q4_0, Field::Half(0), 16.0),
    (Format::Q5_0, Field::Half(0), 16.0),
    (Format::IQ1_S, Field::Half(0), 16.0),
];

/// The floats of one format's blocks.
#[derive(Clone, Copy, Debug)]
pub struct Steps {
    field: Field,
    /// A step that gives weights of about the size that trained models have.
    typical: f32,
}

impl Steps {
    pub fn of(format: Format) -> Option<Self> {
        format.integer_form()?;
        let listed = LAYOUTS.iter().find(|layout| layout.0 == format);
        let (_, field, largest_code) = listed.copied().unwrap_or((format, Field::Half(0), 256.0));
        Some(Self { field, typical: f32::max(0.1 / largest_code, f16::MIN_POSITIVE.to_f32_const()) })
    }

    /// Gives a block normal steps of a realistic size.
    pub fn set_typical(self, block: &mut [u8], rng: &mut Rng) {
        let d = self.typical * (1.0 + rng.uniform());
        match self.field {
            Field::Half(_) | Field::Nibbles => {
                self.set_half(block, f16::from_f32_const(d * rng.pick(&[1.0, -1.0])).to_bits())
            }
            Field::Pair(at, ratio) => {
                self.set_half(block, f16::from_f32_const(d).to_bits());
                let dmin = f16::from_f32_const(d * ratio * (0.75 + rng.uniform() / 2.0));
                block[at + 2..at + 4].copy_from_slice(&dmin.to_le_bytes());
            }
            Field::Exponent => block[0] = 119 + rng.below(4) as u8,
            Field::Bytes => block[..4].fill_with(|| 8 + rng.below(12) as u8),
        }
    }

    fn set_half(self, block: &mut [u8], bits: u16) {
        if let Field::Half(at) | Field::Pair(at, _) = self.field {
            return block[at..at + 2].copy_from_slice(&bits.to_le_bytes());
        }
        for (index, byte) in block[49..].iter_mut().step_by(2).enumerate() {
            *byte = *byte & 15 | ((bits >> (4 * index)) as u8) << 4;
        }
    }

    /// Gives a block the `index`-th extreme step. Each run of eight indices moves on to the block's next float.
    pub fn set_extreme(self, block: &mut [u8], index: usize) {
        let (float, half, byte) = (index / 8, EXTREME_F16[index % 8], EXTREME_BYTES[index % 8]);
        match self.field {
            Field::Pair(at, _) if float % 2 == 1 => block[at + 2..at + 4].copy_from_slice(&half.to_le_bytes()),
            Field::Half(_) | Field::Pair(..) | Field::Nibbles => self.set_half(block, half),
            Field::Exponent => block[0] = byte,
            Field::Bytes => block[float % 4] = byte,
        }
    }
}
