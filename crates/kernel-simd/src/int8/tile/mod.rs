//! The register tile, and a file for each method by which it multiplies.

pub(super) mod chain;
pub(super) mod digits;
pub(super) mod registers;
pub(super) mod sweep;
pub(super) mod winograd;
