//! A model's weights, loaded and prepared.

use std::collections::HashSet;

use kernel_dispatch::{Dispatcher, Prepared, Strictness, Weights};
use kernel_gguf::{Gguf, TensorInfo};

use crate::buffer::zeroed;
use crate::config::Config;
use crate::error::Error;
use crate::linear::Linear;

const EMBEDDINGS: &str = "token_embd.weight";
const OUTPUT: &str = "output.weight";

/// A Llama model, ready to run. Any number of [`Session`](crate::Session)s can share one.
#[derive(Debug)]
pub struct Model {
    pub(crate) dispatcher: Dispatcher,
    pub(crate) config: Config,
    /// The output matrix itself if the two are tied. Otherwise they stay in the file, as they are only looked up.
    pub(crate) embeddings: Prepared,
    pub(crate) layers: Vec<Layer>,
    pub(crate) output_norm: Vec<f32>,
    pub(crate) output: Prepared,
    /// What divides the rotary frequency of each pair of a head's values.
    pub(crate) rotary_factors: Vec<f32>,
}

#[derive(Debug)]
pub(crate) struct Layer {
    pub(crate) attention_norm: Vec<f32>,
    pub(crate) query: Linear,
    pub(crate) key: Linear,
    pub(crate) value: Linear,
    pub(crate) attention_output: Linear,
    pub(crate) feed_forward_norm: Vec<f32>,
    pub(crate) gate: Linear,
    pub(crate) up: Linear,
    pub(crate) down: Linear,
}

impl Model {
    /// Checks a file's model and prepares its weights, to run on `threads` threads. 0 means one for each
    /// performance core.
    pub fn load(file: &Gguf, threads: usize) -> Result<Self, Error> {
        let config = Config::read(file.metadata())?;
        // tag::dispatcher[]
        let dispatcher =
            Dispatcher::builder().default_providers().threads(threads).strictness(Strictness::NoGather).build()?;
        // end::dispatcher[]

        let mut loader = Loader { file, dispatcher: &dispatcher, used: HashSet::new() };
        let shape = [file.tensor_of_rank(EMBEDDINGS, 2)?.shape()[0], config.width];
        if !(1..=i32::MAX as usize).contains(&shape[0]) {
            return Err(Error::Malformed(format!("the vocabulary has {} tokens", shape[0])));
        }
        let layers = (0..config.layers).map(|index| loader.layer(&config, index)).collect::<Result<_, _>>()?;
        let output_norm = loader.vector("output_norm.weight", config.width)?;
        // A model with tied embeddings has no output matrix of its own.
        let tied = file.info(OUTPUT).is_none();
        let output = loader.matrix(if tied { EMBEDDINGS } else { OUTPUT }, shape)?;
        let embeddings = if tied { output.clone() } else { Prepared::unchanged(loader.tensor(EMBEDDINGS, &shape)?) };
        let rotary_factors = loader.rotary_factors(config.head_len / 2)?;
        loader.finish()?;
        Ok(Self { dispatcher, config, embeddings, layers, output_norm, output, rotary_factors })
    }

    /// The number of token ids, which is also the length of a row of logits.
    pub fn vocabulary(&self) -> usize {
        self.embeddings.shape()[0]
    }

    /// The most tokens that the model was trained to see at once.
    pub fn context(&self) -> usize {
        self.config.context
    }
}

struct Loader<'a> {
    file: &'a Gguf,
    dispatcher: &'a Dispatcher,
    used: HashSet<String>,
}

impl Loader<'_> {
    fn layer(&mut self, config: &Config, index: usize) -> Result<Layer, Error> {
        let name = |part: &str| format!("blk.{index}.{part}");
        if let Some(fused) = self.file.info(&name("attn_qkv.weight")) {
            return Err(unsupported(fused));
        }
        let Config { width, hidden, .. } = *config;
        Ok(Layer {
            attention_norm: self.vector(&name("attn_norm.weight"), width)?,
            query: self.linear(&name("attn_q"), [config.query_len(), width])?,
            key: self.linear(&name("attn_k"), [config.kv_len(), width])?,
            value: self.linear(&name("attn_v"), [config.kv_len(), width])?,
            attention_output: self.linear(&name("attn_output"), [width, config.query_len()])?,
            feed_forward_norm: self.vector(&name("ffn_norm.weight"), width)?,
            gate: self.linear(&name("ffn_gate"), [hidden, width])?,
            up: self.linear(&name("ffn_up"), [hidden, width])?,
            down: self.linear(&name("ffn_down"), [width, hidden])?,
        })
    }

    fn linear(&mut self, stem: &str, shape: [usize; 2]) -> Result<Linear, Error> {
        Ok(Linear {
            weights: self.matrix(&format!("{stem}.weight"), shape)?,
            bias: self.optional(&format!("{stem}.bias"), shape[0])?,
        })
    }

    fn rotary_factors(&mut self, pairs: usize) -> Result<Vec<f32>, Error> {
        const NAME: &str = "rope_freqs.weight";
        let factors = self.optional(NAME, pairs)?.unwrap_or_else(|| vec![1.0; pairs]);
        match factors.iter().find(|&&factor| factor == 0.0 || factor.is_nan()) {
            Some(factor) => Err(Error::Malformed(format!("{NAME} divides a frequency by {factor}"))),
            None => Ok(factors),
        }
    }

    fn optional(&mut self, name: &str, len: usize) -> Result<Option<Vec<f32>>, Error> {
        self.file.info(name).map(|_| self.vector(name, len)).transpose()
    }

    fn tensor(&mut self, name: &str, shape: &[usize]) -> Result<Weights, Error> {
        let weights = self.file.tensor_of_rank(name, shape.len())?;
        if weights.shape() != shape {
            return Err(Error::Malformed(format!("{name} has shape {:?}, not {shape:?}", weights.shape())));
        }
        self.used.insert(name.to_owned());
        self.used.extend(self.file.scale_of(name).map(|scale| scale.name().to_owned()));
        // This one is for hardware that rounds activations to fewer bits. It is no part of the result.
        self.used.insert(name.replace(".weight", ".input_scale"));
        Ok(weights)
    }

    // tag::load[]
    fn matrix(&mut self, name: &str, shape: [usize; 2]) -> Result<Prepared, Error> {
        let weights = self.tensor(name, &shape)?;
        Ok(self.dispatcher.prepare(&weights)?)
    }

    fn vector(&mut self, name: &str, len: usize) -> Result<Vec<f32>, Error> {
        let weights = self.tensor(name, &[len])?;
        let mut values = zeroed(&[len])?;
        weights.view().decode(&mut values)?;
        weights.release();
        Ok(values)
    }
    // end::load[]

    /// A tensor that the forward pass would ignore marks a model that it would get wrong.
    fn finish(self) -> Result<(), Error> {
        let unused = self.file.tensors().iter().find(|tensor| !self.used.contains(tensor.name()));
        unused.map_or(Ok(()), |tensor| Err(unsupported(tensor)))
    }
}

fn unsupported(tensor: &TensorInfo) -> Error {
    Error::Unsupported {
        found: format!("the tensor {:?}", tensor.name()),
        supported: "only Llama's separate matrices, with their biases and scales, its norms and rope_freqs.weight",
    }
}
