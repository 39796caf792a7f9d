//! `kernels run` and `compare`, on shell scripts that play the program and the plug-in. `.ci/plugin` runs the real ones.

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use crate::text;

/// What the plug-in does when it is loaded, and when it computes.
const ACTIVE: &str = r#"echo "kernel-ggml: active on tier t" | tee -a "$KERNELS_PLUGIN_STATUS" >&2"#;
const COMPUTING: &str = r#"echo "kernel-ggml: computing" >>"$KERNELS_PLUGIN_STATUS""#;

/// Its plug-in is an empty file, which the system's loader warns of and skips.
struct Launcher(tempfile::TempDir);

impl Launcher {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        for inner in ["plain", "my files", "a:b", "tmp"] {
            std::fs::create_dir(folder.path().join(inner)).unwrap();
        }
        for inner in ["plain", "my files", "a:b"] {
            std::fs::write(folder.path().join(inner).join("plugin.so"), "").unwrap();
        }
        Self(folder)
    }

    fn root(&self) -> &Path {
        self.0.path()
    }

    fn command(&self, words: &[&str], folder: &str, script: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_kernels"));
        command.args(words).args(["--plugin", &format!("{folder}/plugin.so"), "--", "sh", "-c", script]);
        command.current_dir(self.root()).env("TMPDIR", self.root().join("tmp"));
        command.env_remove("GGML_BACKEND_PATH").env_remove("LD_PRELOAD").env_remove("LD_LIBRARY_PATH");
        command
    }

    fn output(&self, words: &[&str], script: &str) -> Output {
        let output = self.command(words, "plain", script).output().unwrap();
        assert_eq!(self.root().join("tmp").read_dir().unwrap().count(), 0, "a temporary file is left");
        output
    }
}

#[test]
fn the_program_gets_its_arguments_and_gives_its_status() {
    let launcher = Launcher::new();
    let mut command = launcher.command(&["run"], "plain", &format!(r#"{ACTIVE}; printf '[%s]' "$@"; exit 42"#));
    let output = command.args(["sh", "--plugin", "two words", "$HOME", "", "--"]).output().unwrap();
    assert_eq!((output.status.code(), text(&output.stdout)), (Some(42), "[--plugin][two words][$HOME][][--]"));
    assert_eq!(text(&output.stderr).matches("kernel-ggml: ").count(), 1, "{}", text(&output.stderr));
}

#[test]
fn the_program_is_the_launchers_process_and_so_gets_its_signals() {
    let launcher = Launcher::new();
    let mut child = launcher.command(&["run"], "plain", "echo $$; exec sleep 60");
    let mut child = child.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let id = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    assert_eq!(id, child.id().to_string());
    child.kill().unwrap();
    assert_eq!(child.wait_with_output().unwrap().status.signal(), Some(9));
}

#[test]
fn a_program_that_never_loads_the_plugin_is_named() {
    let output = Launcher::new().output(&["run"], "true");
    assert!(output.status.success());
    assert!(text(&output.stderr).contains("kernel-ggml: not active, because `sh` never loaded it"));
}

#[test]
fn the_users_own_libraries_stay_named_and_a_folder_may_have_a_space() {
    let launcher = Launcher::new();
    let root = launcher.root().canonicalize().unwrap().display().to_string();
    let script = r#"echo "$GGML_BACKEND_PATH|$LD_PRELOAD|$LD_LIBRARY_PATH""#;
    let output = launcher.command(&["run"], "my files", script).output().unwrap();
    assert_eq!(text(&output.stdout), format!("{root}/my files/plugin.so|plugin.so|{root}/my files\n"));

    let own = [("GGML_BACKEND_PATH", "gpu.so"), ("LD_PRELOAD", "libm.so.6")];
    let output = launcher.command(&["run"], "plain", script).envs(own).output().unwrap();
    assert_eq!(text(&output.stdout), format!("gpu.so|libm.so.6:{root}/plain/plugin.so|\n"));
    assert!(text(&output.stderr).contains("GGML_BACKEND_PATH is taken by gpu.so"));
}

#[test]
fn a_missing_plugin_or_program_is_refused() {
    let launcher = Launcher::new();
    let mut missing = Command::new(env!("CARGO_BIN_EXE_kernels"));
    missing.args(["run", "--plugin", "plain/plugin.so", "--", "./absent"]).current_dir(launcher.root());
    let commands = [launcher.command(&["run"], "absent", "true"), launcher.command(&["run"], "a:b", "true"), missing];
    for (mut command, words) in
        commands.into_iter().zip(["no plug-in at absent/", "cannot preload", "cannot start `./absent`"])
    {
        let output = command.output().unwrap();
        let message = text(&output.stderr);
        assert!(
            output.status.code() == Some(1) && message.contains(words) && message.lines().count() == 1,
            "{message}"
        );
    }
}

#[test]
fn a_comparison_takes_turns_and_gives_the_medians() {
    let launcher = Launcher::new();
    let script = format!(
        r#"if [ "$KERNELS_PLUGIN_ACTIVE" = 0 ]; then echo without >>turns; speed=100
           else {ACTIVE}; {COMPUTING}; echo with >>turns; speed=$((50 * $(wc -l <turns))); fi
           printf '| test | t/s |\n| -- | --: |\n| pp512 | %s ± 1 |\n| tg128 | 20.00 ± 1 |\n' $speed"#
    );
    let output = launcher.output(&["compare"], &script);
    let turns = std::fs::read_to_string(launcher.root().join("turns")).unwrap();
    assert_eq!(turns.split_whitespace().collect::<Vec<_>>(), ["with", "without", "without", "with", "with", "without"]);
    let expected = "test   without          with             ratio\n\
                    pp512  100.00 tokens/s  200.00 tokens/s  2.00x\n\
                    tg128  20.00 tokens/s   20.00 tokens/s   1.00x\n";
    assert_eq!(text(&output.stdout), expected);
    assert_eq!(text(&output.stderr).matches("kernel-ggml: active").count(), 1);
}

#[test]
fn a_program_that_prints_no_speeds_is_timed_whole() {
    let script = format!(r#"[ "$KERNELS_PLUGIN_ACTIVE" = 0 ] || {{ {ACTIVE}; {COMPUTING}; }}"#);
    let output = Launcher::new().output(&["compare", "--rounds", "1", "--json"], &script);
    let row = &serde_json::from_slice::<serde_json::Value>(&output.stdout).unwrap()[0];
    let [without, with, ratio] = ["without", "with", "ratio"].map(|field| row[field].as_f64().unwrap());
    assert!(row["test"] == "whole run" && row["unit"] == "s" && (ratio * with / without - 1.0).abs() < 1e-9, "{row}");
}

#[test]
fn a_comparison_of_the_same_code_with_itself_is_refused() {
    let refusal = r#"echo "kernel-ggml: not active, because of this" >>"$KERNELS_PLUGIN_STATUS""#;
    let cases = [
        ("true", "never loaded the plug-in"),
        (refusal, "the plug-in was not active, because of this"),
        (ACTIVE, "gave it nothing to compute"),
        (&format!("{ACTIVE}; {COMPUTING}"), "even with KERNELS_PLUGIN_ACTIVE=0"),
        ("echo no model >&2; exit 3", "no model"),
    ];
    for (script, words) in cases {
        let output = Launcher::new().output(&["compare"], script);
        assert!(output.status.code() == Some(1) && text(&output.stderr).contains(words), "{}", text(&output.stderr));
    }
}
