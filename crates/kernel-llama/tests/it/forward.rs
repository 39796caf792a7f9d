use kernel_dispatch::{Format, KvCache};
use kernel_llama::Session;
use kernel_testkit::{CountingAllocator, count_allocations};

use crate::reference;
use crate::tiny::{HEAD_LEN, HEADS, HIDDEN, KV_HEADS, LAYERS, Tiny, VOCABULARY, WIDTH, tokens};

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

/// The largest error of any token's logits, relative to their size.
fn worst_error(tiny: &Tiny) -> f64 {
    let tokens = tokens(70);
    distance(&tiny.logits(&tokens, tokens.len(), 2), &reference::logits(tiny, &tokens))
}

pub fn distance(ours: &[f32], truth: &[f64]) -> f64 {
    let errors = ours.chunks(VOCABULARY).zip(truth.chunks(VOCABULARY)).map(|(ours, truth)| {
        let error: f64 = ours.iter().zip(truth).map(|(&ours, truth)| (f64::from(ours) - truth).powi(2)).sum();
        (error / truth.iter().map(|truth| truth * truth).sum::<f64>()).sqrt().abs()
    });
    errors.max_by(f64::total_cmp).unwrap()
}

fn bits(logits: &[f32]) -> Vec<u32> {
    logits.iter().map(|logit| logit.to_bits()).collect()
}

#[test]
fn dense_logits_match_f64_with_tied_and_separate_output_weights() {
    for tiny in [Tiny::new(Format::F32), Tiny::new(Format::F16).tensor("output.weight", &[VOCABULARY, WIDTH])] {
        // The cache rounds keys and values to F16, each by up to 2⁻¹¹.
        let error = worst_error(&tiny);
        assert!(error < 2e-3, "{error}");
    }
}

fn with_rotary_factors(tiny: Tiny) -> Tiny {
    tiny.vector("rope_freqs.weight", &(1..=HEAD_LEN / 2).map(|pair| pair as f32 * 1.5).collect::<Vec<_>>())
}

fn with_biases(tiny: Tiny) -> Tiny {
    tiny.companions("bias", |number, rows| (0..rows).map(|row| 0.5 * ((row + number) as f32).sin()).collect())
}

fn with_scales(tiny: Tiny) -> Tiny {
    let tiny = tiny.companions("scale", |number, _| vec![0.5 + 0.04 * number as f32]);
    let tiny = tiny.tensor("output.weight", &[VOCABULARY, WIDTH]).vector("output.scale", &[3.0]);
    let tiny = tiny.vector("token_embd.scale", &[1.5]);
    tiny.companions("input_scale", |_, _| vec![9.0])
}

fn with_every_companion(tiny: Tiny) -> Tiny {
    with_scales(with_biases(with_rotary_factors(tiny)))
}

#[test]
fn rotary_factors_biases_and_scales_match_f64_alone_and_together() {
    for (case, add) in [with_rotary_factors, with_biases, with_scales, with_every_companion].iter().enumerate() {
        let error = worst_error(&add(Tiny::new(Format::F32)));
        assert!(error < 2e-3, "case {case}: {error}");
    }
}

#[test]
fn a_file_that_says_the_default_in_another_way_gives_the_same_logits() {
    const KIND: &str = "llama.rope.scaling.type";
    const FACTOR: &str = "llama.rope.scaling.factor";
    let tiny = || Tiny::new(Format::F32);
    let mut padded = tiny();
    padded.tensors.values_mut().for_each(|tensor| tensor.shape.insert(0, 1));
    let spellings = [
        tiny().key(KIND, "linear"),
        tiny().key(KIND, "linear").key(FACTOR, 0.0f32),
        tiny().key(KIND, "yarn").key(FACTOR, 1.0f32),
        tiny().key(KIND, "none").key(FACTOR, 8.0f32),
        tiny().key(FACTOR, 1.0f32).key("llama.rope.scale_linear", 4.0f32),
        tiny().key("llama.attention.causal", true),
        tiny().key("llama.attention.scale", (HEAD_LEN as f64).powf(-0.5) as f32),
        tiny().key("llama.attention.head_count", vec![HEADS as u32; LAYERS]),
        tiny().key("llama.attention.head_count_kv", vec![KV_HEADS as i32; LAYERS]),
        tiny().key("llama.feed_forward_length", vec![HIDDEN as u32; LAYERS]),
        padded,
    ];
    let plain = bits(&tiny().logits(&tokens(3), 3, 1));
    for (case, tiny) in spellings.iter().enumerate() {
        assert!(bits(&tiny.logits(&tokens(3), 3, 1)) == plain, "case {case}");
    }
}

