//! The gated delta rule and the selective scan. A state's rows lie as the caller keeps them, with a key's channels on
//! the lanes, for one token and for many.
//!
//! ```text
//! for each few rows of a head's state     claimed by a thread, and kept in L1
//!   for each batch of tokens              their values, rates and decays are gathered first
//!     for each token, and each 16 rows    one sweep:
//!       s = s · decay                       in the scan
//!       s = s + key · change
//!       result = Σ s · query
//!       s = s · next decay                  in the delta rule, whose next change needs
//!       prediction = Σ s · next key
//! ```
//!
//! One token reads the state where it lies and writes it where it goes, since copying it would take longer than the sums.

mod gates;
mod kernel;
pub(super) mod known_answer;
pub(super) mod offer;
mod routines;
