//! A tensor in any format: decoding it, and multiplying by it.

use std::sync::{Arc, Mutex};

use kernel_dispatch::{Error, Precision, Prepared, TensorView, TensorViewMut, WeightsRef, try_for_each_chunk};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::array::{Array, Output};
use crate::error::{Result, bad_value, format_named};
use crate::runtime::{dispatcher, in_steps, lock, rows_in_a_step};

/// The values that a thread decodes at a time, and between two looks for Ctrl-C.
const DECODED_TOGETHER: usize = 1 << 16;
const DECODED_IN_A_STEP: usize = 1 << 24;

struct Form {
    values: Prepared,
    /// The same, until they have been reordered.
    stored: Option<kernel_dispatch::Weights>,
}

#[pyclass(frozen, module = "gguf_kernels._native")]
pub(crate) struct Weights {
    form: Mutex<Arc<Form>>,
    #[pyo3(get)]
    format: &'static str,
    #[pyo3(get)]
    shape: Vec<usize>,
    #[pyo3(get)]
    scale: Vec<f32>,
}

impl From<kernel_dispatch::Weights> for Weights {
    fn from(stored: kernel_dispatch::Weights) -> Self {
        let (format, shape, scale) = (stored.format().name(), stored.shape().to_vec(), stored.view().scale().to_vec());
        let form = Form { values: Prepared::unchanged(stored.clone()), stored: Some(stored) };
        Self { form: Mutex::new(Arc::new(form)), format, shape, scale }
    }
}

impl Weights {
    fn form(&self, py: Python<'_>) -> Arc<Form> {
        lock(py, &self.form).clone()
    }

    fn row_len(&self) -> usize {
        self.shape[self.shape.len() - 1]
    }
}

#[pymethods]
impl Weights {
    #[new]
    fn new(rows: Array, format: &str, shape: Vec<usize>, scale: Vec<f32>) -> Result<Self> {
        Ok(kernel_dispatch::Weights::new(format_named(format)?, rows, &shape)?.with_scale(scale)?.into())
    }

    fn prepare(&self, py: Python<'_>) -> Result<()> {
        let (form, dispatcher) = (self.form(py), dispatcher(py));
        let Some(stored) = &form.stored else { return Ok(()) };
        let values = py.detach(|| dispatcher.prepare(stored))?;
        if WeightsRef::from(&values).view().is_err() {
            *lock(py, &self.form) = Arc::new(Form { values, stored: None });
        }
        Ok(())
    }

    /// `None` once the rows have been reordered.
    fn stored(&self, py: Python<'_>) -> Option<Stored> {
        self.form(py).stored.clone().map(Stored)
    }

    fn copy_rows(&self, py: Python<'_>, mut out: Output) -> Result<()> {
        let (form, rows, out) = (self.form(py), self.shape.iter().rev().skip(1).product(), out.values());
        Ok(py.detach(|| form.values.copy_rows(0..rows, out))?)
    }

    /// The chosen rows, or all of them.
    fn decode(&self, py: Python<'_>, chosen: Option<Array>, mut out: Output) -> Result<()> {
        let (form, dispatcher, len, out) = (self.form(py), dispatcher(py), self.row_len().max(1), out.values::<f32>());
        let (chosen, piece) = (chosen.as_ref().map(Array::values::<u32>), DECODED_TOGETHER.div_ceil(len));
        if chosen.is_none() && u32::try_from(out.len() / len).is_err() {
            return Err(Error::Overflow { shape: self.shape.clone() }.into());
        }
        in_steps(py, (out.len() / len, DECODED_IN_A_STEP / len), |rows, _| {
            let out = &mut out[rows.start * len..rows.end * len];
            Ok(try_for_each_chunk(dispatcher.executor(), out, piece * len, |index, out| {
                let places = (rows.start + index * piece..).take(out.len() / len);
                let rows = Vec::from_iter(places.map(|place| chosen.map_or(place as u32, |chosen| chosen[place])));
                form.values.decode_rows(&rows, out)
            })?)
        })
    }

    /// `x` is `[.., k]`.
    fn matmul(&self, py: Python<'_>, x: Array, bias: Option<Array>, precision: &str, mut out: Output) -> Result<()> {
        let (form, dispatcher) = (self.form(py), dispatcher(py).with_precision(precision_named(precision)?));
        let (Some((&k, leading)), &[n, _]) = (x.shape().split_last(), &self.shape[..]) else {
            return Err(bad_value(format!("the weights must be one matrix, but have the shape {:?}", self.shape)));
        };
        let (x, bias, out) = (x.values::<f32>(), bias.as_ref().map(Array::values), out.values::<f32>());
        in_steps(py, (leading.iter().product(), rows_in_a_step(&dispatcher, n * k)), |rows, scope| {
            let x = TensorView::from_slice(&x[rows.start * k..rows.end * k], &[rows.len(), k])?;
            let y = TensorViewMut::from_slice(&mut out[rows.start * n..rows.end * n], &[rows.len(), n])?;
            Ok(dispatcher.matmul(x, &form.values, bias.into_iter().try_fold(y, TensorViewMut::with_bias)?, scope)?)
        })
    }

    /// `x` is `[tokens, k]` or `[tokens, used, k]`, and `experts` is `[tokens, used]`.
    fn indexed_matmul(&self, py: Python<'_>, x: Array, experts: Array, precision: &str, mut out: Output) -> Result<()> {
        let (form, dispatcher) = (self.form(py), dispatcher(py).with_precision(precision_named(precision)?));
        let (&[tokens, used], &[_, n, k], true) =
            (experts.shape(), &self.shape[..], x.shape().first() == experts.shape().first())
        else {
            return Err(bad_value(format!(
                "the weights must be [experts, n, k] and the experts [tokens, used], with a row of activations for each \
                 token, but their shapes are {:?}, {:?} and {:?}",
                self.shape,
                experts.shape(),
                x.shape()
            )));
        };
        let (x, ids, out) = (x.view()?, experts.values(), out.values::<f32>());
        in_steps(py, (tokens, rows_in_a_step(&dispatcher, used * n * k)), |tokens, scope| {
            let slots = tokens.start * used..tokens.end * used;
            let y = TensorViewMut::from_slice(&mut out[slots.start * n..slots.end * n], &[tokens.len(), used, n])?;
            Ok(dispatcher.indexed_matmul(x.slice(0, tokens)?, &form.values, &ids[slots], y, scope)?)
        })
    }
}

fn precision_named(name: &str) -> Result<Precision> {
    match name {
        "int8" => Ok(Precision::Int8),
        "exact" => Ok(Precision::Exact),
        "bf16" => Ok(Precision::Bf16),
        _ => Err(bad_value(format!(r#"the precision is "int8", "exact" or "bf16", not {name:?}"#))),
    }
}

/// A tensor's bytes in file order. An array that NumPy makes of it keeps it, and so its mapping, alive.
#[pyclass(frozen, module = "gguf_kernels._native")]
pub(crate) struct Stored(kernel_dispatch::Weights);

#[pymethods]
impl Stored {
    #[getter]
    fn __array_interface__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        const READ_ONLY: bool = true;
        let (bytes, interface) = (self.0.view().bytes(), PyDict::new(py));
        interface.set_item("version", 3)?;
        interface.set_item("typestr", "|u1")?;
        interface.set_item("shape", (bytes.len(),))?;
        interface.set_item("data", (bytes.as_ptr().expose_provenance(), READ_ONLY))?;
        Ok(interface)
    }
}
