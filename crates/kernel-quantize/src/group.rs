//! Values that share a scale, one such group in each lane.

use pulp::Simd;

use crate::lanes::Lanes;

#[derive(Clone, Copy)]
pub(crate) struct Group<'a, S: Simd> {
    pub(crate) values: &'a [Lanes<S>],
    /// What each value's squared error costs. All are above 0.
    pub(crate) weights: &'a [Lanes<S>],
}

impl<'a, S: Simd> Group<'a, S> {
    #[inline(always)]
    pub(crate) fn simd(self) -> S {
        self.values[0].simd()
    }

    #[inline(always)]
    pub(crate) fn zero(self) -> Lanes<S> {
        Lanes::zero(self.simd())
    }

    /// The smaller groups of `len` values.
    #[inline(always)]
    pub(crate) fn split(self, len: usize) -> impl Iterator<Item = Group<'a, S>> {
        let pairs = self.values.chunks_exact(len).zip(self.weights.chunks_exact(len));
        pairs.map(|(values, weights)| Group { values, weights })
    }

    /// Each value with its weight.
    #[inline(always)]
    pub(crate) fn pairs(self) -> impl Iterator<Item = (&'a Lanes<S>, &'a Lanes<S>)> {
        self.values.iter().zip(self.weights)
    }

    /// The least and the greatest value.
    #[inline(always)]
    pub(crate) fn ends(self) -> (Lanes<S>, Lanes<S>) {
        let (mut least, mut most) = (self.values[0], self.values[0]);
        for &value in self.values {
            (least, most) = (least.min(value), most.max(value));
        }
        (least, most)
    }

    /// The value of the largest magnitude, or that magnitude if not `signed`.
    #[inline(always)]
    pub(crate) fn extreme(self, signed: bool) -> Lanes<S> {
        let (least, most) = self.ends();
        if signed { (-least).above(most).select(least, most) } else { most.max(-least) }
    }

    #[inline(always)]
    pub(crate) fn least_magnitude(self) -> Lanes<S> {
        let mut least = self.values[0].abs();
        for &value in self.values {
            least = least.min(value.abs());
        }
        least
    }

    /// The error of decoding every value as 0.
    #[inline(always)]
    pub(crate) fn energy(self) -> Lanes<S> {
        let mut sum = self.zero();
        for (&value, &weight) in self.pairs() {
            sum += weight * value * value;
        }
        sum
    }
}
