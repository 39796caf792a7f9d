//! Streams one tensor from the model into the new file, through buffers of a fixed size.

use std::io::Write;

use anyhow::{Result, bail};
use kernel_dispatch::{Executor, Format, Pool, for_each_chunk};
use kernel_gguf::{Gguf, TensorInfo};
use kernel_quantize::{Error, Loss, Quantizer, needs_importance};

use super::matrices;
use super::pieces::{self, Piece};
use super::plan::Step;
use super::progress::Progress;

/// The values of a piece, for each thread. They stay in its cache from the decoder to the encoder.
const THREAD_VALUES: usize = 1 << 18;
/// The most values in a piece: 32 MiB as f32, and no more in any format.
const MAX_VALUES: usize = 1 << 23;
/// The values that a thread decodes at a time. Like the two above, it is whole blocks of any format.
const DECODED_VALUES: usize = 1 << 14;
/// How much of the model is read before its pages are given back.
const RESIDENT_BYTES: usize = 32 << 20;

pub struct Converter<'a> {
    model: &'a Gguf,
    pool: Pool,
    progress: &'a Progress,
    values: Vec<f32>,
    encoded: Vec<u8>,
}

impl<'a> Converter<'a> {
    pub fn new(model: &'a Gguf, pool: Pool, progress: &'a Progress) -> Self {
        Self { model, pool, progress, values: Vec::new(), encoded: Vec::new() }
    }

    /// Writes the tensor in its new format, or as it is. Either way its values must be finite.
    pub fn write(&mut self, step: &Step, out: &mut dyn Write) -> Result<Loss> {
        let (source, mut rest) = (step.source, self.model.bytes(step.source.name())?);
        let Some(stored) = source.format().filter(|_| !rest.is_empty()) else {
            check_doubles(source, rest)?;
            out.write_all(rest)?;
            self.progress.advance(rest.len());
            return Ok(Loss::default());
        };
        let (weights, mut resident) = (self.model.tensor(source.name())?, 0);
        let (mut loss, mut quantizers) = (Loss::default(), Quantizers { step, last: None });
        for piece in pieces::cut(layout(step), (THREAD_VALUES * self.pool.threads()).min(MAX_VALUES)) {
            let bytes;
            (bytes, rest) = rest.split_at(byte_len(stored, piece.len()));
            self.decode(stored, bytes, piece.len());
            if let Some(format) = step.conversion() {
                self.encoded.resize(byte_len(format, piece.len()), 0);
                let outcome = quantizers.get(format, &piece)?.encode(&self.values, &mut self.encoded, &self.pool);
                loss += outcome.map_err(|error| locate(error, &piece))?;
                out.write_all(&self.encoded)?;
            } else {
                check_finite(self.values.iter().map(|&value| value.into()), &piece)?;
                out.write_all(bytes)?;
            }
            self.progress.advance(bytes.len());
            resident += bytes.len();
            if resident >= RESIDENT_BYTES || rest.is_empty() {
                weights.release();
                resident = 0;
            }
        }
        Ok(loss)
    }

    fn decode(&mut self, format: Format, bytes: &[u8], len: usize) {
        self.values.resize(len, 0.0);
        for_each_chunk(&self.pool, &mut self.values, DECODED_VALUES, |index, values| {
            let bytes = &bytes[byte_len(format, index * DECODED_VALUES)..][..byte_len(format, values.len())];
            format.decode(bytes, values).expect("a piece is whole blocks");
        });
    }
}

/// Keeps a quantiser for as long as the pieces have the same importance.
struct Quantizers<'a> {
    step: &'a Step<'a>,
    /// With its matrix and its first column.
    last: Option<([usize; 2], Quantizer)>,
}

impl Quantizers<'_> {
    fn get(&mut self, format: Format, piece: &Piece) -> Result<&Quantizer> {
        let (key, len) = ([piece.matrix, piece.columns.start], piece.columns.len());
        let quantizer = match self.last.take() {
            Some((last, quantizer)) if last == key => quantizer,
            _ => {
                let given = self.step.importance.as_ref().map(|all| all.read(piece.matrix, piece.columns.clone()));
                let importance = given.transpose()?.flatten();
                let importance = importance.or_else(|| needs_importance(format).then(|| vec![1.0; len]));
                Quantizer::new(format, len, importance.as_deref())?
            }
        };
        Ok(&self.last.insert((key, quantizer)).1)
    }
}

/// `[matrices, rows, row length]`. Only their importance sets experts apart.
fn layout(step: &Step) -> [usize; 3] {
    let matrices = if step.importance.is_some() { matrices::stacked(step.source) } else { 1 };
    let rows: usize = step.source.shape().iter().rev().skip(1).product();
    [matrices, rows / matrices, matrices::row_len(step.source)]
}

fn byte_len(format: Format, values: usize) -> usize {
    values / format.block_len() * format.block_bytes()
}

/// Counts an error's row and column from the start of the tensor.
fn locate(mut error: Error, piece: &Piece) -> Error {
    if let Error::NotFinite { row, column, .. } | Error::OutOfRange { row, column, .. } = &mut error {
        *row += piece.rows.start;
        *column += piece.columns.start;
    }
    error
}

fn check_finite(values: impl Iterator<Item = f64>, piece: &Piece) -> Result<()> {
    if let Some((at, value)) = values.enumerate().find(|(_, value)| !value.is_finite()) {
        let (row, column) =
            (piece.rows.start + at / piece.columns.len(), piece.columns.start + at % piece.columns.len());
        bail!("row {row}, column {column} is {value}: a model's values must be finite");
    }
    Ok(())
}

/// F64 has no format, and so no decoder.
fn check_doubles(tensor: &TensorInfo, bytes: &[u8]) -> Result<()> {
    let doubles = if tensor.type_name() == Some("F64") { bytes.as_chunks().0 } else { &[] };
    let whole = Piece { matrix: 0, rows: 0..doubles.len(), columns: 0..matrices::row_len(tensor) };
    check_finite(doubles.iter().map(|&bytes| f64::from_le_bytes(bytes)), &whole)
}
