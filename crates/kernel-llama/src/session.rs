//! The forward pass over one sequence of tokens.

use std::fmt;
use std::ops::Range;

use kernel_dispatch::{
    Activation, Attention, Format, KvCache, Pairs, Rotary, RowInput, RowStep, Scope, TensorView, TensorViewMut,
};

use crate::buffer::zeroed;
use crate::cache;
use crate::config::Config;
use crate::error::Error;
use crate::model::Model;

/// The most tokens that pass through the layers together, which bounds the buffers.
const STEP: usize = 512;

/// One sequence of tokens: its cache of keys and values, and every buffer that a forward pass needs.
pub struct Session<'m> {
    model: &'m Model,
    scope: Scope,
    rotary: Rotary<'m>,
    /// The angles of the tokens in a step, for every head and layer.
    turns: Rows,
    /// One for each layer. Whatever they hold past `position` is stale.
    caches: Vec<KvCache>,
    capacity: usize,
    /// The tokens fed so far.
    position: usize,
    /// The residual stream, to which each block adds its result.
    state: Rows,
    normed: Rows,
    queries: Rows,
    keys: Rows,
    values: Rows,
    mixed: Rows,
    gate: Rows,
    up: Rows,
}

impl<'m> Session<'m> {
    /// An empty sequence with room for `capacity` tokens, which the model's [`context`](Model::context) bounds. Its
    /// keys and values are F16.
    pub fn new(model: &'m Model, capacity: usize) -> Result<Self, Error> {
        Self::with_cache(model, capacity, Format::F16)
    }

    /// As [`new`](Self::new), with keys and values in any of [`KvCache::FORMATS`] whose blocks fit the model's heads.
    pub fn with_cache(model: &'m Model, capacity: usize, format: Format) -> Result<Self, Error> {
        let config = &model.config;
        let context = config.context.min(i32::MAX as usize);
        if capacity > context {
            return Err(Error::ContextFull { tokens: capacity, context });
        }
        let rows = |len| zeroed(&[capacity.min(STEP), len]).map(|values| Rows { values, len, count: 0 });
        let rotary = Rotary::new(config.head_len, config.rotary_base, Pairs::Adjacent).factors(&model.rotary_factors);
        let mut session = Self {
            model,
            scope: Scope::new(),
            caches: cache::filled(config, format, capacity)?,
            rotary,
            turns: rows(rotary.turns_len())?,
            capacity,
            position: 0,
            state: rows(config.width)?,
            normed: rows(config.width)?,
            queries: rows(config.query_len())?,
            keys: rows(config.kv_len())?,
            values: rows(config.kv_len())?,
            mixed: rows(config.query_len())?,
            gate: rows(config.hidden)?,
            up: rows(config.hidden)?,
        };
        session.warm_up()?;
        Ok(session)
    }

    // tag::warm_up[]
    /// Threads start and scratch grows when a call first needs them, which may be far into a sequence. One token at
    /// the last position brings both about now, so that generating a token never allocates.
    fn warm_up(&mut self) -> Result<(), Error> {
        if let Some(last) = self.capacity.checked_sub(1) {
            self.position = last;
            self.step(&[0], &mut zeroed(&[self.model.vocabulary()])?)?;
            self.clear();
        }
        Ok(())
    }
    // end::warm_up[]

    /// Forgets every token.
    pub fn clear(&mut self) {
        self.truncate(0);
    }

    /// Forgets every token after the first `len`.
    pub fn truncate(&mut self, len: usize) {
        self.position = self.position.min(len);
    }

    /// Appends `tokens` to the sequence. `logits` receives a row of [`vocabulary`](Model::vocabulary) values for each
    /// of the last tokens, as many as it has room for: none, one or all.
    pub fn feed(&mut self, tokens: &[u32], mut logits: &mut [f32]) -> Result<(), Error> {
        let vocabulary = self.model.vocabulary();
        if let Some(&id) = tokens.iter().find(|&&id| id as usize >= vocabulary) {
            return Err(Error::UnknownToken { id, vocabulary });
        }
        if tokens.len() > self.capacity - self.position {
            return Err(Error::ContextFull { tokens: self.position + tokens.len(), context: self.capacity });
        }
        if !logits.len().is_multiple_of(vocabulary) || logits.len() / vocabulary > tokens.len() {
            return Err(Error::Logits { values: logits.len(), vocabulary, tokens: tokens.len() });
        }
        let mut later = tokens.len();
        for tokens in tokens.chunks(STEP) {
            later -= tokens.len();
            let (now, rest) = logits.split_at_mut(logits.len().saturating_sub(later.saturating_mul(vocabulary)));
            self.step(tokens, now)?;
            logits = rest;
        }
        Ok(())
    }

