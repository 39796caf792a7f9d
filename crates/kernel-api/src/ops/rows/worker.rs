//! The loop that all kernels for rows share:
//!
//! ```text
//! for each band                   a few short rows, one long one, or a piece of one; claimed by a thread
//!   read it                       into its place in the output if that suits, or else into scratch
//!   for each step
//!     for each row                by the kernel's arithmetic
//!   store its rows, their sums, or the places of their largest values
//! ```

use std::ops::Range;

use crate::error::Error;
use crate::key::operation::Operation;
use crate::limits::MAX_RANK;
use crate::ops::rows::inputs::RowsInputs;
use crate::ops::rows::row::{Row, RowArithmetic};
use crate::ops::rows::step::{RowInput, RowStep};
use crate::ops::rows::top;
use crate::runtime::executor::{Executor, for_each_number};
use crate::runtime::scope::Scope;
use crate::tensor::floats::FloatRows;
use crate::tensor::output::TensorViewMut;
use crate::tensor::shared::SharedOutput;
use crate::tensor::view::TensorView;

/// The work that a thread claims at a time, in additions: a few microseconds.
const GRAIN: usize = 1 << 14;

/// The most values in a band, unless a step needs a longer row whole. It and two operands fit the smallest L1.
const BAND_VALUES: usize = 2048;

/// Bands of scratch: the band itself, and two for operands that lie in an output, or for the keys of a sort.
const SCRATCH_BANDS: usize = 3;

pub(super) struct Worker<'a> {
    inputs: &'a RowsInputs<'a>,
    arithmetic: &'a dyn RowArithmetic,
    output: SharedOutput<'a>,
    kept: Option<SharedOutput<'a>>,
    /// The length of a row of the output.
    written: usize,
    needs_decoding: bool,
    /// The leading axes up to the one along which a band's rows lie. Any later ones have length 1.
    axes: usize,
}

/// Some columns of some rows that are neighbours along one axis.
struct Band {
    /// The first row's, through all leading axes and along each.
    number: usize,
    index: [usize; MAX_RANK],
    rows: usize,
    columns: Range<usize>,
}

impl Band {
    /// The values from one row to the next while it is worked on.
    fn stride(&self) -> usize {
        self.columns.len().next_multiple_of(Row::LINE)
    }
}

impl<'a> Worker<'a> {
    /// The output is not empty.
    pub(super) fn new(
        inputs: &'a RowsInputs<'a>,
        arithmetic: &'a dyn RowArithmetic,
        output: &'a mut TensorViewMut<'_>,
        kept: Option<&'a mut TensorViewMut<'_>>,
    ) -> Self {
        let (written, leading) = (output.geometry.row_len(), &inputs.shape()[..inputs.shape().len() - 1]);
        let needs_decoding = matches!(&inputs.rows, RowInput::View(view) if !view.is_aligned_f32());
        let axes = leading.iter().rposition(|&len| len > 1).map_or(0, |axis| axis + 1);
        let (output, kept) = (SharedOutput::new(output), kept.map(SharedOutput::new));
        Self { inputs, arithmetic, output, kept, written, needs_decoding, axes }
    }

    pub(super) fn run(&self, scope: &mut Scope, executor: &dyn Executor) -> Result<(), Error> {
        let (steps, geometry, lengths) = (self.inputs.steps, &self.inputs.geometry, &self.inputs.shape()[..self.axes]);
        let (len, along) = (geometry.row_len(), lengths.last().copied().unwrap_or(1));
        let is_cut = self.is_map() && !self.needs_decoding && steps.iter().all(RowStep::is_pointwise);
        let width = if is_cut { len.min(BAND_VALUES) } else { len.max(1) };
        let padded = width.next_multiple_of(Row::LINE);
        let height = (BAND_VALUES / padded).clamp(1, along);
        let (across, down) = (len.div_ceil(width).max(1), along.div_ceil(height));
        let bands = geometry.rows() / along * down * across;

        let cost = steps.iter().map(RowStep::cost).fold(1, usize::saturating_add);
        let together = GRAIN.div_ceil((height * (width + Row::LINE)).saturating_mul(cost));
        let (count, scratch) = (bands.div_ceil(together), (height * padded).saturating_mul(SCRATCH_BANDS));
        // Waking a thread costs about as much as what it claims at a time.
        for_each_number(count, count / 2, scratch, scope, executor, &|number, scratch| {
            for nth in number * together..bands.min((number + 1) * together) {
                let (run, row, column) = (nth / across / down, nth / across % down * height, nth % across * width);
                let (number, columns) = (run * along + row, column..len.min(column + width));
                let band = Band { number, index: index_of(number, lengths), rows: height.min(along - row), columns };
                // SAFETY: each number comes once, and their bands are apart.
                unsafe { self.compute(&band, scratch) };
            }
        })
    }

    fn is_map(&self) -> bool {
        self.inputs.operation == Operation::MapRows
    }

    /// Calls `work` with the index of each row of a band, and the next `stride` of `values`.
    #[inline]
    fn for_each_row(&self, band: &Band, values: &mut [f32], stride: usize, mut work: impl FnMut(&[usize], &mut [f32])) {
        let mut index = band.index;
        for row in 0..band.rows {
            work(&index[..self.inputs.shape().len() - 1], &mut values[row * stride..][..stride]);
            index[self.axes.saturating_sub(1)] += 1;
        }
    }

