//! The ways in, and the ggmls that the plug-in stands down for.

use std::ffi::{OsString, c_char};
use std::process::Command;

use kernel_dispatch::Format;

use crate::ggml::{self, Backend, Backends, Pointer, c_path};
use crate::graph::Graph;
use crate::process::{REPORT, alone};

const ACTIVE: &str = "kernel-ggml: active on tier ";
const TOOK: &str = "kernel-ggml: took MUL_MAT of prepared Q4_0";

fn product(g: &Graph, format: Format) -> Pointer {
    g.product(g.weights(format, &[64, 32]), g.normal(Format::F32, &[64, 3]))
}

fn multiply() {
    let g = Graph::new();
    g.build(&[product(&g, Format::Q4_0)]).compute(Backend::new(1));
}

/// Changes constants or code of ggml's, as a fork or a later version might.
fn overwrite<T>(address: Pointer, value: T) {
    // SAFETY: the address is in a library, of which this process has its own copy, and nothing is using it.
    unsafe {
        let offset = address.addr() % libc::sysconf(libc::_SC_PAGESIZE) as usize;
        let protection = libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC;
        assert_eq!(libc::mprotect(address.byte_sub(offset), offset + size_of::<T>(), protection), 0);
        address.cast::<T>().write_unaligned(value);
    }
}

#[test]
#[ignore = "needs llama.cpp"]
fn the_variable_loads_it_once_however_often_ggml_looks() {
    let status = tempfile::NamedTempFile::new().unwrap();
    let variables = [("GGML_BACKEND_PATH", ggml::plugin()), ("KERNELS_PLUGIN_STATUS", status.path().into())];
    let said = alone(&variables, || {
        (0..2).for_each(|_| call!(ggml_backend_load_all_from_path(c_path(&ggml::folder()).as_ptr())));
        multiply();
    });
    assert_eq!(said.0.matches(ACTIVE).count(), 1);
    let told = std::fs::read_to_string(status).unwrap();
    assert!(told.starts_with(ACTIVE) && told.ends_with("weights\nkernel-ggml: computing\n"), "{told}");
}

#[test]
#[ignore = "needs llama.cpp"]
fn preloading_works_whether_the_cpu_backend_is_linked_or_loaded() {
    let mut files = ggml::plugin().into_os_string();
    files.extend([":".into(), ggml::files("libggml.").min().unwrap().into_os_string()]);
    let variables =
        [("LD_PRELOAD", files), ("LD_LIBRARY_PATH", ggml::folder().into()), (REPORT.0, OsString::from("1"))];
    let said = alone(&variables, || {
        ggml::start();
        multiply();
    });
    said.has(ACTIVE).has(TOOK);
}

/// Has ggml look for backends in a folder with its builds of the CPU backend and two copies of the plug-in.
fn load_copied_in() {
    let folder = tempfile::tempdir().unwrap();
    for file in ggml::files("libggml-cpu") {
        std::os::unix::fs::symlink(&file, folder.path().join(file.file_name().unwrap())).unwrap();
    }
    for name in ["libggml-cpu-kernels.so", "libggml-cpu-kernels-old.so"] {
        std::fs::copy(ggml::plugin(), folder.path().join(name)).unwrap();
    }
    call!(ggml_backend_load_all_from_path(c_path(folder.path()).as_ptr()));
}

#[test]
#[ignore = "needs llama.cpp"]
fn a_copy_beside_the_cpu_backends_works_and_a_second_plugin_stays_out() {
    let said = alone(&[REPORT], || {
        load_copied_in();
        multiply();
        assert!(ggml::load_plugin());
        multiply();
    });
    assert_eq!([ACTIVE, TOOK].map(|line| said.0.matches(line).count()), [1, 1], "{}", said.0);
}

