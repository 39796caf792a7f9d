//! `attention` and `bench --attention`.

use kernel_dispatch::{Format, KvCache};
use kernel_gguf::test_support::Writer;
use kernel_measure::activations;

use crate::{Folder, text};

const TOKENS: usize = 3;
const POSITIONS: usize = 140;
const HEADS: usize = 4;
const KEY_HEADS: usize = 2;
const LENGTH: usize = 64;
const VALUE_LENGTH: usize = 32;

/// Files of queries, keys and values, with the numbers that they hold.
struct Problem {
    folder: Folder,
    queries: Vec<f32>,
    keys: Vec<f32>,
    values: Vec<f32>,
}

impl Problem {
    fn new(key_format: Format, value_format: Format) -> Self {
        let stored = |format: Format, length: usize| {
            let mut numbers = activations(POSITIONS * KEY_HEADS * length, length as u64);
            let mut bytes = vec![0; format.row_bytes(numbers.len()).unwrap()];
            format.encode(&numbers, &mut bytes).unwrap();
            format.decode(&bytes, &mut numbers).unwrap();
            (numbers, bytes)
        };
        let ((keys, k), (values, v)) = (stored(key_format, LENGTH), stored(value_format, VALUE_LENGTH));
        let file = Writer::new().tensor("k", key_format, &[POSITIONS, KEY_HEADS, LENGTH], &k);
        let file = file.tensor("v", value_format, &[POSITIONS, KEY_HEADS, VALUE_LENGTH], &v);
        let (folder, queries) =
            (Folder::with(&file.f32_tensor("flat", &[2], &[0.0; 2])), activations(TOKENS * HEADS * LENGTH, 1));
        folder.input(&[TOKENS, HEADS, LENGTH], &queries);
        Self { folder, queries, keys, values }
    }

    fn save(&self, name: &str, shape: &[usize], values: &[f32]) {
        kernel_harness::npy::write(self.folder.0.path().join(name), shape, values).unwrap();
    }

    /// Compares with f64, where `score(q·k, token, position)` goes into the softmax.
    #[track_caller]
    fn assert_gives(&self, options: &str, sinks: Option<[f32; HEADS]>, score: impl Fn(f64, usize, usize) -> f64) {
        let output = self.folder.product(&attention(&format!("k v {options}")));
        assert_eq!(output.shape(), [TOKENS, HEADS, VALUE_LENGTH]);
        for (row, (query, actual)) in self.queries.chunks(LENGTH).zip(output.values().chunks(VALUE_LENGTH)).enumerate()
        {
            let (token, head) = (row / HEADS, row % HEADS);
            let stored = |position: usize| position * KEY_HEADS + head / (HEADS / KEY_HEADS);
            let weight = |position: usize| {
                let terms = query.iter().zip(&self.keys[stored(position) * LENGTH..]);
                score(terms.map(|(&q, &k)| f64::from(q) * f64::from(k)).sum(), token, position).exp()
            };
            let weights: Vec<f64> = (0..POSITIONS).map(weight).collect();
            let total = weights.iter().sum::<f64>() + sinks.map_or(0.0, |sinks| f64::from(sinks[head]).exp());
            for (index, &actual) in actual.iter().enumerate() {
                let value = |position: usize| f64::from(self.values[stored(position) * VALUE_LENGTH + index]);
                let expected = (0..POSITIONS).map(|position| weights[position] * value(position)).sum::<f64>() / total;
                assert!((f64::from(actual) - expected).abs() < 1e-5, "{options}: row {row}: {actual}, not {expected}");
            }
        }
    }
}

fn attention(tensors_and_options: &str) -> String {
    format!("attention model.gguf {tensors_and_options} --input x.npy --output y.npy")
}

/// The default scores, for the positions whose age is under `window`.
fn causal(window: usize) -> impl Fn(f64, usize, usize) -> f64 {
    move |product, token, position| match (POSITIONS - TOKENS + token).checked_sub(position) {
        Some(age) if age < window => product / 8.0,
        _ => f64::NEG_INFINITY,
    }
}

#[test]
fn keys_and_values_in_any_two_cache_formats_match_f64() {
    for (&keys, &values) in KvCache::FORMATS.iter().zip(KvCache::FORMATS.iter().rev()) {
        Problem::new(keys, values).assert_gives("--causal", None, causal(POSITIONS));
    }
}

#[test]
fn each_option_changes_the_scores_as_its_help_says() {
    let problem = Problem::new(Format::F16, Format::Q8_0);
    let (mut mask, sinks) = (activations(TOKENS * POSITIONS, 3), [-3.0, 0.0, 5.0, f32::NEG_INFINITY]);
    mask.iter_mut().step_by(3).for_each(|mask| *mask = f32::NEG_INFINITY);
    problem.save("m.npy", &[TOKENS, POSITIONS], &mask);
    problem.save("s.npy", &[HEADS], &sinks);
    let mask = |token: usize, position: usize| f64::from(mask[token * POSITIONS + position]);

    problem.assert_gives("", None, |product, _, _| product / 8.0);
    problem.assert_gives("--causal --window 20", None, causal(20));
    problem.assert_gives("--scale -0.25", None, |product, _, _| product / -4.0);
    problem.assert_gives("--causal --sinks s.npy", Some(sinks), causal(POSITIONS));
    problem.assert_gives("--softcap 2 --mask m.npy", None, |product, t, p| 2.0 * (product / 16.0).tanh() + mask(t, p));
}

