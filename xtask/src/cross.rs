//! `cargo xtask cross`: the vector tiers that this machine lacks, under qemu and Node.

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::time::Instant;
use std::{env, thread};

use anyhow::{Context, Result, ensure};

use crate::util::{self, root};

pub const AARCH64: &str = "aarch64-unknown-linux-gnu";
const WASM: &str = "wasm32-unknown-unknown";

/// qemu's processors, each with the best tier that it must get.
const X86_CPUS: &[(&str, &str)] =
    &[("Nehalem", "sse4.1"), ("SandyBridge", "sse4.1"), (AVX_SWITCHED_OFF, "sse4.1"), (FMA_WITHOUT_F16C, "sse4.1+fma")];
const ARM_CPUS: &[(&str, &str)] = &[("cortex-a53", "neon"), ("cortex-a76", "neon-dotprod"), ("max", "neon-i8mm")];

/// CPUID lists AVX2, F16C and FMA, but the system does not save their registers, so their instructions are illegal.
const AVX_SWITCHED_OFF: &str = "Haswell,-xsave";

/// qemu 7.2 reads 16 bytes for a scalar multiply-add's operand, and so meets guard pages that no processor would. The
/// scalar provider is left out here: its multiply-adds are those that run on the host.
const FMA_WITHOUT_F16C: &str = "Haswell,-f16c";

const SUITE_RAN: &str = "keys passed";

/// Selects the quantisers' tests.
const QUANTIZER_TESTS: [&str; 4] = ["test", "-p", "kernel-quantize", "--lib"];

/// Unoptimised, the suite takes ten times as long. It gets one format of each kind, and the digests cover the others.
const UNOPTIMISED_FORMATS: &str = "BF16,Q5_1,Q6_K,IQ4_NL";

/// The crates that must build without threads or files.
const LIBRARIES: &[&str] = &[
    "kernel-formats",
    "kernel-api",
    "kernel-scalar",
    "kernel-simd",
    "kernel-dispatch",
    "kernel-gguf",
    "kernel-quantize",
    "kernel-measure",
    "kernel-testkit",
];

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Family {
    X86,
    Arm,
    Wasm,
}

#[derive(clap::Args)]
pub struct Args {
    /// The processor families to test [default: all]
    families: Vec<Family>,
    /// Run the conformance suite as well as the digests, and ARM without optimisation too
    #[arg(long)]
    full: bool,
    /// The bin folder of a Rust toolchain with the AArch64 and wasm targets [default: $KERNELS_CROSS_BIN, or the PATH]
    #[arg(long, value_name = "DIR")]
    toolchain: Option<PathBuf>,
}

/// Runs the one test that holds the quantisers to their recorded bytes.
fn quantizer_job(qemu: &[&str], tests: &Path, processor: &str) -> Job {
    let mut command = Command::new(qemu[0]);
    command.args(&qemu[1..]).arg(tests).arg("recorded_bytes");
    Job { name: format!("the quantisers on {processor}"), command, proof: "recorded_bytes ... ok" }
}

/// One emulated run.
struct Job {
    name: String,
    command: Command,
    /// What it prints if it tested something, since a filter that matches no test passes too.
    proof: &'static str,
}

pub fn run(mut args: Args) -> Result<()> {
    args.toolchain = args.toolchain.or_else(|| env::var_os("KERNELS_CROSS_BIN").map(PathBuf::from));
    let wanted = |family| args.families.is_empty() || args.families.contains(&family);
    let mut jobs = Vec::new();
    if wanted(Family::Arm) {
        jobs.extend(arm_jobs(&args)?);
    }
    if wanted(Family::X86) {
        ensure!(
            cfg!(all(target_os = "linux", target_arch = "x86_64")),
            "the x86 runs need x86-64 Linux; name arm or wasm"
        );
        // With the command's features, the kernels are those that a release build has compiled.
        let tests = test_binary(util::cargo().args(TIER_TESTS).args(["--release", "-p", "kernel-cli"]))?;
        jobs.extend(emulated(&["qemu-x86_64"], X86_CPUS, &tests, args.full));
        let tests = test_binary(util::cargo().args(QUANTIZER_TESTS).arg("--release"))?;
        jobs.push(quantizer_job(&["qemu-x86_64", "-cpu", AVX_SWITCHED_OFF], &tests, AVX_SWITCHED_OFF));
    }
    if wanted(Family::Wasm) {
        jobs.extend(wasm_jobs(&args)?);
    }
    run_all(jobs)
}

