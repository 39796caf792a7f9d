//! The formula that fixes the bits of attention, written as the guarantees state it and with no thought for speed.

use std::f32::consts::LOG2_E;

use super::problem::{Problem, Query, Seen};

#[derive(Clone, Copy)]
struct Arithmetic {
    fused: bool,
}

/// A maximum, a sum of weights and a weighted sum of values.
struct Partial {
    m: f32,
    l: f32,
    o: Vec<f32>,
}

fn max(m: f32, x: f32) -> f32 {
    if x > m { x } else { m }
}

impl Arithmetic {
    fn madd(self, a: f32, b: f32, c: f32) -> f32 {
        if self.fused { kernel_formats::mul_add(a, b, c) } else { a * b + c }
    }

    /// `[P, f, r]`
    fn parts(self, y: f32) -> [f32; 3] {
        const S: f32 = 1.5 * 8_388_608.0 + 127.0;
        let [c0, c1, c2, c3, c4] = [0x3f317217, 0x3e75fd26, 0x3d635938, 0x3c1e5f93, 0x3aaec3ee].map(f32::from_bits);
        let t = self.madd(y, LOG2_E, S);
        let f = self.madd(y, LOG2_E, S - t);
        [f32::from_bits(t.to_bits() << 23), f, [c3, c2, c1, c0].into_iter().fold(c4, |r, c| self.madd(r, f, c))]
    }

    fn exp(self, y: f32) -> f32 {
        if y < -64.0 {
            return 0.0;
        }
        let [p, f, r] = self.parts(y);
        self.madd(r, f, 1.0) * p
    }

    fn cap(self, s: f32, cap: f32) -> f32 {
        let y = s.abs() * (-2.0 / cap);
        let [p, f, r] = self.parts(if y < -64.0 { -64.0 } else { y });
        let e = self.madd(p, f * r, p - 1.0);
        ((cap * e) / (2.0 + e)).copysign(s)
    }

    fn score(self, problem: &Problem, scaled: &[f32], seen: &Seen<'_>) -> f32 {
        let x = scaled.iter().zip(seen.key).fold(0.0, |x, (&q, &k)| self.madd(q, k, x));
        let x = problem.soft_cap.map_or(x, |cap| self.cap(x, cap));
        let x = seen.mask.map_or(x, |(factor, mask)| x + factor * mask);
        seen.alibi.map_or(x, |(slope, distance)| x - slope * distance as f32)
    }

    fn segment(self, problem: &Problem, scaled: &[f32], seen: &[Seen<'_>]) -> Partial {
        let scores: Vec<f32> = seen.iter().map(|seen| self.score(problem, scaled, seen)).collect();
        let m = scores.iter().copied().fold(f32::MIN, max);
        let (mut l, mut o) = (0.0, vec![0.0; problem.sizes.value_length]);
        for (x, seen) in scores.into_iter().zip(seen) {
            let w = self.exp(x - m);
            l += w;
            o.iter_mut().zip(seen.value).for_each(|(o, &v)| *o = self.madd(w, v, *o));
        }
        Partial { m, l, o }
    }

    fn merge(self, total: Partial, next: Partial) -> Partial {
        let m = max(total.m, next.m);
        let (a, b) = (self.exp(total.m - m), self.exp(next.m - m));
        let o = total.o.iter().zip(next.o).map(|(total, next)| self.madd(next, b, total * a)).collect();
        Partial { m, l: self.madd(next.l, b, total.l * a), o }
    }

    fn row(self, problem: &Problem, query: &Query<'_>) -> Vec<f32> {
        let scale = problem.scale.unwrap_or(1.0 / (problem.sizes.length as f32).sqrt());
        let scaled: Vec<f32> = query.elements.iter().map(|q| q * scale).collect();
        let without_values = |m, l| Partial { m, l, o: vec![0.0; problem.sizes.value_length] };
        let segments = query.seen.chunk_by(|a, b| a.position / 128 == b.position / 128);
        let Partial { l, o, .. } = (segments.map(|seen| self.segment(problem, &scaled, seen)))
            .chain(query.sink.map(|sink| without_values(sink, 1.0)))
            .fold(without_values(f32::MIN, 0.0), |total, next| self.merge(total, next));
        o.into_iter().map(|o| if l == 0.0 { 0.0 } else { o * (1.0 / l) + 0.0 }).collect()
    }
}

impl Problem {
    /// The output, `[tokens, heads, value length]`, with multiply-adds fused or not.
    pub(crate) fn formula(&self, fused: bool) -> Vec<f32> {
        self.queries().flat_map(|query| Arithmetic { fused }.row(self, &query)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BOTH: [Arithmetic; 2] = [Arithmetic { fused: false }, Arithmetic { fused: true }];

    /// Floats from 2⁻⁴⁰ to `end`, some 8,000 for each power of two.
    fn sweep(end: f32) -> impl Iterator<Item = f32> {
        ((127 - 40) << 23..end.to_bits()).step_by(1009).map(f32::from_bits).chain([end])
    }

    #[test]
    fn exp_is_near_that_of_f64_down_to_its_floor() {
        for arithmetic in BOTH {
            for y in sweep(64.0) {
                let error = f64::from(arithmetic.exp(-y)) / f64::from(-y).exp() - 1.0;
                // The polynomial and its rounding, then `y · LOG2_E`: the constant's error and one rounding at most.
                assert!(error.abs() < 4e-7 + 7.5e-8 * f64::from(y), "exp(-{y}) is off by {error:e}");
            }
        }
    }

    #[test]
    fn exp_is_one_at_zero_and_never_denormal() {
        for arithmetic in BOTH {
            let ys = [0.0, -0.0, (-64.0f32).next_down(), f32::MIN, f32::NEG_INFINITY];
            assert_eq!(ys.map(|y| arithmetic.exp(y).to_bits()), [1.0, 1.0, 0.0, 0.0, 0.0].map(f32::to_bits));
            assert!(arithmetic.exp(-64.0).is_normal() && arithmetic.exp(f32::NAN).is_nan());
        }
    }

    #[test]
    fn the_cap_is_near_that_of_f64_from_tiny_scores_to_infinite_ones() {
        for (arithmetic, cap) in BOTH.into_iter().flat_map(|each| [0.25, 3.0, 50.0].map(|cap| (each, cap))) {
            for s in sweep(1e4).chain([f32::MAX, f32::INFINITY]) {
                let truth = f64::from(cap) * (f64::from(s) / f64::from(cap)).tanh();
                let error = f64::from(arithmetic.cap(s, cap)) / truth - 1.0;
                assert!(error.abs() < 1e-6, "{s} under a cap of {cap} is off by {error:e}");
                assert_eq!(arithmetic.cap(-s, cap), -arithmetic.cap(s, cap));
            }
            assert!(arithmetic.cap(0.0, cap) == 0.0 && arithmetic.cap(f32::NAN, cap).is_nan());
        }
    }
}
