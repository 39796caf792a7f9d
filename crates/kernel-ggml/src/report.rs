//! What the plug-in says: whether it is active, what went wrong, and on request what it took and how long that took.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use crate::ggml::{Api, Level};
use crate::sync::lock;

/// A file of `kernels run`, which learns from it what became of the plug-in.
const STATUS_FILE: &str = "KERNELS_PLUGIN_STATUS";

/// What some time was spent on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Activity {
    Taken(&'static str),
    Left(&'static str),
    Preparing,
}

pub(crate) struct Report {
    pub(crate) is_detailed: bool,
    status_file: Option<PathBuf>,
    said: Mutex<HashSet<String>>,
    times: Mutex<HashMap<Activity, Duration>>,
}

impl Report {
    pub(crate) fn new(is_detailed: bool) -> Self {
        let status_file = std::env::var_os(STATUS_FILE).filter(|path| !path.is_empty()).map(PathBuf::from);
        Self { is_detailed, status_file, said: Mutex::default(), times: Mutex::default() }
    }

    /// Says something once. It goes to ggml's log, unless the user has asked to see it: many programs silence that log.
    pub(crate) fn say(&self, api: Option<&Api>, level: Level, line: &str) {
        if !lock(&self.said).insert(line.to_owned()) {
            return;
        }
        match api.filter(|_| !self.is_detailed && self.status_file.is_none()) {
            Some(api) => api.log(level, &format!("kernel-ggml: {line}")),
            None => print(line),
        }
    }

    /// Says something once, if details were asked for.
    pub(crate) fn detail(&self, line: &str) {
        if self.is_detailed {
            self.say(None, Level::Info, line);
        }
    }

    /// Tells the launcher, if there is one. A program that outlives it finds no file.
    pub(crate) fn tell_launcher(&self, line: &str) {
        if let Some(mut file) = self.status_file.as_ref().and_then(|path| File::options().append(true).open(path).ok())
        {
            let _ = file.write_all(format!("kernel-ggml: {line}\n").as_bytes());
        }
    }

    pub(crate) fn spent(&self, times: impl IntoIterator<Item = (Activity, Duration)>) {
        let mut totals = lock(&self.times);
        times.into_iter().for_each(|(activity, time)| *totals.entry(activity).or_default() += time);
    }

    /// For the end of the program, when Windows may have stopped a thread that held the lock.
    pub(crate) fn print_shares(&self) {
        if let Ok(times) = self.times.try_lock() {
            if times.is_empty() {
                print("it was given no graph to compute");
            }
            shares(&times).iter().for_each(|line| print(line));
        }
    }
}

/// A closed stream is no reason to stop a model.
pub(crate) fn print(line: &str) {
    let _ = std::io::stderr().write_all(format!("kernel-ggml: {line}\n").as_bytes());
}

/// The longest first.
fn shares(times: &HashMap<Activity, Duration>) -> Vec<String> {
    let total: Duration = times.values().sum();
    let mut times: Vec<_> = times.iter().filter(|(_, time)| !time.is_zero()).collect();
    times.sort_by_key(|&(activity, time)| (std::cmp::Reverse(time), activity));
    let line = |(activity, time): (&Activity, &Duration)| {
        let what = match activity {
            Activity::Taken(operation) => format!("in {operation}"),
            Activity::Left(operation) => format!("in {operation}, by ggml"),
            Activity::Preparing => "preparing weights".to_owned(),
        };
        format!("{:5.1}% of {:.3} s {what}", 100.0 * time.div_duration_f64(total), total.as_secs_f64())
    };
    times.into_iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_come_longest_first_and_say_who_did_the_work() {
        let times = [(Activity::Left("ROPE"), 100), (Activity::Taken("MUL_MAT"), 1500), (Activity::Preparing, 400)];
        let lines = shares(&times.map(|(activity, time)| (activity, Duration::from_millis(time))).into());
        let expected = [
            " 75.0% of 2.000 s in MUL_MAT",
            " 20.0% of 2.000 s preparing weights",
            "  5.0% of 2.000 s in ROPE, by ggml",
        ];
        assert_eq!(lines, expected);
    }
}
