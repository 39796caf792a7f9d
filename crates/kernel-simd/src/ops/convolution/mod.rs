//! The short causal convolution, with one channel in each lane.
//!
//! ```text
//! for each few channels                   claimed by a thread
//!   transpose their weights and their state, into a row for each tap
//!   for each batch of tokens
//!     copy or transpose its inputs into the rows after the state's
//!     for each token: sum the taps, add the bias, activate, and store
//!     move the last rows to the front, as the next batch's state
//! ```

mod kernel;
pub(super) mod known_answer;
pub(super) mod offer;
mod routines;
