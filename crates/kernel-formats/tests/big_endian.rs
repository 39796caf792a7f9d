//! The crate does not build where it would misread every file.

#![cfg(all(target_os = "linux", not(miri)))]

use std::process::Command;

/// What the compiler says as it expands the crate's macros. Setting the flag by hand needs no such target installed.
fn complaints(endian: &str) -> String {
    let mut rustc = Command::new("rustc");
    rustc.args(["--edition=2024", "--crate-type=lib", "--emit=dep-info=-", "-Aexplicit_builtin_cfgs_in_flags"]);
    rustc.arg(format!("--cfg=target_endian={endian:?}")).arg(concat!(env!("CARGO_MANIFEST_DIR"), "/src/lib.rs"));
    String::from_utf8(rustc.output().unwrap().stderr).unwrap()
}

#[test]
fn a_big_endian_target_is_refused_at_build_time() {
    const REFUSAL: &str = "error: kernel-formats needs a little-endian target";
    assert!(complaints("big").contains(REFUSAL), "{}", complaints("big"));
    assert!(!complaints("little").contains(REFUSAL));
}
