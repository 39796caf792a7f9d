//! Input that cannot be quantised.

use super::same_bytes::Backwards;
use super::{plain, quantised};
use crate::{Error, Format, Loss, Quantizer, Serial};

fn refusal(format: Format, row_len: usize, values: &[f32]) -> Error {
    let mut out = vec![0; format.row_bytes(values.len()).unwrap()];
    plain(format, row_len).encode(values, &mut out, &Backwards(3)).unwrap_err()
}

#[test]
fn a_nan_or_an_infinity_is_refused_with_its_place() {
    for &format in Format::ALL.iter() {
        for value in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
            let mut values = [0.5; 1024];
            values[512 + 7] = value;
            let message = format!("row 1, column 7 is {value}: only finite values can be quantised");
            assert_eq!(refusal(format, 512, &values).to_string(), message, "{format}");
        }
    }
}

#[test]
fn the_first_bad_value_is_named_whichever_thread_finds_it() {
    let mut values = vec![0.5; 100 * 576];
    (values[60 * 576 + 3], values[60 * 576 + 4], values[99 * 576]) = (1e9, f32::NAN, f32::NAN);
    let limit = 127.0 * 65504.0;
    let expected = Error::OutOfRange { format: Format::Q8_0, row: 60, column: 3, value: 1e9, limit };
    assert_eq!(refusal(Format::Q8_0, 576, &values), expected);
}

#[test]
fn a_value_just_beyond_the_range_is_refused() {
    let ends = [
        (Format::F16, 65520_f32.next_down()),
        (Format::F8_E4M3, 464.0),
        (Format::Q4_0, 8.0 * 65504.0),
        (Format::Q4_1, -65504.0),
        (Format::Q4_K, -63.0 * 65504.0),
        (Format::TQ2_0, -65504.0),
        (Format::NVFP4, 6.0 * 448.0),
    ];
    for (format, limit) in ends {
        let value = f32::from_bits(limit.to_bits() + 1);
        assert_eq!(refusal(format, 256, &[value; 256]), Error::OutOfRange { format, row: 0, column: 0, value, limit });
    }
}

#[test]
fn three_formats_need_importance() {
    let missing =
        |&format: &Format| Quantizer::new(format, 256, None).err() == Some(Error::ImportanceMissing { format });
    assert_eq!(quantised().filter(missing).collect::<Vec<_>>(), [Format::IQ2_XXS, Format::IQ2_XS, Format::IQ1_S]);
}

#[test]
fn importance_must_be_one_finite_weight_for_each_column() {
    let refusal = |importance: &[f32]| Quantizer::new(Format::Q4_0, 32, Some(importance)).unwrap_err();
    assert_eq!(refusal(&[1.0; 64]), Error::ImportanceLength { len: 64, row_len: 32 });
    assert_eq!(refusal(&[]), Error::ImportanceLength { len: 0, row_len: 32 });
    for value in [-1.0, f32::NAN, f32::INFINITY] {
        let mut importance = [1.0; 32];
        importance[9] = value;
        assert!(matches!(refusal(&importance), Error::ImportanceValue { column: 9, .. }), "{value}");
    }
}

#[test]
fn lengths_that_do_not_fit_leave_the_output_untouched() {
    let format = Format::Q4_K;
    assert_eq!(Quantizer::new(format, 576, None).unwrap_err(), Error::PartialBlock { format, row_len: 576 });
    let (quantizer, mut out) = (plain(format, 512), [7; 144]);
    let mut refusal = |values: &[f32]| quantizer.encode(values, &mut out, &Serial).unwrap_err();
    assert_eq!(refusal(&[1.0; 256]), Error::PartialRow { values: 256, row_len: 512 });
    assert_eq!(refusal(&[1.0; 512]), Error::OutputLength { format, bytes: 144, expected: 288 });
    assert_eq!(out, [7; 144]);
}

#[test]
fn no_rows_and_empty_rows_are_no_work() {
    for row_len in [0, 256] {
        assert_eq!(plain(Format::IQ1_S, row_len).encode(&[], &mut [], &Serial), Ok(Loss::default()));
    }
    assert_eq!(refusal(Format::Q4_0, 0, &[1.0; 32]), Error::PartialRow { values: 32, row_len: 0 });
}
