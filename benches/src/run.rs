//! A run from start to end.

use std::collections::BTreeMap;
use std::io::{Write, stdout};
use std::path::Path;
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use kernel_dispatch::Precision;
use kernel_snapshot::{Bound, Case, Cpu, FOLDER, FORMAT_VERSION, Limit, Limits, Row, Snapshot, Suite};

use crate::cases::Job;
use crate::operands::Pass;
use crate::options::{Options, Subject};
use crate::peers::Peers;
use crate::timing::Measured;
use crate::{attention, cases, lineup, machine, model, quantizers, report, timing};

const COMPILER: &str = env!("COMPILER");

/// How often the machine's limits are measured again.
const LIMITS_INTERVAL: Duration = Duration::from_secs(60);

/// Measures the cases that the options select, then writes or compares the snapshot.
pub fn run(options: &Options) -> Result<()> {
    let cpu = machine::cpu();
    if let Some(Subject::Model(models)) = &options.subject {
        let measure = || Ok(Snapshot { models: model::measure(models, options.rounds)?, ..blank(&cpu)? });
        return update(options, &cpu, measure, Snapshot::merge);
    }
    if let Some(Subject::Quantizers(mixes)) = &options.subject {
        let measure = || Ok(Snapshot { quantizers: quantizers::measure(mixes)?, ..blank(&cpu)? });
        return update(options, &cpu, measure, Snapshot::merge);
    }
    let mut threads = vec![1, cpu.threads];
    threads.dedup();
    let mut jobs = cases::all(&threads);
    jobs.retain(|job| options.selects(job.format, &job.case));
    ensure!(!jobs.is_empty(), "no case matches the filters; --list shows them all");
    if options.list {
        return jobs.iter().try_for_each(|job| Ok(writeln!(stdout(), "{}", job.case)?));
    }
    threads.retain(|&threads| jobs.iter().any(|job| job.case.threads == threads));
    let take_in = if options.is_filtered() { Snapshot::merge } else { Snapshot::replace_kernels };
    update(options, &cpu, || measure(options, &cpu, &threads, &jobs), take_in)
}

fn update(
    options: &Options,
    cpu: &Cpu,
    measure: impl FnOnce() -> Result<Snapshot>,
    take_in: fn(&mut Snapshot, Snapshot),
) -> Result<()> {
    let is_timed = !matches!(options.subject, Some(Subject::Quantizers(_)));
    // Whatever would stop the snapshot from being used is found before the minutes of measuring.
    ensure!(
        options.no_save || !is_timed || !cfg!(debug_assertions),
        "an unoptimised build needs --no-save; use `cargo xtask bench`"
    );
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().context("the package has no parent folder")?;
    let path = options.snapshot.clone().unwrap_or_else(|| root.join(FOLDER).join(cpu.file_name()));
    if options.compare {
        ensure!(path.exists(), "there is no snapshot {} to compare with; run without --compare first", path.display());
        let stored = Snapshot::read(&path)?;
        return compare(&stored, &measure()?);
    }
    if options.no_save {
        return measure().map(drop);
    }
    stored_for(cpu, &path)?;
    let mut snapshot = measure()?;
    if let Some(mut stored) = stored_for(cpu, &path)? {
        take_in(&mut stored, snapshot);
        snapshot = stored;
    }
    snapshot.write(&path)?;
    Ok(writeln!(stdout(), "Wrote {}", path.display())?)
}

fn stored_for(cpu: &Cpu, path: &Path) -> Result<Option<Snapshot>> {
    let stored = path.exists().then(|| Snapshot::read(path)).transpose()?;
    if let Some(Snapshot { cpu: Cpu { model, .. }, .. }) = &stored {
        ensure!(*model == cpu.model, "{} is for {model}, but this is {}; name another file", path.display(), cpu.model);
    }
    Ok(stored)
}

/// A snapshot of nothing, taken now.
fn blank(cpu: &Cpu) -> Result<Snapshot> {
    Ok(Snapshot {
        format_version: FORMAT_VERSION,
        taken_at: Some(UNIX_EPOCH.elapsed().context("the clock is set before 1970")?.as_secs()),
        cpu: cpu.clone(),
        compiler: COMPILER.to_owned(),
        peers: BTreeMap::new(),
        method: timing::METHOD.to_owned(),
        limits: Vec::new(),
        dispatch_nanoseconds: None,
        models: Vec::new(),
        quantizers: Vec::new(),
        rows: Vec::new(),
    })
}

