//! The one formula that every quantised format fits.

use crate::block::{BlockParts, GROUP, IntegerBlock, Layout};
use crate::error::FormatError;
use crate::format::{Decoder, Format};

/// A quantised format read as `value = (d · scale) · code − dmin · minimum`, where only `d` and `dmin` are floats.
///
/// ```
/// use kernel_formats::{Format, IntegerBlock};
///
/// let mut bytes = [0x1f; 18];
/// bytes[..2].copy_from_slice(&[0x00, 0x38]);
///
/// let mut block = IntegerBlock::default();
/// Format::Q4_0.integer_form().unwrap().unpack(&bytes, &mut block)?;
/// assert_eq!((block.d(), block.codes()[0], block.codes()[16]), (&[0.5][..], 7, -7));
/// # Ok::<(), kernel_formats::FormatError>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct IntegerForm {
    format: Format,
    layout: Layout,
}

impl Format {
    /// The format as integers and steps. Each of the 25 built-in quantised formats has one.
    pub const fn integer_form(self) -> Option<IntegerForm> {
        match self.0.decoder {
            Decoder::Integer(layout) => Some(IntegerForm::new(self, layout)),
            Decoder::Dense(_) | Decoder::Foreign(_) => None,
        }
    }
}

impl IntegerForm {
    pub(crate) const fn new(format: Format, layout: Layout) -> Self {
        Self { format, layout }
    }

    /// The activations that are rounded to int8 under one scale: 256 for blocks of 256 values, else 32.
    pub const fn span(self) -> usize {
        if self.format.block_len() == 256 { 256 } else { 32 }
    }

    /// The values that share one entry of [`IntegerBlock::d`]: the span, or 16 for NVFP4.
    pub const fn stretch(self) -> usize {
        if self.layout.step_per_group { GROUP } else { self.span() }
    }

    /// Whether the formula has its `dmin · minimum` term.
    pub const fn has_minimums(self) -> bool {
        self.layout.has_minimums
    }

    /// Replaces `out` with the contents of one block.
    ///
    /// # Errors
    ///
    /// If `block` is not exactly one block long.
    pub fn unpack(self, block: &[u8], out: &mut IntegerBlock) -> Result<(), FormatError> {
        self.check_length(block)?;
        self.reset(out);
        (self.layout.unpack)(block, out);
        Ok(())
    }

    /// Lays out one block, for a quantiser. Each part should be a number that the format holds.
    ///
    /// # Errors
    ///
    /// If `block` is not exactly one block long.
    ///
    /// # Panics
    ///
    /// It may, if a level or a scale is none that the format has, or a cell of levels is not in its code book.
    #[inline]
    pub fn pack(self, parts: &BlockParts, block: &mut [u8]) -> Result<(), FormatError> {
        self.check_length(block)?;
        block.fill(0);
        (self.layout.pack)(parts, block);
        Ok(())
    }

    #[inline]
    fn check_length(self, block: &[u8]) -> Result<(), FormatError> {
        let format = self.format;
        if block.len() != format.block_bytes() {
            return Err(FormatError::LengthMismatch { format, values: format.block_len(), bytes: block.len() });
        }
        Ok(())
    }

    fn reset(self, out: &mut IntegerBlock) {
        out.len = self.format.block_len();
        out.stretches = out.len >> self.stretch().ilog2();
        out.scales.fill(1);
        out.minimums.fill(0);
        out.dmin = 0.0;
    }

    /// The plain decoder. Every product but MXFP4's overflowing ones is exact in f32, so the grouping of the factors
    /// cannot change a bit.
    pub(crate) fn decode(self, bytes: &[u8], out: &mut [f32]) {
        let mut block = IntegerBlock::default();
        self.reset(&mut block);
        let group_to_stretch = (self.stretch() / GROUP).ilog2();
        for (bytes, out) in bytes.chunks_exact(self.format.block_bytes()).zip(out.chunks_exact_mut(block.len)) {
            (self.layout.unpack)(bytes, &mut block);
            let groups = out.as_chunks_mut::<GROUP>().0.iter_mut().zip(block.codes.as_chunks::<GROUP>().0);
            for (group, (out, codes)) in groups.enumerate() {
                let step = block.d[group >> group_to_stretch] * f32::from(block.scales[group]);
                // Without minimums this is +0, and subtracting +0 changes no value, not even -0.
                let offset = block.dmin * f32::from(block.minimums[group]);
                *out = codes.map(|code| step * f32::from(code) - offset);
            }
        }
    }
}
