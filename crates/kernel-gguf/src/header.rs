//! Parses and checks the header of one file.
//!
//! `"GGUF" version(4) tensor_count(8) key_count(8) keys tensors`, then padding to the alignment, then the tensors' data.

use crate::cursor::Cursor;
use crate::error::{ErrorKind, GgufError, within};
use crate::layout::{self, DEFAULT_ALIGNMENT, Layout};
use crate::limits::{MAX_KEYS, MAX_TENSORS, MAX_TOTAL_KEY_BYTES};
use crate::metadata::{Entry, Metadata};
use crate::named::{HasName, Named};
use crate::sniff;
use crate::tensor::TensorInfo;

pub(crate) const MAGIC: &[u8] = b"GGUF";

/// What a model's shards hold so far. The limits apply to these sums, so that many shards cost no more than one.
#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    pub(crate) shards: usize,
    pub(crate) tensors: u64,
    keys: u64,
    key_bytes: u64,
    pub(crate) header_bytes: u64,
    first_alignment: Option<u64>,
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

        let (mut entries, mut key_bytes) = (Vec::new(), earlier.key_bytes);
        for _ in earlier.keys..keys {
            let entry = Entry::read(&mut cursor)?;
            key_bytes = within("the length of all keys", key_bytes + entry.name().len() as u64, MAX_TOTAL_KEY_BYTES)?;
            entries.push(entry);
        }
        let entries = Named::new("key", entries)?;
        let stated = layout::stated_alignment(Metadata::new(&entries, start))?;
        let first_alignment = earlier.first_alignment.or(stated).unwrap_or(DEFAULT_ALIGNMENT);

        let infos = (earlier.tensors..tensors).map(|_| TensorInfo::read(&mut cursor, earlier.shards));
        let mut infos = infos.collect::<Result<Vec<_>, _>>()?;
        let header_len = cursor.position() as u64;
        let layout = Layout { tensors: &mut infos, header_len, file_len };
        let alignment = stated.map_or_else(|| layout.infer_alignment(first_alignment), Ok)?;
        layout.place(alignment)?;

        let totals = Totals {
            shards: earlier.shards + 1,
            tensors,
            keys,
            key_bytes,
            header_bytes: earlier.header_bytes + header_len,
            first_alignment: Some(first_alignment),
        };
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
