//! The dispatcher's methods for each family of operations.

mod attention;
mod convolution;
mod product;
mod recurrence;
mod rows;
