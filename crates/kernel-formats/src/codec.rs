//! Decoding and encoding whole blocks of any format.

use crate::error::FormatError;
use crate::format::{Decoder, Format};
use crate::integer::IntegerForm;

impl Format {
    /// Decodes whole blocks. `bytes` may start at any address.
    ///
    /// # Errors
    ///
    /// If `out` is not whole blocks, or `bytes` is not exactly those blocks.
    pub fn decode(self, bytes: &[u8], out: &mut [f32]) -> Result<(), FormatError> {
        self.check_lengths(out.len(), bytes.len())?;
        match self.0.decoder {
            Decoder::Dense(decode) => decode(bytes, out),
            Decoder::Integer(layout) => IntegerForm::new(self, layout).decode(bytes, out),
            Decoder::Foreign(decode) => {
                for (block, out) in bytes.chunks_exact(self.block_bytes()).zip(out.chunks_exact_mut(self.block_len())) {
                    decode(block, out);
                }
            }
        }
        Ok(())
    }

    /// Encodes whole blocks, without allocating. The dense formats, Q8_0, Q4_0, Q4_1, Q5_0 and Q5_1 get the bytes of
    /// ggml's reference quantisers, and IQ4_NL a short search of its own. A quantised block with a value that is not
    /// finite decodes as NaN. F8_E4M3 has no infinity, and turns whatever lies past ±448 into that.
    ///
    /// # Errors
    ///
    /// For any other format, if `values` is not whole blocks, or if `out` is not exactly their size.
    pub fn encode(self, values: &[f32], out: &mut [u8]) -> Result<(), FormatError> {
        let encode = self.0.encoder.ok_or(FormatError::NoEncoder { format: self })?;
        self.check_lengths(values.len(), out.len())?;
        encode(values, out);
        Ok(())
    }

    fn check_lengths(self, values: usize, bytes: usize) -> Result<(), FormatError> {
        if self.row_bytes(values) == Some(bytes) {
            Ok(())
        } else if values.is_multiple_of(self.block_len()) {
            Err(FormatError::LengthMismatch { format: self, values, bytes })
        } else {
            Err(FormatError::PartialBlock { format: self, values })
        }
    }
}
