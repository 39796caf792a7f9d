//! Fused attention, a *segment* of 128 positions at a time. The manual's guarantees give the formula.

pub(crate) mod driver;
mod few;
mod few_tiles;
pub(crate) mod job;
mod many;
mod many_tiles;
mod partial;
pub(crate) mod routines;
mod sheet;
mod sight;
mod softmax;
