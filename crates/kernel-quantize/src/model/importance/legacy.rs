//! The `.dat` layout of importance files, which has no magic. Numbers are little-endian and of 4 bytes.
//!
//! ```text
//! entries
//! for each:   name's length, name, calls, sums' length, sums (f32)
//! perhaps:    chunks, dataset's length, dataset
//! ```

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use kernel_formats::Format;
use kernel_gguf::limits::{MAX_NAME_BYTES, MAX_TENSORS};

/// The dataset is a path.
const MAX_DATASET_BYTES: u64 = 4096;

pub(super) struct Legacy {
    /// Reading moves its cursor.
    file: Mutex<File>,
    pub(super) entries: HashMap<String, Entry>,
    pub(super) chunks: Option<u32>,
    pub(super) dataset: Option<String>,
}

#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub(super) calls: u32,
    pub(super) len: usize,
    offset: u64,
}

impl Legacy {
    /// `None` if the file does not start as one of these does.
    pub(super) fn open(path: &Path) -> io::Result<Option<Self>> {
        let mut file = BufReader::new(File::open(path)?);
        let count = number(&mut file).ok().filter(|&count| (1..=MAX_TENSORS).contains(&count.into()));
        let (Some(count), Ok(_)) = (count, string(&mut file, MAX_NAME_BYTES)) else { return Ok(None) };
        file.seek(SeekFrom::Start(4))?;
        let mut entries = HashMap::new();
        for index in 1..=count {
            let damaged = |cause| format!("it is cut short or damaged, at entry {index} of {count}: {cause}");
            let (name, entry) = entry(&mut file).map_err(|cause| io::Error::other(damaged(cause)))?;
            entries.insert(name, entry);
        }
        let (chunks, dataset) = (number(&mut file).ok(), string(&mut file, MAX_DATASET_BYTES).ok());
        Ok(Some(Self { file: file.into_inner().into(), entries, chunks, dataset }))
    }

    pub(super) fn read(&self, entry: Entry, first: usize, len: usize) -> io::Result<Vec<f32>> {
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        let (mut bytes, mut sums) = (vec![0; 4 * len], vec![0.0; len]);
        file.seek(SeekFrom::Start(entry.offset + 4 * first as u64))?;
        file.read_exact(&mut bytes)?;
        Format::F32.decode(&bytes, &mut sums).map_err(io::Error::other)?;
        Ok(sums)
    }
}

fn entry(file: &mut BufReader<File>) -> io::Result<(String, Entry)> {
    let (name, calls, len) = (string(file, MAX_NAME_BYTES)?, number(file)?, number(file)?);
    let offset = file.stream_position()?;
    let end = file.seek(SeekFrom::Current(4 * i64::from(len)))?;
    if end > file.get_ref().metadata()?.len() {
        return Err(io::Error::other(format!("the file ends within the {len} weights of {name:?}")));
    }
    Ok((name, Entry { calls, len: len as usize, offset }))
}

fn number(file: &mut impl Read) -> io::Result<u32> {
    let mut bytes = [0; 4];
    file.read_exact(&mut bytes).map(|()| u32::from_le_bytes(bytes))
}

fn string(file: &mut impl Read, limit: u64) -> io::Result<String> {
    let len = number(file)?;
    if !(1..=limit).contains(&len.into()) {
        return Err(io::Error::other(format!("a name has {len} bytes")));
    }
    let mut bytes = vec![0; len as usize];
    file.read_exact(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