/// Selects the vector kernels' tests.
pub const TIER_TESTS: [&str; 5] = ["test", "-p", "kernel-simd", "--test", "tiers"];

fn arm_jobs(args: &Args) -> Result<Vec<Job>> {
    let qemu = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"];
    let build = |tests: &[&str], optimised: bool| {
        let mut cargo = aarch64_cargo(args.toolchain.as_deref(), tests)?;
        let unoptimised = ["--config", "profile.dev.package.kernel-simd.opt-level=0"];
        test_binary(if optimised { cargo.arg("--release") } else { cargo.args(unoptimised) })
    };
    let mut jobs = Vec::new();
    if args.full {
        jobs = emulated(&qemu, ARM_CPUS, &build(&TIER_TESTS, false)?, true);
        for job in &mut jobs {
            job.name += ", unoptimised";
            job.command.env("KERNELS_TEST_FORMATS", UNOPTIMISED_FORMATS).args(["--skip", "scalar"]);
        }
        jobs.push(quantizer_job(&qemu, &build(&QUANTIZER_TESTS, false)?, "neon"));
    }
    jobs.extend(emulated(&qemu, ARM_CPUS, &build(&TIER_TESTS, true)?, args.full));
    Ok(jobs)
}

/// A job for each processor. The suite runs on the first that has each tier, since the others run the same code.
fn emulated(qemu: &[&str], cpus: &[(&str, &str)], tests: &Path, suite: bool) -> Vec<Job> {
    let job = |(index, &(cpu, tier)): (usize, &(&str, &str))| {
        let mut command = Command::new(qemu[0]);
        command.args(&qemu[1..]).args(["-cpu", cpu]).arg(tests).env("KERNELS_EXPECT_TIER", tier).arg("--quiet");
        if !suite || cpus[..index].iter().any(|earlier| earlier.1 == tier) {
            command.args(["digests_match", "agrees_with_the_model"]);
        }
        if cpu == FMA_WITHOUT_F16C {
            command.args(["--skip", "scalar_provider"]);
        }
        Job { name: format!("{tier} on {cpu}"), command, proof: SUITE_RAN }
    };
    cpus.iter().enumerate().map(job).collect()
}

fn wasm_jobs(args: &Args) -> Result<Vec<Job>> {
    let packages = LIBRARIES.iter().flat_map(|name| ["-p", name]);
    util::run(cross_cargo(args.toolchain.as_deref(), WASM, &["check"])?.args(packages))?;
    let mut build = cross_cargo(args.toolchain.as_deref(), WASM, &["build", "--release", "-p", "kernels-wasm"])?;
    util::run(build.env("RUSTFLAGS", "-C target-feature=+simd128"))?;
    let job = |task: &&str| {
        let mut command = Command::new("node");
        command.arg(root().join("examples/wasm/run.js")).arg(target_dir().join(WASM).join("release/kernels_wasm.wasm"));
        command.arg(task);
        Job { name: format!("simd128 on Node, {task}"), command, proof: SUITE_RAN }
    };
    Ok(["digests", "conformance"][..if args.full { 2 } else { 1 }].iter().map(job).collect())
}

/// Apart from the usual one, whose build scripts another compiler would otherwise build again and again.
pub fn target_dir() -> PathBuf {
    root().join("target/cross")
}

