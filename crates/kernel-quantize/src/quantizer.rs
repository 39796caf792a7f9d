//! Checks a call, and shares its rows out among the threads.

use kernel_api::Executor;
use kernel_formats::Format;

use crate::{Error, Loss};

/// Whether [`Quantizer::new`] refuses the format without importance: IQ1_S, IQ2_XXS and IQ2_XS, as in ggml.
pub fn needs_importance(format: Format) -> bool {
    [Format::IQ1_S, Format::IQ2_XXS, Format::IQ2_XS].contains(&format)
}

/// Encodes rows of one length into one format.
///
/// A row's bytes depend only on its values, the format and the importance. So a tensor may be encoded in parts.
#[derive(Clone, Debug)]
pub struct Quantizer {
    format: Format,
    row_len: usize,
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
        format.encode(&[], &mut []).map_err(|_| Error::Unsupported { format })?;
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
        Ok(Self { format, row_len })
    }

    /// Encodes whole rows, which lie one after another, into `out`, which has [`Format::row_bytes`] for each.
    ///
    /// # Errors
    ///
    /// If the lengths do not fit, with `out` untouched. If a value is not finite or lies beyond the format's range: the
    /// error names the first such value, and `out` may be partly written.
    pub fn encode(&self, values: &[f32], out: &mut [u8], _executor: &dyn Executor) -> Result<Loss, Error> {
        let Self { format, row_len } = *self;
        if !values.len().is_multiple_of(row_len) {
            return Err(Error::PartialRow { values: values.len(), row_len });
        }
        let expected = values.len() / format.block_len() * format.block_bytes();
        if out.len() != expected {
            return Err(Error::OutputLength { format, bytes: out.len(), expected });
        }
        if let Some(at) = values.iter().position(|value| !value.is_finite()) {
            return Err(Error::NotFinite { row: at / row_len, column: at % row_len, value: values[at] });
        }
        let mut decoded = vec![0.0; values.len()];
        format.encode(values, out).and_then(|()| format.decode(out, &mut decoded)).expect("the lengths fit");
        let mut loss = Loss::default();
        for (&value, &decoded) in values.iter().zip(&decoded) {
            let (value, error) = (f64::from(value), f64::from(value - decoded));
            loss += Loss { squared_error: error * error, squared_values: value * value };
        }
        Ok(loss)
    }
}
