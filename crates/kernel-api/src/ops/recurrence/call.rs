//! One checked call of a recurrence, and its cutting for threads. The rows of a state do not depend on each other, so a
//! thread takes a few of them through all the tokens.

use std::fmt;
use std::ops::Range;

use crate::error::Error;
use crate::ops::recurrence::inputs::{DECAYS, KEYS, QUERIES, RATES, Recurrence, VALUES};
use crate::runtime::executor::{Executor, for_each_number};
use crate::runtime::scope::Scope;
use crate::tensor::floats::FloatRows;
use crate::tensor::output::TensorViewMut;
use crate::tensor::shared::SharedOutput;
use crate::tensor::state::State;
use crate::tensor::view::TensorView;

/// The entries of a state, times the tokens, that make one more thread worth waking.
const GRAIN: usize = 1 << 15;

/// A recurrence with its state and its output.
#[derive(Debug)]
pub struct RecurrenceCall<'a> {
    pub(super) inputs: Recurrence<'a>,
    pub(super) state: State<'a>,
    pub(super) output: TensorViewMut<'a>,
    snapshots: usize,
}

impl<'a> RecurrenceCall<'a> {
    /// Checks the state and the output against the inputs.
    ///
    /// # Errors
    ///
    /// [`Error::OperandShape`] or [`Error::InvalidOption`].
    pub fn new(inputs: Recurrence<'a>, state: State<'a>, output: TensorViewMut<'a>) -> Result<Self, Error> {
        let (operation, shape @ [sequences, _, heads, len]) = (inputs.operation, inputs.output_shape());
        if output.geometry.padded(4).shape() != shape {
            let expected = format!("[sequences, tokens, heads, value length] = {shape:?}");
            return Err(Error::OperandShape {
                operation,
                operand: "output",
                actual: output.shape().to_vec(),
                expected,
            });
        }
        let names = "[sequences, heads, value length, key length]";
        let snapshots = state.check(operation, &[sequences, heads, len, inputs.key_length()], names, true)?;
        Ok(Self { inputs, state, output, snapshots })
    }

    /// All that the kernel reads, but for the state.
    #[inline]
    pub fn inputs(&self) -> &Recurrence<'a> {
        &self.inputs
    }

    /// Where the result goes.
    pub fn output(&self) -> &TensorViewMut<'a> {
        &self.output
    }

    /// Calls `work` exactly once for each `rows` rows of each head's state, with `scratch` values of its thread's own
    /// that start on a 64-byte boundary. It declines what [`Recurrence::require_rows`] does.
    pub fn for_each_part(
        &mut self,
        rows: usize,
        scratch: usize,
        scope: &mut Scope,
        executor: &dyn Executor,
        work: &(dyn Fn(&mut StateRows<'_>, &mut [f32]) + Sync),
    ) -> Result<(), Error> {
        self.inputs.require_rows()?;
        let ([sequences, tokens, heads, len], rows) = (self.inputs.output_shape(), rows.max(1));
        let parts = len.div_ceil(rows);
        let workers = (sequences * heads * len).saturating_mul(self.inputs.key_length()).saturating_mul(tokens) / GRAIN;
        let (before, after) = (self.state.before, self.state.after.as_mut().map(SharedOutput::new));
        let (inputs, output, snapshots) = (&self.inputs, SharedOutput::new(&mut self.output), self.snapshots);
        let shared = &Shared { inputs, before, after, output, snapshots };
        for_each_number(sequences * heads * parts, workers, scratch, scope, executor, &|number, scratch| {
            let (head, first) = (number / parts, number % parts * rows);
            let rows = first..len.min(first.saturating_add(rows));
            work(&mut StateRows { shared, sequence: head / heads, head: head % heads, rows }, scratch);
        })
    }
}

struct Shared<'a> {
    inputs: &'a Recurrence<'a>,
    before: Option<TensorView<'a>>,
    after: Option<SharedOutput<'a>>,
    output: SharedOutput<'a>,
    snapshots: usize,
}

/// Some rows of one head's state, with the sole right to write them and their columns of the output.
///
/// Its operands have a row for each token. A kernel [loads](Self::load) the rows, [stores](Self::store) each token's
/// results once, and [saves](Self::save) the rows wherever a [snapshot](Self::snapshot) is due.
pub struct StateRows<'a> {
    shared: &'a Shared<'a>,
    sequence: usize,
    head: usize,
    rows: Range<usize>,
}

