//! The formats, and quantising rows.

use kernel_dispatch::Format;
use kernel_quantize::{Error, Quantizer};
use pyo3::prelude::*;

use crate::array::{Array, Output};
use crate::error::{Result, bad_value, format_named};
use crate::runtime::{dispatcher, in_steps};

/// The values that a thread quantises between two looks for Ctrl-C. The slowest formats take a fraction of a second.
const VALUES: usize = 1 << 18;

/// Each one's name, number in GGUF, and values and bytes in a block.
#[pyfunction]
pub(crate) fn formats() -> Vec<(&'static str, Option<u32>, usize, usize)> {
    Format::ALL
        .iter()
        .map(|format| (format.name(), format.gguf_type(), format.block_len(), format.block_bytes()))
        .collect()
}

#[pyfunction]
pub(crate) fn quantize(
    py: Python<'_>,
    values: Array,
    format: &str,
    importance: Option<Array>,
    mut out: Output,
) -> Result<()> {
    let (format, len, dispatcher) =
        (format_named(format)?, values.shape().last().copied().unwrap_or(1), dispatcher(py));
    let quantizer = Quantizer::new(format, len, importance.as_ref().map(Array::values)).map_err(bad_value)?;
    let (values, out, bytes) = (values.values::<f32>(), out.values(), format.row_bytes(len).unwrap_or(0));
    let Some(rows) = values.len().checked_div(len) else { return Ok(()) };
    in_steps(py, (rows, VALUES * dispatcher.executor().threads() / len), |rows, _| {
        let (values, out) = (&values[rows.start * len..rows.end * len], &mut out[rows.start * bytes..rows.end * bytes]);
        quantizer.encode(values, out, dispatcher.executor()).map(drop).map_err(|mut error| {
            if let Error::NotFinite { row, .. } | Error::OutOfRange { row, .. } = &mut error {
                *row += rows.start;
            }
            bad_value(error)
        })
    })
}
