//! What the suites of all families are made of.

pub(crate) mod digest;
pub(crate) mod exam;
pub(crate) mod executors;
pub(crate) mod floats;
pub(crate) mod formula_suite;
pub(crate) mod operand;
pub(crate) mod report;
pub(crate) mod verdict;
