//! Operations on rows: each row goes through a short list of steps while it is in the cache.

mod call;
mod family;
mod inputs;
mod rotary;
mod row;
mod series;
mod step;
mod top;
#[allow(unsafe_code)]
mod worker;

pub use call::RowsCall;
pub use family::RowsFamily;
pub use inputs::RowsInputs;
pub use rotary::{Rotary, RotaryAxes, Yarn};
pub use row::{Row, RowArithmetic};
pub use step::{Activation, Pairs, RowInput, RowStep};
