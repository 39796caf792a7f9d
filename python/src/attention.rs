//! Attention, over arrays or over a cache.

use kernel_dispatch::{Attention, AttentionInputs, KvCache, TensorViewMut};
use pyo3::prelude::*;

use crate::array::{Array, Output};
use crate::error::{Result, bad_value, format_named};
use crate::runtime::{dispatcher, in_steps, rows_in_a_step};

#[pyclass(module = "gguf_kernels._native")]
pub(crate) struct Cache(KvCache);

#[pymethods]
impl Cache {
    #[new]
    fn new(key_format: &str, value_format: &str, key_heads: usize, length: usize, value_length: usize) -> Result<Self> {
        let [keys, values] = [format_named(key_format)?, format_named(value_format)?];
        if let Some(format) = [keys, values].into_iter().find(|format| !KvCache::FORMATS.contains(format)) {
            return Err(bad_value(format!("a cache holds one of {:?}, not {format}", KvCache::FORMATS)));
        }
        Ok(Self(KvCache::new(keys, values, key_heads, length, value_length)?))
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }

    fn append(&mut self, py: Python<'_>, keys: Array, values: Array) -> Result<()> {
        let (keys, values) = (keys.view()?, values.view()?);
        Ok(py.detach(|| self.0.append(keys, values))?)
    }

    fn truncate(&mut self, len: usize) {
        self.0.truncate(len);
    }

    fn copy(&self, py: Python<'_>) -> Self {
        py.detach(|| Self(self.0.clone()))
    }
}

#[derive(FromPyObject)]
pub(crate) enum Source<'py> {
    Cache(Bound<'py, Cache>),
    Arrays(Array, Array),
}

/// Causal masking, the window, the scale, the soft cap, the mask and the sinks.
#[derive(FromPyObject)]
pub(crate) struct Options(bool, Option<usize>, Option<f32>, Option<f32>, Option<Array>, Option<Array>);

#[pyfunction]
pub(crate) fn attend(
    py: Python<'_>,
    queries: Array,
    source: Source<'_>,
    options: Options,
    mut out: Output,
) -> Result<()> {
    let (Options(is_causal, window, scale, soft_cap, mask, sinks), dispatcher) = (options, dispatcher(py));
    let borrowed;
    let attention = match &source {
        Source::Arrays(keys, values) => Attention::new(keys.view()?, values.view()?),
        Source::Cache(cache) => {
            borrowed = cache.try_borrow().map_err(PyErr::from)?;
            Attention::cached(&borrowed.0)
        }
    };
    let attention = if is_causal { attention.causal() } else { attention };
    let attention = window.into_iter().fold(attention, Attention::window);
    let attention = scale.into_iter().fold(attention, Attention::scale);
    let attention = soft_cap.into_iter().fold(attention, Attention::soft_cap);
    let attention = sinks.iter().map(Array::values).fold(attention, Attention::sinks);
    let (queries, mask) = (queries.view()?, mask.as_ref().map(Array::view).transpose()?);

    let whole = mask.into_iter().fold(attention, Attention::mask);
    let inputs = AttentionInputs::new(queries, &whole)?;
    let ([tokens, positions, heads, len], out) =
        ([inputs.tokens(), inputs.positions(), inputs.heads(), inputs.value_length()], out.values::<f32>());
    // A token that sees to both sides of itself knows its place only as one of the last.
    let step = match window {
        Some(_) if !is_causal => tokens,
        _ => rows_in_a_step(&dispatcher, positions.saturating_mul(heads * (inputs.length() + len))),
    };
    in_steps(py, (tokens, step), |part, scope| {
        let end = if is_causal { positions - (tokens - part.end) } else { positions };
        let mask = mask.map(|mask| mask.slice(0, part.clone())?.slice(1, 0..end)).transpose()?;
        let attention = mask.into_iter().fold(attention.up_to(end), Attention::mask);
        let out = &mut out[part.start * heads * len..part.end * heads * len];
        let y = TensorViewMut::from_slice(out, &[part.len(), heads, len])?;
        Ok(dispatcher.attention(queries.slice(0, part)?, &attention, y, scope)?)
    })
}
