//! The bf16 precision: the exact kernel's fused steps, on activations that are rounded to bf16.

use super::tile::ActivationRows;
use crate::blocking::sums::Sums;

/// The nearest bf16, or the even one of two.
#[inline(always)]
pub(super) fn round(x: f32) -> f32 {
    let rounded = x.to_bits().wrapping_add(0x7fff + (x.to_bits() >> 16 & 1)) & 0xffff_0000;
    if x.is_nan() { f32::NAN } else { f32::from_bits(rounded) }
}

/// Fused steps without the instruction. The products are exact in f64, which has so many more bits than f32 that
/// rounding a sum to both changes nothing.
pub(super) fn sweep_in_f64(panel: &[u8], columns: usize, x: ActivationRows<'_>, mut sums: Sums<'_>) {
    for row in 0..sums.rows() {
        let sums = &mut sums.vectors::<f32>(row)[..columns];
        for (w, &x) in bytemuck::cast_slice::<u8, f32>(panel).chunks(columns).zip(&x.rows[row][x.start..]) {
            sums.iter_mut().zip(w).for_each(|(sum, &w)| *sum = (f64::from(*sum) + f64::from(x) * f64::from(w)) as f32);
        }
    }
}
