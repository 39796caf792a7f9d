use candle_core::{DType, IndexOp, Result, Tensor};
use kernel_candle::{Format, KvCache};

use crate::support::*;

/// The kernels serve the first. candle serves the second, with the code that it has for a GPU.
const BOTH_PATHS: [DType; 2] = [DType::F32, DType::F64];

/// Two sequences with four heads on two key heads, keys of 32 values and values of 64, as a projection lays them out.
fn operands(tokens: usize, dtype: DType) -> [Tensor; 3] {
    let of = |heads, length, seed| normal(&[2, tokens, heads, length], seed).to_dtype(dtype)?.transpose(1, 2);
    [of(4, 32, 1), of(2, 32, 2), of(2, 64, 3)].map(Result::unwrap)
}

/// Attention in f64. `score` gets the sequence, the token, the position and their dot product.
fn formula([q, k, v]: &[Tensor; 3], score: impl Fn(usize, usize, usize, f64) -> f64) -> Tensor {
    let (tokens, [q, k, v]) = (q.dim(2).unwrap(), [q, k, v].map(values));
    let mut y = Vec::new();
    for (row, q) in q.chunks(32).enumerate() {
        let (head, token) = (row / tokens, row % tokens);
        let first = head / 2 * tokens;
        let dot = |at: usize| q.iter().zip(&k[(first + at) * 32..]).map(|(a, b)| a * b).sum();
        let weights = Vec::from_iter((0..tokens).map(|at| score(head / 4, token, at, dot(at)).exp()));
        let total = weights.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        y.extend((0..64).map(|i| (0..tokens).map(|at| weights[at] * v[(first + at) * 64 + i]).sum::<f64>() / total));
    }
    Tensor::from_vec(y, (2, 4, tokens, 64), CPU).unwrap()
}

fn causal(_: usize, token: usize, position: usize, dot: f64) -> f64 {
    if position <= token { dot / 32f64.sqrt() } else { f64::NEG_INFINITY }
}

/// Feeds the tokens that follow those in the cache, in steps of these sizes.
fn feed(cache: &mut KvCache, operands: &[Tensor; 3], steps: &[usize]) -> Tensor {
    let outputs = steps.iter().map(|&tokens| {
        let [q, k, v] = operands.each_ref().map(|all| all.narrow(2, cache.current_seq_len(), tokens).unwrap());
        let y = cache.attend(&q, &k, &v).unwrap();
        assert_eq!(y.dtype(), q.dtype());
        assert!(tokens == 0 || y.transpose(1, 2).unwrap().is_contiguous());
        y
    });
    Tensor::cat(&Vec::from_iter(outputs), 2).unwrap()
}

#[test]
fn each_type_gives_the_formula_and_only_f64_is_left_to_candle() {
    for (dtype, tolerance) in [(DType::F32, 1e-5), (DType::F16, 1e-3), (DType::BF16, 8e-3), (DType::F64, 1e-6)] {
        let operands = operands(7, dtype);
        let (y, log) = traced(|| feed(&mut KvCache::new(), &operands, &[4, 0, 1, 2]));
        assert_close(&y, &formula(&operands, causal), tolerance);
        assert_eq!(log.matches("Fallback").count(), usize::from(dtype == DType::F64), "{log}");
    }
}

#[test]
fn neither_the_steps_nor_the_layout_change_a_bit() {
    let operands = operands(6, DType::F32);
    let expected = feed(&mut KvCache::new(), &operands, &[6]);
    assert_same(&feed(&mut KvCache::new(), &operands, &[1; 6]), &expected);
    let packed = operands.each_ref().map(|each| each.contiguous().unwrap());
    let by_columns = operands.map(|each| each.t().unwrap().contiguous().unwrap().t().unwrap());
    for operands in [packed, by_columns] {
        assert_same(&feed(&mut KvCache::new(), &operands, &[2, 4]), &expected);
    }
}

#[test]
fn a_format_rounds_the_keys_and_values() -> Result<()> {
    let [q, k, v] = operands(5, DType::F32);
    let rounded = |each: &Tensor| {
        candle_core::quantized::QTensor::quantize(each, candle_core::quantized::GgmlDType::Q8_0)?.dequantize(CPU)
    };
    let expected = formula(&[q.clone(), rounded(&k)?, rounded(&v)?], causal);
    assert_close(&KvCache::new().with_format(Format::Q8_0).attend(&q, &k, &v)?, &expected, 1e-5);
    assert_refused(KvCache::new().with_format(Format::Q4_K).attend(&q, &k, &v), "Q4_K");
    Ok(())
}

