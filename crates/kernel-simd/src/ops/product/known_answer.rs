//! The products' known answer: small calls in every format, which between them run every kind of microkernel.

use kernel_api::{
    Call, Error, Format, Kernel, Precision, Projection, Scope, Serial, TensorView, TensorViewMut, WeightsRef,
};

use super::kernel::SimdKernel;
use crate::cpu::tiers::Tier;
use crate::ops::known_answer::{Seeded, add_to_digest};

/// The digest of the formulas, with fused multiply-adds. A test holds it to the test kit's statement of them.
const EXPECTED: u64 = 11_657_545_051_355_245_341;

/// One panel and a part on the widest tier, and one chunk.
const N: usize = 35;
const K: usize = 256;

/// The gemv path, and sizes that between them use every int8 microkernel.
const ROWS: [usize; 4] = [1, 5, 11, 14];

pub(crate) fn passes(tier: Tier) -> bool {
    kernels_pass(|precision| SimdKernel::new(tier, precision))
}

/// Whether the kernels for the precisions give the known bits in every format.
fn kernels_pass(kernel: impl Fn(Precision) -> SimdKernel) -> bool {
    let mut scope = Scope::new();
    let found = digest(|x, w, (precision, prepare)| {
        let kernel = kernel(precision);
        let (m, prepared) = (x.len() / K, if prepare { kernel.prepare(&w)? } else { None });
        let (w, mut y) = (prepared.as_ref().map_or(w.into(), WeightsRef::from), vec![0.0; m * N]);
        let mut projections = [Projection::new(w, TensorViewMut::from_slice(&mut y, &[m, N])?)];
        kernel.run(&mut Call::matmul(TensorView::from_slice(x, &[m, K])?, &mut projections)?, &mut scope, &Serial)?;
        Ok(y)
    });
    found == Ok(EXPECTED)
}

/// `multiply` gets activations, weights, a precision and whether to prepare the weights.
fn digest(
    mut multiply: impl FnMut(&[f32], TensorView<'_>, (Precision, bool)) -> Result<Vec<f32>, Error>,
) -> Result<u64, Error> {
    let mut seeded = Seeded::new();
    let (x, bytes) = (seeded.floats(ROWS[3] * K), seeded.bytes(N * K * 4));
    // Dense values get moderate exponents, or nearly every sum would overflow or meet a NaN.
    let f8: Vec<u8> = bytes.iter().map(|&code| if code & 0x7f == 0x7f { 0 } else { code }).collect();
    let dense: Vec<u8> = bytes.as_chunks().0.iter().flat_map(|&[low, high]| [low, high & 0x83 | 0x3c]).collect();

    let mut digest = 0u64;
    for &format in Format::ALL {
        let len = N * K / format.block_len() * format.block_bytes();
        let source = if format == Format::F8_E4M3 {
            &f8
        } else if format.is_dense() {
            &dense
        } else {
            &bytes
        };
        let w = TensorView::new(format, &source[..len], &[N, K])?;
        let default = Precision::default_for(format);
        let (stored, prepared) = (ROWS.map(|m| (m, (default, false))), [1, 2, 3].map(|m| (m, (default, true))));
        let bf16 = [false, true].into_iter().flat_map(|prepare| ROWS.map(|m| (m, (Precision::Bf16, prepare))));
        let others = bf16.filter(|_| format == Format::BF16).chain([(2, (Precision::Exact, true))]);
        for (m, how) in stored.into_iter().chain(prepared).chain(others) {
            digest = add_to_digest(digest, &multiply(&x[..m * K], w, how)?);
        }
    }
    Ok(digest)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cpu::tiers::ModelTier;

    #[test]
    fn the_known_answer_is_what_the_formulas_give() {
        assert_eq!(digest(|x, w, (precision, _)| kernel_testkit::formula(x, &w, precision, true)), Ok(EXPECTED));
    }

    #[test]
    fn a_tier_with_other_arithmetic_does_not_give_the_known_answer() {
        let unrounded = |precision| if precision == Precision::Bf16 { Precision::Exact } else { precision };
        assert!(!kernels_pass(|precision| SimdKernel::new(Tier::Model(ModelTier::OtherShapes), unrounded(precision))));
    }
}
