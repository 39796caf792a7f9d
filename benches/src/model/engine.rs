//! One run of an engine's command.

use std::io::{Read, Seek};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use kernel_snapshot::{ModelCase, ModelRun, Rates};
use serde::Deserialize;
use wait4::Wait4;

pub(super) fn run(command: &str, model: &Path, case: &ModelCase) -> Result<ModelRun> {
    let mut output = tempfile::tempfile()?;
    let mut shell = Command::new("sh");
    shell.args(["-c", command]).stdin(Stdio::null()).stdout(output.try_clone()?);
    shell.env("MODEL", model).env("THREADS", case.threads.to_string()).env("DEPTH", case.depth.to_string());
    let ended = shell.spawn().context("cannot start sh")?.wait4()?;
    ensure!(ended.status.success(), "`{command}` failed ({})", ended.status);
    let mut printed = Vec::new();
    output.rewind()?;
    output.read_to_end(&mut printed)?;
    let rates = parse(&printed, case).with_context(|| format!("cannot use what `{command}` printed"))?;
    Ok(ModelRun { rates, peak_bytes: ended.rusage.maxrss })
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "it is not the JSON of `kernel-llama speed --json` or of `llama-bench -o json`")]
enum Printed {
    LlamaBench(Vec<LlamaBenchTest>),
    Rates(Rates),
}

#[derive(Deserialize)]
struct LlamaBenchTest {
    n_prompt: usize,
    n_gen: usize,
    n_depth: usize,
    n_threads: usize,
    samples_ts: Vec<f64>,
}

fn parse(printed: &[u8], case: &ModelCase) -> Result<Rates> {
    let ModelCase { depth, threads, .. } = *case;
    let both = match serde_json::from_slice(printed)? {
        Printed::Rates(rates) => rates.both(),
        Printed::LlamaBench(tests) => {
            let best = |prompt, generated| {
                let wanted = (prompt, generated, depth, threads);
                let tests = tests.iter().filter(|t| (t.n_prompt, t.n_gen, t.n_depth, t.n_threads) == wanted);
                let best = tests.flat_map(|test| test.samples_ts.iter().copied()).reduce(f64::max);
                best.with_context(|| format!("it has no test of -p {prompt} -n {generated} -d {depth} -t {threads}"))
            };
            [best(Rates::PROMPT, 0)?, best(0, Rates::GENERATED)?]
        }
    };
    let rates = super::rates::rates(both);
    ensure!(rates.are_speeds(), "its speeds, {both:?}, are not both above zero");
    Ok(rates)
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    fn run(command: &str) -> Result<ModelRun, String> {
        let case = ModelCase { engine: String::new(), model: String::new(), depth: 64, threads: 3 };
        super::run(command, Path::new("it's a $model"), &case).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn a_command_gets_its_case_and_gives_its_speeds_and_memory() {
        let json = r#"{"prompt_tokens_per_second": %s, "generated_tokens_per_second": %s}"#;
        let take_memory = "dd if=/dev/zero of=/dev/null bs=40000000 count=1 2>/dev/null";
        let command = format!(r#"[ "$MODEL" = "it's a \$model" ] && {take_memory} && printf '{json}' $DEPTH $THREADS"#);
        let run = run(&command).unwrap();
        assert_eq!(run.rates.both(), [64.0, 3.0]);
        assert!(run.peak_bytes >= 40_000_000, "{run:?}");
    }

    #[test]
    fn llama_bench_counts_by_its_fastest_sample_of_the_case_that_was_asked_for() {
        let printing = |depth| {
            let common = format!(r#""n_depth": {depth}, "n_threads": 3"#);
            run(&format!(
                r#"echo '[{{"n_prompt": 0, "n_gen": 128, {common}, "samples_ts": [7, 5]}},
                          {{"n_prompt": 512, "n_gen": 0, {common}, "samples_ts": [80, 90.5]}}]'"#
            ))
        };
        assert_eq!(printing(64).unwrap().rates.both(), [90.5, 7.0]);
        assert!(printing(0).unwrap_err().ends_with("it has no test of -p 512 -n 0 -d 64 -t 3"));
    }

    #[test]
    fn a_failure_a_table_and_a_speed_of_zero_are_refused() {
        let zero = r#"echo '{"prompt_tokens_per_second": 0, "generated_tokens_per_second": 1}'"#;
        for (command, reason) in [("exit 3", "status: 3"), ("echo '| t/s |'", "cannot use"), (zero, "above zero")] {
            let error = run(command).unwrap_err();
            assert!(error.contains(reason), "{error}");
        }
    }
}
