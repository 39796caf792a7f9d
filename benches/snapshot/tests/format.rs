//! The stored format, against a sample of each version.

use kernel_snapshot::{Snapshot, Suite, Timing};

const VERSION_1: &str = include_str!("version-1.json");
const MODELS: &str = include_str!("version-1-models.json");

fn sample() -> Snapshot {
    Snapshot::from_json(VERSION_1).unwrap()
}

/// The sample, with one contender's times multiplied.
fn slowed(name: &str, factor: f64) -> Snapshot {
    let mut run = sample();
    let timings = run.rows.iter_mut().flat_map(|row| &mut row.timings);
    timings.filter(|timing| timing.name == name).for_each(|timing| timing.seconds *= factor);
    run
}

#[test]
fn version_1_opens_with_its_meaning() {
    let snapshot = sample();
    assert_eq!(snapshot.cpu.file_name(), "example-r-cpu-family-1-model-2.json");
    let row = snapshot.suite(Suite::Formats).next().unwrap();
    let ours = row.best("simd").unwrap();
    assert_eq!((row.gops(ours), row.gb_per_second(ours), row.share(ours)), (32.0, 9.0, 0.5));
    assert_eq!(row.ratio("simd", "ggml"), Some(2.0));
    let experts = snapshot.suite(Suite::Indexed).next().unwrap();
    assert_eq!(experts.gops(experts.best("simd").unwrap()).round(), 200.0);
    assert!(experts.best("ggml").unwrap().untuned);
}

#[test]
fn attention_rows_of_version_1_open_whole_with_their_meaning() {
    let text = include_str!("version-1-attention.json");
    let snapshot = Snapshot::from_json(text).unwrap();
    assert!(snapshot.to_json().unwrap().lines().eq(text.lines()));
    let row = snapshot.suite(Suite::Attention).next().unwrap();
    assert_eq!(row.case.operations(), f64::from(4 * 8 * 100 * (998 + 999 + 1000 + 1001 + 1002)));
    assert_eq!((row.ratio("simd", "ggml"), row.share(row.best("simd").unwrap())), (Some(2.5), 0.5));
}

#[test]
fn attention_rows_join_an_older_snapshot_and_change_nothing_of_it() {
    let mut snapshot = sample();
    snapshot.merge(Snapshot::from_json(include_str!("version-1-attention.json")).unwrap());
    let mut reopened = Snapshot::from_json(&snapshot.to_json().unwrap()).unwrap();
    assert_eq!(reopened.rows.pop().unwrap().case.suite, Suite::Attention);
    assert_eq!(reopened, sample());
}

#[test]
fn model_rows_of_version_1_open_whole_with_their_meaning() {
    let snapshot = Snapshot::from_json(MODELS).unwrap();
    assert!(snapshot.to_json().unwrap().lines().eq(MODELS.lines()));
    let row = &snapshot.models[0];
    assert_eq!((row.ratios(), row.shares(), row.memory_ratio()), ([2.5, 1.5], [0.25, 0.6], 1.05));
    let error = Snapshot::from_json(&MODELS.replace("40.0", "0.0")).unwrap_err();
    assert_eq!(error.to_string(), "llama.cpp small-Q4_K_M d4096 t1 has a speed or a size of 0 or less");
}

#[test]
fn quantizer_rows_of_version_1_open_whole_and_outlive_other_runs() {
    let text = include_str!("version-1-quantizers.json");
    let run = Snapshot::from_json(text).unwrap();
    assert!(run.to_json().unwrap().lines().eq(text.lines()));
    assert_eq!((run.quantizers[0].ours.divergence, run.quantizers[0].stock.perplexity), (0.04, 10.25));
    let mut snapshot = sample();
    snapshot.merge(run.clone());
    snapshot.merge(run.clone());
    snapshot.replace_kernels(sample());
    assert_eq!(snapshot, Snapshot { quantizers: run.quantizers, ..sample() });
}

#[test]
fn models_and_kernels_replace_only_their_own_rows() {
    let (mut snapshot, mut run) = (sample(), Snapshot::from_json(MODELS).unwrap());
    snapshot.merge(run.clone());
    run.models[1].rounds = 9;
    snapshot.merge(Snapshot { models: run.models[1..].to_vec(), ..run.clone() });
    let reopened = Snapshot::from_json(&snapshot.to_json().unwrap()).unwrap();
    assert_eq!(reopened, Snapshot { models: run.models.clone(), ..sample() });
    snapshot.replace_kernels(slowed("simd", 2.0));
    assert_eq!(snapshot, Snapshot { models: run.models, ..slowed("simd", 2.0) });
}

#[test]
fn a_written_file_equals_the_sample_and_leaves_nothing_beside_it() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("cpu.json");
    slowed("simd", 2.0).write(&path).unwrap();
    sample().write(&path).unwrap();
    assert!(std::fs::read_to_string(&path).unwrap().lines().eq(VERSION_1.lines()));
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn a_later_version_is_refused_by_number() {
    let error = Snapshot::from_json(r#"{"format_version": 99}"#).unwrap_err();
    assert!(error.to_string().contains("format version 99"), "{error}");
}

#[test]
fn a_filtered_run_replaces_only_its_own_rows() {
    let (mut snapshot, mut run) = (sample(), slowed("simd", 2.0));
    run.rows.truncate(1);
    (run.compiler, run.dispatch_nanoseconds, run.limits[0].f32_gops) = ("another".into(), Some(1.0), 1.0);
    run.taken_at = Some(1);
    let mut expected = sample();
    expected.rows[0] = run.rows[0].clone();
    snapshot.merge(run);
    assert_eq!(snapshot, expected);
}

#[test]
fn a_fall_counts_only_beyond_the_noise_and_against_a_tuned_peer() {
    assert_eq!(sample().compare(&slowed("simd", 1.07)), (1, Vec::new()));
    assert_eq!(sample().compare(&slowed("ggml", 2.0)), (1, Vec::new()));
    let (_, falls) = sample().compare(&slowed("simd", 1.25));
    let falls: Vec<_> = falls.iter().map(ToString::to_string).collect();
    assert_eq!(falls, ["formats Q4_0 int8 1x4000x4000 cold t1: simd over ggml fell from 2.00x to 1.60x"]);
}

#[test]
fn we_are_held_against_the_faster_timing_of_ggml_and_the_native_provider_against_the_bare_one() {
    // Ours takes 1 ms, and bare ggml 2 ms.
    for (native, ours_over_ggml, native_over_ggml) in [(0.001, 1.0, 2.0), (0.004, 2.0, 0.5)] {
        let mut row = sample().rows.remove(0);
        row.timings.push(Timing { name: "native".into(), seconds: native, ..row.timings[0].clone() });
        assert_eq!(row.ratio("simd", "ggml"), Some(ours_over_ggml));
        assert_eq!(row.ratio("native", "ggml"), Some(native_over_ggml));
    }
}

#[test]
fn every_committed_snapshot_opens_and_is_named_for_its_cpu() {
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(kernel_snapshot::FOLDER);
    let snapshots = Snapshot::read_all(&folder).unwrap();
    assert!(!snapshots.is_empty());
    for snapshot in snapshots {
        assert_eq!(Snapshot::read(&folder.join(snapshot.cpu.file_name())).unwrap(), snapshot);
    }
}
