//! One checked call of attention, and its cutting into blocks of queries for threads.

use std::fmt;
use std::ops::Range;

use crate::error::Error;
use crate::ops::attention::claims::{BlockClaims, ClaimedBlock};
use crate::ops::attention::inputs::AttentionInputs;
use crate::ops::attention::rows::shape_error;
use crate::runtime::executor::{Crew, Executor, run_workers_with_scratch};
use crate::runtime::scope::Scope;
use crate::tensor::output::TensorViewMut;

/// The inputs of one attention and its output, `[tokens, heads, value length]`.
#[derive(Debug)]
pub struct AttentionCall<'a> {
    inputs: AttentionInputs<'a>,
    pub(super) output: TensorViewMut<'a>,
}

impl<'a> AttentionCall<'a> {
    /// Pairs inputs with an output, or gives [`Error::OperandShape`].
    #[inline]
    pub fn new(inputs: AttentionInputs<'a>, output: impl Into<TensorViewMut<'a>>) -> Result<Self, Error> {
        let (output, shape) = (output.into(), [inputs.tokens(), inputs.heads(), inputs.value_length()]);
        if output.shape() != shape {
            let expected = format!("[tokens, heads, value length] = {shape:?}");
            return Err(shape_error("output", output.shape(), expected));
        }
        Ok(Self { inputs, output })
    }

    /// All that the kernel reads.
    #[inline]
    pub fn inputs(&self) -> AttentionInputs<'a> {
        self.inputs
    }

    /// Where the result goes.
    #[inline]
    pub fn output(&self) -> &TensorViewMut<'a> {
        &self.output
    }

    /// Calls `work` exactly once for each block, on up to `workers` threads, unless the output is empty. Each thread
    /// has `scratch_bytes` of its own, which start on a 64-byte boundary and hold whatever was left there.
    ///
    /// Each key head's queries are cut at the multiples of `queries_per_block`. The key heads come one after another,
    /// and a head's last queries first, since causal masking gives them the most work.
    pub fn for_each_block(
        &mut self,
        queries_per_block: usize,
        workers: usize,
        scratch_bytes: usize,
        scope: &mut Scope,
        executor: &dyn Executor,
        work: impl Fn(&mut QueryBlock<'_>, &mut [u8]) + Sync,
    ) -> Result<(), Error> {
        if self.output.geometry.is_empty() {
            return Ok(());
        }
        BlockClaims::lend(&mut self.output, self.inputs.group(), queries_per_block.max(1), |claims| {
            let crew = Crew::new(workers.min(executor.threads()), claims.count());
            run_workers_with_scratch(executor, crew, scratch_bytes, scope, &|_, scratch| {
                while let Some(claimed) = claims.claim() {
                    let mut block = QueryBlock { claimed };
                    work(&mut block, scratch);
                    block.claimed.finish();
                }
            })
        })
    }
}

/// Some neighbouring queries of one key head, with the sole right to store their results.
pub struct QueryBlock<'a> {
    claimed: ClaimedBlock<'a>,
}

impl QueryBlock<'_> {
    /// The key head that the queries share.
    #[inline]
    pub fn key_head(&self) -> usize {
        self.claimed.key_head()
    }

    /// The queries, numbered `token · group + head within the group`. There is at least one.
    #[inline]
    pub fn queries(&self) -> Range<usize> {
        self.claimed.queries()
    }

    /// Stores a query's finished row, which a kernel does exactly once. Panics unless the query is the block's and
    /// the row is whole.
    #[inline]
    pub fn store(&mut self, query: usize, row: &[f32]) {
        self.claimed.store(query, row);
    }
}

impl fmt::Debug for QueryBlock<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "QueryBlock(key head {}, queries {:?})", self.key_head(), self.queries())
    }
}
