//! Timing a case's contenders in alternation.

use std::time::Duration;

use anyhow::{Context, Result};
use kernel_dispatch::Scope;
use kernel_snapshot::Timing;

use crate::contender::Contender;
use crate::operands::{Floats, Pass};

pub(crate) const METHOD: &str = "Weights and activations are seeded and start on a cache line. Each contender, in \
    each layout of the weights, first makes a call whose result is checked against f64 arithmetic. They then take \
    turns, for several rounds. A turn repeats the call for 25 ms, or 70 ms on several threads, and the figure is the \
    fastest call of any turn. ggml is timed twice, bare and through the native provider. While the two differ by over \
    15%, all contenders take their rounds again, up to three more times. The spread is how much slower the median \
    turn was. Cold cases time a pass through 400 MB of weights. Our providers are called through the dispatcher, and \
    rounding the activations counts. ggml computes a graph that was built ahead, as a C program would. Ratios take \
    each side's faster layout, and the faster timing of ggml. The limits are plain reads of 400 MB of huge pages, and multiply-adds \
    that stay in registers, at their best over the run.";

const TURN: Duration = Duration::from_millis(25);

/// A first call finds the caches full of a rival's weights, so a turn makes a second unless it is this long.
const LONG_CALL: Duration = Duration::from_millis(60);

/// On several threads, a rival's must stop spinning, and the system must spread ours over the cores.
const THREADED_TURN: Duration = Duration::from_millis(70);

/// How often a case may be measured while its two timings of ggml disagree. They might for a reason.
const ATTEMPTS: usize = 4;

/// The seconds of the fastest call in one turn.
pub(crate) fn turn(threads: usize, call: impl FnMut() -> Result<()>) -> Result<f64> {
    let length = if threads > 1 { THREADED_TURN } else { TURN };
    let is_enough = |calls, time| time >= if calls == 1 { length.max(LONG_CALL) } else { length };
    Ok(kernel_measure::fastest(is_enough, call)?.seconds)
}

/// One case's timings.
#[derive(Debug)]
pub(crate) struct Measured {
    pub(crate) timings: Vec<Timing>,
    pub(crate) rounds: usize,
    /// What one call reads of weights, or of keys and values.
    pub(crate) weight_bytes: u64,
}

/// Checks each contender's product, then times them in alternation.
pub(crate) fn alternate(contenders: &[Contender], pass: &Pass<'_>, rounds: usize) -> Result<Measured> {
    let (mut y, mut scope) = (Floats::unwritten(pass.steps.len() * pass.output_len()), Scope::new());
    for Contender { name, engine, truth: (weights, precision), .. } in contenders {
        y.fill(f32::NAN);
        engine.bind(pass, &mut y, &mut scope)?().with_context(|| format!("{name} failed"))?;
        pass.check(&weights.view(), &y, *precision).with_context(|| format!("{name} gave a wrong result"))?;
    }
    let mut timings: Vec<_> =
        contenders.iter().map(|each| untimed(each.name, &each.build, each.prepared, each.untuned)).collect();
    let rounds = take_turns(&mut timings, rounds, |contender| {
        let run = contenders[contender].engine.bind(pass, &mut y, &mut scope)?;
        Ok(turn(pass.job.case.threads, run)? / pass.steps.len() as f64)
    })?;
    Ok(Measured { timings, rounds, weight_bytes: pass.weight_bytes() })
}

pub(crate) fn untimed(name: &str, build: &str, prepared: bool, untuned: bool) -> Timing {
    Timing { name: name.to_owned(), build: build.to_owned(), prepared, seconds: f64::INFINITY, spread: 0.0, untuned }
}

