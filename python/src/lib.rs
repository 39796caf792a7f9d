//! `gguf_kernels._native`. The package around it turns arguments into plain arrays, and makes each result's array.
//!
//! `_native.pyi` has the signatures.
#![deny(unsafe_code)]

// Each line uses only the lines below it.
mod attention;
mod convert;
mod model;
mod rows;

mod weights;

mod runtime;

#[allow(unsafe_code)]
mod array;
mod error;

/// The kernels, without checks of types. It is no part of the package's interface.
#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use super::attention::{Cache, attend};
    #[pymodule_export]
    use super::convert::convert;
    #[pymodule_export]
    use super::model::Model;
    #[pymodule_export]
    use super::rows::{formats, quantize};
    #[pymodule_export]
    use super::runtime::{set_threads, threads};
    #[pymodule_export]
    use super::weights::{Stored, Weights};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
