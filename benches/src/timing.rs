//! Timing a case's contenders in alternation.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use kernel_dispatch::Scope;
use kernel_snapshot::Timing;

use crate::contender::Contender;
use crate::operands::{Floats, Pass};

pub(crate) const METHOD: &str = "Weights and activations are seeded and start on a cache line. Each contender, in each \
    layout of the weights, first makes a call whose result is checked against f64 arithmetic. They then take turns, \
    for several rounds. A turn repeats the call for 25 ms, or 70 ms on several threads, \
    and the figure is the fastest call of any turn. The \
    spread is how much slower the median turn was. Cold cases time a pass through 400 MB of weights. Our providers are \
    called through the dispatcher, and rounding the activations counts. ggml computes a graph that was built ahead, as \
    a C program would. Ratios take each side's faster layout. The limits are plain reads of 400 MB, and multiply-adds \
    that stay in registers, at their best over the run.";

const TURN: Duration = Duration::from_millis(25);

/// A first call finds the caches full of a rival's weights, so a turn makes a second unless it is this long.
const LONG_CALL: Duration = Duration::from_millis(60);

/// On several threads, a rival's must stop spinning, and the system must spread ours over the cores.
const THREADED_TURN: Duration = Duration::from_millis(70);

/// The seconds of the fastest call in one turn.
pub(crate) fn turn(threads: usize, mut call: impl FnMut() -> Result<()>) -> Result<f64> {
    let length = if threads > 1 { THREADED_TURN } else { TURN };
    let (start, mut fastest) = (Instant::now(), Duration::MAX);
    for calls in 1.. {
        let before = Instant::now();
        call()?;
        fastest = fastest.min(before.elapsed());
        if start.elapsed() >= if calls == 1 { length.max(LONG_CALL) } else { length } {
            break;
        }
    }
    Ok(fastest.as_secs_f64())
}

pub(crate) fn alternate(contenders: &[Contender], pass: &Pass<'_>, rounds: usize) -> Result<Vec<Timing>> {
    let (mut y, mut scope) = (Floats::unwritten(pass.steps.len() * pass.output_len()), Scope::new());
    for Contender { name, engine, truth: (weights, precision), .. } in contenders {
        y.fill(f32::NAN);
        engine.bind(pass, &mut y, &mut scope)?().with_context(|| format!("{name} failed"))?;
        pass.check(&weights.view(), &y, *precision).with_context(|| format!("{name} gave a wrong result"))?;
    }
    let mut turns = vec![Vec::new(); contenders.len()];
    for _ in 0..rounds {
        for (contender, turns) in contenders.iter().zip(&mut turns) {
            let run = contender.engine.bind(pass, &mut y, &mut scope)?;
            turns.push(turn(pass.job.case.threads, run)? / pass.steps.len() as f64);
        }
    }
    Ok(contenders.iter().zip(turns).map(|(contender, turns)| summarise(contender, turns)).collect())
}

fn summarise(contender: &Contender, mut turns: Vec<f64>) -> Timing {
    turns.sort_by(f64::total_cmp);
    Timing {
        name: contender.name.to_owned(),
        build: contender.build.clone(),
        prepared: contender.prepared,
        seconds: rounded(turns[0]),
        spread: ((turns[turns.len() / 2] / turns[0] - 1.0) * 1e3).round() / 1e3,
        untuned: contender.untuned,
    }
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
