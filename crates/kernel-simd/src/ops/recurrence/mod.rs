//! The gated delta rule and the selective scan. A state's rows lie as the caller keeps them, with a key's channels on
//! the lanes, for one token and for many.
//!
//! ```text
//! for each few rows of a head's state     claimed by a thread, and kept in L1
//!   for each token                        one sweep over the rows:
//!     s = s + key · change                  finish this token
//!     result = Σ s · query
//!     s = s · next decay                    and start the next
//!     prediction = Σ s · next key           which the delta rule's next change needs
//! ```

mod gates;
mod kernel;
pub(super) mod known_answer;
pub(super) mod offer;
mod routines;
