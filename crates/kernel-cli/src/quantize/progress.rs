//! Progress on stderr: a bar on a terminal, and a line for each tensor anywhere else.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use kernel_gguf::TensorInfo;

use super::plan::Step;
use crate::text;

/// Counts the bytes that have been read of the model. The bar is cleared when this is dropped.
pub struct Progress {
    bar: ProgressBar,
    tensors: usize,
}

impl Progress {
    pub fn new(steps: &[Step]) -> Self {
        let bytes = steps.iter().filter_map(|step| step.source.byte_len()).map(|bytes| bytes as u64).sum();
        let style = ProgressStyle::with_template("{percent:>3}% {bar:24} {eta:>3} left  {wide_msg}");
        let bar = ProgressBar::new(bytes).with_style(style.expect("the template is well formed"));
        Self { bar: bar.with_finish(ProgressFinish::AndClear), tensors: steps.len() }
    }

    pub fn begin(&self, index: usize, tensor: &TensorInfo) {
        let (name, format) = (tensor.name().escape_debug(), tensor.type_name().unwrap_or("?"));
        let line = format!("[{}/{}] {name} as {format}", index + 1, self.tensors);
        if self.bar.is_hidden() { text::note(line) } else { self.bar.set_message(line) }
    }

    pub fn advance(&self, bytes: usize) {
        self.bar.inc(bytes as u64);
    }
}
