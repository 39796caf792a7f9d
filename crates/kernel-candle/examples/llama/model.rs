//! A Llama in candle's operations, on either set of [`Types`].

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use candle_core::{Device, Module, Tensor};
use candle_nn::ops::rms_norm;
use candle_nn::rotary_emb::rope_i;
use kernel_gguf::Gguf;

use crate::config::Config;
use crate::types::Types;

pub struct Llama<T: Types> {
    pub vocabulary: usize,
    config: Config,
    embeddings: T::MatMul,
    layers: Vec<Layer<T>>,
    output_norm: Tensor,
    output: T::MatMul,
    /// The angle by which each pair of a head's values turns from one position to the next.
    frequencies: Vec<f64>,
    position: usize,
}

struct Layer<T: Types> {
    attention_norm: Tensor,
    qkv: [T::MatMul; 3],
    cache: T::Cache,
    attention_output: T::MatMul,
    feed_forward_norm: Tensor,
    gate_and_up: [T::MatMul; 2],
    down: T::MatMul,
}

impl<T: Types> Llama<T> {
    pub fn load(file: &Gguf, types: T) -> Result<Self> {
        let config = Config::read(file.metadata())?;
        let mut loader = Loader { file, types, used: HashSet::new() };
        let layers = (0..config.layers).map(|index| loader.layer(&config, index)).collect::<Result<_>>()?;
        let vocabulary = file.tensor_of_rank("token_embd.weight", 2)?.shape()[0];
        ensure!(vocabulary > 0, "the vocabulary is empty");
        let shape = [vocabulary, config.width];
        // A model with tied embeddings has no output matrix of its own.
        let tied = file.info("output.weight").is_none();
        let output = loader.load(if tied { "token_embd" } else { "output" }, &shape, T::matrix)?;
        let embeddings = if tied { output.clone() } else { loader.load("token_embd", &shape, T::table)? };
        let output_norm = loader.load("output_norm", &[config.width], T::vector)?;

        let pairs = config.head_len / 2;
        let divisors = match file.info("rope_freqs.weight") {
            Some(_) => loader.load("rope_freqs", &[pairs], T::vector)?.to_vec1()?,
            None => vec![1f32; pairs],
        };
        let frequency = |pair| config.rotary_base.powf(-(pair as f64) / pairs as f64) / f64::from(divisors[pair]);
        let frequencies: Vec<_> = (0..pairs).map(frequency).collect();
        ensure!(frequencies.iter().all(|each| each.is_finite()), "the rotary frequencies are not finite");

        for tensor in file.tensors() {
            ensure!(loader.used.contains(tensor.name()), "this example has no use for the tensor {:?}", tensor.name());
        }
        Ok(Self { vocabulary, config, embeddings, layers, output_norm, output, frequencies, position: 0 })
    }

    pub fn check_room(&self, tokens: usize) -> Result<()> {
        let room = self.config.context.saturating_sub(self.position);
        ensure!(tokens <= room, "the model's context has room for {room} tokens, not {tokens}");
        Ok(())
    }

    /// Appends `tokens` to the sequence, and gives the logits after the last `wanted` of them, `[wanted, vocabulary]`.
    pub fn forward(&mut self, tokens: &[u32], wanted: usize) -> Result<Tensor> {
        let Config { head_len, epsilon, .. } = self.config;
        let (count, end) = (tokens.len(), self.position + tokens.len());
        let [cos, sin] = [f64::cos, f64::sin].map(|wave| {
            let angles = (self.position..end).flat_map(|at| self.frequencies.iter().map(move |each| at as f64 * each));
            Tensor::from_iter(angles.map(|angle| wave(angle) as f32), &Device::Cpu)?.reshape((count, head_len / 2))
        });
        let (cos, sin) = (cos?, sin?);
        let by_head = |xs: Tensor| xs.reshape((1, count, (), head_len))?.transpose(1, 2);
        let rotated = |xs: Tensor| rope_i(&by_head(xs)?.contiguous()?, &cos, &sin);

        let mut xs = T::embedding(&self.embeddings, &Tensor::new(tokens, &Device::Cpu)?).context("bad token id")?;
        for layer in &mut self.layers {
            let [q, k, v] = T::forward_shared(&layer.qkv, &rms_norm(&xs, &layer.attention_norm, epsilon)?)?;
            let mixed = T::attend(&mut layer.cache, &rotated(q)?, &rotated(k)?, &by_head(v)?)?;
            xs = (xs + layer.attention_output.forward(&mixed.transpose(1, 2)?.reshape((count, ()))?)?)?;

            let [gate, up] = T::forward_shared(&layer.gate_and_up, &rms_norm(&xs, &layer.feed_forward_norm, epsilon)?)?;
            xs = (xs + layer.down.forward(&(gate.silu()? * up)?)?)?;
        }
        self.position = end;
        Ok(self.output.forward(&rms_norm(&xs.narrow(0, count - wanted, wanted)?, &self.output_norm, epsilon)?)?)
    }

    /// Forgets every token after the first `len`.
    pub fn truncate(&mut self, len: usize) -> Result<()> {
        self.position = self.position.min(len);
        Ok(self.layers.iter_mut().try_for_each(|layer| T::truncate(&mut layer.cache, self.position))?)
    }
}

struct Loader<'a, T> {
    file: &'a Gguf,
    types: T,
    used: HashSet<String>,
}

impl<T: Types> Loader<'_, T> {
    fn layer(&mut self, config: &Config, index: usize) -> Result<Layer<T>> {
        let Config { width, hidden, heads, key_heads, head_len, .. } = *config;
        let (queries, keys) = (heads.saturating_mul(head_len), key_heads.saturating_mul(head_len));
        let mut norm = |name| self.load(&format!("blk.{index}.{name}"), &[width], T::vector);
        let (attention_norm, feed_forward_norm, cache) = (norm("attn_norm")?, norm("ffn_norm")?, self.types.cache());
        let mut matrix = |name, n, k| self.load(&format!("blk.{index}.{name}"), &[n, k], T::matrix);
        Ok(Layer {
            attention_norm,
            qkv: [matrix("attn_q", queries, width)?, matrix("attn_k", keys, width)?, matrix("attn_v", keys, width)?],
            cache,
            attention_output: matrix("attn_output", width, queries)?,
            feed_forward_norm,
            gate_and_up: [matrix("ffn_gate", hidden, width)?, matrix("ffn_up", hidden, width)?],
            down: matrix("ffn_down", width, hidden)?,
        })
    }

    fn load<R>(&mut self, stem: &str, shape: &[usize], read: fn(&mut T, &str) -> Result<R>) -> Result<R> {
        let name = format!("{stem}.weight");
        let found = self.file.view(&name)?;
        ensure!(found.shape() == shape, "{name} has shape {:?}, not {shape:?}", found.shape());
        self.used.insert(name.clone());
        if let Some(scale) = self.file.scale_of(&name).filter(|_| T::APPLIES_SCALES) {
            // The second is for hardware that rounds activations to fewer bits. It is no part of the result.
            self.used.extend([scale.name().to_owned(), format!("{stem}.input_scale")]);
        }
        read(&mut self.types, &name)
    }
}
