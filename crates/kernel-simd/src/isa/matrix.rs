//! The products of small matrices of bytes that an instruction set supplies, for the int8 kernel.

use crate::isa::dot::{ByteDot, Vector};
use crate::isa::token::Token;

/// A vector of four lanes, as a matrix of two rows: one in each half.
pub(crate) type Matrix<X> = Vector<<X as ByteMatrix>::Dot>;

/// A way to multiply two rows of eight i8 by two others, for all four sums.
pub(crate) trait ByteMatrix: Token {
    /// A dot product with wide sums, on four lanes.
    type Dot: ByteDot;

    fn dot(self) -> Self::Dot;
    /// Adds `[a₀·b₀, a₀·b₁, a₁·b₀, a₁·b₁]` to four i32, where `a₀` is the low half of `a`.
    fn add_product(self, sums: Matrix<Self>, a: Matrix<Self>, b: Matrix<Self>) -> Matrix<Self>;
    /// The low halves of both, and the high halves of both.
    fn zip_halves(self, a: Matrix<Self>, b: Matrix<Self>) -> [Matrix<Self>; 2];
    /// `[a, a, b, b]`.
    fn splat_halves(self, a: u32, b: u32) -> Matrix<Self>;

    /// Loads a vector even if a register has it. Copying the register would take a vector pipe, and a load takes none.
    #[inline(always)]
    fn reload(self, vector: &Matrix<Self>) -> Matrix<Self> {
        // SAFETY: it is a reference.
        unsafe { std::ptr::read_volatile(vector) }
    }

    /// Hides where a reference points from the optimiser, at no cost. Loads through it then share one register, with
    /// constant offsets. Left alone, each gets a register or a spill of its own.
    #[inline(always)]
    fn hide<T>(self, reference: &T) -> &T {
        reference
    }
}
