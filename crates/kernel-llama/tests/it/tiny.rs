//! A tiny seeded Llama model.

use std::collections::BTreeMap;

use kernel_dispatch::Format;
use kernel_gguf::Gguf;
use kernel_gguf::test_support::{Encode, Writer};
use kernel_llama::{Error, Model, Session};
use kernel_testkit::Rng;

pub const LAYERS: usize = 2;
pub const WIDTH: usize = 64;
pub const HIDDEN: usize = 96;
pub const HEADS: usize = 4;
pub const KV_HEADS: usize = 2;
/// Not `WIDTH / HEADS`, and no multiple of a vector's length.
pub const HEAD_LEN: usize = 24;
pub const CONTEXT: usize = 600;
pub const EPSILON: f64 = 1e-2;
pub const ROTARY_BASE: f64 = 500.0;

/// The ids below this are the bytes of that value.
pub const BYTES: u32 = 256;
pub const MERGES: [&str; 5] = ["h e", "Ġ t", "Ġt he", "1 2", "12 3"];
/// No merge makes it.
pub const WORD: u32 = BYTES + MERGES.len() as u32;
pub const START: u32 = WORD + 1;
pub const END: u32 = WORD + 2;
pub const VOCABULARY: usize = END as usize + 1;

/// A model file's contents, which a test may change before it writes them.
pub struct Tiny {
    keys: BTreeMap<&'static str, (u32, Vec<u8>)>,
    pub tensors: BTreeMap<String, Tensor>,
    pub head_len: usize,
    format: Format,
    rng: Rng,
}

pub struct Tensor {
    pub shape: Vec<usize>,
    format: Format,
    bytes: Vec<u8>,
}

impl Tensor {
    pub fn rows(&self) -> Vec<Vec<f64>> {
        let mut values = vec![0.0; self.shape.iter().product()];
        self.format.decode(&self.bytes, &mut values).unwrap();
        values.chunks(*self.shape.last().unwrap()).map(|row| row.iter().map(|&v| f64::from(v)).collect()).collect()
    }
}

/// GPT-2's spelling: a printable Latin-1 byte stands for itself, and the others take the letters from U+0100 on.
pub fn vocabulary() -> Vec<String> {
    let mut spare = '\u{100}'..;
    let bytes = (0..=255).map(|byte| match byte {
        b'!'..=b'~' | 0xa1..=0xac | 0xae.. => char::from(byte).to_string(),
        _ => spare.next().unwrap().to_string(),
    });
    bytes.chain(MERGES.map(|merge| merge.replace(' ', ""))).chain(["Ġcat", "<s>", "</s>"].map(String::from)).collect()
}

impl Tiny {
    /// A model with tied embeddings, whose matrices are in `format`.
    pub fn new(format: Format) -> Self {
        Self::with_heads_of(HEAD_LEN, format)
    }

    pub fn with_heads_of(head_len: usize, format: Format) -> Self {
        let types: Vec<i32> = (0..=END).map(|id| if id >= START { 3 } else { 1 }).collect();
        let mut tiny = Self { keys: BTreeMap::new(), tensors: BTreeMap::new(), head_len, format, rng: Rng::new(7) }
            .key("general.architecture", "llama")
            .key("llama.block_count", LAYERS as u32)
            .key("llama.context_length", CONTEXT as u32)
            .key("llama.embedding_length", WIDTH as u32)
            .key("llama.feed_forward_length", HIDDEN as u32)
            .key("llama.attention.head_count", HEADS as u32)
            .key("llama.attention.head_count_kv", KV_HEADS as u32)
            .key("llama.attention.key_length", head_len as u32)
            .key("llama.attention.layer_norm_rms_epsilon", EPSILON as f32)
            .key("llama.rope.freq_base", ROTARY_BASE as f32)
            .key("tokenizer.ggml.model", "gpt2")
            .key("tokenizer.ggml.pre", "gpt-2")
            .key("tokenizer.ggml.tokens", vocabulary())
            .key("tokenizer.ggml.token_type", types)
            .key("tokenizer.ggml.merges", MERGES.to_vec())
            .key("tokenizer.ggml.bos_token_id", START)
            .key("tokenizer.ggml.eos_token_id", END)
            .tensor("token_embd.weight", &[VOCABULARY, WIDTH])
            .tensor("output_norm.weight", &[WIDTH]);
        let parts: [(&str, &[usize]); 9] = [
            ("attn_norm", &[WIDTH]),
            ("attn_q", &[HEADS * head_len, WIDTH]),
            ("attn_k", &[KV_HEADS * head_len, WIDTH]),
            ("attn_v", &[KV_HEADS * head_len, WIDTH]),
            ("attn_output", &[WIDTH, HEADS * head_len]),
            ("ffn_norm", &[WIDTH]),
            ("ffn_gate", &[HIDDEN, WIDTH]),
            ("ffn_up", &[HIDDEN, WIDTH]),
            ("ffn_down", &[WIDTH, HIDDEN]),
        ];
        for layer in 0..LAYERS {
            for (part, shape) in parts {
                tiny = tiny.tensor(&format!("blk.{layer}.{part}.weight"), shape);
            }
        }
        tiny
    }

