//! Products of activations and weights. `int8` rounds the activations to bytes, and `exact` keeps them as floats.

mod exact;
mod int8;
mod kernel;
pub(super) mod known_answer;
pub(super) mod offer;
mod route;
mod routines;
mod tiers;
