//! The dispatcher's methods for each family of operations.

mod attention;
mod product;
