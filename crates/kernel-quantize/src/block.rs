//! What passes from a search to a packer.

use kernel_formats::MAX_BLOCK_LEN;

/// The most groups in a block.
pub(crate) const MAX_GROUPS: usize = 16;
/// The most values in a group that has an integer scale.
pub(crate) const MAX_GROUP_LEN: usize = 32;
/// The most float steps in a block: NVFP4 has four.
pub(crate) const MAX_STEPS: usize = 4;

/// A block as `value = d · scale · level − dmin · minimum`, with a scale and a minimum for each of the format's groups.
/// What a format lacks is left unset.
pub(crate) struct Block<Float = f32, Integer = i8> {
    pub(crate) d: [Float; MAX_STEPS],
    pub(crate) dmin: Float,
    pub(crate) scales: [Integer; MAX_GROUPS],
    pub(crate) minimums: [Integer; MAX_GROUPS],
    pub(crate) levels: [Integer; MAX_BLOCK_LEN],
}

impl<Float: Copy, Integer: Copy> Block<Float, Integer> {
    #[inline(always)]
    pub(crate) fn filled(float: Float, integer: Integer) -> Self {
        Self { d: [float; _], dmin: float, scales: [integer; _], minimums: [integer; _], levels: [integer; _] }
    }
}
