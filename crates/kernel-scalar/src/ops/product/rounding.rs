//! Rounding activations to int8.

use kernel_api::Products;

/// The values that share one integer scale and minimum in the weights.
pub(super) const GROUP: usize = 16;

/// 2⁻¹¹⁹. Below it, `max / 127` could be denormal.
const SMALLEST: f32 = f32::from_bits((127 - 119) << 23);

/// All rows of a call's activations, with one entry in each slice for every group.
pub(super) struct Rounded<'a> {
    pub(super) codes: &'a [[i8; GROUP]],
    pub(super) sums: &'a [i32],
    /// The scale of the span that the group lies in.
    pub(super) scales: &'a [f32],
}

impl<'a> Rounded<'a> {
    const GROUP_WORDS: usize = GROUP / size_of::<i32>() + 2;

    /// The scratch that this many values take.
    pub(super) fn words(values: usize) -> usize {
        values / GROUP * Self::GROUP_WORDS
    }

    /// Rounds the rows that `scratch` has room for: all of them, or none.
    pub(super) fn new(products: &Products<'_, '_>, span: usize, scratch: &'a mut [i32]) -> Self {
        let groups = scratch.len() / Self::GROUP_WORDS;
        let (sums, rest) = scratch.split_at_mut(groups);
        let (scales, codes) = rest.split_at_mut(groups);
        let (scales, codes): (&mut [f32], &mut [i8]) =
            (bytemuck::cast_slice_mut(scales), bytemuck::cast_slice_mut(codes));
        let spans = (0..products.rows()).flat_map(|row| products.activations(row).chunks_exact(span));
        for ((codes, scales), values) in codes.chunks_exact_mut(span).zip(scales.chunks_mut(span / GROUP)).zip(spans) {
            scales.fill(round_span(values, codes));
        }
        let codes = codes.as_chunks::<GROUP>().0;
        sums.iter_mut().zip(codes).for_each(|(sum, codes)| *sum = codes.iter().copied().map(i32::from).sum());
        Self { codes, sums, scales }
    }
}

/// Gives the span's scale.
fn round_span(values: &[f32], codes: &mut [i8]) -> f32 {
    // On the bits, a NaN is the largest magnitude.
    let max = f32::from_bits(values.iter().fold(0, |max, value| value.abs().to_bits().max(max)));
    if !(SMALLEST..=f32::MAX).contains(&max) {
        codes.fill(0);
        return if max.is_finite() { 0.0 } else { f32::NAN };
    }
    // `round_ties_even` is a library call on baseline x86. Adding 1.5 · 2²³ rounds the same way, into the low bits.
    const SHIFT: f32 = 12_582_912.0;
    let inverse = 127.0 / max;
    codes.iter_mut().zip(values).for_each(|(code, value)| *code = (value * inverse + SHIFT).to_bits() as i8);
    max / 127.0
}
