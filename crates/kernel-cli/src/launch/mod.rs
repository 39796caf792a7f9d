//! `kernels run` and `kernels compare`: starting a ggml program with the plug-in.

pub mod compare;
mod plugin;
pub mod run;
mod speeds;
mod status;

pub use plugin::Program;
