//! What the header says of one tensor.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use kernel_api::Format;

use crate::cursor::Cursor;
use crate::encode::{Encode, encode_string};
use crate::error::{ErrorKind, GgufError, malformed, within};
use crate::limits::{MAX_NAME_BYTES, MAX_RANK};
use crate::named::HasName;
use crate::types::Type;

/// A tensor's name, shape and format.
#[derive(Clone, Debug)]
pub struct TensorInfo {
    name: Box<str>,
    /// The name's own bytes, if they are not UTF-8.
    stored_name: Option<Box<[u8]>>,
    shape: Box<[usize]>,
    gguf_type: u32,
    /// 0 for an unknown type.
    byte_len: usize,
    /// From the start of the shard's tensor data until [`Self::place`], and from the start of its file afterwards.
    pub(crate) offset: u64,
    pub(crate) shard: usize,
    /// If the tensor is a scale, its values, once they have been needed.
    pub(crate) factors: OnceLock<Arc<[f32]>>,
}

impl TensorInfo {
    /// Describes a tensor for a [`GgufWriter`](crate::GgufWriter). The shape is outermost first.
    ///
    /// # Errors
    ///
    /// If GGUF has no number for the format, its blocks do not divide a row, or the size overflows.
    pub fn new(name: &str, format: Format, shape: &[usize]) -> Result<Self, GgufError> {
        let gguf_type = format.gguf_type().ok_or_else(|| ErrorKind::ForeignFormat { name: name.into(), format })?;
        Self::measure(name.into(), gguf_type, shape.iter().map(|&len| len as u64).collect())
    }

    /// Describes the same tensor in another format. A name that is not UTF-8 keeps its bytes.
    ///
    /// # Errors
    ///
    /// As for [`new`](Self::new).
    pub fn with_format(&self, format: Format) -> Result<Self, GgufError> {
        Ok(Self { stored_name: self.stored_name.clone(), ..Self::new(&self.name, format, &self.shape)? })
    }

    /// Describes the same tensor under another name.
    pub fn with_name(&self, name: &str) -> Self {
        Self { name: name.into(), stored_name: None, ..self.clone() }
    }

    /// Which of a split model's files holds the tensor, from 0.
    pub fn shard(&self) -> usize {
        self.shard
    }

    /// The name. It is the file's own text: escape it before printing it. A byte that is not UTF-8 is spelled `\xNN`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The dimensions, outermost first: `[n, k]` for `n` rows of `k` values. The file lists them the other way round.
    /// A scalar has the shape `[1]`.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The format, unless the type number is none of the built-in ones.
    pub fn format(&self) -> Option<Format> {
        Format::from_gguf_type(self.gguf_type)
    }

    /// The type number in the file.
    pub fn gguf_type(&self) -> u32 {
        self.gguf_type
    }

    /// The name of the type, if ggml has it. Some types, such as `I32` and `F64`, have no [`format`](Self::format).
    pub fn type_name(&self) -> Option<&'static str> {
        Type::from_number(self.gguf_type).map(|kind| kind.name)
    }

    /// The size in bytes, if the type has a [name](Self::type_name).
    pub fn byte_len(&self) -> Option<usize> {
        self.type_name().map(|_| self.byte_len)
    }

    /// `name rank(4) dimensions(8 each, innermost first) type(4) offset(8)`
    pub(crate) fn read(cursor: &mut Cursor<'_>, shard: usize) -> Result<Self, GgufError> {
        let (name, stored_name) = cursor.name("the length of a name", MAX_NAME_BYTES)?;
        let rank = within("the rank of a tensor", cursor.u32()?.into(), MAX_RANK)?;
        let mut stated = (0..rank).map(|_| cursor.u64()).collect::<Result<Vec<_>, _>>()?;
        stated.reverse();
        let (gguf_type, offset) = (cursor.u32()?, cursor.u64()?);
        let stored_name = (stored_name != name.as_bytes()).then(|| stored_name.into());
        Ok(Self { stored_name, offset, shard, ..Self::measure(name, gguf_type, stated)? })
    }

    pub(crate) fn stored_name(&self) -> &[u8] {
        self.stored_name.as_deref().unwrap_or(self.name.as_bytes())
    }

    /// The reverse of [`Self::read`], for data that lies at `offset`.
    pub(crate) fn write(&self, offset: u64, out: &mut Vec<u8>) {
        encode_string(self.stored_name(), out);
        (self.shape.len() as u32).encode(out);
        self.shape.iter().rev().for_each(|&len| (len as u64).encode(out));
        self.gguf_type.encode(out);
        offset.encode(out);
    }

    /// Checks a shape against its type, and works out the size.
    fn measure(name: Box<str>, gguf_type: u32, mut stated: Vec<u64>) -> Result<Self, GgufError> {
        if stated.is_empty() {
            stated.push(1);
        }
        let overflow = || ErrorKind::Overflow { name: name.to_string(), shape: stated.clone() };
        // A zero must not excuse the other dimensions: strides are their products.
        let extent = stated.iter().try_fold(1_isize, |extent, &len| extent.checked_mul(len.max(1).try_into().ok()?));
        let extent = extent.ok_or_else(overflow)?.cast_unsigned();
        let shape: Box<[usize]> = stated.iter().map(|&len| len as usize).collect();

        let mut byte_len = 0;
        if let Some(Type { name: kind, block_len, block_bytes }) = Type::from_number(gguf_type) {
            let row_len = shape[shape.len() - 1];
            if !row_len.is_multiple_of(block_len) {
                return Err(match Format::from_gguf_type(gguf_type) {
                    Some(format) => ErrorKind::PartialBlock { name: name.into(), format, row_len }.into(),
                    None => malformed(format!(
                        "tensor {name:?} has rows of {row_len} values, but {kind} stores blocks of {block_len}"
                    )),
                });
            }
            let blocks = extent / row_len.max(1) * (row_len / block_len).max(1);
            let bytes = blocks.checked_mul(block_bytes).ok_or_else(overflow)?;
            byte_len = if shape.contains(&0) { 0 } else { bytes };
        }
        Ok(Self { name, stored_name: None, shape, gguf_type, byte_len, offset: 0, shard: 0, factors: OnceLock::new() })
    }

    pub(crate) fn unknown_type(&self) -> ErrorKind {
        ErrorKind::UnknownType { name: self.name().into(), gguf_type: self.gguf_type }
    }

    /// Makes the offset absolute, and checks that the tensor lies inside a file of `file_len` bytes.
    pub(crate) fn place(&mut self, data_start: u64, alignment: u64, file_len: u64) -> Result<(), GgufError> {
        let Self { name, offset, .. } = self;
        if !offset.is_multiple_of(alignment) {
            return Err(malformed(format!("tensor {name:?} has offset {offset}, but the alignment is {alignment}")));
        }
        *offset = offset.saturating_add(data_start);
        let needed = offset.saturating_add(self.byte_len as u64);
        if needed > file_len {
            return Err(ErrorKind::Truncated { what: format!("tensor {name:?}"), needed, len: file_len }.into());
        }
        Ok(())
    }

    /// The offset just past the tensor, or that of its start if its type is unknown.
    pub(crate) fn end(&self) -> u64 {
        self.offset.saturating_add(self.byte_len as u64)
    }

    /// Where the tensor lies in a shard that is in memory, whose length therefore fits a `usize`.
    pub(crate) fn range(&self) -> Range<usize> {
        let start = self.offset as usize;
        start..start + self.byte_len
    }
}

impl HasName for TensorInfo {
    fn name(&self) -> &str {
        &self.name
    }
}
