//! Finding and loading the library, and the provider's place among the others.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::Path;

use kernel_dispatch::{Dispatcher, Error, Format, KernelKey, OperandKey, Operation, Precision, Provider, Registration};
use kernel_native::Native;

use crate::{known_formats, native};

fn reason(folder: &Path) -> String {
    match Native::load_from(folder) {
        Err(error @ Error::Unavailable { provider: "native", .. }) => error.to_string(),
        other => panic!("{other:?}"),
    }
}

/// A folder of text files with the names of libraries.
fn impostors(stems: &[&str]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for stem in stems {
        std::fs::write(folder.path().join(format!("{DLL_PREFIX}{stem}{DLL_SUFFIX}")), "not a library").unwrap();
    }
    folder
}

fn key(format: Format) -> KernelKey {
    KernelKey::new(Operation::Matmul, OperandKey::F32, OperandKey::stored(format))
}

#[test]
fn a_missing_folder_is_named_with_the_remedy() {
    let reason = reason(Path::new("no-such-folder"));
    assert!(reason.contains("no-such-folder") && reason.contains("cargo xtask ggml"), "{reason}");
}

#[test]
fn an_incomplete_folder_says_which_library_it_lacks() {
    assert!(reason(impostors(&[]).path()).contains(&format!("holds no {DLL_PREFIX}ggml-base")));
    assert!(reason(impostors(&["ggml-base"]).path()).contains("has no CPU backend"));
}

#[test]
fn a_file_that_is_no_library_is_refused_by_name() {
    let reason = reason(impostors(&["ggml-base", "ggml-cpu"]).path());
    assert!(reason.contains("cannot") && reason.contains("ggml-base"), "{reason}");
}

#[test]
fn it_is_never_installed_unasked() {
    assert!(Registration::providers().iter().all(|provider| provider.descriptor().name() != "native"));
    let dispatcher = Dispatcher::builder().default_providers().discover().build().unwrap();
    assert!(dispatcher.kernels().all(|kernel| kernel.provider() != "native"));
}

#[test]
#[ignore = "needs ggml: KERNELS_GGML=$(cargo xtask ggml) cargo test -p kernel-native -- --ignored"]
fn it_reports_the_version_and_features_of_what_it_loaded() {
    let native = native();
    let version: Vec<u32> = native.version().split('.').take(2).map(|part| part.parse().unwrap()).collect();
    // Q2_0 came with 0.26, and F8_E4M3 with 1.0.
    let newer = [[0, 26], [1, 0]].iter().filter(|since| version[..] >= since[..]).count();
    assert_eq!(known_formats().count(), 27 + newer, "{native:?}");
    assert!(native.path().is_file() && !native.features().is_empty());
    #[cfg(target_arch = "x86_64")]
    assert_eq!(
        native.missing_features().contains(&"AVX2"),
        is_x86_feature_detected!("avx2") && !native.features().contains(&"AVX2".to_owned())
    );
}

#[test]
#[ignore = "needs ggml: KERNELS_GGML=$(cargo xtask ggml) cargo test -p kernel-native -- --ignored"]
fn a_second_ggml_is_refused_and_the_first_still_loads() {
    let version = native().version().to_owned();
    let reason = reason(impostors(&["ggml-base", "ggml-cpu"]).path());
    assert!(reason.contains(&format!("already holds ggml {version}")), "{reason}");
    assert_eq!(native().version(), version);
}

#[test]
#[ignore = "needs ggml: KERNELS_GGML=$(cargo xtask ggml) cargo test -p kernel-native -- --ignored"]
fn it_has_kernels_for_just_the_formats_that_the_library_knows() {
    for &format in Format::ALL {
        match native().kernel(&key(format).with_precision(Native::PRECISION)) {
            Ok(_) => assert!(native().supports(format)),
            Err(error) => assert!(error.to_string().contains(&format!("does not know {format}")), "{error}"),
        }
        assert!(native().kernel(&key(format).with_precision(Precision::Exact)).is_err());
    }
}

#[test]
#[ignore = "needs ggml: KERNELS_GGML=$(cargo xtask ggml) cargo test -p kernel-native -- --ignored"]
fn it_wins_at_its_own_priority_but_never_serves_exact() {
    let w = kernel_dispatch::TensorView::new(Format::Q4_K, &[0; 144], &[1, 256]).unwrap();
    let chosen =
        |dispatcher: &Dispatcher| dispatcher.plan(Operation::Matmul, &[0.0f32; 256], w).kernel().unwrap().provider();
    let first = Dispatcher::builder().default_providers().install(native()).build().unwrap();
    assert_eq!(chosen(&first), "native");
    assert_ne!(chosen(&first.with_precision(Precision::Exact)), "native");

    let last = Dispatcher::builder().default_providers().install_at(native(), -1).build().unwrap();
    assert_ne!(chosen(&last), "native");
}

#[test]
#[ignore = "needs ggml: KERNELS_GGML=$(cargo xtask ggml) cargo test -p kernel-native -- --ignored"]
fn a_tier_cap_excludes_a_build_that_uses_more() {
    let serves = |cap| Dispatcher::builder().install(native()).max_tier(cap).build().unwrap().kernels().count() > 0;
    let built_with = |names: &[&str]| native().features().iter().any(|feature| names.contains(&feature.as_str()));
    assert_eq!(serves("portable"), !built_with(&["SSE3", "NEON"]));
    assert_eq!(serves("avx2"), !built_with(&["AVX512", "AVX_VNNI", "NEON"]));
    assert!(serves("ggml"));
}