#[test]
fn attention_takes_the_shared_options() {
    let problem = Problem::new(Format::Q8_0, Format::F16);
    for options in ["--provider reference --no-map", "--provider scalar --threads 3 --precision exact"] {
        problem.assert_gives(&format!("--causal {options}"), None, causal(POSITIONS));
    }
    let trace = problem.folder.run(&attention("k v --provider scalar --trace")).stderr;
    assert!(text(&trace).contains("attention") && text(&trace).contains("scalar"), "{}", text(&trace));
}

#[test]
fn operands_that_do_not_fit_are_named_and_leave_the_old_output() {
    let problem = Problem::new(Format::F16, Format::F16);
    problem.folder.save("y.npy", b"old");
    problem.save("short.npy", &[TOKENS, 2], &[0.0; 2 * TOKENS]);
    problem.save("three.npy", &[3], &[0.0; 3]);
    problem.save("nan.npy", &[TOKENS, POSITIONS], &[f32::NAN; TOKENS * POSITIONS]);
    problem.save("inf.npy", &[HEADS], &[f32::INFINITY; HEADS]);
    for (options, words) in [
        ("k missing", "missing"),
        ("k flat", "[140, 2, value length]"),
        ("v k", "[tokens, a multiple of 2 heads, 32]"),
        ("k v --mask short.npy", "[tokens, positions] = [3, 140]"),
        ("k v --mask three.npy", "has shape [3], but must be [tokens, positions]"),
        ("k v --mask nan.npy", "holds NaN"),
        ("k v --mask model.gguf", "not a .npy file"),
        ("k v --sinks three.npy", "[heads] = [4]"),
        ("k v --sinks short.npy", "must be [heads]"),
        ("k v --sinks inf.npy", "holds inf"),
        ("k v --window 0", "at least 1"),
        ("k v --scale nan", "must be finite"),
        ("k v --softcap -1", "must be positive"),
    ] {
        problem.folder.assert_refused(&attention(options), words);
    }
    for (shape, words) in [
        (&[HEADS, LENGTH][..], "must be [tokens, heads, length]"),
        (&[1, 3, LENGTH], "a multiple of 2 heads"),
        (&[141, 2, LENGTH], "141 tokens cannot be the last of 140 positions"),
    ] {
        problem
            .folder
            .input(shape, &vec![0.0; shape.iter().product()])
            .assert_refused(&attention("k v --causal"), words);
    }
    assert_eq!(problem.folder.load("y.npy"), b"old");
}

#[test]
fn bench_of_attention_counts_what_the_tokens_see_in_a_cache_or_in_views() {
    for (flag, views) in [("", false), ("--views", true)] {
        let timing = Folder::with(&Writer::new())
            .json(&format!("bench --attention 2x300x4x2x32 --format q8_0 --threads 2 {flag}"));
        assert!(timing["format"] == "Q8_0" && timing["threads"] == 2 && timing["views"] == views, "{timing}");
        let [seconds, gops, gb, calls] =
            ["seconds", "gops", "gb_per_second", "calls"].map(|name| timing[name].as_f64().unwrap());
        assert!(calls >= 2.0 && (seconds * gops * 1e9 - 4.0 * 4.0 * 32.0 * (299.0 + 300.0)).abs() < 1e-3, "{timing}");
        assert!((seconds * gb * 1e9 - 2.0 * 300.0 * 2.0 * 34.0).abs() < 1e-3, "{timing}");
    }
}

#[test]
fn bench_of_attention_times_the_default_formats_that_fit_the_heads() {
    let folder = Folder::with(&Writer::new());
    let table = folder.run("bench --attention 1x9x2x1x32").stdout;
    let formats: Vec<_> = text(&table).lines().skip(4).filter_map(|row| row.split(' ').next()).collect();
    assert_eq!(formats, ["F16", "Q8_0"]);
    let timings = folder.json("bench --attention 1x9x2x1x80");
    assert!(timings[0]["format"] == "F16" && timings[1].is_null(), "{timings}");
}

#[test]
fn bench_refuses_attention_that_it_cannot_time() {
    let folder = Folder::with(&Writer::new());
    for (options, words) in [
        ("1x2x3", "five positive sizes"),
        ("1x8x4x0x64", "five positive sizes"),
        ("9x8x4x2x64", "9 tokens cannot be the last of 8 positions"),
        ("1x8x4x3x64", "4 heads cannot share 3"),
        ("1x8x4x2x80 --format Q8_0", "rows of 80 values"),
        ("1x8x4x2x256 --format Q4_K", "a cache cannot be Q4_K, only one of [F32, F16"),
        ("1x4294967296x4294967296x4294967296x64", "overflows"),
        ("4294967296x4294967296x4294967296x1x64", "overflows"),
        ("1x1000000000000x8x8x128", "not enough memory"),
        ("1x1000000000000x8x8x128 --views", "not enough memory"),
        ("1x8x4x2x64 --cold", "cannot be used with"),
        ("1x8x4x2x64 --shape 1x1x1", "cannot be used with"),
    ] {
        folder.assert_refused(&format!("bench --attention {options}"), words);
    }
    folder.assert_refused("bench --views", "--attention");
    folder.assert_refused("bench --views --shape 1x1x1", "cannot be used with");
}