    /// Keeps only the first layer, for tests of many tokens.
    pub fn with_one_layer(mut self) -> Self {
        self.tensors.retain(|name, _| !name.starts_with("blk.") || name.starts_with("blk.0."));
        self.key("llama.block_count", 1u32)
    }

    pub fn key<T: Encode>(mut self, key: &'static str, value: T) -> Self {
        let mut bytes = Vec::new();
        value.encode(&mut bytes);
        self.keys.insert(key, (T::KIND, bytes));
        self
    }

    /// Adds or replaces a tensor: gains near 1, or a matrix that keeps its input's size.
    pub fn tensor(mut self, name: &str, shape: &[usize]) -> Self {
        let (format, centre, spread) = match shape {
            [_, k] => (self.format, 0.0, (1.0 / *k as f32).sqrt()),
            _ => (Format::F32, 1.0, 0.25),
        };
        let values: Vec<f32> =
            (0..shape.iter().product()).map(|_: usize| centre + spread * self.rng.normal()).collect();
        self.encoded(name, format, shape, &values)
    }

    pub fn vector(self, name: &str, values: &[f32]) -> Self {
        self.encoded(name, Format::F32, &[values.len()], values)
    }

    /// Gives each of the layers' matrices a tensor `STEM.suffix`, made from the matrix's number and its rows.
    pub fn companions(self, suffix: &str, make: fn(usize, usize) -> Vec<f32>) -> Self {
        let matrices = self.tensors.iter().filter(|(name, tensor)| name.starts_with("blk") && tensor.shape.len() == 2);
        let matrices: Vec<_> =
            matrices.map(|(name, tensor)| (name.replace("weight", suffix), tensor.shape[0])).collect();
        matrices.iter().enumerate().fold(self, |tiny, (number, (name, rows))| tiny.vector(name, &make(number, *rows)))
    }

    fn encoded(mut self, name: &str, format: Format, shape: &[usize], values: &[f32]) -> Self {
        let mut bytes = vec![0; format.row_bytes(values.len()).unwrap()];
        format.encode(values, &mut bytes).unwrap();
        self.tensors.insert(name.into(), Tensor { shape: shape.into(), format, bytes });
        self
    }

    pub fn bytes(&self) -> Vec<u8> {
        let file = self.keys.iter().fold(Writer::new(), |file, (key, (kind, value))| file.raw_key(key, *kind, value));
        self.tensors.iter().fold(file, |file, (name, t)| file.tensor(name, t.format, &t.shape, &t.bytes)).finish()
    }

    pub fn file(&self) -> Gguf {
        Gguf::from_bytes(self.bytes()).unwrap()
    }

    pub fn load(&self, threads: usize) -> Result<Model, Error> {
        Model::load(&self.file(), threads)
    }

    /// Every token's logits, fed `batch` at a time.
    pub fn logits(&self, tokens: &[u32], batch: usize, threads: usize) -> Vec<f32> {
        let model = self.load(threads).unwrap();
        let mut session = Session::new(&model, tokens.len()).unwrap();
        let mut logits = vec![f32::NAN; tokens.len() * VOCABULARY];
        for (tokens, logits) in tokens.chunks(batch).zip(logits.chunks_mut(batch * VOCABULARY)) {
            session.feed(tokens, logits).unwrap();
        }
        logits
    }
}

pub fn tokens(count: usize) -> Vec<u32> {
    (0..count).map(|index| ((index * index * 31 + index * 7 + 5) % VOCABULARY) as u32).collect()
}
