//! The operations that read weights: `MUL_MAT`, `MUL_MAT_ID` and `GET_ROWS`. ggml counts axes from the innermost.

use kernel_dispatch::{Dispatcher, Error, Scope, TensorViewMut, WeightsRef};

use super::{Verdict, is_f32, require};
use crate::ffi::{Memory, Node};

/// An expert id of −1, which asks for a row of zeros.
const SKIPPED: u32 = u32::MAX;

pub(super) fn check(node: &Node) -> Verdict {
    let [w, x, ..] = &node.sources;
    require(!node.hinted, "ggml has a shortcut for it, such as a Hadamard transform")?;
    require(w.format().is_some(), "the weights' format is unknown")?;
    require(is_f32(x), "the activations are not F32")
}

pub(super) fn check_indexed(node: &Node) -> Verdict {
    let [_, x, ids, ..] = &node.sources;
    check(node)?;
    require([1, ids.lengths[0]].contains(&x.lengths[1]), "a token has neither one row nor one for each expert")
}

pub(super) fn check_rows(node: &Node) -> Verdict {
    let table = &node.sources[0];
    let is_matrix = table.format().is_some() && table.rank() == 2;
    require(table.is_in_our_buffer() && is_matrix, "the table is not a prepared matrix")
}

/// The first source with `rank` axes, in its prepared form if `memory` has that.
fn weights<'a>(node: &Node, memory: &Memory<'a>, rank: usize) -> Result<WeightsRef<'a>, Error> {
    match memory.prepared {
        Some(prepared) => Ok(prepared.into()),
        None => Ok(node.sources[0].view(memory.sources[0], &[3, 2, 1, 0][4 - rank..])?.into()),
    }
}

pub(super) fn multiply(
    node: &Node,
    memory: Memory<'_>,
    dispatcher: &Dispatcher,
    scope: &mut Scope,
) -> Result<(), Error> {
    let [w, x, ..] = &node.sources;
    let ([n, m, inner, outer], skipped) = (node.output.lengths, 4 - x.rank());
    let weights = weights(node, &memory, w.rank())?;
    let x = x.view(memory.sources[1], &[3, 2, 1, 0][skipped..])?;
    let y = TensorViewMut::from_slice(memory.output, &[outer, inner, m, n][skipped..])?;
    match w.rank() {
        2 => dispatcher.matmul(x, weights, y, scope),
        _ => dispatcher.batched_matmul(x, weights, y, scope),
    }
}

pub(super) fn multiply_indexed(
    node: &Node,
    memory: Memory<'_>,
    dispatcher: &Dispatcher,
    scope: &mut Scope,
) -> Result<(), Error> {
    let ([_, x, ids, ..], [n, used, tokens, _]) = (&node.sources, node.output.lengths);
    let weights = weights(node, &memory, 3)?;
    let x = x.view(memory.sources[1], if x.lengths[1] == 1 { &[2, 0] } else { &[2, 1, 0] })?;
    let given = || (0..tokens).flat_map(|token| ids.indices(memory.sources[2], token));
    scope.with_scratch(tokens * used, |experts: &mut [u32], scope| {
        // A skipped slot borrows an expert that is read anyway.
        let stand_in = given().find(|&id| id != SKIPPED).unwrap_or(0);
        experts.iter_mut().zip(given()).for_each(|(expert, id)| *expert = if id == SKIPPED { stand_in } else { id });
        let y = TensorViewMut::from_slice(memory.output, &[tokens, used, n])?;
        dispatcher.indexed_matmul(x, weights, experts, y, scope)
    })?;
    memory.output.chunks_exact_mut(n).zip(given()).filter(|&(_, id)| id == SKIPPED).for_each(|(row, _)| row.fill(0.0));
    Ok(())
}

pub(super) fn look_up_rows(node: &Node, memory: Memory<'_>, scope: &mut Scope) -> Result<(), Error> {
    let [table, ids, ..] = &node.sources;
    scope.with_scratch(ids.lengths[0], |rows: &mut [u32], _| {
        rows.iter_mut().zip(ids.indices(memory.sources[1], 0)).for_each(|(row, id)| *row = id);
        match memory.prepared {
            Some(prepared) => prepared.decode_rows(rows, memory.output),
            None => table.view(memory.sources[0], &[1, 0])?.decode_rows(rows, memory.output),
        }
    })
}
