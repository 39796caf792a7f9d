use std::fs;
use std::process::{Command, Output};

use kernel_dispatch::Format;
use tempfile::TempDir;

use crate::forward::distance;
use crate::reference;
use crate::tiny::{Tiny, VOCABULARY, WIDTH, vocabulary};

/// A folder that holds a model as `m.gguf`.
struct Folder(TempDir);

impl Folder {
    fn new(tiny: &Tiny) -> Self {
        let folder = Self(TempDir::new().unwrap());
        folder.write("m.gguf", &tiny.bytes());
        folder
    }

    fn write(&self, name: &str, bytes: &[u8]) {
        fs::write(self.0.path().join(name), bytes).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join(name)).unwrap()
    }

    fn run(&self, arguments: &str) -> (Option<i32>, String, String) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_kernel-llama"));
        let Output { status, stdout, stderr } =
            command.args(arguments.split(' ')).current_dir(&self.0).output().unwrap();
        (status.code(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
    }
}

const LOGITS: &str = "logits m.gguf --tokens ids.txt --output l.npy";

#[test]
fn logits_writes_a_row_for_each_id_however_the_ids_were_saved() {
    let tiny = Tiny::new(Format::Q8_0);
    let expected: Vec<u8> = tiny.logits(&[5, 200, 17], 3, 1).iter().flat_map(|logit| logit.to_le_bytes()).collect();
    let utf_16: Vec<u8> = "\u{feff}5 200 17\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (ids, flags) in
        [(&b"5 200 17"[..], ""), (b"\xef\xbb\xbf5\r\n\r\n200\t17\r\n", " --batch 2"), (&utf_16, " --batch 9 --no-map")]
    {
        let folder = Folder::new(&tiny);
        folder.write("ids.txt", ids);
        assert_eq!(folder.run(&format!("{LOGITS}{flags}")), (Some(0), String::new(), String::new()));
        let file = folder.read("l.npy");
        let header = file.strip_suffix(&expected[..]).unwrap();
        assert!(String::from_utf8_lossy(header).contains("(3, 264"));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn logits_may_go_to_standard_output_whose_reader_may_leave() {
    let folder = Folder::new(&Tiny::new(Format::Q8_0));
    folder.write("ids.txt", b"5");
    folder.run(LOGITS);
    let mut command = Command::new(env!("CARGO_BIN_EXE_kernel-llama"));
    command.args(LOGITS.replace("l.npy", "/dev/stdout").split(' ')).current_dir(&folder.0);

    let mut file = tempfile::tempfile().unwrap();
    assert!(command.stdout(file.try_clone().unwrap()).status().unwrap().success());
    let mut written = Vec::new();
    std::io::Read::read_to_end(&mut file, &mut written).unwrap();
    assert_eq!(written, folder.read("l.npy"));

    let Output { status, stderr, .. } = command.stdout(std::io::pipe().unwrap().1).output().unwrap();
    assert!(status.success() && stderr.is_empty(), "{status} {}", String::from_utf8_lossy(&stderr));
}

#[test]
fn bad_ids_are_named_and_leave_the_old_output() {
    let folder = Folder::new(&Tiny::new(Format::F32));
    folder.write("l.npy", b"old");
    for (ids, words) in
        [("1\n2,3", "\"2,3\" on line 2"), ("-1", "\"-1\" on line 1"), (" \n", "has none"), ("999", "id 999")]
    {
        folder.write("ids.txt", ids.as_bytes());
        let (code, _, message) = folder.run(LOGITS);
        assert!(code == Some(1) && message.contains(words), "{message}");
        assert_eq!(folder.read("l.npy"), b"old");
    }
}

/// The f64 model's greedy continuation of "a", and a model in which token `id` prints as `[id]` and an escape.
fn greedy(count: usize) -> (Tiny, Vec<u32>) {
    let mut names: Vec<String> = (0..VOCABULARY).map(|id| format!("[{id}]\x1b")).collect();
    names[usize::from(b'a')] = vocabulary().swap_remove(b'a'.into());
    let tiny = Tiny::new(Format::F32)
        .tensor("output.weight", &[VOCABULARY, WIDTH])
        .key("tokenizer.ggml.tokens", names)
        .key("tokenizer.ggml.token_type", vec![1; VOCABULARY])
        .key("tokenizer.ggml.merges", Vec::<&str>::new());
    let mut tokens = vec![b'a'.into()];
    for _ in 0..count {
        let logits = reference::logits(&tiny, &tokens);
        let last = logits.rchunks(VOCABULARY).next().unwrap();
        tokens.push(last.iter().zip(0..).max_by(|a, b| a.0.total_cmp(b.0)).unwrap().1);
    }
    (tiny, tokens.split_off(1))
}

fn printed(tokens: &[u32]) -> String {
    tokens.iter().map(|id| format!("[{id}]\u{fffd}")).chain(["\n".into()]).collect()
}

#[test]
fn generate_prints_the_likeliest_tokens_as_plain_text_then_the_speed() {
    let (tiny, tokens) = greedy(4);
    let (code, text, notes) = Folder::new(&tiny).run("generate m.gguf --prompt a --max-tokens 4");
    assert_eq!((code, text), (Some(0), printed(&tokens)));
    assert!(notes.contains("generated: 4 tokens, ") && notes.ends_with(" tokens/s\n"), "{notes}");
}

#[test]
fn generate_stops_at_an_end_token_and_at_the_end_of_the_context() {
    let (tiny, tokens) = greedy(3);
    let tiny = tiny.key("llama.context_length", 4u32);
    let (_, text, notes) = Folder::new(&tiny).run("generate m.gguf --prompt a");
    assert!(text == printed(&tokens) && notes.contains("context of 4 tokens"), "{text}{notes}");
    let (_, text, _) =
        Folder::new(&tiny.key("tokenizer.ggml.eot_token_id", tokens[1])).run("generate m.gguf --prompt a");
    assert_eq!(text, printed(&tokens[..1]));
}

#[test]
fn speed_reports_both_rates_as_json() {
    let folder = Folder::new(&Tiny::with_heads_of(8, Format::Q8_0).with_one_layer());
    let (_, report, message) = folder.run("speed m.gguf --threads 2 --depth 88 --json");
    let report: serde_json::Value = serde_json::from_str(&report).expect(&message);
    for key in ["prompt_tokens_per_second", "generated_tokens_per_second"] {
        assert!(report[key].as_f64().unwrap() > 0.0);
    }
}

#[test]
fn an_f32_cache_gives_logits_closer_to_f64_than_the_default_can() {
    let (tiny, tokens) = (Tiny::new(Format::F32), [5, 200, 17, 9]);
    let folder = Folder::new(&tiny);
    folder.write("ids.txt", b"5 200 17 9");
    let error = |flags: &str| {
        assert_eq!(folder.run(&format!("{LOGITS}{flags}")).0, Some(0));
        let logits = kernel_harness::npy::read_floats(&folder.read("l.npy")[..]).unwrap();
        distance(logits.values(), &reference::logits(&tiny, &tokens))
    };
    let (default, wide) = (error(""), error(" --cache f32"));
    assert!(wide < 1e-5 && (1e-5..2e-3).contains(&default), "{wide} {default}");
}

#[test]
fn a_cache_or_a_depth_that_the_model_cannot_have_is_refused() {
    let folder = Folder::new(&Tiny::new(Format::F32));
    for (arguments, words) in [
        ("speed m.gguf --cache Q4_K", "the formats of a cache are [F32, F16, BF16, Q8_0"),
        ("speed m.gguf --cache Q8_0", "heads of 24 values cannot be cached as Q8_0; use one of [F32, F16, BF16]"),
        ("generate m.gguf --prompt a --cache Q4_0", "cannot be cached as Q4_0"),
        ("speed m.gguf --depth 89", "at a depth of 89: 601 tokens do not fit a context of 600"),
        (&format!("speed m.gguf --depth {}", usize::MAX), "do not fit a context of 600"),
    ] {
        let (code, _, message) = folder.run(arguments);
        assert!(matches!(code, Some(1 | 2)) && message.contains(words), "{arguments}: {message}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn without_heap_to_prepare_it_the_model_runs_from_its_mapping_with_a_warning() {
    let (tiny, limited) = (Tiny::new(Format::Q8_0), format!("ulimit -d 100000 && exec \"$0\" {LOGITS} --threads 1"));
    let folder = Folder::new(&tiny);
    folder.write("ids.txt", b"5 200");
    let mut shell = Command::new("sh");
    let run = shell.args(["-c", &limited, env!("CARGO_BIN_EXE_kernel-llama")]).current_dir(&folder.0).output().unwrap();
    assert!(run.status.success(), "{run:?}");
    assert_eq!(String::from_utf8(run.stderr).unwrap().matches("PrepareOutOfMemory").count(), 1);
    let expected: Vec<u8> = tiny.logits(&[5, 200], 2, 1).iter().flat_map(|logit| logit.to_le_bytes()).collect();
    assert!(folder.read("l.npy").ends_with(&expected));
}