#[test]
fn quantised_logits_match_f64_within_the_rounding_of_activations() {
    // Nine products in a row each round their input to int8, at about 0.5% each.
    let error = worst_error(&Tiny::new(Format::Q8_0));
    assert!(error < 4.5e-2, "{error}");
}

#[test]
fn logits_have_the_same_bits_for_any_batch_and_threads() {
    let tokens = tokens(70);
    for tiny in [Tiny::new(Format::F32), with_every_companion(Tiny::new(Format::Q8_0))] {
        let whole = bits(&tiny.logits(&tokens, tokens.len(), 1));
        for (batch, threads) in [(1, 1), (7, 2), (33, 1), (70, 3)] {
            assert!(whole == bits(&tiny.logits(&tokens, batch, threads)), "batch {batch}, {threads} threads");
        }
    }
}

#[test]
fn a_long_prompt_gives_logits_for_just_the_last_tokens_asked_for() {
    let (tiny, tokens) = (Tiny::with_heads_of(8, Format::Q8_0), tokens(515));
    let all = bits(&tiny.logits(&tokens, 200, 2));
    let model = tiny.load(2).unwrap();
    let mut session = Session::new(&model, tokens.len()).unwrap();
    for wanted in [1, 5] {
        let mut last = vec![f32::NAN; wanted * VOCABULARY];
        session.feed(&tokens, &mut last).unwrap();
        assert!(all.ends_with(&bits(&last)), "the last {wanted}");
        session.clear();
    }
}

#[test]
fn generating_a_token_allocates_nothing() {
    let (model, tokens) = (with_every_companion(Tiny::new(Format::Q8_0)).load(2).unwrap(), tokens(300));
    let (mut session, mut logits) = (Session::new(&model, tokens.len()).unwrap(), vec![0.0; VOCABULARY]);
    let generate = || tokens.chunks(1).for_each(|token| session.feed(token, &mut logits).unwrap());
    assert_eq!(count_allocations(generate), 0);
}

#[test]
fn each_cache_format_costs_no_more_accuracy_than_its_rounding() {
    let (tiny, tokens) = (Tiny::with_heads_of(32, Format::F32), tokens(40));
    let (model, truth) = (tiny.load(2).unwrap(), reference::logits(&tiny, &tokens));
    // The bits of precision in a stored value. f32's own sums leave 18 of its 24.
    let precisions = [18, 11, 8, 8, 4, 4, 5, 5, 4];
    assert_eq!(precisions.len(), KvCache::FORMATS.len());
    for (&format, bits) in KvCache::FORMATS.iter().zip(precisions) {
        let mut logits = vec![f32::NAN; truth.len()];
        Session::with_cache(&model, tokens.len(), format).unwrap().feed(&tokens, &mut logits).unwrap();
        let steps = distance(&logits, &truth) * 2f64.powi(bits);
        assert!((0.1..4.0).contains(&steps), "{format}: {steps}");
    }
}

#[test]
fn a_truncated_session_continues_as_if_it_had_seen_only_the_tokens_kept() {
    let (tiny, tokens) = (Tiny::new(Format::F32), tokens(30));
    let model = tiny.load(1).unwrap();
    let (mut session, mut logits) = (Session::new(&model, 40).unwrap(), vec![f32::NAN; 10 * VOCABULARY]);
    session.feed(&[&tokens[..20], &[7; 15]].concat(), &mut []).unwrap();
    session.truncate(20);
    session.truncate(25);
    session.feed(&tokens[20..], &mut logits).unwrap();
    let error = distance(&logits, &reference::logits(&tiny, &tokens)[20 * VOCABULARY..]);
    assert!(error < 2e-3, "{error}");
}
