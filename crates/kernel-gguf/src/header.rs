//! Parses and checks the header of one file.
//!
//! `"GGUF" version(4) tensor_count(8) key_count(8) keys tensors`, then padding to the alignment, then the tensors' data.

use crate::cursor::Cursor;
use crate::error::{ErrorKind, GgufError, malformed, within};
use crate::limits::{MAX_KEYS, MAX_TENSORS};
use crate::metadata::{Entry, Metadata};
use crate::named::Named;
use crate::sniff;
use crate::tensor::TensorInfo;

const MAGIC: &[u8] = b"GGUF";
const DEFAULT_ALIGNMENT: u32 = 32;

/// What a model's shards hold so far. The limits apply to these sums, so that many shards cost no more than one.
#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    pub(crate) shards: usize,
    pub(crate) tensors: u64,
    keys: u64,
    pub(crate) header_bytes: u64,
}

pub(crate) struct Header {
    pub(crate) entries: Named<Entry>,
    pub(crate) tensors: Vec<TensorInfo>,
    /// This file included.
    pub(crate) totals: Totals,
}

impl Header {
    /// Parses the header in `start`, which are the first bytes of a file of `file_len`.
    pub(crate) fn parse(start: &[u8], file_len: u64, earlier: Totals) -> Result<Self, GgufError> {
        if start.is_empty() || !MAGIC.starts_with(&start[..start.len().min(MAGIC.len())]) {
            return Err(ErrorKind::NotGguf { found: sniff::identify(start) }.into());
        }
        let mut cursor = Cursor::new(start, earlier.header_bytes);
        cursor.take(MAGIC.len() as u64)?;
        check_version(cursor.u32()?)?;
        let tensors = within("the number of tensors", cursor.u64()?.saturating_add(earlier.tensors), MAX_TENSORS)?;
        let keys = within("the number of keys", cursor.u64()?.saturating_add(earlier.keys), MAX_KEYS)?;

        let entries = (earlier.keys..keys).map(|_| Entry::read(&mut cursor)).collect::<Result<_, _>>()?;
        let entries = Named::new("key", entries)?;
        let alignment = alignment(Metadata::new(&entries, start))?;

        let infos = (earlier.tensors..tensors).map(|_| TensorInfo::read(&mut cursor, earlier.shards));
        let mut infos = infos.collect::<Result<Vec<_>, _>>()?;
        let header_bytes = cursor.position() as u64;
        for info in &mut infos {
            info.place(header_bytes.next_multiple_of(alignment), alignment, file_len)?;
        }

        let header_bytes = earlier.header_bytes + header_bytes;
        let totals = Totals { shards: earlier.shards + 1, tensors, keys, header_bytes };
        Ok(Self { entries, tensors: infos, totals })
    }
}

fn check_version(version: u32) -> Result<(), ErrorKind> {
    match version {
        2 | 3 => Ok(()),
        _ if (1..=3).contains(&version.swap_bytes()) => Err(ErrorKind::BigEndian),
        _ => Err(ErrorKind::UnsupportedVersion { version }),
    }
}

/// The specification asks for a multiple of 8, and ggml for a power of two. Either will do.
fn alignment(metadata: Metadata<'_>) -> Result<u64, GgufError> {
    let alignment = metadata.optional("general.alignment")?.unwrap_or(DEFAULT_ALIGNMENT);
    if alignment.is_power_of_two() || (alignment > 0 && alignment.is_multiple_of(8)) {
        Ok(alignment.into())
    } else {
        Err(malformed(format!("general.alignment is {alignment}, not a power of two or a positive multiple of 8")))
    }
}
