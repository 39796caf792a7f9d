//! Fused attention, a *segment* of 128 positions at a time. The manual's guarantees give the formula.

mod driver;
mod few_microkernels;
mod few_queries;
mod job;
mod kernel;
pub(super) mod known_answer;
mod many_microkernels;
mod many_queries;
pub(super) mod offer;
mod partial;
mod route;
mod routines;
mod scratch;
mod segment;
mod sheet;
mod softmax;
mod tiers;
mod visibility;