fn measure(options: &Options, cpu: &Cpu, threads: &[usize], jobs: &[Job]) -> Result<Snapshot> {
    let peers = Peers::load(options, jobs)?;
    let mut snapshot = Snapshot {
        peers: peers.describe(),
        limits: machine::limits(threads),
        dispatch_nanoseconds: Some(machine::dispatch_nanoseconds()?),
        ..blank(cpu)?
    };
    let mut heading = vec![format!("{}, {COMPILER}", snapshot.cpu.model)];
    heading.extend(
        snapshot.peers.iter().map(|(name, peer)| format!("{name} {} {}", peer.version, peer.features.join(" "))),
    );
    heading.extend(snapshot.limits.iter().map(report::limits));
    heading.extend(snapshot.dispatch_nanoseconds.map(|time| format!("dispatch: {time:.0} ns")));
    writeln!(stdout(), "{}\n{}", heading.join("\n"), report::LEGEND)?;

    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {wide_msg}")?;
    let (progress, rounds) = (ProgressBar::new(jobs.len() as u64).with_style(style), options.rounds.get());
    let mut limits_measured = Instant::now();
    for jobs in jobs.chunk_by(Job::shares_weights) {
        if limits_measured.elapsed() > LIMITS_INTERVAL {
            machine::raise(&mut snapshot.limits);
            limits_measured = Instant::now();
        }
        let gathered = (jobs[0].case.suite != Suite::Attention).then(|| lineup::gather(jobs, &peers));
        let products = gathered.transpose().with_context(|| jobs[0].case.to_string())?;
        for job in jobs {
            progress.set_message(job.case.to_string());
            let measured = match &products {
                Some((contenders, copies)) => timing::alternate(contenders, &Pass::new(job, *copies), rounds),
                None => attention::measure(job, peers.ggml.as_ref(), rounds),
            };
            let Measured { timings, rounds, weight_bytes } = measured.with_context(|| job.case.to_string())?;
            let row = Row {
                case: job.case.clone(),
                weight_bytes,
                limit: limit(&job.case, weight_bytes, &snapshot.limits)?,
                rounds,
                compiler: COMPILER.to_owned(),
                timings,
            };
            progress.suspend(|| writeln!(stdout(), "{}", report::row(&row)))?;
            progress.inc(1);
            snapshot.rows.extend(Some(row).filter(|row| !row.timings.is_empty()));
        }
    }
    progress.finish_and_clear();
    for row in &mut snapshot.rows {
        row.limit = limit(&row.case, row.weight_bytes, &snapshot.limits)?;
    }
    Ok(snapshot)
}

fn limit(case: &Case, weight_bytes: u64, limits: &[Limits]) -> Result<Limit> {
    let limits = limits.iter().find(|limits| limits.threads == case.threads).context("the limits were not measured")?;
    let int8 = case.precision == Precision::Int8.name();
    let (bound, gops) = if int8 { (Bound::Int8, limits.int8_gops) } else { (Bound::F32, limits.f32_gops) };
    let multiplying = case.operations() / gops / 1e9;
    // Each layer has keys and values of its own, so in a model they come from memory.
    let from_memory = case.cold || case.suite == Suite::Attention;
    let reading = if from_memory { weight_bytes as f64 / limits.read_gb_per_second / 1e9 } else { 0.0 };
    let bound = if reading > multiplying { Bound::Memory } else { bound };
    Ok(Limit { bound, seconds: timing::rounded(reading.max(multiplying)) })
}

fn compare(stored: &Snapshot, run: &Snapshot) -> Result<()> {
    let (shared, falls) = stored.compare(run);
    ensure!(shared > 0, "this run and the snapshot share no ratio to a tuned peer, so nothing was compared");
    falls.iter().try_for_each(|fall| writeln!(stdout(), "{fall}"))?;
    ensure!(falls.is_empty(), "{} of {shared} ratios have fallen; confirm with more --rounds", falls.len());
    Ok(writeln!(stdout(), "None of {shared} ratios has fallen against the snapshot for {}.", stored.cpu.model)?)
}
