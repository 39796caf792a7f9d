//! Attention by its definition, in f64.

use super::problem::{Problem, Query};

/// One element of the output.
#[derive(Clone, Copy, Default)]
pub(crate) struct Truth {
    pub(crate) value: f64,
    /// What the value would be if no terms cancelled, which is what rounding errors are relative to.
    pub(crate) magnitude: f64,
}

impl Problem {
    /// Each row of the output.
    pub(crate) fn truth(&self) -> impl Iterator<Item = Vec<Truth>> {
        self.queries().map(|query| {
            let scores = self.scores(&query);
            let all = || scores.iter().copied().chain(query.sink.map(f64::from));
            let most = all().fold(f64::MIN, f64::max);
            let total: f64 = all().map(|score| (score - most).exp()).sum();
            let mut row = vec![Truth::default(); self.sizes.value_length];
            for (score, seen) in scores.iter().zip(&query.seen) {
                let weight = (score - most).exp() / total;
                for (truth, &element) in row.iter_mut().zip(seen.value) {
                    truth.value += weight * f64::from(element);
                    truth.magnitude += weight * f64::from(element.abs());
                }
            }
            row
        })
    }

    fn scores(&self, query: &Query<'_>) -> Vec<f64> {
        let scale = self.scale.map_or((self.sizes.length.max(1) as f64).powf(-0.5), f64::from);
        let scores = query.seen.iter().map(|seen| {
            let score =
                scale * query.elements.iter().zip(seen.key).map(|(&q, &k)| f64::from(q) * f64::from(k)).sum::<f64>();
            self.soft_cap.map(f64::from).map_or(score, |cap| cap * (score / cap).tanh())
                + seen.mask.map_or(0.0, |(factor, mask)| f64::from(factor) * f64::from(mask))
                - seen.alibi.map_or(0.0, |(slope, distance)| f64::from(slope) * distance as f64)
        });
        scores.collect()
    }
}
