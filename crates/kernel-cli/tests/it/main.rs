//! The `kernels` command, run as a user runs it.

mod attention;
mod cases;
#[cfg(target_os = "linux")]
mod launch;
mod matmul;
mod npy;
#[cfg(target_os = "linux")]
mod output;
mod quantize;
mod reports;

use std::fs::{self, File};
use std::process::{Command, Output};

use kernel_gguf::test_support::Writer;
use kernel_harness::npy::Floats;

/// A folder with a `model.gguf`, in which commands run.
struct Folder(tempfile::TempDir);

impl Folder {
    fn with(model: &Writer) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.save("model.gguf", &model.finish());
        folder
    }

    fn save(&self, name: &str, bytes: &[u8]) {
        fs::write(self.0.path().join(name), bytes).unwrap();
    }

    fn load(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join(name)).unwrap()
    }

    fn input(&self, shape: &[usize], values: &[f32]) -> &Self {
        kernel_harness::npy::write(self.0.path().join("x.npy"), shape, values).unwrap();
        self
    }

    /// The arguments are separated by spaces.
    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_kernels"));
        command.args(arguments.split_whitespace()).current_dir(self.0.path());
        command.env_remove("KERNELS_MAX_TIER").env_remove("KERNELS_GGML");
        command
    }

    #[track_caller]
    fn run(&self, arguments: &str) -> Output {
        let output = self.command(arguments).output().unwrap();
        assert!(output.status.success(), "{arguments}: {}: {}", output.status, text(&output.stderr));
        output
    }

    #[track_caller]
    fn json(&self, arguments: &str) -> serde_json::Value {
        serde_json::from_slice(&self.run(&format!("{arguments} --json")).stdout).unwrap()
    }

    #[track_caller]
    fn assert_refused(&self, arguments: &str, words: &str) {
        let output = self.command(arguments).output().unwrap();
        let message = text(&output.stderr);
        assert!(matches!(output.status.code(), Some(1 | 2)), "{arguments}: {}: {message}", output.status);
        assert!(message.contains(words), "{arguments}: {message:?} lacks {words:?}");
    }

    #[track_caller]
    fn product(&self, arguments: &str) -> Floats {
        self.run(arguments);
        kernel_harness::npy::read_floats(File::open(self.0.path().join("y.npy")).unwrap()).unwrap()
    }
}

/// The arguments that multiply `x.npy` by a tensor of `model.gguf`, into `y.npy`.
fn matmul(tensor_and_options: &str) -> String {
    format!("matmul model.gguf {tensor_and_options} --input x.npy --output y.npy")
}

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap()
}
