//! The families of operations, a folder for each.

pub(crate) mod attention;
pub(crate) mod product;
