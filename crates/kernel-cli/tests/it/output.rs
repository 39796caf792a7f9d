//! What `--output` does to whatever is at its path.

use std::fs::{self, File};
use std::io::{Read, Seek};
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use kernel_gguf::test_support::Writer;
use kernel_harness::npy::read_floats;

use crate::{Folder, matmul};

const ROWS: usize = 4096;

fn model() -> Folder {
    let folder = Folder::with(&Writer::new().f32_tensor("w", &[ROWS, 1], &[2.0; ROWS]));
    folder.input(&[1], &[3.0]);
    folder
}

#[test]
fn a_signal_during_the_write_leaves_the_old_file_and_nothing_else() {
    let folder = model();
    folder.save("y.npy", b"old");
    // Passing the limit on a file's size kills the process, as Ctrl-C does, but always in the middle of the write.
    let script = format!("ulimit -c 0; ulimit -f 1; exec \"$0\" {}", matmul("w"));
    let mut shell = Command::new("sh");
    let status = shell.args(["-c", &script, env!("CARGO_BIN_EXE_kernels")]).current_dir(&folder.0).status().unwrap();
    assert!(status.signal().is_some(), "{status}");
    assert_eq!((folder.load("y.npy"), fs::read_dir(&folder.0).unwrap().count()), (b"old".into(), 3));
}

#[test]
fn standard_output_gets_the_result_as_a_pipe_or_as_a_file() {
    let folder = model();
    for name in ["/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"] {
        let arguments = matmul("w").replace("y.npy", name);
        let piped = folder.run(&arguments).stdout;
        assert_eq!(read_floats(&piped[..]).unwrap().values(), [6.0; ROWS]);

        let named = tempfile::NamedTempFile::new().unwrap();
        for mut file in [named.reopen().unwrap(), tempfile::tempfile().unwrap()] {
            assert!(folder.command(&arguments).stdout(File::try_clone(&file).unwrap()).status().unwrap().success());
            let mut written = Vec::new();
            file.rewind().and_then(|()| file.read_to_end(&mut written)).unwrap();
            assert!(written == piped, "{name}");
        }
    }
}
