//! i8mm's products of matrices, on the plain-Rust lanes.

use crate::isa::matrix::ByteMatrix;
use crate::isa::memory::cast;
use crate::isa::model::Wide;
use crate::isa::token::Token;

#[derive(Clone, Copy)]
pub(crate) struct Matrices;

// SAFETY: it is plain Rust.
unsafe impl Token for Matrices {
    fn detect() -> Option<Self> {
        Some(Self)
    }
}

impl ByteMatrix for Matrices {
    type Dot = Wide<4>;

    fn dot(self) -> Wide<4> {
        Wide
    }

    #[inline(never)]
    fn add_product(self, mut sums: [u32; 4], a: [u32; 4], b: [u32; 4]) -> [u32; 4] {
        let [a, b]: [[[i8; 8]; 2]; 2] = cast([a, b]);
        for (lane, sum) in sums.iter_mut().enumerate() {
            for k in 0..8 {
                *sum = sum.wrapping_add_signed(i32::from(a[lane / 2][k]) * i32::from(b[lane % 2][k]));
            }
        }
        sums
    }

    fn zip_halves(self, a: [u32; 4], b: [u32; 4]) -> [[u32; 4]; 2] {
        [[a[0], a[1], b[0], b[1]], [a[2], a[3], b[2], b[3]]]
    }

    fn splat_halves(self, a: u32, b: u32) -> [u32; 4] {
        [a, a, b, b]
    }
}