#[test]
fn the_scale_the_window_and_the_soft_cap_follow_the_formula() {
    for operands in BOTH_PATHS.map(|dtype| operands(7, dtype)) {
        let mut cache = KvCache::new().with_scale(0.5).with_window(3).with_soft_cap(2.0);
        let expected = formula(&operands, |_, token, at, dot| match token.checked_sub(at) {
            Some(0..3) => 2.0 * (0.5 * dot / 2.0).tanh(),
            _ => f64::NEG_INFINITY,
        });
        assert_close(&feed(&mut cache, &operands, &[5, 2]), &expected, 1e-5);
    }
}

#[test]
fn a_mask_alone_says_what_each_sequence_sees() -> Result<()> {
    // The first sequence sees its future. The second starts with padding, which sees nothing.
    let added = |sequence, token, at| match sequence {
        0 => -0.25 * at as f64,
        _ if (2..=token).contains(&at) => 0.0,
        _ => f64::NEG_INFINITY,
    };
    let mask = Tensor::from_iter((0..50).map(|i| added(i / 25, i / 5 % 5, i % 5)), CPU)?.reshape((2, 1, 5, 5))?;
    for operands in BOTH_PATHS.map(|dtype| operands(5, dtype)) {
        let [q, k, v] = &operands;
        let expected = formula(&operands, |sequence, token, at, dot| dot / 32f64.sqrt() + added(sequence, token, at));
        for dtype in FLOATS {
            assert_close(&KvCache::new().attend_with_mask(q, k, v, &mask.to_dtype(dtype)?)?, &expected, 1e-5);
        }
        let expected = formula(&operands, |_, token, at, dot| dot / 32f64.sqrt() + added(0, token, at));
        let (mut cache, row) = (KvCache::new(), mask.i((0, 0, 0))?.to_dtype(DType::F32)?);
        feed(&mut cache, &operands, &[3]);
        let [q, k, v, expected] = [q, k, v, &expected].map(|each| each.narrow(2, 3, 2).unwrap());
        assert_close(&cache.attend_with_mask(&q, &k, &v, &row)?, &expected, 1e-5);
    }
    Ok(())
}

#[test]
fn a_clone_and_a_truncated_cache_go_their_own_ways() {
    for ours in BOTH_PATHS.map(|dtype| operands(6, dtype)) {
        let (mut cache, others) = (KvCache::new(), ours.each_ref().map(|each| each.neg().unwrap()));
        feed(&mut cache, &ours, &[4]);
        let mut fork = cache.clone();
        cache.truncate(1);
        feed(&mut cache, &others, &[5]);
        let expected = formula(&ours, causal);
        assert_close(&feed(&mut fork, &ours, &[2]), &expected.narrow(2, 4, 2).unwrap(), 1e-5);
        cache.truncate(1);
        cache.truncate(9);
        assert_close(&feed(&mut cache, &ours, &[5]), &expected.narrow(2, 1, 5).unwrap(), 1e-5);
    }
}

#[test]
fn a_refused_call_leaves_the_cache_as_it_was() -> Result<()> {
    for operands in BOTH_PATHS.map(|dtype| operands(3, dtype)) {
        let (mut cache, [q, k, v]) = (KvCache::new(), &operands);
        feed(&mut cache, &operands, &[2]);
        assert_refused(cache.attend(&q.i((.., ..3))?, k, v), "not [2, 3, 3, 32], [2, 2, 3, 32] and [2, 2, 3, 64]");
        assert_refused(cache.attend(&q.get(0)?, k, v), "attention needs queries");
        assert_refused(cache.attend(q, k, k), "[2, 2, 32, 64], not [2, 2, 32, 32]; reset it first");
        assert_refused(cache.attend(&q.to_dtype(DType::U8)?, k, v), "must hold floats, not u8");
        assert_refused(cache.attend_with_mask(q, k, v, &normal(&[3, 3], 1)), "= [2, 1, 3, 5]");
        assert_refused(cache.attend_with_mask(q, k, v, &Tensor::new(0u8, CPU)?), "must hold floats, not u8");
        // The kernels find this fault after the new positions have been stored.
        let mut capped = cache.clone().with_soft_cap(f32::NAN);
        assert_refused(capped.attend(q, k, v), "cap");
        assert_eq!(capped.current_seq_len(), 2);

        assert_close(&feed(&mut cache, &operands, &[1]), &formula(&operands, causal).narrow(2, 2, 1)?, 1e-5);
        cache.reset();
        assert_eq!((cache.attend(q, k, k)?.dims(), cache.current_seq_len()), (&[2, 4, 3, 32][..], 3));
    }
    Ok(())
}