    // tag::step[]
    fn step(&mut self, tokens: &[u32], logits: &mut [f32]) -> Result<(), Error> {
        let Model { dispatcher, embeddings, layers, output_norm, output, .. } = self.model;
        let wanted = logits.len() / self.model.vocabulary();

        embeddings.decode_rows(tokens, self.state.resize(tokens.len()))?;
        let positions: [i32; STEP] = std::array::from_fn(|token| (self.position + token) as i32);
        self.rotary.turns(&positions[..tokens.len()], self.turns.resize(tokens.len()))?;
        for index in 0..layers.len() {
            self.attention_block(index)?;
            if index + 1 == layers.len() {
                // The caches are complete, so from here on only the tokens whose logits are wanted matter.
                self.state.keep(tokens.len() - wanted..tokens.len());
            }
            self.feed_forward_block(index)?;
        }
        self.normalize(output_norm)?;
        let y = TensorViewMut::from_slice(logits, &[wanted, self.model.vocabulary()])?;
        dispatcher.matmul(self.normed.input()?, output, y, &mut self.scope)?;
        self.position += tokens.len();
        Ok(())
    }
    // end::step[]

    // tag::attention_block[]
    fn attention_block(&mut self, index: usize) -> Result<(), Error> {
        self.normalize(&self.model.layers[index].attention_norm)?;
        let Self { model, scope, state, normed, queries, keys, values, mixed, turns, .. } = self;
        let (dispatcher, layer, cache) = (&model.dispatcher, &model.layers[index], &mut self.caches[index]);
        let (tokens, start) = (state.count, self.position);

        let projections = &mut [
            layer.query.projection(queries.output(tokens)?)?,
            layer.key.projection(keys.output(tokens)?)?,
            layer.value.projection(values.output(tokens)?)?,
        ];
        dispatcher.matmul_shared(normed.input()?, projections, scope)?;

        let Config { heads, kv_heads, head_len, .. } = model.config;
        let (kv_shape, shape) = ([tokens, kv_heads, head_len], [tokens, heads, head_len]);
        let turns = turns.view(&[tokens, 1, turns.len])?.into();
        let rotate = [RowStep::Rotate { turns, pairs: Pairs::Adjacent, first: 0 }];
        for (rows, shape) in [(&mut *queries, &shape), (&mut *keys, &kv_shape)] {
            let in_place = TensorViewMut::from_slice(rows.resize(tokens), shape)?;
            dispatcher.map_rows(RowInput::Output, &rotate, in_place, scope)?;
        }

        cache.truncate(start);
        cache.append(keys.view(&kv_shape)?, values.view(&kv_shape)?)?;
        let y = TensorViewMut::from_slice(mixed.resize(tokens), &shape)?;
        dispatcher.attention(queries.view(&shape)?, &Attention::cached(cache).causal(), y, scope)?;

        let y = layer.attention_output.biased(state.output(tokens)?.accumulating())?;
        dispatcher.matmul(mixed.input()?, &layer.attention_output.weights, y, scope)?;
        Ok(())
    }
    // end::attention_block[]

    // tag::feed_forward_block[]
    fn feed_forward_block(&mut self, index: usize) -> Result<(), Error> {
        self.normalize(&self.model.layers[index].feed_forward_norm)?;
        let Self { model, scope, state, normed, gate, up, .. } = self;
        let (dispatcher, layer, tokens) = (&model.dispatcher, &model.layers[index], state.count);

        let projections = &mut [layer.gate.projection(gate.output(tokens)?)?, layer.up.projection(up.output(tokens)?)?];
        dispatcher.matmul_shared(normed.input()?, projections, scope)?;
        let gated = [RowStep::Activate(Activation::Silu), RowStep::Multiply(up.input()?.into())];
        dispatcher.map_rows(RowInput::Output, &gated, gate.output(tokens)?, scope)?;
        let y = layer.down.biased(state.output(tokens)?.accumulating())?;
        dispatcher.matmul(gate.input()?, &layer.down.weights, y, scope)?;
        Ok(())
    }
    // end::feed_forward_block[]

    // tag::normalize[]
    fn normalize(&mut self, gains: &[f32]) -> Result<(), Error> {
        let Self { model, scope, state, normed, .. } = self;
        let steps = [RowStep::RmsNorm(model.config.epsilon), RowStep::Multiply(gains.into())];
        Ok(model.dispatcher.map_rows(state.input()?, &steps, normed.output(state.count)?, scope)?)
    }
    // end::normalize[]
}

impl fmt::Debug for Session<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Session({} of {} tokens)", self.position, self.capacity)
    }
}

/// A buffer that holds a row of `len` values for each of `count` tokens.
struct Rows {
    values: Vec<f32>,
    len: usize,
    count: usize,
}

impl Rows {
    fn values(&self) -> &[f32] {
        &self.values[..self.count * self.len]
    }

    /// Sets the number of rows, without allocating or changing a value.
    fn resize(&mut self, count: usize) -> &mut [f32] {
        self.count = count;
        &mut self.values[..count * self.len]
    }

    fn keep(&mut self, rows: Range<usize>) {
        self.values.copy_within(rows.start * self.len..rows.end * self.len, 0);
        self.count = rows.len();
    }

    // tag::rows[]
    fn view(&self, shape: &[usize]) -> Result<TensorView<'_>, Error> {
        Ok(TensorView::from_slice(self.values(), shape)?)
    }

    fn input(&self) -> Result<TensorView<'_>, Error> {
        self.view(&[self.count, self.len])
    }

    fn output(&mut self, count: usize) -> Result<TensorViewMut<'_>, Error> {
        let shape = [count, self.len];
        Ok(TensorViewMut::from_slice(self.resize(count), &shape)?)
    }
    // end::rows[]
}
