//! How near the searches come to the values, beside ggml's and beside a search of every step.

use kernel_api::f16;
use kernel_native::{Native, tools};

use super::data::{self, ROW_LEN};
use super::{plain, quantised, round_trip, squared_error};
use crate::{Format, Quantizer};

/// The squared error of ggml 0.26 on [`layer`], without importance and with it.
const GGML: [(Format, [f64; 2]); 25] = [
    (Format::Q4_0, [2.1366e-1, 1.4040e-1]),
    (Format::Q4_1, [1.6254e-1, 8.7920e-2]),
    (Format::Q5_0, [5.1999e-2, 3.4231e-2]),
    (Format::Q5_1, [3.6947e-2, 2.0745e-2]),
    (Format::Q8_0, [8.4056e-4, 6.4084e-4]),
    (Format::Q2_K, [2.2021e0, 1.1878e0]),
    (Format::Q3_K, [5.9174e-1, 3.9158e-1]),
    (Format::Q4_K, [1.3202e-1, 9.1772e-2]),
    (Format::Q5_K, [3.4045e-2, 2.3057e-2]),
    (Format::Q6_K, [8.4852e-3, 5.7019e-3]),
    (Format::IQ2_XXS, [2.8343e0, 1.9548e0]),
    (Format::IQ2_XS, [2.2508e0, 1.5836e0]),
    (Format::IQ3_XXS, [1.0969e0, 5.5198e-1]),
    (Format::IQ1_S, [6.1361e0, 4.3069e0]),
    (Format::IQ4_NL, [1.4690e-1, 1.0442e-1]),
    (Format::IQ3_S, [6.9792e-1, 3.3056e-1]),
    (Format::IQ2_S, [1.9169e0, 1.2044e0]),
    (Format::IQ4_XS, [1.4980e-1, 1.0640e-1]),
    (Format::IQ1_M, [8.6312e0, 3.5446e0]),
    (Format::TQ1_0, [1.7338e1, 1.3758e1]),
    (Format::TQ2_0, [1.7338e1, 1.3758e1]),
    (Format::MXFP4, [3.1855e-1, 2.3279e-1]),
    (Format::NVFP4, [2.0672e-1, 1.5761e-1]),
    (Format::Q1_0, [9.3533e0, 7.0348e0]),
    (Format::Q2_0, [1.3676e1, 1.0650e1]),
];

/// Rows, and the importance of their columns.
fn layer() -> (Vec<f32>, Vec<f32>) {
    (data::weights(8 * ROW_LEN, 11), data::importance(ROW_LEN, 12))
}

fn recorded(format: Format) -> [f64; 2] {
    GGML.iter().find(|(each, _)| *each == format).unwrap_or_else(|| panic!("{format} has no record")).1
}

#[test]
fn no_format_has_more_error_than_by_ggml() {
    let (values, importance) = layer();
    for format in quantised() {
        let weighted = Quantizer::new(format, ROW_LEN, Some(&importance)).unwrap();
        let cases = [(plain(format, ROW_LEN), &[1.0][..]), (weighted, &importance)];
        for ((quantizer, importance), theirs) in cases.into_iter().zip(recorded(format)) {
            let ratio = squared_error(&values, &round_trip(&quantizer, &values), importance) / theirs;
            assert!(ratio <= 1.001, "{format}: {ratio} of ggml's error, with {} weights", importance.len());
        }
    }
}

/// Its searches round differently from one CPU to the next.
#[test]
#[ignore = "needs ggml 0.26: set KERNELS_GGML to what `cargo xtask ggml` prints"]
fn ggml_has_the_recorded_errors() {
    let (ggml, (values, importance)) = (Native::load().unwrap(), layer());
    let error = |format, bytes: Vec<u8>, importance: &[f32]| {
        squared_error(&values, &tools::decode(&ggml, format, &bytes).unwrap(), importance)
    };
    let measure = |format| {
        let plain = error(format, tools::quantize(&ggml, format, &values).unwrap(), &[1.0]);
        let weighted =
            error(format, tools::quantize_weighted(&ggml, format, &values, &importance).unwrap(), &importance);
        println!("(Format::{format}, [{plain:.4e}, {weighted:.4e}]),");
        (format, [plain, weighted])
    };
    for (format, errors) in quantised().map(measure).collect::<Vec<_>>() {
        assert!(errors.iter().zip(recorded(format)).all(|(now, then)| (now / then - 1.0).abs() < 0.01), "{format}");
    }
}

#[test]
fn a_sweep_comes_within_a_hundredth_of_the_best_of_all_steps() {
    let (values, importance) = (data::weights(ROW_LEN, 13), data::importance(ROW_LEN, 14));
    let steps = (f16::from_f32_const(0.004).to_bits()..f16::from_f32_const(0.25).to_bits())
        .map(|bits| f16::from_bits(bits).to_f32_const());
    let least = |(values, importance): (&[f32], &[f32])| {
        let error = |step: f32| {
            let decoded: Vec<f32> = values.iter().map(|value| (value / step).round().clamp(-8.0, 7.0) * step).collect();
            squared_error(values, &decoded, importance)
        };
        steps.clone().step_by(4).flat_map(|step| [step, -step]).map(error).fold(f64::INFINITY, f64::min)
    };
    let least: f64 = values.chunks(32).zip(importance.chunks(32)).map(least).sum();
    let decoded = round_trip(&Quantizer::new(Format::Q4_0, ROW_LEN, Some(&importance)).unwrap(), &values);
    let ratio = squared_error(&values, &decoded, &importance) / least;
    assert!((0.99..1.01).contains(&ratio), "{ratio}");
}
