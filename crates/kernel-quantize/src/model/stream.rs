//! Streams one tensor from the model into the new file, through buffers of a fixed size.

use std::io::Write;

use kernel_api::{Executor, for_each_chunk};
use kernel_formats::Format;
use kernel_gguf::{Gguf, TensorInfo};

use super::error::ModelError;
use super::importance::Importance;
use super::pieces::{self, Piece};
use super::plan::Step;
use super::scale;
use crate::error::Error;
use crate::loss::Loss;
use crate::quantizer::{Quantizer, needs_importance};

/// The values of a piece, for each thread. They stay in its cache from the decoder to the encoder.
const THREAD_VALUES: usize = 1 << 18;
/// The most values in a piece: 32 MiB as f32, and no more in any format.
const MAX_VALUES: usize = 1 << 23;
/// The values that a thread decodes at a time. Like the two above, it is whole blocks of any format.
const DECODED_VALUES: usize = 1 << 14;
/// The most that a value takes in the two buffers.
const BUFFERED_BYTES: usize = 8;
/// How much of the model is read before its pages are given back.
const RESIDENT_BYTES: usize = 32 << 20;

/// Is told how many more bytes of the model are done, and may cancel.
pub(super) type Advance<'a> = &'a mut dyn FnMut(usize) -> Result<(), ModelError>;

pub(super) struct Streamer<'a> {
    reader: Reader<'a>,
    importance: Option<&'a Importance>,
    encoded: Vec<u8>,
}

impl<'a> Streamer<'a> {
    pub(super) fn new(
        model: &'a Gguf,
        importance: Option<&'a Importance>,
        executor: &'a dyn Executor,
        max_buffer_bytes: usize,
    ) -> Self {
        let allowed = (max_buffer_bytes / BUFFERED_BYTES / DECODED_VALUES).max(1) * DECODED_VALUES;
        let piece_len = THREAD_VALUES.saturating_mul(executor.threads().max(1)).min(MAX_VALUES).min(allowed);
        Self { reader: Reader { model, executor, piece_len, values: Vec::new() }, importance, encoded: Vec::new() }
    }

    /// Writes the tensor in its new format, or as it is. Either way its values must be finite.
    ///
    /// Returns the loss, and the factors of the tensor's new scale if it has one.
    pub(super) fn write(
        &mut self,
        step: &Step,
        out: &mut dyn Write,
        advance: Advance,
    ) -> Result<(Loss, Vec<f32>), ModelError> {
        match step.conversion() {
            Some(format) => self.convert(step, format, out, advance),
            None => self.copy(&step.source, out, advance).map(|()| Default::default()),
        }
    }

    fn copy(&mut self, source: &TensorInfo, out: &mut dyn Write, advance: Advance) -> Result<(), ModelError> {
        let bytes = self.reader.model.bytes(source.name())?;
        if source.format().is_none() || bytes.is_empty() {
            check_doubles(source, bytes)?;
            out.write_all(bytes)?;
            return advance(bytes.len());
        }
        self.reader.each_piece(source, 1, |piece, bytes, values| {
            check_finite(source, values.iter().copied().enumerate(), piece)?;
            out.write_all(bytes)?;
            advance(bytes.len())
        })
    }

    fn convert(
        &mut self,
        step: &Step,
        format: Format,
        out: &mut dyn Write,
        advance: Advance,
    ) -> Result<(Loss, Vec<f32>), ModelError> {
        let (source, model, executor) = (&step.source, self.reader.model, self.reader.executor);
        let old_scale = model.scale_of(source.name()).map(|it| scale::factors(model, it)).transpose()?;
        let old_scale = old_scale.unwrap_or(vec![1.0]);
        let divisors = match &step.new_scale {
            Some(new_scale) => self.divisors(source, new_scale.shape()[0], advance)?,
            None => vec![1.0],
        };
        let of_matrix = |all: &[f32], matrix: usize| all[matrix % all.len()];
        // Only their importance and their scales set experts apart.
        let are_apart = step.importance.is_some() || old_scale.len() > 1 || divisors.len() > 1;
        let matrices = if are_apart { pieces::stacked(source) } else { 1 };
        let mut quantizers = Quantizers { importance: self.importance, step, format, last: None };
        let mut loss = Loss::default();
        self.reader.each_piece(source, matrices, |piece, bytes, values| {
            let divisor = of_matrix(&divisors, piece.matrix);
            if divisor != 1.0 {
                values.iter_mut().for_each(|value| *value /= divisor);
            }
            self.encoded.resize(byte_len(format, values.len()), 0);
            let outcome = quantizers.get(piece)?.encode(values, &mut self.encoded, executor);
            let factor = f64::from(divisor) * f64::from(of_matrix(&old_scale, piece.matrix));
            loss += outcome.map_err(|error| refusal(source, locate(error, piece)))?.times(factor);
            out.write_all(&self.encoded)?;
            advance(bytes.len())
        })?;
        let Some(new_scale) = &step.new_scale else { return Ok((loss, Vec::new())) };
        let factors: Vec<f32> = divisors.iter().enumerate().map(|(at, it)| it * of_matrix(&old_scale, at)).collect();
        check_finite(new_scale, factors.iter().copied().enumerate(), &whole(new_scale))?;
        Ok((loss, factors))
    }

