//! `cargo xtask checks`: the checks that are too slow for every commit.

use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::cross::{TIER_TESTS, test_binary, tool};
use crate::util;

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Check {
    /// The conformance suite and the dispatcher's tests under AddressSanitizer
    Asan,
    /// The conformance suite under valgrind, on the best tier that it emulates
    Valgrind,
    /// The conformance suite and the dispatcher's thread tests under ThreadSanitizer (needs rust-src)
    Tsan,
    /// The model of the thread pool
    Loom,
    /// The ignored tests whose names start with slow_
    Slow,
    /// Every fuzz target (needs cargo-fuzz and nightly Rust)
    Fuzz,
    /// Mutation testing of the api, dispatch and gguf crates (needs cargo-mutants)
    Mutants,
}

#[derive(clap::Args)]
pub struct Args {
    /// The checks to run [default: all]
    checks: Vec<Check>,
    /// How long to run each fuzz target
    #[arg(long, value_name = "SECONDS", default_value_t = 900)]
    fuzz_seconds: u32,
    /// The bin folder of the Rust toolchain to build with the sanitizers [default: the PATH]
    #[arg(long, value_name = "DIR")]
    toolchain: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    let checks = if args.checks.is_empty() { Check::value_variants() } else { &args.checks };
    let (mut summary, mut failures) = (String::new(), 0);
    for &check in checks {
        let start = Instant::now();
        let result = run_check(check, &args);
        failures += usize::from(result.is_err());
        let verdict = result.map_or_else(|error| format!("FAILED: {error:#}"), |()| "passed".to_owned());
        summary +=
            &format!("{:<9} {:>5} s  {verdict}\n", format!("{check:?}").to_lowercase(), start.elapsed().as_secs());
    }
    print!("\n{summary}");
    ensure!(failures == 0, "{failures} of {} checks failed", checks.len());
    Ok(())
}

fn run_check(check: Check, args: &Args) -> Result<()> {
    match check {
        Check::Asan => sanitize(args, "address", &[], &[]),
        Check::Tsan => sanitize(args, "thread", &["-Zbuild-std"], &["threads::", "every_tier_conforms"]),
        Check::Valgrind => {
            let tests = test_binary(util::cargo().args(TIER_TESTS).arg("--release"))?;
            let mut valgrind = Command::new("valgrind");
            valgrind
                .args(["--quiet", "--error-exitcode=99", "--partial-loads-ok=no"])
                .arg(tests)
                .arg("--test-threads=1");
            util::run(valgrind.env("KERNELS_EXPECT_TIER", valgrind_tier()))
        }
        Check::Loom => {
            let mut cargo = util::cargo();
            cargo.args([
                "test",
                "-p",
                "kernel-dispatch",
                "--no-default-features",
                "--lib",
                "--target-dir",
                "target/loom",
            ]);
            util::run(cargo.env("RUSTFLAGS", "--cfg loom"))
        }
        Check::Slow => {
            let packages = ["-p", "kernel-scalar", "-p", "kernel-simd", "-p", "kernel-dispatch"];
            // One at a time, since some of them measure the process's heap.
            let filter = ["--", "--ignored", "--test-threads=1", "slow_"];
            util::run(util::cargo().args(["test", "--release", "--tests"]).args(packages).args(filter))
        }
        Check::Fuzz => fuzz(args.fuzz_seconds),
        Check::Mutants => mutants(),
    }
}

/// Fails on a mutant that the crate's own tests miss, unless `.cargo/mutants.toml` gives the reason to leave it.
fn mutants() -> Result<()> {
    /// The only fault was a mutant that made the tests hang, which is one way to be caught.
    const TIMEOUT: i32 = 3;
    let mut missed = Vec::new();
    for (name, features) in [("kernel-api", "ndarray"), ("kernel-dispatch", "rayon"), ("kernel-gguf", "")] {
        let output = util::root().join("target").join(format!("mutants-{name}"));
        let mut cargo = util::cargo();
        cargo.args(["mutants", "-p", name, "--no-default-features", "--features", features, "--output"]).arg(&output);
        // Printing a backtrace takes a failing test longer than all the others.
        let status = cargo.args(["--", "--test", "it"]).env("RUST_BACKTRACE", "0").status()?;
        let survivors = std::fs::read_to_string(output.join("mutants.out/missed.txt")).unwrap_or_default();
        ensure!(matches!(status.code(), Some(0 | TIMEOUT)) || !survivors.is_empty(), "cargo mutants failed: {status}");
        missed.extend(survivors.lines().map(str::to_owned));
    }
    ensure!(missed.is_empty(), "the tests miss these mutants:\n{}", missed.join("\n"));
    Ok(())
}

/// Runs those tests of the vector kernels and of the dispatcher whose names match `filters`.
fn sanitize(args: &Args, sanitizer: &str, flags: &[&str], filters: &[&str]) -> Result<()> {
    let host = util::output(tool(args.toolchain.as_deref(), "rustc")?.args(["--print", "host-tuple"]))?;
    let mut cargo = tool(args.toolchain.as_deref(), "cargo")?;
    cargo.args(TIER_TESTS).args(["-p", "kernel-dispatch", "--test", "it", "--no-fail-fast"]).args(flags);
    // Unoptimised kernels would run for an hour, and fully optimised ones take longer to build than they save.
    cargo.arg("--release").env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "1");
    // Naming the target keeps the sanitizer away from build scripts and macros.
    cargo.args(["--target", host.trim(), "--target-dir", &format!("target/{sanitizer}")]);
    cargo.env("RUSTC_BOOTSTRAP", "1").env("RUSTFLAGS", format!("-Zsanitizer={sanitizer}"));
    // Some tests ask for impossible sizes, and expect an error.
    cargo.envs(["ASAN_OPTIONS", "TSAN_OPTIONS"].map(|name| (name, "allocator_may_return_null=1")));
    util::run(cargo.arg("--").args(filters))
}

/// valgrind hides AVX-512 and VNNI from the program.
fn valgrind_tier() -> &'static str {
    let host = kernel_api::Device::host();
    let tiers = [("dotprod", "neon-dotprod"), ("neon", "neon"), ("avx2", "avx2"), ("fma", "sse4.1+fma")];
    tiers.into_iter().find(|(needs, _)| host.capabilities().contains(needs)).map_or("sse4.1", |(_, tier)| tier)
}

fn fuzz(seconds: u32) -> Result<()> {
    // Only rustup's proxy on the PATH understands `+nightly`.
    let targets = util::output(tool(None, "cargo")?.args(["+nightly", "fuzz", "list"]))?;
    ensure!(!targets.trim().is_empty(), "fuzz/ has no targets");
    let limit = format!("-max_total_time={seconds}");
    for name in targets.lines() {
        util::run(tool(None, "cargo")?.args(["+nightly", "fuzz", "run", name, "--", &limit, "-dict=fuzz/words.dict"]))?;
    }
    Ok(())
}
