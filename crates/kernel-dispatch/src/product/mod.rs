//! The dispatcher's matrix products.

mod call;
mod operands;
mod prepare;
mod shared;
