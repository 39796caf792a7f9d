//! Portable kernels for products in every precision and for attention, and the reference kernel.
//!
//! ```
//! use kernel_api::{Call, Format, KernelKey, OperandKey, Operation, Projection, Provider, Scope, Serial, TensorView};
//! use kernel_scalar::Scalar;
//!
//! let kernel = Scalar.kernel(&KernelKey::new(Operation::Matmul, OperandKey::F32, OperandKey::stored(Format::F32)))?;
//! let w = TensorView::from_slice(&[1.0f32, 2.0, 3.0, 4.0], &[2, 2])?;
//! let (x, mut y) = ([10.0f32, 1.0], [0.0; 2]);
//! let mut projections = [Projection::new(w, &mut y)];
//! kernel.run(&mut Call::matmul((&x).into(), &mut projections)?, &mut Scope::new(), &Serial)?;
//! assert_eq!(y, [12.0, 34.0]);
//! # Ok::<(), kernel_api::Error>(())
//! ```
#![deny(unsafe_code)]

mod functions;
#[allow(unsafe_code)]
mod fused;
mod ops;
mod provider;
mod request;
mod wide;

pub use ops::product::Reference;
pub use provider::{DESCRIPTOR, Scalar, reference};
