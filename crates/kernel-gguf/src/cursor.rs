//! Reads a header's little-endian fields, never past the file's end or the limit on headers.

use crate::error::{ErrorKind, GgufError, within};
use crate::limits::MAX_HEADER_BYTES;

#[derive(Clone)]
pub(crate) struct Cursor<'a> {
    /// What is left, up to the limit on headers.
    rest: &'a [u8],
    /// The position of the end of `rest`.
    end: usize,
    /// The header bytes of earlier shards.
    spent: u64,
}

impl<'a> Cursor<'a> {
    pub(crate) fn new(bytes: &'a [u8], spent: u64) -> Self {
        let end = bytes.len().min(MAX_HEADER_BYTES.saturating_sub(spent) as usize);
        Self { rest: &bytes[..end], end, spent }
    }

    pub(crate) fn position(&self) -> usize {
        self.end - self.rest.len()
    }

    pub(crate) fn rest(&self) -> &'a [u8] {
        self.rest
    }

    #[inline]
    pub(crate) fn take(&mut self, len: u64) -> Result<&'a [u8], GgufError> {
        match usize::try_from(len).ok().and_then(|len| self.rest.split_off(..len)) {
            Some(bytes) => Ok(bytes),
            None => Err(self.shortfall(len)),
        }
    }

    #[inline]
    pub(crate) fn array<const N: usize>(&mut self) -> Result<[u8; N], GgufError> {
        let Some((bytes, rest)) = self.rest.split_first_chunk() else { return Err(self.shortfall(N as u64)) };
        self.rest = rest;
        Ok(*bytes)
    }

    #[inline]
    pub(crate) fn u32(&mut self) -> Result<u32, GgufError> {
        self.array().map(u32::from_le_bytes)
    }

    #[inline]
    pub(crate) fn u64(&mut self) -> Result<u64, GgufError> {
        self.array().map(u64::from_le_bytes)
    }

    /// A key or a tensor's name, with `\xNN` for each byte that is not UTF-8, and its own bytes. The limit holds for both.
    pub(crate) fn name(&mut self, what: &'static str, limit: u64) -> Result<(Box<str>, &'a [u8]), GgufError> {
        let len = within(what, self.u64()?, limit)?;
        let bytes = self.take(len)?;
        let mut name = String::with_capacity(bytes.len());
        for chunk in bytes.utf8_chunks() {
            name.push_str(chunk.valid());
            name.extend(chunk.invalid().escape_ascii().map(char::from));
        }
        within(what, name.len() as u64, limit)?;
        Ok((name.into(), bytes))
    }

    #[cold]
    fn shortfall(&self, len: u64) -> GgufError {
        let needed = len.saturating_add(self.position() as u64);
        match within("its own size in bytes", needed.saturating_add(self.spent), MAX_HEADER_BYTES) {
            Ok(_) => ErrorKind::Truncated { what: "the header".into(), needed, len: self.end as u64 }.into(),
            Err(over_limit) => over_limit,
        }
    }
}
