//! Recurrences whose state is a matrix for each head: the gated delta rule, and the selective scan.

#[allow(unsafe_code)]
mod call;
mod family;
mod inputs;

pub use call::{RecurrenceCall, StateRows};
pub use family::RecurrenceFamily;
pub use inputs::Recurrence;
