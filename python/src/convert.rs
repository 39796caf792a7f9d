//! Quantising a whole model.

use std::ops::ControlFlow;
use std::path::PathBuf;

use kernel_quantize::model::{Conversion, Mix, Options, Override, Progress, Target, Warning};
use pyo3::prelude::*;

use crate::error::{Result, bad_value, format_named};
use crate::runtime::dispatcher;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct Request {
    source: PathBuf,
    destination: PathBuf,
    mix: Option<String>,
    format: Option<String>,
    importance: Option<PathBuf>,
    overrides: Vec<(String, String)>,
    requantize: bool,
}

impl Request {
    fn options(&self) -> Result<Options> {
        let mut options = Options::new(match (&self.mix, &self.format) {
            (Some(mix), None) => {
                Target::Mix(mix.parse::<Mix>().map_err(|mixes| bad_value(format!("{mix:?} is no mix: {mixes}")))?)
            }
            (None, Some(format)) => Target::Format(format_named(format)?),
            _ => return Err(bad_value("give either a mix or a format")),
        });
        for (pattern, format) in &self.overrides {
            options.overrides.push(Override::new(pattern, format_named(format)?).map_err(bad_value)?);
        }
        (options.importance, options.requantize) = (self.importance.clone(), self.requantize);
        Ok(options)
    }
}

/// The file's size, its bits for each weight, the relative error, and each tensor's format.
type Summary = (u64, f64, f64, Vec<(String, Option<&'static str>)>);

/// `warn` gets each warning, and `progress` a tensor's name, the bytes that are done and all the bytes.
#[pyfunction]
pub(crate) fn convert(py: Python<'_>, request: Request, warn: Py<PyAny>, progress: Py<PyAny>) -> Result<Summary> {
    let (options, dispatcher, mut raised) = (request.options()?, dispatcher(py), None);
    let conversion = py.detach(|| Conversion::plan(&request.source, &options))?;
    // Saving refuses missing importance.
    for warning in conversion.warnings().iter().filter(|warning| !matches!(warning, Warning::ImportanceMissing(_))) {
        warn.call1(py, (warning.to_string(),))?;
    }
    let tell = |Progress { tensor, bytes_done, bytes, .. }: Progress<'_>| {
        raised = Python::attach(|py| {
            py.check_signals().and_then(|()| progress.call1(py, (tensor.name(), bytes_done, bytes))).err()
        });
        if raised.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    let saved = py.detach(|| conversion.save(&request.destination, dispatcher.executor(), tell));
    raised.map_or(Ok(()), Err)?;
    let report = saved?;
    let formats =
        report.tensors.iter().map(|tensor| (tensor.target.name().to_owned(), tensor.target.type_name())).collect();
    Ok((report.file_bytes, report.bits_per_weight(), report.loss().map_or(0.0, |loss| loss.relative_error()), formats))
}
