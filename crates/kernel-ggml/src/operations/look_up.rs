//! `GET_ROWS` of a matrix. Embeddings that are also the output's weights are read from their prepared copy, so that
//! they are in memory once.

use kernel_dispatch::{Error, Format, Scope, try_for_each_chunk};

use super::products::{Factor, source};
use super::step::{Dispatchers, Kind, Learned, Memory, Site, Step, Verdict, Work, require};
use crate::ggml::{Known, Operand, Sketch, Tensor};

/// The rows that a thread decodes at a time.
const DECODED_TOGETHER: usize = 16;

struct Rows(Known);

pub(super) fn learn<'s>(sketch: &'s Sketch<'_>) -> Result<Learned<'s>, String> {
    let node =
        sketch.get_rows(sketch.blocks(sketch.type_named("Q8_0")?, &[64, 5]), sketch.indices(&[3], &[4, 0, 2])?)?;
    Ok(Learned { kind: Box::new(Rows(Known { sources: vec![0, 1], parameters: Vec::new() })), trials: vec![node] })
}

impl Kind for Rows {
    fn known(&self) -> &Known {
        &self.0
    }

    fn check(&self, node: Tensor<'_>) -> Verdict {
        let (Some(table), Some(ids)) = (node.source(0), node.source(1)) else { return Err("an operand is missing") };
        require(table.format().is_some(), "the table's format is unknown")?;
        require(table.rank() == 2 && ids.holds_indices() && ids.lengths()[1..] == [1; 3], "it has several tables")
    }

    /// Quantised rows are always taken, since their last bits in ggml depend on its compiler.
    fn gains(&self, site: &Site<'_, '_>) -> Verdict {
        let table = source(site.node(), 0);
        let may_be_prepared = || site.weights.find(site.graph.host, table, 2).is_some();
        require(!table.format().is_some_and(Format::is_dense) || may_be_prepared(), "it only copies values")
    }

    fn step(&self, site: &Site<'_, '_>) -> Step {
        let [table, ids] = [0, 1].map(|place| source(site.node(), place));
        let work = LookUp { factor: Factor::new(site, table, 2), table: table.operand(), ids: ids.operand() };
        Step::new(work, [site.index], [table, ids], [site.node()])
    }
}

struct LookUp {
    factor: Factor,
    table: Operand,
    ids: Operand,
}

impl Work for LookUp {
    fn summaries(&self) -> Vec<String> {
        vec![format!("GET_ROWS of {}", self.table.format.map_or("", Format::name))]
    }

    fn run(&self, mut memory: Memory<'_>, dispatchers: &Dispatchers, scope: &mut Scope) -> Result<(), Error> {
        let (table, copy) = (self.table.view(memory.reads[0], &[1, 0])?, self.factor.copy());
        let len = self.table.lengths[0];
        scope.with_scratch(self.ids.lengths[0], |rows: &mut [u32], _| {
            rows.iter_mut().zip(self.ids.indices(memory.reads[1], 0)).for_each(|(row, id)| *row = id);
            try_for_each_chunk(
                dispatchers.rounding.executor(),
                memory.writes[0],
                DECODED_TOGETHER * len,
                |chunk, out| {
                    let rows = &rows[chunk * DECODED_TOGETHER..][..out.len() / len];
                    match &copy {
                        Some(copy) => copy.prepared.decode_rows(rows, out),
                        None => table.decode_rows(rows, out),
                    }
                },
            )
        })
    }
}
