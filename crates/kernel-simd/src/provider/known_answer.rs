//! The check that a tier must pass on this machine before it is used, if CI cannot always run its instructions.

use kernel_api::{
    Call, Error, Format, Kernel, Precision, Projection, Scope, Serial, TensorView, TensorViewMut, WeightsRef,
};

/// The digest of the formulas, with fused multiply-adds. A test holds it to the test kit's statement of them.
const EXPECTED: u64 = 11_657_545_051_355_245_341;

/// One panel and a part on the widest tier, and one chunk.
const N: usize = 35;
const K: usize = 256;

/// The gemv path, and sizes that between them use every int8 tile.
const ROWS: [usize; 4] = [1, 5, 11, 14];

/// Whether the kernels for the precisions give the known bits in every format.
pub(crate) fn passes<T: Kernel>(kernel: impl Fn(Precision) -> T) -> bool {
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
    let mut state = 1u32;
    let mut random = || {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (state >> 24) as u8
    };
    let x: Vec<f32> = (0..ROWS[3] * K).map(|_| (f32::from(random()) - 127.3) / 37.0).collect();
    let bytes: Vec<u8> = (0..N * K * 4).map(|_| random()).collect();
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
            for value in multiply(&x[..m * K], w, how)? {
                let bits = if value.is_nan() { u32::MAX } else { value.to_bits() };
                digest = (digest.rotate_left(5) ^ u64::from(bits)).wrapping_mul(0x0100_0000_01b3);
            }
        }
    }
    Ok(digest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_known_answer_is_what_the_formulas_give() {
        assert_eq!(digest(|x, w, (precision, _)| kernel_testkit::formula(x, &w, precision, true)), Ok(EXPECTED));
    }
}