#[test]
#[ignore = "needs llama.cpp"]
fn a_copy_that_stands_down_leaves_a_working_cpu_backend() {
    let said = alone(&[REPORT, ("KERNELS_PLUGIN_WEIGHTS", "mmap")], || {
        load_copied_in();
        multiply();
    });
    said.has(r#"kernel-ggml: not active, because KERNELS_PLUGIN_WEIGHTS is "mmap""#).lacks("took");
}

#[test]
#[ignore = "needs llama.cpp"]
fn an_estimate_for_many_threads_keeps_the_results_and_counts_the_jobs() {
    let said = alone(&[("KERNELS_PLUGIN_ESTIMATE", "64")], || {
        let (backends, g) = (Backends::new(), Graph::new());
        let graph = g.build(&[g.product(g.weights(Format::Q4_0, &[1024, 1024]), g.normal(Format::F32, &[1024, 1]))]);
        (0..3).for_each(|_| _ = backends.compare("a product", 2e-2, graph));
    });
    said.has("kernel-ggml: estimate for 64 threads").has("1 barriers, and 1 jobs");
}

#[test]
#[ignore = "needs the built library"]
fn it_is_silent_in_a_program_without_ggml() {
    let mut shell = Command::new("sh");
    shell.args(["-c", "echo \"[$GGML_BACKEND_PATH]\""]).env_remove("GGML_BACKEND_PATH");
    let output = shell.env("LD_PRELOAD", ggml::plugin()).envs([REPORT]).output().unwrap();
    assert_eq!((output.status.success(), &output.stdout[..], &output.stderr[..]), (true, &b"[]\n"[..], &b""[..]));
}

#[test]
#[ignore = "needs llama.cpp"]
fn ggmls_own_layouts_are_no_longer_offered() {
    alone(&[REPORT], || {
        Backends::new();
        let device = call!(ggml_backend_dev_by_name(c"CPU".as_ptr()) -> Pointer);
        let list = ggml::procedure(c"ggml_backend_dev_get_extra_bufts").unwrap();
        let first = call!(@at list, list(device) -> *const Pointer);
        // SAFETY: the list ends with null.
        assert!(unsafe { *first }.is_null());
    });
}

#[test]
#[ignore = "needs llama.cpp"]
#[cfg(target_arch = "x86_64")]
fn a_ggml_with_larger_tensors_is_left_alone() {
    let said = alone(&[REPORT], || {
        ggml::start();
        // mov eax, 384; ret
        overwrite(ggml::symbol("ggml_tensor_overhead").unwrap(), [0xb8u8, 0x80, 1, 0, 0, 0xc3]);
        assert!(!ggml::load_plugin());
        multiply();
    });
    said.has("kernel-ggml: not active, because this ggml's tensors have another size").lacks("took");
}

#[test]
#[ignore = "needs llama.cpp"]
fn a_name_that_a_fork_gives_to_other_blocks_is_left_to_it() {
    let said = alone(&[REPORT], || {
        let backends = Backends::new();
        // The first has blocks of the size of Q4_0's, and the second has not.
        for format in [Format::IQ4_NL, Format::Q5_0] {
            let traits = call!(ggml_get_type_traits(format.gguf_type().unwrap()) -> Pointer);
            overwrite::<*const c_char>(traits, c"q4_0".as_ptr());
            backends.check("a renamed format", 0.0, |g| product(g, format));
        }
    });
    said.has("left MUL_MAT: the weights' format is unknown").lacks("took");
}

#[test]
#[ignore = "needs llama.cpp"]
#[cfg(target_arch = "x86_64")]
fn an_operation_that_has_changed_its_meaning_is_left_and_the_others_are_taken() {
    /// A version that adds its sinks and then ignores them is as good as one that gives them another meaning.
    extern "C" fn add_sinks_elsewhere(node: Pointer, sinks: Pointer) {
        // SAFETY: the last of a tensor's sources lies at this offset.
        unsafe { node.byte_add(224).cast::<Pointer>().write(sinks) };
    }
    let said = alone(&[REPORT], || {
        ggml::start();
        // mov rax, address; jmp rax
        let jump =
            [&[0x48, 0xb8], &(add_sinks_elsewhere as *const () as usize).to_le_bytes()[..], &[0xff, 0xe0]].concat();
        overwrite::<[u8; 12]>(ggml::symbol("ggml_flash_attn_ext_add_sinks").unwrap(), jump.try_into().unwrap());
        assert!(ggml::load_plugin());
        multiply();
    });
    said.has("FLASH_ATTN_EXT stays with ggml, as the plug-in cannot vouch for it: ggml computes something else")
        .has(TOOK);
}
