//! A plug-in stays for the life of a process, so each test has its own.

use std::ffi::OsStr;
use std::process::Command;
use std::{env, thread};

const IN_CHILD: &str = "KERNELS_TEST_CHILD";

pub const REPORT: (&str, &str) = ("KERNELS_PLUGIN_REPORT", "1");

/// What a process wrote to standard error.
pub struct Said(pub String);

impl Said {
    #[track_caller]
    pub fn has(&self, words: &str) -> &Self {
        assert!(self.0.contains(words), "{words:?} is not in:\n{}", self.0);
        self
    }

    #[track_caller]
    pub fn lacks(&self, words: &str) -> &Self {
        assert!(!self.0.contains(words), "{words:?} is in:\n{}", self.0);
        self
    }
}

/// Runs `body` in a new process with these variables. That process runs the test again, so every call within one test
/// must have the same body.
#[track_caller]
pub fn alone<V: AsRef<OsStr>>(variables: &[(&str, V)], body: impl FnOnce()) -> Said {
    if env::var_os(IN_CHILD).is_some() {
        body();
        eprintln!("the body ran");
        std::process::exit(0);
    }
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", thread::current().name().unwrap(), "--ignored", "--nocapture"]).env(IN_CHILD, "1");
    let settings =
        env::vars_os().map(|(name, _)| name).filter(|name| name.to_string_lossy().starts_with("KERNELS_PLUGIN_"));
    for name in settings.chain(["GGML_BACKEND_PATH".into()]) {
        command.env_remove(name);
    }
    let output = command.envs(variables.iter().map(|(name, value)| (name, value))).output().unwrap();
    let said = Said(String::from_utf8_lossy(&output.stderr).into_owned());
    assert!(output.status.success(), "{}:\n{}", output.status, said.0);
    said.has("the body ran");
    said
}

/// Runs `body` without the report and with it, since a timed graph runs in another way. Gives the report.
#[track_caller]
pub fn both_ways(body: impl Fn()) -> Said {
    alone::<&str>(&[], &body).has("kernel-ggml: active on tier ");
    alone(&[REPORT], &body)
}

/// A figure of `/proc/self/status`, in bytes.
pub fn memory(name: &str) -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap();
    line.trim().strip_suffix(" kB").unwrap().parse::<usize>().unwrap() << 10
}

/// Runs `work` while the process can map only `bytes` more.
pub fn with_room<R>(bytes: usize, work: impl FnOnce() -> R) -> R {
    let set = |limit| {
        let limits = libc::rlimit { rlim_cur: limit, rlim_max: libc::RLIM_INFINITY };
        // SAFETY: the struct outlives the call.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &limits) }, 0);
    };
    set((memory("VmSize") + bytes) as u64);
    let result = work();
    set(libc::RLIM_INFINITY);
    result
}
