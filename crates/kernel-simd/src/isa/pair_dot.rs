//! The product of pairs of bf16, which some instruction sets have.

use crate::isa::lanes::Lanes;
use crate::isa::token::Token;

type Vector<D> = <<D as PairDot>::Lanes as Lanes>::V;

#[allow(dead_code, reason = "only x86 has such an instruction")]
pub(crate) trait PairDot: Token {
    type Lanes: Lanes;

    fn lanes(self) -> Self::Lanes;
    /// Two fused multiply-adds in each lane: of the bf16 in the high halves of `a` and `b`, and then of those in the
    /// low halves. A subnormal operand or result counts as zero.
    fn add_pairs(self, sum: Vector<Self>, a: Vector<Self>, b: Vector<Self>) -> Vector<Self>;
    /// The smaller as u16.
    fn min16(self, a: Vector<Self>, b: Vector<Self>) -> Vector<Self>;
}
