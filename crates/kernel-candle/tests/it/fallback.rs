//! What is left to candle.

use std::process::Command;

use candle_core::quantized::GgmlDType::*;
use candle_core::quantized::QMatMul as Theirs;
use candle_core::{DType, Module, Result, Var};
use kernel_candle::QMatMul;

use crate::support::*;

#[test]
fn q8_1_and_q8k_have_candles_bits_in_any_layout_and_are_traced() -> Result<()> {
    let (x, bias) = (normal(&[256, 3], 1).t()?, normal(&[4], 2));
    for dtype in [Q8_1, Q8K] {
        let weights = quantized(dtype, &[4, 256], 3);
        let expected = Theirs::from_arc(weights.clone())?.forward(&x.contiguous()?)?;
        for build in [|weights| QMatMul::from_arc(weights).unwrap(), QMatMul::QTensor] {
            let (layer, log) = traced(|| build(weights.clone()));
            assert!(log.contains("CandleFallback") && log.contains(&format!("the weights are {dtype:?}")), "{log}");
            assert_same(&layer.forward(&x)?, &expected);
            assert_same(&layer.with_bias(&bias)?.forward(&x)?, &expected.broadcast_add(&bias)?);
        }
    }
    Ok(())
}

#[test]
fn tensors_as_weights_have_candles_bits() -> Result<()> {
    let (x, w) = (normal(&[3, 8], 1), normal(&[4, 8], 2));
    let half = w.to_dtype(DType::F16)?;
    assert_same(&QMatMul::Tensor(w.clone()).forward(&x)?, &Theirs::Tensor(w).forward(&x)?);
    assert_same(&QMatMul::TensorF16(half.clone()).forward(&x)?, &Theirs::TensorF16(half).forward(&x)?);
    Ok(())
}

#[test]
fn a_gradient_passes_through_dense_weights_as_in_candle() -> Result<()> {
    let (x, weights) = (Var::from_tensor(&normal(&[1, 8], 1))?, quantized(F16, &[4, 8], 2));
    let layer = QMatMul::from_arc(weights.clone())?;
    let (y, log) = traced(|| layer.forward(&x));
    assert!(log.contains("track a gradient"), "{log}");
    assert_close(y?.sum_all()?.backward()?.get(&x).unwrap(), &weights.dequantize(CPU)?.sum_keepdim(0)?, 1e-6);
    Ok(())
}

/// candle reads the variables once, so the test runs itself again with each.
#[test]
fn candles_variables_that_dequantise_all_weights_still_do() -> Result<()> {
    const VARIABLES: [&str; 2] = ["CANDLE_DEQUANTIZE_ALL", "CANDLE_DEQUANTIZE_ALL_F16"];
    if VARIABLES.iter().all(|name| std::env::var_os(name).is_none()) {
        for name in VARIABLES {
            let mut again = Command::new(std::env::current_exe()?);
            let output = again.arg("candles_variables_that_dequantise").env(name, "1").output()?;
            assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{name}: {output:?}");
        }
        return Ok(());
    }
    let (x, weights) = (normal(&[3, 32], 1), quantized(Q4_0, &[4, 32], 2));
    let (layer, log) = traced(|| QMatMul::from_arc(weights.clone()));
    assert!(log.contains("asks candle to dequantise"), "{log}");
    assert_same(&layer?.forward(&x)?, &Theirs::from_arc(weights)?.forward(&x)?);
    Ok(())
}
