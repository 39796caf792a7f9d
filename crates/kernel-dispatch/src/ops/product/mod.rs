//! The dispatcher's matrix products.

mod call;
mod family;
mod prepare;
mod shared;
