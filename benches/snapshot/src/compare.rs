//! What has become slower. Ratios are compared, since a machine's load moves both sides of one alike.

use std::fmt;

use crate::row::{Case, Row};
use crate::snapshot::Snapshot;

/// A fall smaller than this, beyond the spread of the timings, is noise.
const MARGIN: f64 = 0.05;

/// A ratio that has fallen.
#[derive(Clone, Debug, PartialEq)]
pub struct Fall {
    /// Where.
    pub case: Case,
    /// The contender that lost ground.
    pub name: String,
    /// What it is held against.
    pub yardstick: &'static str,
    /// The stored ratio.
    pub before: f64,
    /// The new ratio.
    pub now: f64,
}

impl fmt::Display for Fall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { case, name, yardstick, before, now } = self;
        write!(f, "{case}: {name} over {yardstick} fell from {before:.2}x to {now:.2}x")
    }
}

impl Snapshot {
    /// How many ratios `run` shares with this snapshot, and those that have fallen by more than the noise. Ratios to
    /// an untuned ggml are left out.
    pub fn compare(&self, run: &Self) -> (usize, Vec<Fall>) {
        let (mut shared, mut falls) = (0, Vec::new());
        for (old, new) in run.rows.iter().filter_map(|new| Some((self.row(&new.case)?, new))) {
            let mut names: Vec<_> = new.timings.iter().map(|timing| timing.name.as_str()).collect();
            names.dedup();
            names.retain(|name| !Row::YARDSTICKS.contains(name));
            for (name, yardstick) in names.iter().flat_map(|&name| Row::YARDSTICKS.map(|other| (name, other))) {
                let (Some((before, old_noise)), Some((now, new_noise))) =
                    (noisy_ratio(old, name, yardstick), noisy_ratio(new, name, yardstick))
                else {
                    continue;
                };
                shared += 1;
                if now * (1.0 + MARGIN + old_noise.max(new_noise)) < before {
                    falls.push(Fall { case: new.case.clone(), name: name.into(), yardstick, before, now });
                }
            }
        }
        (shared, falls)
    }
}

fn noisy_ratio(row: &Row, name: &str, yardstick: &str) -> Option<(f64, f64)> {
    let (ours, theirs) = (row.best(name)?, row.rival(name, yardstick)?);
    (!theirs.untuned).then(|| (theirs.seconds / ours.seconds, ours.spread + theirs.spread))
}
