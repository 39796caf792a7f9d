//! Small Llama models with seeded weights and tied embeddings, in llama.cpp with the plug-in and without.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{slice, thread};

use kernel_dispatch::Format;
use kernel_gguf::{GgufError, GgufWriter, TensorInfo};

use crate::ggml::{self, NULL, Pointer, c_path};
use crate::graph::distance;
use crate::process::both_ways;

const WIDTH: usize = 256;
const VOCABULARY: usize = 320;
/// Past one segment of attention, and one step of the cache's padding.
const TOKENS: usize = 270;
/// Each side's rounding of activations, through two layers.
const ROUNDED: f64 = 0.04;

fn save(mut file: GgufWriter<'_>, path: PathBuf, tensors: &[(String, Format, Vec<usize>)], mut seed: u64) -> PathBuf {
    file.set("general.architecture", "llama");
    for (name, format, shape) in tensors {
        file.add(TensorInfo::new(name, *format, shape).unwrap());
    }
    let mut tensors = tensors.iter();
    let saved = file.save::<GgufError>(&path, |_, out| {
        let (_, format, shape) = tensors.next().unwrap();
        let (&k, outer) = shape.split_last().unwrap();
        seed += 1;
        let bytes = match outer {
            [] => 1f32.to_le_bytes().repeat(k),
            _ => kernel_measure::weights(*format, outer.iter().product(), k, seed),
        };
        Ok(out.write_all(&bytes)?)
    });
    saved.map(|()| path).unwrap()
}

/// With no experts the model is dense.
fn write_model(path: PathBuf, experts: usize, seed: u64) -> PathBuf {
    let mut file = GgufWriter::new();
    file.set("tokenizer.ggml.model", "none").set("llama.attention.layer_norm_rms_epsilon", 1e-5f32);
    let sizes = [
        ("vocab_size", VOCABULARY),
        ("context_length", 512),
        ("embedding_length", WIDTH),
        ("feed_forward_length", WIDTH),
    ];
    let counts = [("block_count", 2), ("attention.head_count", 4), ("attention.head_count_kv", 2)];
    for (key, value) in [&sizes[..], &counts, &[("expert_count", experts), ("expert_used_count", experts)]].concat() {
        file.set(&format!("llama.{key}"), value as u32);
    }
    let mut tensors = Vec::new();
    let mut add = |name: String, format, shape: &[usize]| tensors.push((name + ".weight", format, shape.to_vec()));
    add("token_embd".into(), Format::Q6_K, &[VOCABULARY, WIDTH]);
    add("output_norm".into(), Format::F32, &[WIDTH]);
    for layer in 0..2 {
        let mut add = |name: &str, format, shape: &[usize]| add(format!("blk.{layer}.{name}"), format, shape);
        add("attn_norm", Format::F32, &[WIDTH]);
        add("ffn_norm", Format::F32, &[WIDTH]);
        add("attn_q", Format::Q4_K, &[WIDTH, WIDTH]);
        add("attn_k", Format::F16, &[WIDTH / 2, WIDTH]);
        add("attn_v", Format::Q8_0, &[WIDTH / 2, WIDTH]);
        add("attn_output", Format::Q5_K, &[WIDTH, WIDTH]);
        for name in ["ffn_gate", "ffn_up", "ffn_down"] {
            match experts {
                0 => add(name, Format::Q4_0, &[WIDTH, WIDTH]),
                _ => add(&format!("{name}_exps"), Format::Q4_0, &[experts, WIDTH, WIDTH]),
            }
        }
        if experts > 0 {
            add("ffn_gate_inp", Format::F32, &[experts, WIDTH]);
        }
    }
    save(file, path, &tensors, seed)
}

fn write_adapter(path: PathBuf) -> PathBuf {
    let mut file = GgufWriter::new();
    file.set("general.type", "adapter").set("adapter.type", "lora").set("adapter.lora.alpha", 256f32);
    let pair = |name| {
        [
            (format!("{name}.lora_a"), Format::F16, vec![32, WIDTH]),
            (format!("{name}.lora_b"), Format::F32, vec![WIDTH, 32]),
        ]
    };
    save(file, path, &["blk.0.attn_output.weight", "blk.1.ffn_up.weight"].map(pair).concat(), 500)
}

/// Holds any version's parameters or batch.
#[repr(C)]
struct Opaque([usize; 64]);

struct Model(Pointer);

// SAFETY: llama.cpp lets contexts on several threads share a model.
unsafe impl Sync for Model {}

impl Model {
    fn load(path: &Path) -> Self {
        let model = call!(llama_model_load_from_file(c_path(path).as_ptr(), call!(llama_model_default_params() -> Opaque)) -> Pointer);
        assert!(!model.is_null());
        Self(model)
    }

    fn with_context<R>(&self, threads: i32, work: impl FnOnce(Pointer) -> R) -> R {
        let context = call!(llama_init_from_model(self.0, call!(llama_context_default_params() -> Opaque)) -> Pointer);
        call!(llama_set_n_threads(context, threads, threads));
        let result = work(context);
        call!(llama_free(context));
        result
    }

    fn logits(&self, batch: usize, threads: i32) -> Vec<f32> {
        self.with_context(threads, |context| decode(context, batch).unwrap())
    }

