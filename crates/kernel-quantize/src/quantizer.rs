//! Checks a call, and shares its rows out among the threads.

use std::fmt;
use std::sync::Arc;

use kernel_api::{Executor, for_each_chunk};
use kernel_formats::{Format, MAX_BLOCK_LEN};
use pulp::Arch;

use crate::batch::Job;
use crate::error::Error;
use crate::loss::Loss;
use crate::recipes::Recipe;

/// The values that a thread claims at a time. The cuts never move, so the loss is summed in one order.
const PART: usize = 64 * MAX_BLOCK_LEN;

/// Whether [`Quantizer::new`] refuses the format without importance: IQ1_S, IQ2_XXS and IQ2_XS, as in ggml.
pub fn needs_importance(format: Format) -> bool {
    [Format::IQ1_S, Format::IQ2_XXS, Format::IQ2_XS].contains(&format)
}

/// Encodes rows of one length into one format.
///
/// A row's bytes depend only on its values, the format and the importance. So a tensor may be encoded in parts.
#[derive(Clone)]
pub struct Quantizer {
    pub(crate) format: Format,
    row_len: usize,
    importance: Option<Arc<[f32]>>,
    recipe: Arc<Recipe>,
    pub(crate) arch: Arch,
}

impl Quantizer {
    /// `importance` weighs each column's squared error, and is usually the mean square of the activation that
    /// multiplies the column. Only its ratios matter, and the dense formats make no use of it.
    ///
    /// # Errors
    ///
    /// If the format is not built in, its blocks do not divide a row, or it [needs importance](needs_importance) and
    /// has none; or if the importance is not one finite, non-negative weight for each column.
    pub fn new(format: Format, row_len: usize, importance: Option<&[f32]>) -> Result<Self, Error> {
        let recipe = Arc::new(Recipe::of(format).ok_or(Error::Unsupported { format })?);
        if !row_len.is_multiple_of(format.block_len()) {
            return Err(Error::PartialBlock { format, row_len });
        }
        match importance {
            None if needs_importance(format) => return Err(Error::ImportanceMissing { format }),
            Some(all) if all.len() != row_len => return Err(Error::ImportanceLength { len: all.len(), row_len }),
            _ => {}
        }
        let columns = importance.unwrap_or_default();
        if let Some(column) = columns.iter().position(|weight| !(0.0..=f32::MAX).contains(weight)) {
            return Err(Error::ImportanceValue { column, value: columns[column] });
        }
        Ok(Self { format, row_len, importance: importance.map(Arc::from), recipe, arch: Arch::new() })
    }

    /// Encodes whole rows, which lie one after another, into `out`, which has [`Format::row_bytes`] for each.
    ///
    /// # Errors
    ///
    /// If the lengths do not fit, with `out` untouched. If a value is not finite or lies beyond the format's range: the
    /// error names the first such value, and `out` may be partly written.
    pub fn encode(&self, values: &[f32], out: &mut [u8], executor: &dyn Executor) -> Result<Loss, Error> {
        let Self { format, row_len, .. } = *self;
        if !values.len().is_multiple_of(row_len) {
            return Err(Error::PartialRow { values: values.len(), row_len });
        }
        let expected = values.len() / format.block_len() * format.block_bytes();
        if out.len() != expected {
            return Err(Error::OutputLength { format, bytes: out.len(), expected });
        }
        let outputs = out.chunks_mut(PART / format.block_len() * format.block_bytes());
        let mut parts: Vec<_> = values.chunks(PART).zip(outputs).map(|part| (part, Ok(Loss::default()))).collect();
        for_each_chunk(executor, &mut parts, 1, |index, claimed| {
            let ((values, out), result) = &mut claimed[0];
            *result = self.encode_part(index * PART, values, out);
        });
        let mut loss = Loss::default();
        for (_, result) in parts {
            loss += result?;
        }
        Ok(loss)
    }

    /// `first` is the part's place among the call's values.
    fn encode_part(&self, first: usize, values: &[f32], out: &mut [u8]) -> Result<Loss, Error> {
        let format = self.format;
        self.check(first, values)?;
        if let Some(search) = &self.recipe.search {
            let (importance, first_column) = (self.importance.as_deref(), first % self.row_len);
            search.encode(self.arch, Job { format, values, importance, first_column, out });
        } else {
            format.encode(values, out).expect("a dense format has an encoder, and the lengths fit");
        }
        Ok(Loss::measure(self.arch, format, values, out))
    }

    fn check(&self, first: usize, values: &[f32]) -> Result<(), Error> {
        let (least, most) = (*self.recipe.range.start(), *self.recipe.range.end());
        let fits = |value: f32| (value >= least) & (value <= most);
        // With no early exit, this is vectorised.
        if values.iter().fold(true, |all, &value| all & fits(value)) {
            return Ok(());
        }
        let at = values.iter().take_while(|&&value| fits(value)).count();
        let (row, column, value) = ((first + at) / self.row_len, (first + at) % self.row_len, values[at]);
        Err(match value.is_finite() {
            true => Error::OutOfRange { format: self.format, row, column, value, limit: value.clamp(least, most) },
            false => Error::NotFinite { row, column, value },
        })
    }
}

impl fmt::Debug for Quantizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Quantizer")
            .field("format", &self.format)
            .field("row_len", &self.row_len)
            .finish_non_exhaustive()
    }
}