pub fn aarch64_cargo(toolchain: Option<&Path>, words: &[&str]) -> Result<Command> {
    let mut cargo = cross_cargo(toolchain, AARCH64, words)?;
    let linker = "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER";
    cargo.env(linker, env::var_os(linker).unwrap_or_else(|| "aarch64-linux-gnu-gcc".into()));
    Ok(cargo)
}

fn cross_cargo(toolchain: Option<&Path>, target: &str, words: &[&str]) -> Result<Command> {
    let mut rustc = tool(toolchain, "rustc")?;
    let library = util::output(rustc.args(["--print", "target-libdir", "--target", target]))?;
    ensure!(
        Path::new(library.trim()).is_dir(),
        "the toolchain lacks {target}: run `rustup target add {target}`, or set KERNELS_CROSS_BIN to the folder \
         that .ci/install-cross prints"
    );
    let mut cargo = tool(toolchain, "cargo")?;
    cargo.args(words).args(["--target", target, "--target-dir"]).arg(target_dir());
    cargo.env("CARGO_PROFILE_DEV_DEBUG", "false").env("CARGO_INCREMENTAL", "0");
    Ok(cargo)
}

/// A program of the toolchain in `bin`, or else of the one on the `PATH`, set to run in the workspace's root.
pub fn tool(bin: Option<&Path>, name: &str) -> Result<Command> {
    let mut command = Command::new(name);
    if let Some(bin) = bin.map(std::path::absolute).transpose()? {
        // Cargo finds its compiler on the PATH.
        let path = env::var_os("PATH").unwrap_or_default();
        command = Command::new(bin.join(name));
        command.env("PATH", env::join_paths([bin].into_iter().chain(env::split_paths(&path)))?);
        // `cargo run` points this at its own toolchain, whose libraries another of the same version would then load.
        command.env_remove("LD_LIBRARY_PATH");
    }
    command.current_dir(root());
    Ok(command)
}

/// Builds the one test program that a `cargo test` command selects.
pub fn test_binary(cargo: &mut Command) -> Result<PathBuf> {
    let messages = util::output(cargo.args(["--no-run", "--message-format=json-render-diagnostics"]))?;
    let executable = |line| Some(serde_json::from_str::<serde_json::Value>(line).ok()?["executable"].as_str()?.into());
    messages.lines().rev().find_map(executable).context("cargo built no test program")
}

/// Runs one job on each core, and prints each one's output whole.
fn run_all(jobs: Vec<Job>) -> Result<()> {
    let (count, queue, failed) = (jobs.len(), Mutex::new(jobs.into_iter()), Mutex::new(Vec::new()));
    let next = || queue.lock().expect("no worker panics").next();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, NonZero::get) {
            scope.spawn(|| {
                while let Some(mut job) = next() {
                    let start = Instant::now();
                    let (verdict, text) = run_job(&mut job.command, job.proof).map_or_else(
                        |error| {
                            failed.lock().expect("no worker panics").push(job.name.clone());
                            ("FAILED", format!("{error:#}"))
                        },
                        |text| ("passed", text),
                    );
                    println!("== {}: {verdict} in {:.0?}\n{text}", job.name, start.elapsed());
                }
            });
        }
    });
    let failed = failed.into_inner()?;
    ensure!(failed.is_empty(), "{} of {count} runs failed: {}", failed.len(), failed.join("; "));
    println!("all {count} runs passed");
    Ok(())
}

fn run_job(command: &mut Command, proof: &str) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output =
        command.output().with_context(|| format!("cannot start `{program}`; .ci/install-cross installs it"))?;
    let text = String::from_utf8_lossy(&[output.stderr, output.stdout].concat()).into_owned();
    // qemu lists the system-level features of each processor that it leaves out.
    let lines = text.lines().filter(|line| !line.is_empty() && !line.contains("TCG doesn't support"));
    let text = lines.collect::<Vec<_>>().join("\n");
    ensure!(output.status.success(), "{text}\n{}", output.status);
    ensure!(text.contains(proof), "{text}\nno suite ran");
    Ok(text)
}
