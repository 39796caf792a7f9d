use candle_core::quantized::GgmlDType::{self, *};
use candle_core::{DType, Module, Tensor};
use kernel_candle::{Format, Precision, QMatMul, dequantize, dispatcher, with_dispatcher};

use crate::support::*;

const SERVED: [GgmlDType; 13] = [F32, F16, BF16, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2K, Q3K, Q4K, Q5K, Q6K];

#[test]
fn each_of_candles_formats_gives_the_product_of_the_values_that_candle_decodes() {
    let (exact, x) = (dispatcher().unwrap().with_precision(Precision::Exact), normal(&[3, 256], 1));
    for dtype in SERVED {
        let weights = quantized(dtype, &[5, 256], 2);
        let expected = product(&x, &weights.dequantize(CPU).unwrap());
        let forward = || QMatMul::from_arc(weights.clone()).unwrap().forward(&x).unwrap();
        let (y, log) = traced(forward);
        assert!(!log.contains("Fallback"), "{dtype:?}: {log}");
        assert_close(&y, &expected, 0.02);
        assert_close(&with_dispatcher(&exact, forward), &expected, 1e-5);
    }
}

#[test]
fn formats_that_candle_cannot_load_have_the_formulas_bits_prepared_or_in_place() {
    let x = normal(&[2, 256], 1);
    for format in [Format::IQ4_NL, Format::IQ2_XS, Format::MXFP4, Format::TQ1_0] {
        let (weights, rows) = (seeded(format, 19, 256), x.flatten_all().unwrap().to_vec1().unwrap());
        let sums = kernel_testkit::formula(&rows, &weights.view(), dispatcher().unwrap().precision(), true).unwrap();
        let expected = Tensor::from_vec(sums, (2, 19), CPU).unwrap();
        assert_close(&expected, &product(&x, &dequantize(&weights).unwrap()), 0.02);
        for layer in [QMatMul::from_weights(&weights).unwrap(), QMatMul::from_weights_in_place(&weights)] {
            assert_same(&layer.forward(&x).unwrap(), &expected);
        }
    }
}

#[test]
fn any_layout_rank_and_type_gives_the_rounded_result_of_each_row_alone() -> candle_core::Result<()> {
    let layer = layer(Q4_0, &[7, 32], 1);
    for dtype in FLOATS {
        let of = |shape: &[usize]| normal(shape, 2).to_dtype(dtype).unwrap();
        for x in [
            of(&[32]),
            of(&[32, 3]).t()?,
            of(&[5, 40]).narrow(0, 1, 3)?.narrow(1, 3, 32)?,
            of(&[2, 3, 32]).transpose(0, 1)?,
            of(&[1, 2, 32]).broadcast_as((3, 2, 32))?,
            of(&[2, 1]).broadcast_as((2, 32))?,
            of(&[2, 32, 2, 3]).permute((3, 0, 2, 1))?,
            of(&[2, 1, 1, 2, 1, 1, 1, 2, 32]).transpose(0, 7)?,
        ] {
            let rows = x.to_dtype(DType::F32)?.force_contiguous()?.reshape(((), 32))?;
            let rows = (0..rows.dim(0)?).map(|row| layer.forward(&rows.narrow(0, row, 1).unwrap()).unwrap());
            let shape = [&x.dims()[..x.rank() - 1], &[7]].concat();
            let expected = Tensor::cat(&Vec::from_iter(rows), 0)?.reshape(shape)?.to_dtype(dtype)?;
            assert_same(&x.apply(&layer)?, &expected);
        }
    }
    Ok(())
}

#[test]
fn no_rows_give_no_rows() {
    let x = normal(&[2, 3, 32], 1).narrow(0, 2, 0).unwrap().narrow(1, 3, 0).unwrap();
    assert_eq!(layer(Q8_0, &[7, 32], 2).forward(&x).unwrap().dims(), [0, 0, 7]);
}

#[test]
fn a_bias_is_added_before_the_result_is_rounded_and_replaces_an_earlier_one() -> candle_core::Result<()> {
    let (plain, bias) = (layer(Q8_0, &[7, 32], 1), normal(&[7, 2], 2).to_dtype(DType::F16)?.t()?.get(1)?);
    let biased = plain.clone().with_bias(&normal(&[7], 3))?.with_bias(&bias)?;
    for dtype in FLOATS {
        let x = normal(&[2, 3, 32], 4).to_dtype(dtype)?;
        let sums = plain.forward(&x.to_dtype(DType::F32)?)?.broadcast_add(&bias.to_dtype(DType::F32)?)?;
        assert_same(&biased.forward(&x)?, &sums.to_dtype(dtype)?);
    }
    Ok(())
}

#[test]
fn shared_activations_give_the_bits_of_separate_products_whoever_serves_each() -> candle_core::Result<()> {
    let (q, k) = (layer(Q4K, &[9, 256], 1).with_bias(&normal(&[9], 2))?, layer(Q5_0, &[3, 256], 3));
    let exact = with_dispatcher(&dispatcher()?.with_precision(Precision::Exact), || layer(Q6K, &[4, 256], 4));
    for v in [layer(F16, &[4, 256], 4), exact, layer(Q8K, &[4, 256], 4)] {
        for x in [normal(&[256], 5), normal(&[256, 2, 3], 6).permute((1, 2, 0))?.to_dtype(DType::BF16)?] {
            for (y, layer) in QMatMul::forward_shared([&q, &k, &v], &x)?.iter().zip([&q, &k, &v]) {
                assert_same(y, &layer.forward(&x)?);
            }
        }
    }
    Ok(())
}

#[test]
fn the_rest_of_candles_methods_give_its_results() -> candle_core::Result<()> {
    let (weights, x) = (quantized(Q4_1, &[5, 64], 1), normal(&[3, 64], 2));
    let (ours, theirs) = (QMatMul::QTensor(weights.clone()), candle_core::quantized::QMatMul::QTensor(weights.clone()));
    assert_same(&ours.forward(&x)?, &QMatMul::from_arc(weights)?.forward(&x)?);
    assert_same(&ours.dequantize_f16()?, &theirs.dequantize_f16()?);
    assert_same(&ours.forward_via_f16(&x)?, &theirs.forward_via_f16(&x)?);
    let bias = normal(&[5], 3);
    assert_same(&ours.with_bias(&bias)?.forward_via_f16(&x)?, &theirs.forward_via_f16(&x)?.broadcast_add(&bias)?);
    Ok(())
}

#[test]
fn bad_operands_are_errors_that_keep_the_kernels_message() {
    let up = QMatMul::from_weights(&seeded(Format::Q8_0, 5, 32).named("up")).unwrap();
    assert_refused(up.forward(&normal(&[2, 33], 1)), "up has rows of 32 values, but the activations have 33");
    assert_refused(up.forward(&normal(&[2, 32], 1).to_dtype(DType::F64).unwrap()), "f32, f16 or bf16, not f64");
    assert_refused(up.forward(&normal(&[], 1)), "scalar");
    assert_refused(up.with_bias(&normal(&[1, 5], 1)), "weights [5, 32] need a bias [5], not [1, 5]");
    for shape in [&[32][..], &[2, 5, 32]] {
        assert_refused(layer(Q8_0, shape, 1).forward(&normal(&[2, 32], 2)), &format!("with weights {shape:?}"));
    }
}
