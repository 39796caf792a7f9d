//! A library that unmodified llama.cpp loads, to run its products and attention on these kernels.
//!
//! ```sh
//! GGML_SOURCE=/path/to/llama.cpp cargo build --release -p kernel-ggml
//! GGML_BACKEND_PATH=target/release/libkernel_ggml.so llama-bench -m model.gguf
//! ```
//!
//! It joins ggml's CPU backend as an *extra buffer type*, and is then offered every operation, on ggml's threads.
//! The C++ in `shim/` is all that knows ggml's structs and operation numbers. The crate has no Rust API.
#![deny(unsafe_code)]

#[allow(unsafe_code)]
mod entry;
#[allow(unsafe_code)]
mod ffi;
mod operations;
mod plugin;
mod settings;