    fn logits_with(&self, adapter: &Path, batch: usize) -> Vec<f32> {
        self.with_context(2, |context| {
            let adapter = call!(llama_adapter_lora_init(self.0, c_path(adapter).as_ptr()) -> Pointer);
            match ggml::symbol("llama_set_adapters_lora") {
                Some(_) => call!(llama_set_adapters_lora(context, &adapter, 1usize, &1f32)),
                None => call!(llama_set_adapter_lora(context, adapter, 1f32)),
            }
            decode(context, batch).unwrap()
        })
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        call!(llama_model_free(self.0));
    }
}

/// The last token's logits.
fn decode(context: Pointer, batch: usize) -> Option<Vec<f32>> {
    let tokens: Vec<_> = (0..TOKENS).map(|position| (position * 37 % VOCABULARY) as i32).collect();
    let status = |tokens: &[i32]| call!(llama_decode(context, call!(llama_batch_get_one(tokens.as_ptr(), tokens.len() as i32) -> Opaque)) -> i32);
    let logits = tokens
        .chunks(batch)
        .all(|tokens| status(tokens) == 0)
        .then(|| call!(llama_get_logits_ith(context, -1) -> *const f32));
    // SAFETY: there is one for each token of the vocabulary.
    logits.map(|logits| unsafe { slice::from_raw_parts(logits, VOCABULARY) }.to_vec())
}

fn start() -> tempfile::TempDir {
    ggml::start();
    call!(llama_backend_init());
    tempfile::tempdir().unwrap()
}

#[test]
#[ignore = "needs llama.cpp"]
fn logits_are_near_llama_cpps_with_the_same_bits_at_any_batch_size() {
    let said = both_ways(|| {
        let folder = start();
        let path = |name| folder.path().join(name);
        // The first two have one layout, so the second is likely to be mapped where the first was.
        let models = [write_model(path("a"), 0, 0), write_model(path("b"), 0, 100), write_model(path("c"), 3, 200)];
        let adapter = write_adapter(path("adapter"));
        let stock = models.each_ref().map(|model| Model::load(model).logits(TOKENS, 1));
        let adapted = Model::load(&models[0]).logits_with(&adapter, TOKENS);
        assert!(distance(&stock[0], &adapted) > 3.0 * ROUNDED && ggml::load_plugin());

        for (model, stock) in models.iter().map(|model| Model::load(model)).zip(stock) {
            let logits = model.logits(TOKENS, 2);
            assert!(distance(&stock, &logits) < ROUNDED, "{}", distance(&stock, &logits));
            assert!(model.logits(1, 1) == logits && model.logits(50, 3) == logits);
        }
        let model = Model::load(&models[0]);
        let logits = model.logits_with(&adapter, TOKENS);
        assert!(distance(&adapted, &logits) < ROUNDED && model.logits_with(&adapter, 7) == logits);
    });
    said.has("took 3 products of the same").has("took 2 products of the same").has("took GET_ROWS of Q6_K");
    said.has("took MUL_MAT of prepared Q6_K").has("took MUL_MAT_ID of prepared Q4_0").has("took FLASH_ATTN_EXT");
    said.lacks("left MUL_MAT").lacks("ggml computes the rest");
}

#[test]
#[ignore = "needs llama.cpp"]
fn q_k_and_v_share_a_call_in_every_layer() {
    let said = both_ways(|| {
        let folder = start();
        assert!(ggml::load_plugin());
        // With experts, no other products have the same activations.
        Model::load(&write_model(folder.path().join("a"), 3, 0)).logits(TOKENS - 1, 1);
    });
    said.has("took 3 products of the same").lacks("took 2 products");
}

#[test]
#[ignore = "needs llama.cpp"]
fn a_model_that_was_loaded_before_the_plugin_runs_on() {
    both_ways(|| {
        let folder = start();
        let model = Model::load(&write_model(folder.path().join("a"), 0, 0));
        let stock = model.logits(TOKENS, 1);
        assert!(ggml::load_plugin() && distance(&stock, &model.logits(TOKENS, 2)) < ROUNDED);
    });
}

#[test]
#[ignore = "needs llama.cpp"]
fn contexts_share_a_model_on_several_threads_and_can_be_aborted() {
    extern "C" fn at_the_third_asking(_: Pointer) -> bool {
        static ASKED: AtomicUsize = AtomicUsize::new(1);
        ASKED.fetch_add(1, Relaxed) == 3
    }
    both_ways(|| {
        let folder = start();
        assert!(ggml::load_plugin());
        let path = write_model(folder.path().join("a"), 0, 0);
        let (expected, shared) = (Model::load(&path).logits(TOKENS, 1), Model::load(&path));
        thread::scope(|scope| {
            let others = [scope.spawn(|| shared.logits(90, 2)), scope.spawn(|| Model::load(&path).logits(90, 1))];
            assert_eq!(shared.logits(90, 1), expected);
            assert!(others.into_iter().all(|other| other.join().unwrap() == expected));
        });
        shared.with_context(2, |context| {
            call!(llama_set_abort_callback(context, at_the_third_asking as *const (), NULL));
            assert_eq!(decode(context, TOKENS), None);
            call!(llama_memory_clear(call!(llama_get_memory(context) -> Pointer), true));
            assert_eq!(decode(context, TOKENS), Some(expected));
        });
    });
}
