//! The families of operations. Each is a folder with the same files:
//!
//! | File | Holds |
//! |---|---|
//! | `kernel.rs` | The kernel, which checks a call |
//! | `routines.rs` | What a tier supplies, as function pointers. The code that calls them is compiled once. |
//! | `tiers.rs` | Each tier's routines |
//! | `route.rs` | The one function that picks a named route |
//! | `known_answer.rs` | The calls that a tier must get right before it is used |

pub(crate) mod attention;
mod known_answer;
pub(crate) mod product;

use crate::cpu::tiers::Tier;

/// Each family's check that a tier gives the known answer on this CPU.
pub(crate) const KNOWN_ANSWERS: &[fn(Tier) -> bool] = &[product::known_answer::passes, attention::known_answer::passes];
