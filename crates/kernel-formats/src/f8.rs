//! F8_E4M3: a sign, four bits of exponent with a bias of 7, and three of fraction.
//!
//! It has subnormals and no infinity. The largest magnitude is 448, and the one code above that is a NaN.

const SIGN: u8 = 0x80;
const NAN: u8 = 0x7f;
const LARGEST: f32 = 448.0;
const LEAST_NORMAL: f32 = 1.0 / 64.0;
const LEAST_SUBNORMAL: f32 = 1.0 / 512.0;

/// The bits of an f32's fraction that this format lacks.
const DROPPED_BITS: u32 = 20;
/// What turns a normal code's exponent field into an f32's.
const BIAS_DIFFERENCE: u32 = (127 - 7) << 3;

const fn value_of(code: u8) -> f32 {
    let magnitude = match code & !SIGN {
        NAN => return f32::NAN,
        subnormal @ ..8 => subnormal as f32 * LEAST_SUBNORMAL,
        normal => f32::from_bits((normal as u32 + BIAS_DIFFERENCE) << DROPPED_BITS),
    };
    if code & SIGN == 0 { magnitude } else { -magnitude }
}

/// The nearest value, or the even code of two. As in ggml, whatever lies past the largest becomes that, even an infinity.
fn code_of(value: f32) -> u8 {
    /// Neighbouring f32 of this size are one subnormal apart, so adding it rounds to a whole number of them.
    const ROUNDER: f32 = LEAST_SUBNORMAL * (1 << 23) as f32;
    let magnitude = value.abs().min(LARGEST);
    let code = if magnitude < LEAST_NORMAL {
        (magnitude + ROUNDER).to_bits() - ROUNDER.to_bits()
    } else {
        let (bits, under_half) = (magnitude.to_bits(), (1 << (DROPPED_BITS - 1)) - 1);
        ((bits + under_half + (bits >> DROPPED_BITS & 1)) >> DROPPED_BITS) - BIAS_DIFFERENCE
    };
    if value.is_nan() { NAN } else { code as u8 | if value.is_sign_negative() { SIGN } else { 0 } }
}

pub(crate) fn decode(codes: &[u8], out: &mut [f32]) {
    static VALUES: [f32; 256] = {
        let (mut values, mut code) = ([0.0; 256], 0);
        while code < values.len() {
            values[code] = value_of(code as u8);
            code += 1;
        }
        values
    };
    for (value, &code) in out.iter_mut().zip(codes) {
        *value = VALUES[usize::from(code)];
    }
}

pub(crate) fn encode(values: &[f32], out: &mut [u8]) {
    for (code, &value) in out.iter_mut().zip(values) {
        *code = code_of(value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ends_of_the_range_are_those_of_the_ocp_specification() {
        let codes = [0x01, 0x07, 0x08, 0x38, 0x7e, 0xfe];
        assert_eq!(codes.map(value_of), [0.001953125, 0.013671875, 0.015625, 1.0, 448.0, -448.0]);
        assert_eq!([0x00, 0x80].map(|code| value_of(code).to_bits()), [0, 1 << 31]);
        assert!(value_of(0x7f).is_nan() && value_of(0xff).is_nan());
    }

    #[test]
    fn every_value_rounds_to_the_nearest_code_and_a_tie_to_the_even_one() {
        for low in 0..0x7e {
            let (high, tie) = (low + 1, value_of(low).midpoint(value_of(low + 1)));
            let values = [value_of(low), tie.next_down(), tie, tie.next_up(), value_of(high)];
            let expected = [low, low, high & !1, high, high];
            assert_eq!(values.map(code_of), expected);
            assert_eq!(values.map(|value| code_of(-value)), expected.map(|code| code | SIGN));
        }
    }

    #[test]
    fn overflow_saturates_and_a_nan_stays_one() {
        let values = [464.1, f32::MAX, f32::INFINITY, f32::NEG_INFINITY, f32::NAN, -f32::NAN];
        assert_eq!(values.map(code_of), [0x7e, 0x7e, 0x7e, 0xfe, 0x7f, 0x7f]);
    }
}
