//! One block as integers and steps, and the function that makes it.

/// The most values that a block of any format holds.
pub const MAX_BLOCK_LEN: usize = 256;

/// The values that share one integer scale and minimum.
pub(crate) const GROUP: usize = 16;
/// The most float steps in a block: Q1_0 and NVFP4 have four.
const MAX_STRETCHES: usize = 4;

/// A format's function from one block to its integer form, and the facts that its result does not carry.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Unpacker {
    /// Finds the scales at 1 and the minimums at 0, and is given exactly one block.
    pub(crate) unpack: fn(&[u8], &mut IntegerBlock),
    pub(crate) has_minimums: bool,
    pub(crate) step_per_group: bool,
}

impl Unpacker {
    pub(crate) const fn new(unpack: fn(&[u8], &mut IntegerBlock)) -> Self {
        Self { unpack, has_minimums: false, step_per_group: false }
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