    /// Reads the tensor once more, for the step of each of `matrices`. Values that are not finite are refused later.
    fn divisors(&mut self, source: &TensorInfo, matrices: usize, advance: Advance) -> Result<Vec<f32>, ModelError> {
        let mut largest = vec![0.0_f32; matrices];
        self.reader.each_piece(source, matrices, |piece, _, values| {
            let sizes = values.iter().map(|value| if value.is_finite() { value.abs() } else { 0.0 });
            largest[piece.matrix] = sizes.fold(largest[piece.matrix], f32::max);
            advance(0)
        })?;
        Ok(largest.into_iter().map(scale::step).collect())
    }
}

struct Reader<'a> {
    model: &'a Gguf,
    executor: &'a dyn Executor,
    piece_len: usize,
    values: Vec<f32>,
}

impl Reader<'_> {
    /// Hands out the stored bytes and the values of each piece, of a tensor that is taken as so many `matrices`.
    fn each_piece(
        &mut self,
        source: &TensorInfo,
        matrices: usize,
        mut take: impl FnMut(&Piece, &[u8], &mut [f32]) -> Result<(), ModelError>,
    ) -> Result<(), ModelError> {
        let weights = self.model.stored_tensor(source.name())?;
        let (format, mut rest, mut resident) = (weights.format(), self.model.bytes(source.name())?, 0);
        let Piece { rows, columns, .. } = whole(source);
        for piece in pieces::cut([matrices, rows.len() / matrices, columns.len()], self.piece_len) {
            let bytes;
            (bytes, rest) = rest.split_at(byte_len(format, piece.len()));
            self.values.resize(piece.len(), 0.0);
            for_each_chunk(self.executor, &mut self.values, DECODED_VALUES, |index, values| {
                let bytes = &bytes[byte_len(format, index * DECODED_VALUES)..][..byte_len(format, values.len())];
                format.decode(bytes, values).expect("a piece is whole blocks");
            });
            take(&piece, bytes, &mut self.values)?;
            resident += bytes.len();
            if resident >= RESIDENT_BYTES || rest.is_empty() {
                weights.release();
                resident = 0;
            }
        }
        Ok(())
    }
}

/// Keeps a quantiser for as long as the pieces have the same importance.
struct Quantizers<'a> {
    importance: Option<&'a Importance>,
    step: &'a Step,
    format: Format,
    /// With its matrix and its first column.
    last: Option<([usize; 2], Quantizer)>,
}

impl Quantizers<'_> {
    fn get(&mut self, piece: &Piece) -> Result<&Quantizer, ModelError> {
        let (key, len) = ([piece.matrix, piece.columns.start], piece.columns.len());
        let quantizer = match self.last.take() {
            Some((last, quantizer)) if last == key => quantizer,
            _ => {
                let source = self.importance.zip(self.step.importance.as_ref());
                let given = source.map(|(file, of)| file.read(of, piece.matrix, piece.columns.clone())).transpose()?;
                let importance = given.flatten().or_else(|| needs_importance(self.format).then(|| vec![1.0; len]));
                let quantizer = Quantizer::new(self.format, len, importance.as_deref());
                quantizer.map_err(|cause| refusal(&self.step.source, cause))?
            }
        };
        Ok(&self.last.insert((key, quantizer)).1)
    }
}

fn whole(tensor: &TensorInfo) -> Piece {
    Piece { matrix: 0, rows: 0..tensor.shape().iter().rev().skip(1).product(), columns: 0..pieces::row_len(tensor) }
}

fn byte_len(format: Format, values: usize) -> usize {
    values / format.block_len() * format.block_bytes()
}

fn refusal(tensor: &TensorInfo, cause: Error) -> ModelError {
    ModelError::Values { tensor: tensor.name().into(), cause }
}

/// Counts an error's row and column from the start of the tensor.
fn locate(mut error: Error, piece: &Piece) -> Error {
    if let Error::NotFinite { row, column, .. } | Error::OutOfRange { row, column, .. } = &mut error {
        *row += piece.rows.start;
        *column += piece.columns.start;
    }
    error
}

/// Each value comes with its place in the piece.
fn check_finite(
    tensor: &TensorInfo,
    mut values: impl Iterator<Item = (usize, f32)>,
    piece: &Piece,
) -> Result<(), ModelError> {
    let Some((at, value)) = values.find(|(_, value)| !value.is_finite()) else { return Ok(()) };
    let (row, column) = (at / piece.columns.len(), at % piece.columns.len());
    Err(refusal(tensor, locate(Error::NotFinite { row, column, value }, piece)))
}

/// F64 has no format, and so no decoder.
fn check_doubles(tensor: &TensorInfo, bytes: &[u8]) -> Result<(), ModelError> {
    /// ggml's number for the type.
    const F64: u32 = 28;
    let doubles = if tensor.gguf_type() == F64 { bytes.as_chunks().0 } else { &[] };
    let faults = doubles.iter().map(|&bytes| f64::from_le_bytes(bytes)).enumerate().filter(|(_, it)| !it.is_finite());
    check_finite(tensor, faults.map(|(at, value)| (at, value as f32)), &whole(tensor))
}
