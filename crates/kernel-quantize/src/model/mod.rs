//! Whole GGUF models: llama.cpp's mixes, its importance files, and the conversion from one file to another.
//!
//! ```no_run
//! use std::ops::ControlFlow;
//!
//! use kernel_quantize::Serial;
//! use kernel_quantize::model::{Conversion, Options, Target};
//!
//! let mut options = Options::new(Target::Mix("Q4_K_M".parse()?));
//! options.importance = Some("imatrix.gguf".into());
//!
//! let conversion = Conversion::plan("model-F16.gguf", &options)?;
//! conversion.warnings().iter().for_each(|warning| eprintln!("warning: {warning}"));
//! let report = conversion.save("model-Q4_K_M.gguf", &Serial, |progress| {
//!     eprintln!("{} of {} bytes", progress.bytes_done, progress.bytes);
//!     ControlFlow::Continue(()) // `Break` cancels, and leaves no file
//! })?;
//! println!("{:.2} bits a weight", report.bits_per_weight());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// Each module uses only those after it:
//   conversion   the two calls, and the files that they write
//   stream       one tensor's bytes            header    the new files' keys
//   plan         a step for each tensor        report
//   choice       one matrix's format           scale, prune, importance/
//   options, mix/
//   facts        what the keys say             roles     what a name says
//   architectures, pieces, paths, error, warning
mod architectures;
mod choice;
mod conversion;
mod error;
mod facts;
mod header;
mod importance;
mod key_override;
mod mix;
mod options;
mod paths;
mod pieces;
mod plan;
mod prune;
mod report;
mod roles;
mod scale;
mod stream;
mod warning;

pub use conversion::{Conversion, Progress};
pub use error::{ModelError, ParseError};
pub use key_override::{KeyOverride, KeyValue};
pub use mix::Mix;
pub use options::{ImportanceFilter, Options, Override, Target};
pub use report::{Report, StandIn, TensorReport};
pub use warning::Warning;
