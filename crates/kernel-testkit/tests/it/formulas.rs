//! The formulas and the accuracy check, against worked examples.

use kernel_api::{Format, Precision, TensorView};
use kernel_testkit::{Inaccurate, activations, check_sample, formula, weights};

#[test]
fn int8_rounds_ties_to_even_and_adds_the_minimum() {
    // Q4_1 with d = 0.5, m = 2 and every code 3, so that every weight is 3.5.
    let mut block = [0x33; 20];
    block[..4].copy_from_slice(&[0x00, 0x38, 0x00, 0x40]);
    let w = TensorView::new(Format::Q4_1, &block, &[1, 32]).unwrap();
    // The scale is 2, and the codes are 127, 0, 2 and 2.
    let mut x = [0.0; 32];
    x[..4].copy_from_slice(&[254.0, 1.0, 3.0, 5.0]);
    assert_eq!(formula(&x, &w, Precision::Int8, false).unwrap(), [2.0 * 3.5 * 131.0]);
    assert_eq!(formula(&x, &w, Precision::Exact, false).unwrap(), [3.5 * 263.0]);
}

#[test]
fn only_the_fused_class_keeps_a_products_low_bits() {
    let (x, w) = ([-1.0, 1.0 + f32::EPSILON], [1.0, 1.0 - f32::EPSILON]);
    let w = TensorView::from_slice(&w, &[1, 2]).unwrap();
    assert_eq!(formula(&x, &w, Precision::Exact, true).unwrap(), [-f32::EPSILON * f32::EPSILON]);
    assert_eq!(formula(&x, &w, Precision::Exact, false).unwrap(), [0.0]);
}

#[test]
fn a_sample_passes_a_right_product_and_refuses_a_wrong_corner() {
    let (x, bytes) = (activations(20 * 1024, 1), weights(Format::Q4_K, 40, 1024, 2));
    let w = TensorView::new(Format::Q4_K, &bytes, &[40, 1024]).unwrap();
    let int8 = formula(&x, &w, Precision::Int8, false).unwrap();
    assert!(check_sample(&x, &w, &int8, Precision::Exact).is_err());
    assert!(matches!(check_sample(&x, &w, &int8[1..], Precision::Int8), Err(Inaccurate::Operands(_))));
    for precision in [Precision::Int8, Precision::Custom("other")] {
        check_sample(&x, &w, &int8, precision).unwrap();
        for error in [0.5, f32::NAN, f32::INFINITY] {
            let mut y = int8.clone();
            y[799] += error;
            let result = check_sample(&x, &w, &y, precision);
            assert!(matches!(result, Err(Inaccurate::Output { row: 19, column: 39, .. })), "{precision}: {result:?}");
        }
    }
}

#[test]
fn bf16_rounds_ties_to_even_and_is_always_fused() {
    let product = |x: &[f32], w: &[u16], fused| {
        let bytes: Vec<u8> = w.iter().flat_map(|w| w.to_le_bytes()).collect();
        formula(x, &TensorView::new(Format::BF16, &bytes, &[1, w.len()]).unwrap(), Precision::Bf16, fused).unwrap()
    };
    for fused in [false, true] {
        // bf16 has the even numbers from 256 to 512, so these become 256, 260 and 258. The weights are 1, 2 and 4.
        assert_eq!(product(&[257.0, 259.0, 257.5], &[0x3f80, 0x4000, 0x4080], fused), [256.0 + 520.0 + 1032.0]);
        // The second product, 2¹²⁸, would be infinite on its own.
        let large = f32::from_bits(254 << 23);
        assert_eq!(product(&[-large, large], &[0x3f80, 0x4000], fused), [large]);
    }
}