impl<'a> StateRows<'a> {
    /// The number of rows. There is at least one.
    #[inline]
    pub fn count(&self) -> usize {
        self.rows.len()
    }

    /// The number of tokens.
    #[inline]
    pub fn tokens(&self) -> usize {
        self.shared.inputs.output_shape()[1]
    }

    fn operand(&self, place: usize, head: usize) -> FloatRows<'a> {
        self.shared.inputs.operands[place].floats_along(1, &[self.sequence, 0, head])
    }

    /// The queries, or the scan's `C`.
    pub fn queries(&self) -> FloatRows<'a> {
        self.operand(QUERIES, self.shared.inputs.key_head(self.head))
    }

    /// The keys, or the scan's `B`.
    pub fn keys(&self) -> FloatRows<'a> {
        self.operand(KEYS, self.shared.inputs.key_head(self.head))
    }

    /// The values, or the scan's inputs: one for each of these rows.
    pub fn values(&self) -> FloatRows<'a> {
        let (values, stride) = self.operand(VALUES, self.head).parts();
        FloatRows::new(values.get(self.rows.start..).unwrap_or_default(), stride, self.count())
    }

    /// The gates, or the scan's `A`: one value, or one for each channel of a key.
    pub fn decays(&self) -> FloatRows<'a> {
        self.operand(DECAYS, self.head)
    }

    /// The strengths, or the scan's steps: one value.
    pub fn rates(&self) -> FloatRows<'a> {
        self.operand(RATES, self.head)
    }

    /// Copies the rows, as they were before the first token, into `out` with no gaps.
    pub fn load(&self, out: &mut [f32]) {
        let len = self.shared.inputs.key_length();
        assert_eq!(out.len(), self.count() * len, "the rows are loaded whole");
        match (&self.shared.before, &self.shared.after) {
            (Some(before), _) => {
                for (out, row) in out.chunks_exact_mut(len.max(1)).zip(self.rows.clone()) {
                    out.copy_from_slice(before.floats_at(&[self.sequence, self.head, row]));
                }
            }
            // SAFETY: no other part has these rows.
            (_, Some(after)) => out.copy_from_slice(unsafe { after.rows_mut(&self.index(0), self.count()) }),
            (None, None) => unreachable!("a state lies somewhere"),
        }
    }

    /// The rows of the first snapshot, for a kernel that works there in place of loading and saving them. Before them
    /// come the rows to start from, if those lie apart. `None` if there is no snapshot, or the old rows have gaps.
    pub fn where_they_lie(&mut self) -> Option<(Option<&[f32]>, &mut [f32])> {
        let (len, after) = (self.shared.inputs.key_length(), self.shared.after.as_ref()?);
        let before = self.shared.before.as_ref().map(|before| {
            let is_packed =
                before.shape().len() > 1 && before.strides()[before.shape().len() - 2] == len * size_of::<f32>();
            is_packed
                .then(|| &before.floats_from(&[self.sequence, self.head, self.rows.start])[..self.count() * len])
                .ok_or(())
        });
        // SAFETY: no other part has these rows, and this one is borrowed for as long as they are.
        Some((before.transpose().ok()?, unsafe { after.rows_mut(&self.index(0), self.count()) }))
    }

    /// The snapshot that takes the state after `done` tokens, if one does.
    #[inline]
    pub fn snapshot(&self, done: usize) -> Option<usize> {
        self.tokens().checked_sub(done).filter(|&back| back < self.shared.snapshots && (done > 0 || back == 0))
    }

    /// Writes the rows into a snapshot. Panics if there is no such snapshot, or they are not whole.
    pub fn save(&mut self, snapshot: usize, rows: &[f32]) {
        let after = self.shared.after.as_ref().expect("the state has snapshots");
        // SAFETY: no other part has these rows.
        unsafe { after.rows_mut(&self.index(snapshot), self.count()) }.copy_from_slice(rows);
    }

    fn index(&self, snapshot: usize) -> [usize; 4] {
        [snapshot, self.sequence, self.head, self.rows.start]
    }

    /// Stores a token's results, one for each row. Panics otherwise.
    #[inline]
    pub fn store(&mut self, token: usize, results: &[f32]) {
        assert_eq!(results.len(), self.count(), "a token's results are stored whole");
        // SAFETY: no other part has these columns of this sequence's head.
        unsafe { self.shared.output.store(&[self.sequence, token, self.head], self.rows.start, results) };
    }
}

impl fmt::Debug for StateRows<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "StateRows({:?} of head {} in sequence {})", self.rows, self.head, self.sequence)
    }
}
