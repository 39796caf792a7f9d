//! The families of operations, each in a folder with its inputs, its call and its keys.
//!
//! Products come first, since every kernel is handed out as their [`Kernel`](product::Kernel). `family.rs` says what
//! all families have in common, and each further family builds on that alone.

mod attention;
mod convolution;
mod family;
pub(crate) mod product;
mod recurrence;
mod rows;

pub use attention::*;
pub use convolution::*;
pub use family::*;
pub use product::*;
pub use recurrence::*;
pub use rows::*;
