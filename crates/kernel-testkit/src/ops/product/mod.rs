//! Products: their cases, and the judging of their results.

mod cases;
mod pairing;
mod suite;
mod trial;
mod values;

pub(super) use suite::examine;
