//! What the conformance suite's products are too small or too tame to reach.

use std::sync::Arc;

use kernel_api::{Call, Format, Packing, Precision, Projection, Scope, Serial, TensorView, TensorViewMut, WeightsRef};
use kernel_testkit::{activations, formula, weights};

use super::driver::{Limits, multiply_within};
use super::routines::ExactRoutines;
use crate::blocking::sums::scratch_bytes;
use crate::isa::model::{Model, Wide};
use crate::weights::dense::prepared_order;

/// The model of `vdpbf16ps`, and the instruction itself where this CPU has it.
fn routines() -> impl Iterator<Item = &'static ExactRoutines> {
    let model = &const { ExactRoutines::of::<Model<16>, 12, 2, 4>().with_pair_dot::<Wide<16>, 12, 2>() };
    #[cfg(target_arch = "x86_64")]
    let real = {
        use crate::isa::avx512::{Avx512, Avx512Bf16};
        use crate::isa::token::Token;
        Avx512::detect()
            .map(|_| &const { ExactRoutines::of::<Avx512, 12, 2, 4>().with_pair_dot::<Avx512Bf16, 12, 2>() })
    };
    #[cfg(not(target_arch = "x86_64"))]
    let real = None;
    [model].into_iter().chain(real)
}

/// Holds a product to the formula, in file order and prepared, with two groups of sums. The
/// output accumulates, so an entry that is stored twice shows.
fn assert_formula(x: &[f32], w: TensorView<'_>, precision: Precision, section_chunks: usize) -> Vec<f32> {
    let &[n, k] = w.shape() else { unreachable!() };
    let (m, expected) = (x.len() / k, formula(x, &w, precision, true).unwrap());
    let limits = Limits { section_chunks, sum_bytes: 2 * scratch_bytes(m) };
    for routines in routines() {
        let packing = Packing::new(
            Arc::new(prepared_order(routines.panel, routines.dense_format(w.format()).unwrap())),
            w.format(),
            w.shape(),
        );
        let prepared = packing.unwrap().unwrap().pack_view(&w).unwrap();
        for w in [w.into(), WeightsRef::from(&prepared)] {
            let mut y = vec![-0.0; m * n];
            let output = TensorViewMut::from_slice(&mut y, &[m, n]).unwrap().accumulating();
            let mut projections = [Projection::new(w, output)];
            let mut call = Call::matmul(TensorView::from_slice(x, &[m, k]).unwrap(), &mut projections).unwrap();
            call.with_products(&mut Scope::new(), |products, scope| {
                multiply_within(limits, routines, precision, &|_| None, products, scope, &Serial)
            })
            .unwrap();
            let wrong = y.iter().zip(&expected).position(|(y, expected)| y.to_bits() != expected.to_bits());
            assert_eq!(wrong, None, "{} with m = {m} and k = {k}", w.key());
        }
    }
    expected
}

#[test]
fn sums_wait_for_the_next_section_in_several_groups_of_columns() {
    for (m, k) in [(1, 288), (2, 259), (13, 288)] {
        let bytes = weights(Format::F16, 530, k, 2);
        let w = TensorView::new(Format::F16, &bytes, &[530, k]).unwrap();
        assert_formula(&activations(m * k, 1), w, Precision::Exact, 1);
    }
}

#[test]
fn a_subnormal_weight_in_the_last_section_of_one_group_is_not_flushed() {
    let ([n, k], row) = ([290, 544], 5);
    let mut bytes = weights(Format::BF16, n, k, 2);
    bytes[2 * row * k..][..2 * k].fill(0);
    bytes[2 * (row + 1) * k - 2] = 0x7f;
    let w = TensorView::new(Format::BF16, &bytes, &[n, k]).unwrap();
    for m in [1, 9] {
        assert_ne!(assert_formula(&activations(m * k, 1), w, Precision::Bf16, 1)[row], 0.0);
    }
}

/// `129 · 131 − 130 · 130` leaves the last bit of a product, which is subnormal if the exponent fields add up to 141.
#[test]
fn normal_values_that_cancel_to_a_subnormal_are_not_flushed() {
    const N: usize = 32;
    for (x_field, w_field) in [(127, 14), (127, 15), (14, 127), (15, 127), (70, 71), (71, 71), (0, 150), (150, 0)] {
        let (mut x, mut w) = ([0.0; 32], [[0u16; 32]; N]);
        x[..2].copy_from_slice(&[x_field << 23 | 1 << 16, 1 << 31 | x_field << 23 | 2 << 16].map(f32::from_bits));
        w[1][..2].copy_from_slice(&[3, 2].map(|fraction| w_field << 7 | fraction));
        let w = TensorView::new(Format::BF16, bytemuck::cast_slice(&w), &[N, 32]).unwrap();
        let y = assert_formula(&x, w, Precision::Bf16, 1);
        assert_eq!(y[1].is_subnormal(), x_field + u32::from(w_field) == 141, "{x_field} and {w_field}: {}", y[1]);
    }
}

/// Long rows are read in whole cache lines, wherever they start.
#[test]
fn long_rows_may_start_anywhere_in_a_cache_line() {
    for (format, precision) in [(Format::F32, Precision::Exact), (Format::BF16, Precision::Bf16)] {
        let (k, source) = (2048 / format.block_bytes(), weights(format, 32, 2048 / format.block_bytes(), 2));
        let mut memory = kernel_api::AlignedBytes::zeroed(64 + source.len()).unwrap();
        for offset in [2, 8, 16, 32, 48] {
            memory[offset..][..source.len()].copy_from_slice(&source);
            let w = TensorView::new(format, &memory[offset..][..source.len()], &[32, k]).unwrap();
            assert_formula(&activations(2 * k, 1), w, precision, 4);
        }
    }
}
