//! Progress on stderr: a bar on a terminal, and a line for each tensor anywhere else.

use std::ops::ControlFlow;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use kernel_quantize::model::Progress;

use crate::text;

/// The bar is cleared when this is dropped.
pub struct ProgressLine {
    bar: ProgressBar,
    tensors_named: usize,
}

impl ProgressLine {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{percent:>3}% {bar:24} {eta:>3} left  {wide_msg}");
        let bar = ProgressBar::no_length().with_style(style.expect("the template is well formed"));
        Self { bar: bar.with_finish(ProgressFinish::AndClear), tensors_named: 0 }
    }

    pub fn show(&mut self, progress: Progress) -> ControlFlow<()> {
        if progress.tensors_done == self.tensors_named {
            self.tensors_named += 1;
            let (name, format) = (progress.tensor.name().escape_debug(), progress.tensor.type_name().unwrap_or("?"));
            let line = format!("[{}/{}] {name} as {format}", self.tensors_named, progress.tensors);
            self.bar.set_length(progress.bytes);
            if self.bar.is_hidden() { text::note(line) } else { self.bar.set_message(line) }
        }
        self.bar.set_position(progress.bytes_done);
        ControlFlow::Continue(())
    }
}
