//! Arithmetic in f64, for the reference kernels.

/// Keeps several sums in flight, since the order of an f64 sum is no part of any promise.
pub(crate) fn dot(x: &[f32], w: &[f32]) -> f64 {
    let mut sums = [0.0f64; 8];
    let mut add = |x: &[f32], w: &[f32]| {
        sums.iter_mut().zip(x.iter().zip(w)).for_each(|(sum, (&x, &w))| *sum += f64::from(x) * f64::from(w));
    };
    let ((x, x_tail), (w, w_tail)) = (x.as_chunks::<8>(), w.as_chunks::<8>());
    x.iter().zip(w).for_each(|(x, w)| add(x, w));
    add(x_tail, w_tail);
    sums.iter().sum::<f64>()
}
