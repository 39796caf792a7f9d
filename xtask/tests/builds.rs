//! Cargo compiles a crate again when a feature changes anywhere among its dependencies, and `kernel-simd` is the
//! slowest crate to compile.

use std::collections::BTreeSet;
use std::process::Command;

/// `kernel-simd` and all that it is built from, each with the features that `cargo build -p PACKAGE` gives it.
fn simd_as_built_for(package: &str) -> BTreeSet<String> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["tree", "--locked", "--no-dedupe", "--edges=normal,build", "--prefix=depth", "--format= {p} [{f}]"]);
    let output = cargo.args(["--package", package]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let tree = String::from_utf8(output.stdout).unwrap();
    let nodes = tree.lines().map(|line| line.split_once(' ').unwrap());
    let nodes = nodes.map(|(depth, name)| (depth.parse::<usize>().unwrap(), name));
    let mut nodes = nodes.skip_while(|(_, name)| !name.starts_with("kernel-simd "));
    let (top, simd) = nodes.next().expect("the package depends on kernel-simd");
    let below = nodes.take_while(|&(depth, _)| depth > top).map(|(_, name)| name);
    below.chain([simd]).map(str::to_owned).collect()
}

#[test]
#[cfg_attr(windows, ignore = "Wine cannot start the host's cargo")]
fn the_command_and_the_example_engine_share_one_build_of_kernel_simd() {
    let (command, engine) = (simd_as_built_for("kernel-cli"), simd_as_built_for("kernel-llama"));
    assert!(command.iter().any(|name| name.contains("(proc-macro)")), "the tree lacks macros' crates: {command:#?}");
    let different: Vec<_> = command.symmetric_difference(&engine).collect();
    assert!(different.is_empty(), "turn on the same features for both: {different:#?}");
}

#[test]
#[cfg_attr(windows, ignore = "Wine cannot start the host's cargo")]
fn a_plain_cargo_test_has_every_crate_but_kernel_candle_and_nothing_of_candle() {
    let root = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
    let mut cargo = Command::new(env!("CARGO"));
    let output = cargo.current_dir(root).args(["tree", "--locked", "--prefix=depth"]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let tree = String::from_utf8(output.stdout).unwrap();
    let names = Vec::from_iter(tree.lines().filter_map(|line| line.split(' ').next()));
    assert!(!names.iter().any(|name| name.contains("candle")), "{tree}");
    for folder in std::fs::read_dir(format!("{root}/crates")).unwrap().map(Result::unwrap) {
        let name = folder.file_name().into_string().unwrap();
        let is_wanted = name != "kernel-candle" && folder.path().join("Cargo.toml").exists();
        assert_eq!(names.contains(&&*format!("0{name}")), is_wanted, "check default-members for {name}");
    }
}

#[test]
#[cfg_attr(windows, ignore = "Wine cannot start the host's cargo")]
fn the_installed_command_carries_no_test_kit_and_nothing_unpublished() {
    let mut cargo = Command::new(env!("CARGO"));
    let output = cargo.args(["tree", "--locked", "--edges=normal", "--package=kernel-cli"]).output().unwrap();
    let tree = String::from_utf8(output.stdout).unwrap();
    assert!(tree.contains("kernel-dispatch"), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(!tree.contains("kernel-testkit") && !tree.contains("kernel-harness"), "{tree}");
}
