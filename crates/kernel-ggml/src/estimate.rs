//! What would limit a graph on more threads than this machine has.
//!
//! The kernels cut their work as they would for that many threads, and one thread does all of it and times it.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use kernel_dispatch::Executor;

use crate::sync::lock;

/// The times of one graph.
#[derive(Clone, Copy, Default)]
struct Tally {
    /// Since the graph before.
    program: Duration,
    graph: Duration,
    /// Part of `graph`.
    steps: Duration,
    /// Part of `steps`.
    shared: Duration,
    /// What the busiest thread would take of `shared`.
    longest_shares: Duration,
    barriers: usize,
    jobs: usize,
}

#[derive(Default)]
struct Tallies {
    current: Tally,
    finished: Vec<Tally>,
    last_end: Option<Instant>,
}

pub(crate) struct Estimate {
    threads: usize,
    tallies: Mutex<Tallies>,
}

fn timed<R>(work: impl FnOnce() -> R) -> (R, Duration) {
    let start = Instant::now();
    (work(), start.elapsed())
}

impl Estimate {
    pub(crate) fn new(threads: usize) -> Self {
        Self { threads, tallies: Mutex::default() }
    }

    /// Times a graph in which ggml's threads meet at this many `barriers`.
    pub(crate) fn graph<R>(&self, barriers: usize, work: impl FnOnce() -> R) -> R {
        let mut tallies = lock(&self.tallies);
        let program = tallies.last_end.map(|end| end.elapsed()).unwrap_or_default();
        tallies.current = Tally { program, barriers, ..Tally::default() };
        drop(tallies);
        let (result, graph) = timed(work);
        let tallies = &mut *lock(&self.tallies);
        tallies.finished.push(Tally { graph, ..tallies.current });
        tallies.last_end = Some(Instant::now());
        result
    }

    pub(crate) fn step<R>(&self, work: impl FnOnce() -> R) -> R {
        let (result, time) = timed(work);
        lock(&self.tallies).current.steps += time;
        result
    }

    /// Each figure is the median of all graphs. Gives nothing if a stopped thread holds the lock.
    pub(crate) fn lines(&self) -> Vec<String> {
        self.tallies.try_lock().map(|tallies| lines(self.threads, &tallies.finished)).unwrap_or_default()
    }
}

impl Executor for Estimate {
    fn threads(&self) -> usize {
        self.threads
    }

    fn run(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        self.share(tasks, tasks, task);
    }

    fn share(&self, pieces: usize, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        // The first task claims every piece. A job within this one is part of it.
        let before = lock(&self.tallies).current;
        let ((), time) = timed(|| task(0));
        lock(&self.tallies).current = Tally {
            shared: before.shared + time,
            longest_shares: before.longest_shares + time.mul_f64(longest_share(pieces, tasks)),
            jobs: before.jobs + 1,
            ..before
        };
    }
}

/// The part of the work that the busiest task gets.
fn longest_share(pieces: usize, tasks: usize) -> f64 {
    pieces.div_ceil(tasks.max(1)) as f64 / pieces.max(1) as f64
}

fn lines(threads: usize, graphs: &[Tally]) -> Vec<String> {
    if graphs.is_empty() {
        return Vec::new();
    }
    let median = |figure: fn(&Tally) -> f64| {
        let mut values: Vec<_> = graphs.iter().map(figure).collect();
        *values.select_nth_unstable_by(graphs.len() / 2, f64::total_cmp).1
    };
    let program = median(|tally| tally.program.as_secs_f64());
    let ggml = median(|tally| tally.graph.saturating_sub(tally.steps).as_secs_f64());
    let ours = median(|tally| tally.steps.saturating_sub(tally.shared).as_secs_f64());
    let (shared, longest) = (median(|t| t.shared.as_secs_f64()), median(|t| t.longest_shares.as_secs_f64()));
    let (barriers, jobs) = (median(|tally| tally.barriers as f64), median(|tally| tally.jobs as f64));
    let (serial, total) = (program + ggml + ours, program + ggml + ours + shared);
    let [program, ggml, ours] = [program, ggml, ours].map(|time| 100.0 * time / total);
    let busy = if longest > 0.0 { shared / longest } else { 1.0 };
    vec![
        format!("estimate for {threads} threads, of a graph that takes {:.2} ms on one:", 1e3 * total),
        format!("  serial: {ours:.2}% in the plug-in, {ggml:.2}% in ggml, {program:.2}% in the program"),
        format!("  {barriers} barriers, and {jobs} jobs that keep {busy:.1} threads busy"),
        format!("  at most {:.1} times as fast, if barriers were free and memory kept up", total / (serial + longest)),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_piece_left_over_costs_a_whole_round() {
        assert_eq!([longest_share(16, 16), longest_share(17, 16), longest_share(4, 4)], [1.0 / 16.0, 2.0 / 17.0, 0.25]);
    }

    #[test]
    fn the_figures_are_those_of_the_usual_graph() {
        let [program, graph, steps, shared, longest_shares] = [100, 9900, 9700, 9400, 400].map(Duration::from_micros);
        let usual = Tally { program, graph, steps, shared, longest_shares, barriers: 12, jobs: 20 };
        let expected = [
            "estimate for 32 threads, of a graph that takes 10.00 ms on one:",
            "  serial: 3.00% in the plug-in, 2.00% in ggml, 1.00% in the program",
            "  12 barriers, and 20 jobs that keep 23.5 threads busy",
            "  at most 10.0 times as fast, if barriers were free and memory kept up",
        ];
        assert_eq!(lines(32, &[Tally { graph: Duration::from_secs(1), ..usual }, usual, usual]), expected);
    }
}
