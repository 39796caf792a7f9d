//! Fused attention, a *segment* of 128 positions at a time. The manual's guarantees give the formula.

mod driver;
mod few;
mod few_tiles;
mod job;
mod kernel;
pub(super) mod known_answer;
mod many;
mod many_tiles;
pub(super) mod offer;
mod partial;
mod routines;
mod sheet;
mod sight;
mod softmax;
mod tiers;
