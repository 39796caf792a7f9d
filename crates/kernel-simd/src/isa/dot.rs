//! The byte products that an instruction set supplies, for the int8 kernel.

use crate::isa::lanes::Lanes;
use crate::isa::token::Token;
use crate::isa::unroll::unroll;

/// A vector of a dot product's lanes.
pub(crate) type Vector<D> = <<D as ByteDot>::Lanes as Lanes>::V;

/// For [`Lanes::pick_bytes`]: a lane as it is.
pub(crate) const WHOLE_LANE: [u8; 4] = [0, 1, 2, 3];
/// Its low 16 bits, twice.
pub(crate) const LOW_HALF_TWICE: [u8; 4] = [0, 1, 0, 1];

/// A way to multiply bytes. Each *step* adds, in each lane, the products of four codes and four activations.
pub(crate) trait ByteDot: Token {
    type Lanes: Lanes;
    /// A running sum of steps.
    type Sum: Copy;
    /// Whether a sum has 32 bits. Otherwise it is two halves of 16 bits, one for each pair of bytes.
    const WIDE_SUMS: bool;
    /// Whether [`add_dot16`](Self::add_dot16) is one instruction.
    const FUSES_DOT16: bool = false;
    /// The bytes of a small i32 that make a scale for [`scaled_total`](Self::scaled_total). The low two stay.
    const SCALE_BYTES: [u8; 4] = WHOLE_LANE;

    fn lanes(self) -> Self::Lanes;
    /// A sum that starts from `word`: an i32 if sums are wide, else two i16.
    fn start(self, word: u32) -> Self::Sum;
    /// Adds the products of `codes` and the four i8 in `words[index]`.
    fn add_step(self, sum: Self::Sum, codes: Vector<Self>, words: &[u32; 4], index: usize) -> Self::Sum;
    /// The sum as i32.
    fn total(self, sum: Self::Sum) -> Vector<Self>;

    /// The sum as i32, times a scale.
    #[inline(always)]
    fn scaled_total(self, sum: Self::Sum, scale: Vector<Self>) -> Vector<Self> {
        self.lanes().mul32(self.total(sum), scale)
    }

    /// Adds [`Lanes::dot16`] to an i32.
    #[inline(always)]
    fn add_dot16(self, sum: Vector<Self>, a: Vector<Self>, b: Vector<Self>) -> Vector<Self> {
        self.lanes().add32(sum, self.lanes().dot16(a, b))
    }

    /// One step for each strip of a panel, in a microkernel that has no register to spare.
    #[inline(always)]
    fn add_steps<const STRIPS: usize>(
        self,
        sums: &mut [Self::Sum; STRIPS],
        codes: [Vector<Self>; STRIPS],
        words: &[u32; 4],
        index: usize,
    ) {
        unroll!(strip < STRIPS, sums[strip] = self.add_step(sums[strip], codes[strip], words, index));
    }
}

/// An instruction set whose byte product is [`Lanes::dot8`].
#[allow(dead_code, reason = "only x86 has such an instruction")]
pub(crate) trait BytePairs: Lanes {}

impl<L: BytePairs> ByteDot for L {
    type Lanes = L;
    type Sum = L::V;
    const WIDE_SUMS: bool = false;
    const SCALE_BYTES: [u8; 4] = LOW_HALF_TWICE;

    #[inline(always)]
    fn lanes(self) -> L {
        self
    }

    #[inline(always)]
    fn start(self, word: u32) -> L::V {
        self.splat(word)
    }

    #[inline(always)]
    fn add_step(self, sum: L::V, codes: L::V, words: &[u32; 4], index: usize) -> L::V {
        self.add16(sum, self.dot8(codes, self.splat(words[index])))
    }

    /// All products come before all additions, which a core then spreads better over its pipes.
    #[inline(always)]
    fn add_steps<const STRIPS: usize>(
        self,
        sums: &mut [L::V; STRIPS],
        mut codes: [L::V; STRIPS],
        words: &[u32; 4],
        index: usize,
    ) {
        let activations = self.splat(words[index]);
        for strip in 0..STRIPS {
            codes[strip] = self.pin(self.dot8(codes[strip], activations));
        }
        for strip in 0..STRIPS {
            sums[strip] = self.pin(self.add16(sums[strip], codes[strip]));
        }
    }

    #[inline(always)]
    fn total(self, sum: L::V) -> L::V {
        self.dot16(sum, self.splat(0x0001_0001))
    }

    #[inline(always)]
    fn scaled_total(self, sum: L::V, scale: L::V) -> L::V {
        self.dot16(sum, scale)
    }
}
