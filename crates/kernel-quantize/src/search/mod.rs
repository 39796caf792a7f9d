//! The searches, with one block in each lane.
//!
//! A _trial_ rounds a group to its nearest levels under a guess at the step. With those levels kept, the error is a
//! quadratic in the step, and in the offset if there is one: a _fit_. A fit bounds the true error from above at any
//! step, and costs a few operations to read. So the searches sweep each group once, and then weigh the steps that the
//! format can store by their fits, without going back to the values.
//!
//! | | A float for each group | Integer scales under a float |
//! |---|---|---|
//! | A step | [`step`] | [`scales`] |
//! | A step and an offset | [`step_and_base`] | [`scales_and_minimums`] |

pub(crate) mod offset_fit;
pub(crate) mod scales;
pub(crate) mod scales_and_minimums;
pub(crate) mod step;
pub(crate) mod step_and_base;
mod step_fit;

use pulp::Simd;

use crate::block::Blocks;
use crate::group::Group;

/// The most fits that a search keeps for a group.
const MAX_FITS: usize = 12;

pub(crate) trait Search {
    /// Chooses all that the format stores for a block, for the least weighted squared error.
    fn run<S: Simd>(&self, block: Group<S>, out: &mut Blocks<S>);
}
