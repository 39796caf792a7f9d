//! One block as integers and steps, and the functions that read and write it.

/// The most values that a block of any format holds.
pub const MAX_BLOCK_LEN: usize = 256;

/// The values that share one integer scale and minimum.
pub(crate) const GROUP: usize = 16;
/// The most float steps in a block: Q1_0 and NVFP4 have four.
const MAX_STRETCHES: usize = 4;

/// A format's unpacker and packer, and the facts that an unpacked block does not carry.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    /// Finds the scales at 1 and the minimums at 0, and is given exactly one block.
    pub(crate) unpack: fn(&[u8], &mut IntegerBlock),
    /// Is given exactly one block, of zeros.
    pub(crate) pack: fn(&BlockParts, &mut [u8]),
    pub(crate) has_minimums: bool,
    pub(crate) step_per_group: bool,
}

impl Layout {
    pub(crate) const fn new(unpack: fn(&[u8], &mut IntegerBlock), pack: fn(&BlockParts, &mut [u8])) -> Self {
        Self { unpack, pack, has_minimums: false, step_per_group: false }
    }

    pub(crate) const fn with_minimums(self) -> Self {
        Self { has_minimums: true, ..self }
    }

    pub(crate) const fn with_step_per_group(self) -> Self {
        Self { step_per_group: true, ..self }
    }
}

/// One block in its [`IntegerForm`](crate::IntegerForm). It is empty until a block is unpacked into it, and can be used again.
#[derive(Clone, Debug)]
pub struct IntegerBlock {
    pub(crate) len: usize,
    pub(crate) stretches: usize,
    pub(crate) codes: [i8; MAX_BLOCK_LEN],
    pub(crate) scales: [i16; MAX_BLOCK_LEN / GROUP],
    pub(crate) minimums: [i16; MAX_BLOCK_LEN / GROUP],
    pub(crate) d: [f32; MAX_STRETCHES],
    pub(crate) dmin: f32,
}

impl Default for IntegerBlock {
    fn default() -> Self {
        Self { len: 0, stretches: 0, codes: [0; _], scales: [0; _], minimums: [0; _], d: [0.0; _], dmin: 0.0 }
    }
}

impl IntegerBlock {
    /// One signed code per value, with the format's zero point already taken off.
    #[inline]
    pub fn codes(&self) -> &[i8] {
        &self.codes[..self.len]
    }

    /// One scale per 16 values: 1 where the format has none.
    #[inline]
    pub fn scales(&self) -> &[i16] {
        &self.scales[..self.len / GROUP]
    }

    /// One minimum per 16 values: 0 where the format has none.
    #[inline]
    pub fn minimums(&self) -> &[i16] {
        &self.minimums[..self.len / GROUP]
    }

    /// The step of the scales, once per [stretch](crate::IntegerForm::stretch).
    #[inline]
    pub fn d(&self) -> &[f32] {
        &self.d[..self.stretches]
    }

    /// The step of the minimums: 0 where the format has none.
    #[inline]
    pub fn dmin(&self) -> f32 {
        self.dmin
    }
}

/// A block as `value = d · scale · level − dmin · minimum + base`, for [`IntegerForm::pack`](crate::IntegerForm::pack).
///
/// A format reads only the parts that it has, from the start of each array. Unlike an
/// [`IntegerBlock`], this has one entry for each number that the block stores: Q4_K has eight scales.
#[derive(Clone, Debug)]
pub struct BlockParts {
    /// The step, as it is unpacked. Only NVFP4 has more than one.
    pub d: [f32; MAX_STRETCHES],
    /// The step of the minimums.
    pub dmin: f32,
    /// What Q4_1 and Q5_1 add to each value.
    pub base: f32,
    /// A scale for each group.
    pub scales: [i8; MAX_BLOCK_LEN / GROUP],
    /// A minimum for each group.
    pub minimums: [i8; MAX_BLOCK_LEN / GROUP],
    /// A level for each value: the code that unpacking gives.
    pub levels: [i8; MAX_BLOCK_LEN],
}

impl Default for BlockParts {
    #[inline]
    fn default() -> Self {
        Self { d: [0.0; _], dmin: 0.0, base: 0.0, scales: [0; _], minimums: [0; _], levels: [0; _] }
    }
}
