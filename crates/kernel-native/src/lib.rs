//! A provider that runs [ggml](https://github.com/ggml-org/ggml) itself, loaded at run time.
//!
//! ```
//! use kernel_native::Native;
//!
//! match Native::load() {
//!     Ok(native) => println!("ggml {} with {}", native.version(), native.features().join(", ")),
//!     // The reason and the remedy.
//!     Err(error) => println!("{error}"),
//! }
//! ```
//!
//! The crate links no ggml symbol and needs no C toolchain. It takes no part in discovery, because its priority of
//! 100 would hide faster kernels: install it in a dispatcher yourself, at that priority or another.
//!
//! Its kernels give ggml's numbers, under [`Native::PRECISION`], and make none of the standard promises. They allocate
//! and run ggml's own threads, as many as the executor has.
#![deny(unsafe_code)]

mod descriptor;
mod error;
#[allow(unsafe_code)]
mod ffi;
mod kernel;
mod provider;
mod search;
#[cfg(feature = "tools")]
#[doc(hidden)]
pub mod tools;

pub use descriptor::DESCRIPTOR;
pub use provider::Native;