    /// # Safety
    ///
    /// Nothing else may use the band's part of the outputs meanwhile.
    unsafe fn compute(&self, band: &Band, scratch: &mut [f32]) {
        let (first, len, stride) = (band.columns.start, band.columns.len(), band.stride());
        if len == 0 {
            // SAFETY: the caller's promise. Only a sum has an entry for an empty row.
            return self.for_each_row(band, scratch, 0, |index, _| unsafe { self.output.store(index, 0, &[0.0]) });
        }
        let (own, spare) = scratch.split_at_mut(scratch.len() / SCRATCH_BANDS);
        let in_output = (self.is_map() && !self.inputs.step_reads_output).then(|| {
            let index = &band.index[..self.inputs.shape().len() - 1];
            // SAFETY: the caller's promise. No step reads the output, and it is not used again below.
            unsafe { self.output.lines_mut(index, (self.axes.saturating_sub(1), band.rows), band.columns.clone()) }
        });
        let (values, is_in_output) =
            in_output.flatten().map_or((&mut own[..band.rows * stride], false), |all| (all, true));
        if !(is_in_output && matches!(self.inputs.rows, RowInput::Output)) {
            // SAFETY: the caller's promise.
            unsafe { self.read(&self.inputs.rows, band, values, stride) };
        }
        for step in self.inputs.steps {
            // SAFETY: the caller's promise.
            unsafe { self.apply(step, band, values, spare) };
        }
        if !is_in_output {
            self.for_each_row(band, values, stride, |index, padded| {
                // SAFETY: the caller's promise.
                unsafe { self.output.store(index, first, self.end(&mut Row { padded, len }, spare)) };
            });
        }
    }

    /// Copies a band's rows to `out`, this far apart.
    ///
    /// # Safety
    ///
    /// Nothing may write the band's part of the outputs meanwhile.
    unsafe fn read(&self, input: &RowInput<'_>, band: &Band, out: &mut [f32], stride: usize) {
        let len = band.columns.len();
        match input {
            RowInput::View(view) if self.needs_decoding => {
                for (number, out) in (band.number..).zip(out.chunks_exact_mut(stride)) {
                    view.decode_each(std::iter::once(number), &mut out[..len]).expect("the lengths agree");
                }
            }
            RowInput::View(view) => match self.rows_of(view, band, true) {
                rows if rows.parts().1 == len && stride == len => out.copy_from_slice(&rows.parts().0[..out.len()]),
                rows => (0..band.rows).for_each(|row| out[row * stride..][..len].copy_from_slice(rows.row(row))),
            },
            output => self.for_each_row(band, out, stride, |index, out| {
                // SAFETY: the caller's promise.
                unsafe { self.shared(output).load(index, band.columns.start, &mut out[..len]) };
            }),
        }
    }

    /// A view's rows for a band, as they lie. They are cut to its columns if they have a value `for_each_column`.
    #[inline]
    fn rows_of<'v>(&self, view: &TensorView<'v>, band: &Band, for_each_column: bool) -> FloatRows<'v> {
        let (rank, len) = (self.inputs.shape().len(), view.geometry.row_len());
        let axis = (self.axes + view.shape().len()).checked_sub(rank + 1).filter(|_| self.axes > 0);
        let stride = axis.map_or(0, |axis| view.geometry.step(axis) / size_of::<f32>());
        let columns = if for_each_column && len > 1 { band.columns.clone() } else { 0..len };
        FloatRows::new(
            &view.floats_from(&band.index[..rank - 1])[columns.start..],
            if len == 0 { 0 } else { stride },
            columns.len(),
        )
    }

    /// Takes a band's `values` through one step.
    ///
    /// # Safety
    ///
    /// As for [`compute`](Self::compute).
    unsafe fn apply(&self, step: &RowStep<RowInput<'_>>, band: &Band, values: &mut [f32], mut spare: &mut [f32]) {
        let (len, stride) = (band.columns.len(), band.stride());
        if let RowStep::Keep = step {
            return self.for_each_row(band, values, stride, |index, row| {
                // SAFETY: the caller's promise.
                unsafe { self.shared(&RowInput::Kept).store(index, band.columns.start, &row[..len]) };
            });
        }
        let step = step.map(|operand| match operand {
            RowInput::View(view) => self.rows_of(view, band, step.is_pointwise()),
            output => {
                let copy = spare.split_off_mut(..band.rows * len).expect("a step has two operands at most");
                // SAFETY: the caller's promise.
                unsafe { self.read(output, band, copy, len) };
                FloatRows::new(copy, len, len)
            }
        });
        for row in 0..band.rows {
            let padded = &mut values[row * stride..][..stride];
            self.arithmetic.apply(step.map(|operand| operand.row(row)), &mut Row { padded, len });
        }
    }

    /// What the output gets of a row that has been through its steps.
    fn end<'r>(&self, row: &'r mut Row<'_>, spare: &'r mut [f32]) -> &'r [f32] {
        match self.inputs.operation {
            Operation::SumRows => {
                spare[0] = self.arithmetic.sum(row);
                &spare[..1]
            }
            Operation::TopRows => {
                let largest = top::largest(row.values(), self.written, bytemuck::cast_slice_mut(spare));
                let places = &mut row.values()[..self.written];
                places.iter_mut().zip(largest).for_each(|(out, place)| *out = f32::from_bits(place));
                places
            }
            _ => row.values(),
        }
    }

    fn shared(&self, output: &RowInput<'_>) -> &SharedOutput<'_> {
        match output {
            RowInput::Kept => self.kept.as_ref().expect("the call was checked"),
            _ => &self.output,
        }
    }
}

/// The index of a row along each of the leading axes.
#[inline]
fn index_of(mut row: usize, leading: &[usize]) -> [usize; MAX_RANK] {
    let mut index = [0; MAX_RANK];
    for (axis, &len) in leading.iter().enumerate().rev() {
        if row < len {
            index[axis] = row;
            break;
        }
        (row, index[axis]) = (row / len, row % len);
    }
    index
}
