//! A model's weights, loaded and prepared.

use std::collections::HashSet;

use kernel_dispatch::{Dispatcher, Prepared, Strictness, Weights};
use kernel_gguf::Gguf;

use crate::config::Config;
use crate::{Error, zeroed};

const EMBEDDINGS: &str = "token_embd.weight";
const OUTPUT: &str = "output.weight";

/// A Llama model, ready to run. Any number of [`Session`](crate::Session)s can share one.
#[derive(Debug)]
pub struct Model {
    pub(crate) dispatcher: Dispatcher,
    pub(crate) config: Config,
    /// In file order, because rows are looked up and not multiplied.
    pub(crate) embeddings: Weights,
    pub(crate) layers: Vec<Layer>,
    pub(crate) output_norm: Vec<f32>,
    pub(crate) output: Prepared,
}

#[derive(Debug)]
pub(crate) struct Layer {
    pub(crate) attention_norm: Vec<f32>,
    pub(crate) query: Prepared,
    pub(crate) key: Prepared,
    pub(crate) value: Prepared,
    pub(crate) attention_output: Prepared,
    pub(crate) feed_forward_norm: Vec<f32>,
    pub(crate) gate: Prepared,
    pub(crate) up: Prepared,
    pub(crate) down: Prepared,
}

impl Model {
    /// Checks a file's model and prepares its weights, to run on `threads` threads. 0 means one for each core.
    pub fn load(file: &Gguf, threads: usize) -> Result<Self, Error> {
        let config = Config::read(file.metadata())?;
        // tag::dispatcher[]
        let dispatcher =
            Dispatcher::builder().default_providers().threads(threads).strictness(Strictness::NoGather).build()?;
        // end::dispatcher[]

        let mut loader = Loader { file, dispatcher: &dispatcher, used: HashSet::new() };
        let shape = [file.tensor(EMBEDDINGS)?.shape()[0], config.width];
        if !(1..=i32::MAX as usize).contains(&shape[0]) {
            return Err(Error::Malformed(format!("the vocabulary has {} tokens", shape[0])));
        }
        let embeddings = loader.tensor(EMBEDDINGS, &shape)?;
        let layers = (0..config.layers).map(|index| loader.layer(&config, index)).collect::<Result<_, _>>()?;
        let output_norm = loader.gains("output_norm.weight", config.width)?;
        // A model with tied embeddings has no output matrix of its own.
        let output = loader.matrix(if file.info(OUTPUT).is_some() { OUTPUT } else { EMBEDDINGS }, shape)?;
        loader.finish()?;
        Ok(Self { dispatcher, config, embeddings, layers, output_norm, output })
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
        let name = |part: &str| format!("blk.{index}.{part}.weight");
        let Config { width, hidden, .. } = *config;
        Ok(Layer {
            attention_norm: self.gains(&name("attn_norm"), width)?,
            query: self.matrix(&name("attn_q"), [config.query_len(), width])?,
            key: self.matrix(&name("attn_k"), [config.kv_len(), width])?,
            value: self.matrix(&name("attn_v"), [config.kv_len(), width])?,
            attention_output: self.matrix(&name("attn_output"), [width, config.query_len()])?,
            feed_forward_norm: self.gains(&name("ffn_norm"), width)?,
            gate: self.matrix(&name("ffn_gate"), [hidden, width])?,
            up: self.matrix(&name("ffn_up"), [hidden, width])?,
            down: self.matrix(&name("ffn_down"), [width, hidden])?,
        })
    }

    fn tensor(&mut self, name: &str, shape: &[usize]) -> Result<Weights, Error> {
        let weights = self.file.tensor(name)?;
        if weights.shape() != shape {
            return Err(Error::Malformed(format!("{name} has shape {:?}, not {shape:?}", weights.shape())));
        }
        self.used.insert(name.to_owned());
        Ok(weights)
    }

    // tag::load[]
    fn matrix(&mut self, name: &str, shape: [usize; 2]) -> Result<Prepared, Error> {
        let weights = self.tensor(name, &shape)?;
        Ok(self.dispatcher.prepare(&weights)?)
    }

    fn gains(&mut self, name: &str, len: usize) -> Result<Vec<f32>, Error> {
        let weights = self.tensor(name, &[len])?;
        let mut gains = zeroed(&[len])?;
        weights.view().decode(&mut gains)?;
        Ok(gains)
    }
    // end::load[]

    /// A tensor that the forward pass would ignore, such as a bias, marks a model that it would get wrong.
    fn finish(self) -> Result<(), Error> {
        match self.file.tensors().iter().find(|tensor| !self.used.contains(tensor.name())) {
            None => Ok(()),
            Some(tensor) => Err(Error::Unsupported {
                found: format!("the tensor {:?}", tensor.name()),
                supported: "no biases, rotary frequency factors or other additions to the plain Llama layer",
            }),
        }
    }
}
