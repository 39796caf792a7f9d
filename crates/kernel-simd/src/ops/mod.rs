//! The families of operations. Each is a folder with the same files:
//!
//! | File | Holds |
//! |---|---|
//! | `offer.rs` | The keys, and the kernel for each |
//! | `kernel.rs` | The kernel, which checks a call |
//! | `routines.rs` | What a tier supplies, as function pointers. The code that calls them is compiled once. |
//! | `tiers.rs` | Each tier's routines |
//! | `route.rs` | The one function that picks a named route |
//! | `known_answer.rs` | The calls that a tier must get right before it is used |

mod attention;
mod convolution;
mod functions;
mod known_answer;
mod product;
mod recurrence;
mod rows;

use kernel_api::Offer;

use crate::cpu::tiers::Tier;

macro_rules! families {
    ($($folder:ident),*) => {
        pub(crate) const OFFERS: &[Offer<Tier>] = &[$($folder::offer::OFFER),*];

        /// Each family's check that a tier gives the known answer on this CPU.
        pub(crate) const KNOWN_ANSWERS: &[fn(Tier) -> bool] = &[$($folder::known_answer::passes),*];
    };
}

families!(product, attention, rows, recurrence, convolution);
