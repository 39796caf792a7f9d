//! Blocks whose best bytes are known.

use kernel_formats::tables::{FP4_VALUES, IQ4_VALUES};
use kernel_testkit::Rng;

use super::data::{self, ROW_LEN};
use super::{encode, plain, relative_error, round_trip};
use crate::{Format, Loss, Serial};

#[test]
fn a_ramp_in_q4_0_has_the_bytes_of_the_layout() {
    let values: Vec<f32> = (-8..8).chain((-8..8).rev()).map(|level| level as f32 * 0.5).collect();
    let mut expected = vec![0x00, 0x38];
    expected.extend((0..16).map(|code| code | (15 - code) << 4));
    assert_eq!(encode(&plain(Format::Q4_0, 32), &values), expected);
}

#[test]
fn dense_formats_round_to_nearest_even() {
    let values = [1.0, -2.5, 1.0 + 3.0 / 2048.0];
    assert_eq!(encode(&plain(Format::F32, 3), &values), values.map(f32::to_le_bytes).as_flattened());
    assert_eq!(encode(&plain(Format::F16, 3), &values), [0x00, 0x3c, 0x00, 0xc1, 0x02, 0x3c]);
    assert_eq!(encode(&plain(Format::BF16, 3), &values), [0x80, 0x3f, 0x20, 0xc0, 0x80, 0x3f]);
}

/// As in a model that was trained for the format, or decoded from it.
#[test]
fn values_that_lie_on_a_formats_levels_come_back_exactly() {
    let range = |least: i8, most: i8| (least..=most).collect::<Vec<_>>();
    let formats = [
        (Format::Q1_0, vec![-1, 1]),
        (Format::TQ1_0, range(-1, 1)),
        (Format::TQ2_0, range(-1, 1)),
        (Format::Q2_0, range(-1, 2)),
        (Format::Q4_0, range(-8, 7)),
        (Format::Q4_0, range(-7, 7)),
        (Format::Q4_1, range(-3, 12)),
        (Format::Q5_0, range(-16, 15)),
        (Format::Q5_1, range(-20, 11)),
        (Format::Q8_0, range(-127, 127)),
        (Format::IQ4_NL, IQ4_VALUES.to_vec()),
        (Format::MXFP4, FP4_VALUES.to_vec()),
        (Format::NVFP4, FP4_VALUES.to_vec()),
    ];
    let mut rng = Rng::new(1);
    for (format, mut levels) in formats {
        levels.sort_unstable();
        let step = if format == Format::MXFP4 { 2f32.powi(-90) } else { 11.0 / 1024.0 };
        // Each group has both ends.
        let level = |at| levels[[0, levels.len() - 1, rng.below(levels.len())][usize::min(at % 16, 2)]];
        let values: Vec<f32> = (0..2 * ROW_LEN).map(level).map(|level| f32::from(level) * step).collect();
        assert_eq!(round_trip(&plain(format, ROW_LEN), &values), values, "{format}");
    }
}

#[test]
fn the_loss_is_that_of_the_decoded_values() {
    let values = data::weights(5 * ROW_LEN, 2);
    for format in [Format::BF16, Format::Q5_0, Format::Q2_K] {
        let (quantizer, mut loss) = (plain(format, ROW_LEN), Loss::default());
        for rows in values.chunks(3 * ROW_LEN) {
            loss += quantizer.encode(rows, &mut vec![0; format.row_bytes(rows.len()).unwrap()], &Serial).unwrap();
        }
        let decoded = round_trip(&quantizer, &values);
        assert!((loss.relative_error() / relative_error(&values, &decoded) - 1.0).abs() < 1e-6, "{format}");
    }
    assert_eq!(Loss::default().relative_error(), 0.0);
}