/// Fills in each timing from `turn`, which takes its index, and counts the rounds. Every contender has every round, and
/// all rounds count, so measuring again favours none.
pub(crate) fn take_turns(
    timings: &mut [Timing],
    rounds: usize,
    mut turn: impl FnMut(usize) -> Result<f64>,
) -> Result<usize> {
    let (mut turns, mut taken) = (vec![Vec::new(); timings.len()], 0);
    while taken == 0 || (taken < ATTEMPTS * rounds && Timing::ggml_disagrees(timings)) {
        for _ in 0..rounds {
            for (contender, turns) in turns.iter_mut().enumerate() {
                turns.push(turn(contender)?);
            }
        }
        taken += rounds;
        for (timing, turns) in timings.iter_mut().zip(&mut turns) {
            turns.sort_by(f64::total_cmp);
            timing.seconds = rounded(turns[0]);
            timing.spread = ((turns[turns.len() / 2] / turns[0] - 1.0) * 1e3).round() / 1e3;
        }
    }
    Ok(taken)
}

/// Four significant digits, which is more than a timing has.
pub(crate) fn rounded(value: f64) -> f64 {
    format!("{value:.3e}").parse().unwrap_or(value)
}

#[cfg(test)]
mod tests {
    use kernel_dispatch::Precision;
    use kernel_snapshot::Suite;

    use super::*;
    use crate::contender::{Engine, Run};
    use crate::operands::weight_copies;

    struct Zeros;

    impl Engine for Zeros {
        fn bind<'a>(&'a self, _: &'a Pass<'_>, y: &'a mut [f32], _: &'a mut Scope) -> Result<Run<'a>> {
            y.fill(0.0);
            Ok(Box::new(|| Ok(())))
        }
    }

    /// The rounds taken, two at a time, and the figures, when each contender's turns last as scripted. The last repeats.
    fn scripted(script: &[(&str, &[f64])]) -> (usize, Vec<f64>) {
        let timing = |(name, _): &(&str, _)| {
            let (name, build) = ((*name).to_owned(), String::new());
            Timing { name, build, prepared: false, seconds: 0.0, spread: 0.0, untuned: false }
        };
        let (mut timings, mut turns) = (Vec::from_iter(script.iter().map(timing)), vec![0; script.len()]);
        let rounds = take_turns(&mut timings, 2, |contender| {
            let seconds = script[contender].1;
            turns[contender] += 1;
            Ok(seconds[seconds.len().min(turns[contender]) - 1])
        });
        let rounds = rounds.unwrap();
        assert_eq!(turns, vec![rounds; script.len()]);
        (rounds, timings.iter().map(|timing| timing.seconds).collect())
    }

    #[test]
    fn a_case_is_measured_again_when_its_timings_of_ggml_differ_by_over_15_percent() {
        for [slow, steady] in [["ggml", "native"], ["native", "ggml"]] {
            let after = |first| scripted(&[("simd", &[5.0, 6.0]), (steady, &[10.0]), (slow, &[first, first, 10.1])]);
            assert_eq!(after(11.4), (2, vec![5.0, 10.0, 11.4]));
            assert_eq!(after(11.6), (4, vec![5.0, 10.0, 10.1]));
        }
    }

    #[test]
    fn timings_that_never_agree_are_kept_after_four_attempts() {
        assert_eq!(scripted(&[("native", &[20.0]), ("ggml", &[10.0])]), (8, vec![20.0, 10.0]));
    }

    #[test]
    fn a_slower_layout_or_a_single_timing_of_ggml_is_no_disagreement() {
        assert_eq!(scripted(&[("native", &[10.0]), ("ggml", &[30.0]), ("ggml", &[10.0])]).0, 2);
        assert_eq!(scripted(&[("simd", &[1.0]), ("ggml", &[10.0])]).0, 2);
    }

    #[test]
    fn a_wrong_result_is_refused_before_it_is_timed() {
        for suite in [Suite::Scalar, Suite::Batched, Suite::Indexed] {
            let job = crate::cases::all(&[1]).into_iter().find(|job| job.case.suite == suite).unwrap();
            let truth = (weight_copies(job.format, &job.case, false).unwrap().remove(0), Precision::Int8);
            let engine = Box::new(Zeros);
            let zeros =
                Contender { name: "zeros", build: String::new(), prepared: false, untuned: false, truth, engine };
            let error = alternate(&[zeros], &Pass::new(&job, 1), 1).unwrap_err();
            assert_eq!(error.to_string(), "zeros gave a wrong result");
        }
    }
}
