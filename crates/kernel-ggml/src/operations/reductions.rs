//! `SUM_ROWS`, and `ARGSORT` and `TOP_K`, which give the places of each row's largest values, as for choosing experts.

use kernel_dispatch::{Error, Format, Scope, TensorViewMut};

use super::part::{self, Part};
use super::step::{Dispatchers, Kind, Learned, Memory, Site, Step, Verdict, Work, require};
use crate::ggml::{Known, Operand, Sketch, Tensor};

/// `GGML_SORT_ORDER_DESC`.
const DESCENDING: i32 = 1;

/// Its only parameter, if it has one, is the order of a sort.
struct Reductions(Known);

pub(super) fn learn_sums<'s>(sketch: &'s Sketch<'_>) -> Result<Learned<'s>, String> {
    let trials = vec![sketch.sum_rows(sketch.floats("F32", &[20, 3, 2])?)?];
    Ok(Learned { kind: Box::new(Reductions(Known { sources: vec![0], parameters: Vec::new() })), trials })
}

/// `TOP_K` may give its places in any order, so its trial asks for one.
pub(super) fn learn_places<'s>(sketch: &'s Sketch<'_>) -> Result<Learned<'s>, String> {
    let rows = sketch.floats("F32", &[20, 3, 2])?;
    let sorted = sketch.argsort(rows, DESCENDING)?;
    let known = Known { sources: vec![0], parameters: vec![sorted.parameter_with(DESCENDING.cast_unsigned())?] };
    Ok(Learned { kind: Box::new(Reductions(known)), trials: vec![sorted, sketch.top_k(rows, 1)?] })
}

impl Kind for Reductions {
    fn known(&self) -> &Known {
        &self.0
    }

    fn check(&self, node: Tensor<'_>) -> Verdict {
        let order = if node.operation() == "ARGSORT" { DESCENDING } else { 0 };
        require(self.0.parameters.iter().all(|&place| node.parameter(place) == order), "it sorts from the smallest")?;
        require(
            (node.operation() == "SUM_ROWS") == (node.format() == Some(Format::F32)),
            "its result has another type",
        )?;
        Part::source(node, 0).map(drop)
    }

    fn step(&self, site: &Site<'_, '_>) -> Step {
        let (node, rows) = (site.node(), Part::source(site.node(), 0).expect("the node was admitted"));
        let reduce = Reduce {
            name: node.operation(),
            rows: rows.operand,
            shape: part::shape(node.lengths()),
            is_sum: !node.holds_indices(),
        };
        Step::on_spans(reduce, [site.index], [rows.span], [node.span()])
    }
}

struct Reduce {
    name: &'static str,
    rows: Operand,
    /// The result's.
    shape: [usize; 4],
    is_sum: bool,
}

impl Work for Reduce {
    fn summaries(&self) -> Vec<String> {
        vec![self.name.to_owned()]
    }

    fn run(&self, mut memory: Memory<'_>, dispatchers: &Dispatchers, scope: &mut Scope) -> Result<(), Error> {
        let (rows, result) = (part::view(&self.rows, memory.reads[0])?, memory.writes.remove(0));
        if self.is_sum {
            dispatchers.rounding.sum_rows(rows, &[], TensorViewMut::from_slice(result, &self.shape)?, scope)
        } else {
            dispatchers.rounding.top_rows(rows, &[], self.shape[3], bytemuck::cast_slice_mut(result), scope)
        }
    }
}
