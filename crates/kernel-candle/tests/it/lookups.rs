//! Experts and embeddings.

use candle_core::quantized::GgmlDType::*;
use candle_core::quantized::QTensor;
use candle_core::{DType, IndexOp, Module, Result, Tensor};
use kernel_candle::QMatMul;

use crate::support::*;

#[test]
fn each_slot_has_the_product_and_the_bias_of_its_expert() -> Result<()> {
    let (values, bias, ids) = (normal(&[4, 5, 32], 1), normal(&[4, 5], 2), [[3u32, 0], [1, 1], [0, 3]]);
    // candle quantises the whole storage of a view, so it gets a copy.
    let of = |values: &Tensor| QMatMul::from_qtensor(QTensor::quantize(&values.force_contiguous()?, Q5_1)?);
    let (experts, chosen) = (of(&values)?, Tensor::new(&ids, CPU)?);
    let own = normal(&[2, 3, 32], 3).transpose(0, 1)?;
    for x in [own.to_dtype(DType::F16)?, own, normal(&[3, 1, 32], 4), normal(&[3, 32], 5)] {
        let y = experts.indexed_moe_forward(&x, &chosen)?;
        let biased = experts.clone().with_bias(&bias)?.indexed_moe_forward(&x, &chosen.to_dtype(DType::I64)?)?;
        assert_eq!(y.dims(), [3, 2, 5]);
        let x = x.reshape((3, (), 32))?.broadcast_as((3, 2, 32))?;
        for (token, slot) in (0..3).flat_map(|token| [(token, 0), (token, 1)]) {
            let expert = ids[token][slot] as usize;
            let expected = of(&values.get(expert)?)?.forward(&x.i((token, slot))?)?;
            assert_same(&y.i((token, slot))?, &expected);
            assert_same(&biased.i((token, slot))?, &(expected + bias.get(expert)?.to_dtype(x.dtype())?)?);
        }
    }
    Ok(())
}

#[test]
fn experts_refuse_ids_and_activations_that_do_not_suit_them() -> Result<()> {
    let (experts, ids) = (layer(Q8_0, &[4, 5, 32], 1), Tensor::new(&[[0u32, 1]], CPU)?);
    let x = normal(&[1, 32], 2);
    assert_refused(experts.indexed_moe_forward(&x, &Tensor::new(&[[4u32]], CPU)?), "4 is out of range");
    assert_refused(experts.indexed_moe_forward(&x, &ids.get(0)?), "[tokens, experts used], not [2]");
    assert_refused(experts.indexed_moe_forward(&normal(&[2, 32], 2), &ids), "[1, 1 or 2, k], not [2, 32]");
    assert_refused(experts.indexed_moe_forward(&normal(&[1, 3, 32], 2), &ids), "[1, 1 or 2, k], not [1, 3, 32]");
    assert_refused(layer(Q8_0, &[5, 32], 1).indexed_moe_forward(&x, &ids), "with weights [5, 32]");
    assert_refused(layer(Q8K, &[2, 1, 256], 1).indexed_moe_forward(&normal(&[1, 256], 2), &ids), "only quantised ones");
    Ok(())
}

#[test]
fn embeddings_are_the_rows_that_candle_decodes() -> Result<()> {
    let ids = Tensor::new(&[[18u32, 0, 7], [7, 16, 1]], CPU)?.t()?;
    for dtype in [F16, Q8_0, Q4K, Q8K] {
        let weights = quantized(dtype, &[19, 256], 1);
        let expected = weights.dequantize(CPU)?.index_select(&ids.flatten_all()?, 0)?.reshape((3, 2, 256))?;
        let table = QMatMul::from_arc(weights)?;
        for ids in [ids.clone(), ids.to_dtype(DType::I64)?, ids.to_dtype(DType::U8)?] {
            assert_same(&table.embedding(&ids)?, &expected);
        }
        assert_same(&table.embedding(&ids.i((1, 1))?)?, &expected.i((1, 1))?);
        assert_eq!(table.embedding(&ids.narrow(0, 0, 0)?)?.dims(), [0, 2, 256]);
    }
    Ok(())
}

#[test]
fn an_id_that_names_no_row_is_refused_rather_than_wrapped() -> Result<()> {
    for table in [layer(Q8_0, &[3, 32], 1), layer(Q8K, &[3, 256], 1)] {
        assert_refused(table.embedding(&Tensor::new(&[3u32], CPU)?), "3 is out of range");
        assert_refused(table.embedding(&Tensor::new(&[(1i64 << 32) + 1], CPU)?), "4294967297 is no whole number");
        assert_refused(table.embedding(&Tensor::new(&[-1i64], CPU)?), "-1 is no whole number");
        assert_refused(table.embedding(&Tensor::new(&[0.5f32], CPU)?), "0.5 is no whole number");
    }
    assert_refused(layer(Q8_0, &[2, 3, 32], 1).embedding(&Tensor::new(&[0u32], CPU)?), "not [2, 3, 32]");
    Ok(())
}

#[test]
fn a_files_scale_reaches_products_experts_lookups_and_decoding() -> Result<()> {
    let file = kernel_gguf::test_support::Writer::new()
        .f32_tensor("one.weight", &[2, 1], &[1.0, 2.0])
        .f32_tensor("one.scale", &[1], &[0.5])
        .f32_tensor("each.weight", &[2, 1, 1], &[1.0, 2.0])
        .f32_tensor("each.scale", &[2], &[10.0, 100.0]);
    let model = kernel_gguf::Gguf::from_bytes(file.finish()).unwrap();
    let [one, each] = ["one.weight", "each.weight"].map(|name| model.tensor(name).unwrap());
    let (x, flat) = (Tensor::new(&[[3f32]], CPU)?, |y: Tensor| y.flatten_all()?.to_vec1::<f32>());
    for layer in [QMatMul::from_weights(&one)?, QMatMul::from_weights_in_place(&one)] {
        assert_eq!(flat(layer.forward(&x)?)?, [1.5, 3.0]);
        assert_eq!(flat(layer.forward_via_f16(&x)?)?, [1.5, 3.0]);
        assert_eq!(flat(layer.embedding(&Tensor::new(&[1u32], CPU)?)?)?, [1.0]);
    }
    let chosen = Tensor::new(&[[1u32, 0]], CPU)?;
    assert_eq!(flat(QMatMul::from_weights(&each)?.indexed_moe_forward(&x, &chosen)?)?, [600.0, 30.0]);
    assert_eq!(flat(kernel_candle::dequantize(&each)?)?, [10.0, 200.0]);
    Ok(())
}
