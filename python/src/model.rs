//! A mapped GGUF file.

use std::path::PathBuf;

use kernel_gguf::{Gguf, TensorInfo, Value};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::error::Result;
use crate::weights::Weights;

#[pyclass(frozen, module = "gguf_kernels._native")]
pub(crate) struct Model(Gguf);

#[pymethods]
impl Model {
    #[new]
    fn new(py: Python<'_>, path: PathBuf) -> Result<Self> {
        Ok(Self(py.detach(|| Gguf::open(path))?))
    }

    /// Those that [`tensor`](Self::tensor) gives.
    fn names(&self) -> Vec<&str> {
        self.0.tensors().iter().map(TensorInfo::name).filter(|name| self.0.view(name).is_ok()).collect()
    }

    fn tensor(&self, name: &str) -> Result<Weights> {
        Ok(self.0.tensor(name)?.into())
    }

    fn metadata<'py>(&self, py: Python<'py>) -> PyResult<Vec<(&str, Bound<'py, PyAny>)>> {
        self.0.metadata().iter().map(|(key, value)| Ok((key, object(py, value)?))).collect()
    }
}

fn object<'py>(py: Python<'py>, value: Value<'_>) -> PyResult<Bound<'py, PyAny>> {
    match value {
        Value::Unsigned(number) => number.into_bound_py_any(py),
        Value::Signed(number) => number.into_bound_py_any(py),
        Value::Float(number) => number.into_bound_py_any(py),
        Value::Bool(truth) => truth.into_bound_py_any(py),
        Value::String(text) => text.into_bound_py_any(py),
        Value::Bytes(bytes) => Ok(PyBytes::new(py, bytes).into_any()),
        Value::Array(array) => {
            array.iter().map(|each| object(py, each)).collect::<PyResult<Vec<_>>>()?.into_bound_py_any(py)
        }
        _ => py.None().into_bound_py_any(py),
    }
}
