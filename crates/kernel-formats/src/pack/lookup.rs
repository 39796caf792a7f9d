//! Formats whose 4-bit codes index a table of 16 values.

use crate::tables::{FP4_VALUES, IQ4_VALUES};

use super::{planes, put_f16};
use crate::block::BlockParts;

/// The first code of each level, indexed by the level's byte.
type Codes = [i8; 256];

const IQ4_CODES: Codes = invert(IQ4_VALUES);
const FP4_CODES: Codes = invert(FP4_VALUES);

#[inline]
pub(crate) fn iq4_nl(block: &BlockParts, out: &mut [u8]) {
    put_f16(block.d[0], out);
    look_up::<16>(block, &IQ4_CODES, &mut out[2..18]);
}

pub(crate) fn iq4_xs(block: &BlockParts, out: &mut [u8]) {
    put_f16(block.d[0], out);
    planes::<2, 1>(&block.scales, &mut out[2..4], |scale| (scale + 32) >> 4);
    planes::<4, 1>(&block.scales, &mut out[4..8], |scale| scale + 32);
    look_up::<16>(block, &IQ4_CODES, &mut out[8..136]);
}

/// The step is 2^(byte − 128), which f64 holds as a normal number. A step of 0 has only levels of 0.
pub(crate) fn mxfp4(block: &BlockParts, out: &mut [u8]) {
    out[0] = (f64::from(block.d[0]).to_bits() >> 52).saturating_sub(1023 - 128) as u8;
    look_up::<16>(block, &FP4_CODES, &mut out[1..17]);
}

pub(crate) fn nvfp4(block: &BlockParts, out: &mut [u8]) {
    for (byte, step) in out.iter_mut().zip(block.d) {
        *byte = unsigned_e4m3(2.0 * step);
    }
    look_up::<8>(block, &FP4_CODES, &mut out[4..36]);
}

/// For a value that E4M3 holds exactly.
fn unsigned_e4m3(value: f32) -> u8 {
    if value < 1.0 / 64.0 { (value * 512.0) as u8 } else { ((value.to_bits() >> 20) - ((127 - 7) << 3)) as u8 }
}

const fn invert(levels: [i8; 16]) -> Codes {
    let (mut codes, mut code) = ([0; 256], 16);
    while code > 0 {
        code -= 1;
        codes[levels[code].cast_unsigned() as usize] = code as i8;
    }
    codes
}

#[inline(always)]
fn look_up<const WIDTH: usize>(block: &BlockParts, codes: &Codes, out: &mut [u8]) {
    planes::<4, WIDTH>(&block.levels, out, |level| codes[usize::from(level.cast_unsigned())]);
}
