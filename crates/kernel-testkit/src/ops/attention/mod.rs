//! Attention: its formula, its cases, and the judging of its results.

mod cases;
mod formula;
mod operands;
mod pool;
mod problem;
mod suite;
#[cfg(test)]
mod tests;
mod trial;
mod truth;

pub(super) use suite::examine;
