//! `MUL_MAT_ID`. In ggml's order of axes, innermost first:
//!
//! ```text
//! weights       [k, n, experts]
//! activations   [k, 1 or used, tokens]
//! ids           [used, tokens]
//! result        [n, used, tokens]
//! ```

use std::sync::Arc;

use kernel_dispatch::{Error, Scope, TensorView, TensorViewMut};

use super::products::{Factor, Rounding, dispatcher, source};
use super::step::{Dispatchers, Kind, Learned, Memory, Site, Step, Verdict, Work, require};
use crate::ggml::{Known, Operand, Sketch, Tensor};
use crate::weights::Weight;

/// An expert id of −1, which asks for a row of zeros.
const SKIPPED: u32 = u32::MAX;

struct Experts {
    known: Known,
    rounding: Rounding,
}

pub(super) fn learn<'s>(sketch: &'s Sketch<'_>) -> Result<Learned<'s>, String> {
    let (weights, ids) = (sketch.floats("F32", &[32, 5, 4])?, sketch.indices(&[2, 3], &[3, 0, 1, 2, 2, 3])?);
    let with_rows = |rows| sketch.mul_mat_id(weights, sketch.floats("F32", &[32, rows, 3])?, ids);
    let trials = vec![with_rows(1)?, with_rows(2)?];
    let (rounding, parameters) = Rounding::learn(sketch, trials[0]);
    Ok(Learned { kind: Box::new(Experts { known: Known { sources: vec![0, 1, 2], parameters }, rounding }), trials })
}

impl Kind for Experts {
    fn known(&self) -> &Known {
        &self.known
    }

    fn check(&self, node: Tensor<'_>) -> Verdict {
        self.rounding.check(node)?;
        require(node.source(2).is_some_and(Tensor::holds_indices), "the ids are not I32")?;
        let rows = source(node, 1).lengths()[1];
        require([1, node.lengths()[1]].contains(&rows), "a token has neither one row nor one for each expert")
    }

    fn step(&self, site: &Site<'_, '_>) -> Step {
        let node = site.node();
        let [weights, activations, ids] = [0, 1, 2].map(|place| source(node, place));
        let [n, used, tokens, _] = node.lengths();
        let work = Multiply {
            factor: Factor::new(site, weights, 3),
            activations: activations.operand(),
            ids: ids.operand(),
            shape: [tokens, used, n],
            is_exact: self.rounding.is_exact(node) == Ok(true),
        };
        Step::new(work, [site.index], [weights, activations, ids], [node])
    }
}

struct Multiply {
    factor: Factor,
    activations: Operand,
    ids: Operand,
    /// The result's, outermost first.
    shape: [usize; 3],
    is_exact: bool,
}

impl Work for Multiply {
    fn summaries(&self) -> Vec<String> {
        vec![self.factor.summary("MUL_MAT_ID", &self.activations)]
    }

    fn weights(&self) -> Vec<Arc<Weight>> {
        self.factor.mapped.iter().cloned().collect()
    }

    fn run(&self, mut memory: Memory<'_>, dispatchers: &Dispatchers, scope: &mut Scope) -> Result<(), Error> {
        let ([tokens, used, n], output, copy) = (self.shape, memory.writes.remove(0), self.factor.copy());
        let weights = self.factor.view(&copy, memory.reads[0])?;
        let axes: &[usize] = if self.activations.lengths[1] == 1 { &[2, 0] } else { &[2, 1, 0] };
        let x = self.activations.view(memory.reads[1], axes)?;
        let given = || (0..tokens).flat_map(|token| self.ids.indices(memory.reads[2], token));
        let kept = || given().enumerate().filter(|&(_, id)| id != SKIPPED);
        let (dispatcher, count) = (dispatcher(dispatchers, self.is_exact), kept().count());
        scope.with_scratch(count, |experts: &mut [u32], scope| {
            experts.iter_mut().zip(kept()).for_each(|(expert, (_, id))| *expert = id);
            if count == tokens * used {
                return dispatcher.indexed_matmul(
                    x,
                    weights,
                    experts,
                    TensorViewMut::from_slice(output, &self.shape)?,
                    scope,
                );
            }
            // Each slot that is not skipped becomes a token of its own.
            let slots = || kept().map(|(slot, _)| slot);
            let k = self.activations.lengths[0];
            scope.with_scratch(count * (k + n), |scratch: &mut [f32], scope| {
                let (rows, results) = scratch.split_at_mut(count * k);
                for (slot, row) in slots().zip(rows.chunks_exact_mut(k)) {
                    let token = x.slice(0, slot / used..slot / used + 1)?;
                    if axes.len() == 2 { token } else { token.slice(1, slot % used..slot % used + 1)? }.decode(row)?;
                }
                let (x, y) =
                    (TensorView::from_slice(rows, &[count, k])?, TensorViewMut::from_slice(results, &[count, 1, n])?);
                dispatcher.indexed_matmul(x, weights, experts, y, scope)?;
                output.fill(0.0);
                slots()
                    .zip(results.chunks_exact(n))
                    .for_each(|(slot, row)| output[slot * n..][..n].copy_from_slice(row));
                Ok(())
            })
        })
    }
}
