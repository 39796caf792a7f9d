//! `kernels compare`: a program's speed without the plug-in and with it, in turns.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

use super::plugin::{Program, likely_cause};
use super::speeds::{self, Speed};
use super::status::{PREFIX, Status, StatusFile};
use crate::text;

/// Of a failed program's standard error.
const LAST_LINES: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// How often to run each way
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    program: Program,
}

struct Run {
    seconds: f64,
    speeds: Vec<Speed>,
    status: Status,
    /// The plug-in's lines.
    said: Vec<String>,
}

/// Medians over the rounds.
#[derive(Serialize)]
struct Row {
    test: String,
    unit: &'static str,
    without: f64,
    with: f64,
    /// Above 1 if the plug-in is faster.
    ratio: f64,
}

pub fn run(args: &Args, out: &mut impl Write) -> Result<()> {
    let program = &args.program;
    let (mut without, mut with) = (Vec::new(), Vec::new());
    for round in 0..args.rounds {
        // The sides take turns to go first. The plug-in starts, so that a failure to load it shows at once.
        for has_plugin in [round % 2 == 0, round % 2 == 1] {
            text::note(format_args!(
                "round {} of {}, {} the plug-in",
                round + 1,
                args.rounds,
                ["without", "with"][usize::from(has_plugin)]
            ));
            let run = once(if has_plugin { program.with_plugin()? } else { program.without_plugin() }, program)?;
            if has_plugin && round == 0 {
                run.said.iter().for_each(text::note);
            }
            check(&run.status, has_plugin, &program.name())?;
            if has_plugin { &mut with } else { &mut without }.push(run);
        }
    }
    let rows = rows(&without, &with)?;
    if args.json {
        return text::json(out, &rows);
    }
    let cells = |row: &Row| {
        let figure = |value| format!("{value:.2} {}", row.unit);
        [row.test.escape_debug().to_string(), figure(row.without), figure(row.with), format!("{:.2}x", row.ratio)]
    };
    let header = ["test", "without", "with", "ratio"].map(String::from);
    Ok(text::table(out, &[header].into_iter().chain(rows.iter().map(cells)).collect::<Vec<_>>())?)
}

fn once(mut command: Command, program: &Program) -> Result<Run> {
    let (status, start) = (StatusFile::for_command(&mut command)?, Instant::now());
    let output = command.stdin(Stdio::null()).output().with_context(|| program.cannot_start())?;
    let (seconds, errors) = (start.elapsed().as_secs_f64(), String::from_utf8_lossy(&output.stderr));
    let lines: Vec<_> = errors.lines().collect();
    let last_lines = lines[lines.len().saturating_sub(LAST_LINES)..].join("\n");
    ensure!(output.status.success(), "`{}` failed ({}):\n{last_lines}", program.name(), output.status);
    let said = lines.into_iter().filter(|line| line.starts_with(PREFIX)).map(String::from).collect();
    Ok(Run { seconds, speeds: speeds::read(&String::from_utf8_lossy(&output.stdout)), status: status.read(), said })
}

/// Otherwise the same code would be timed twice.
fn check(status: &Status, has_plugin: bool, name: &str) -> Result<()> {
    match (status, has_plugin) {
        (Status::Active { has_computed: true }, true) | (Status::NotLoaded | Status::Refused(_), false) => Ok(()),
        (Status::Active { .. }, true) => bail!("the plug-in was active, but `{name}` gave it nothing to compute"),
        (Status::Refused(refusal), true) => bail!("the plug-in was {refusal}"),
        (Status::NotLoaded, true) => bail!("`{name}` never loaded the plug-in; {}", likely_cause()),
        (Status::Active { .. }, false) => bail!("`{name}` has the plug-in even with KERNELS_PLUGIN_ACTIVE=0"),
    }
}

fn rows(without: &[Run], with: &[Run]) -> Result<Vec<Row>> {
    let tests = &without[0].speeds;
    ensure!(without.iter().chain(with).all(|run| run.speeds.len() == tests.len()), "the runs printed different tests");
    let medians = |figure: &dyn Fn(&Run) -> f64| [without, with].map(|runs| median(runs.iter().map(figure).collect()));
    if tests.is_empty() {
        let [without, with] = medians(&|run| run.seconds);
        return Ok(vec![Row { test: "whole run".to_owned(), unit: "s", without, with, ratio: without / with }]);
    }
    let row = |(index, speed): (usize, &Speed)| {
        let [without, with] = medians(&|run| run.speeds[index].tokens_per_second);
        Row { test: speed.test.clone(), unit: "tokens/s", without, with, ratio: with / without }
    };
    Ok(tests.iter().enumerate().map(row).collect())
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}
