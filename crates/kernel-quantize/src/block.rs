//! What a search finds.

use kernel_formats::MAX_BLOCK_LEN;
use pulp::Simd;

use crate::lanes::Lanes;

/// The most groups in a block.
pub(crate) const MAX_GROUPS: usize = 16;
/// The most values in a group that has an integer scale.
pub(crate) const MAX_GROUP_LEN: usize = 32;
/// The most float steps in a block: NVFP4 has four.
pub(crate) const MAX_STEPS: usize = 4;

/// The [parts](kernel_formats::BlockParts) of one block in each lane. What a format lacks is left unset.
pub(crate) struct Blocks<S: Simd> {
    pub(crate) d: [Lanes<S>; MAX_STEPS],
    /// Also the base of Q4_1 and Q5_1, negated.
    pub(crate) dmin: Lanes<S>,
    pub(crate) scales: [Lanes<S>; MAX_GROUPS],
    pub(crate) minimums: [Lanes<S>; MAX_GROUPS],
    pub(crate) levels: [Lanes<S>; MAX_BLOCK_LEN],
}

impl<S: Simd> Blocks<S> {
    #[inline(always)]
    pub(crate) fn filled(value: Lanes<S>) -> Self {
        Self { d: [value; _], dmin: value, scales: [value; _], minimums: [value; _], levels: [value; _] }
    }
}
