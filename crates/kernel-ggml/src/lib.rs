//! A library that unmodified llama.cpp loads, to run its models on these kernels.
//!
//! ```sh
//! cargo build --release -p kernel-ggml
//! kernels run -- llama-server -m model.gguf
//! ```
//!
//! It needs no header of ggml. It finds ggml's exported functions by name, learns the layouts from them, and wraps the
//! function with which ggml's CPU backend computes a graph. The nodes that it takes run on ggml's own threads. The
//! crate has no Rust API.
#![deny(unsafe_code)]

// Each line uses only the lines below it.
//
//   entry.rs      what ggml and the system's loader call
//   hooks.rs      the functions that replace entries of ggml's tables
//   engine/       plans a graph and runs the plan, and compares each kind of operation with ggml on loading
//   operations/   one file for each kind: which nodes it takes, and its call of the dispatcher
//   weights.rs    prepared copies of mapped weights
//   report.rs     what the plug-in says
//   estimate.rs   what would limit a graph on many threads
//   settings.rs
//   ggml/         the ggml that is running: its functions, tables, tensors and threads
//   system/       loaded libraries and mapped pages, on each operating system
//   prefetch.rs
//   sync.rs
mod engine;
#[allow(unsafe_code)]
mod entry;
mod estimate;
#[allow(unsafe_code)]
mod ggml;
#[allow(unsafe_code)]
mod hooks;
mod operations;
mod prefetch;
mod report;
mod settings;
mod sync;
#[allow(unsafe_code)]
mod system;
#[allow(unsafe_code)]
mod weights;
