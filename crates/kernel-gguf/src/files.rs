//! Finds a model's files, and maps or reads them.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use kernel_api::AlignedBytes;

use crate::error::{ErrorKind, GgufError};
use crate::header::{Header, Totals};
use crate::limits::MAX_HEADER_BYTES;
use crate::mapping::Mapping;
use crate::shards::{Shard, Source};

/// Turns an open file of a given length into a shard.
type Load<B> = fn(&File, u64, Totals) -> Result<Shard<B>, GgufError>;

/// The files `NAME-00001-of-0000N.gguf` and onwards, or one file of any name.
pub(crate) struct Files<'a, B> {
    first: &'a Path,
    current: PathBuf,
    load: Load<B>,
}

impl<'a, B> Files<'a, B> {
    pub(crate) fn new(first: &'a Path, load: Load<B>) -> Self {
        Self { first, current: first.into(), load }
    }

    fn sibling(&self, number: u64, count: u64) -> Option<PathBuf> {
        let mut name = strip_suffix(self.first.file_name()?, &format!("00001-of-{count:05}.gguf"))?.to_owned();
        name.push(format!("{number:05}-of-{count:05}.gguf"));
        Some(self.first.with_file_name(name))
    }
}

#[cfg(unix)]
fn strip_suffix<'a>(name: &'a OsStr, suffix: &str) -> Option<&'a OsStr> {
    use std::os::unix::ffi::OsStrExt;
    name.as_bytes().strip_suffix(suffix.as_bytes()).map(OsStr::from_bytes)
}

#[cfg(windows)]
fn strip_suffix<'a>(name: &'a OsStr, suffix: &str) -> Option<&'a OsStr> {
    name.to_str()?.strip_suffix(suffix).map(OsStr::new)
}

impl<B: AsRef<[u8]>> Source for Files<'_, B> {
    type Bytes = B;

    fn load(&mut self, earlier: Totals, count: u64) -> Result<Shard<B>, GgufError> {
        let number = earlier.shards as u64 + 1;
        if number > 1 {
            let missing = || ErrorKind::MissingShard { number, count };
            self.current = self.sibling(number, count).ok_or_else(missing)?;
            if !self.current.try_exists().map_err(ErrorKind::Io)? {
                return Err(missing().into());
            }
        }
        // Asked before opening, because opening a pipe would wait for its writer.
        let facts = fs::metadata(&self.current).map_err(ErrorKind::Io)?;
        if !facts.is_file() {
            return Err(ErrorKind::NotGguf { found: "it is a folder, a pipe or a device" }.into());
        }
        (self.load)(&File::open(&self.current).map_err(ErrorKind::Io)?, facts.len(), earlier)
    }

    fn path(&self) -> Option<PathBuf> {
        Some(self.current.clone())
    }
}

pub(crate) fn map(file: &File, _len: u64, earlier: Totals) -> Result<Shard<Mapping>, GgufError> {
    Shard::parse(Mapping::new(file).map_err(cannot_map)?, earlier)
}

fn cannot_map(cause: io::Error) -> ErrorKind {
    let message = format!("it cannot be mapped: {cause}; read it into memory instead, with Gguf::read or --no-map");
    ErrorKind::Io(io::Error::new(cause.kind(), message))
}

/// Reads little more than the header, so that a bad file is refused before memory is spent on the rest of it.
pub(crate) fn read_header(file: &File, len: u64, earlier: Totals) -> Result<Shard<Vec<u8>>, GgufError> {
    // The extra bytes keep the magic in reach when earlier shards have used up the limit.
    let longest = len.min(MAX_HEADER_BYTES - earlier.header_bytes + 4);
    let (mut bytes, mut wanted) = (Vec::new(), 1 << 14);
    loop {
        let more = wanted.min(longest) - bytes.len() as u64;
        append(file, more, &mut bytes).map_err(ErrorKind::Io)?;
        match Header::parse(&bytes, len, earlier) {
            Ok(header) => {
                // What was read beyond the header would add up over thousands of shards.
                bytes.truncate((header.totals.header_bytes - earlier.header_bytes) as usize);
                bytes.shrink_to_fit();
                return Ok(Shard { bytes, header });
            }
            Err(error) => match error.kind() {
                ErrorKind::Truncated { needed, .. } if *needed <= len => wanted = needed.next_power_of_two(),
                ErrorKind::Truncated { what, needed, .. } => {
                    return Err(ErrorKind::Truncated { what: what.clone(), needed: *needed, len }.into());
                }
                _ => return Err(error),
            },
        }
    }
}

/// A whole file, starting on a cache line as a mapped one does.
pub(crate) fn read_whole(mut file: &File, len: u64, earlier: Totals) -> Result<Shard<AlignedBytes>, GgufError> {
    let bytes = usize::try_from(len).ok().and_then(|len| AlignedBytes::zeroed(len).ok());
    let mut bytes = bytes.ok_or_else(|| ErrorKind::Io(no_memory(len)))?;
    let explain = |error: io::Error| if error.kind() == io::ErrorKind::UnexpectedEof { truncated() } else { error };
    file.read_exact(&mut bytes).map_err(|error| ErrorKind::Io(explain(error)))?;
    Shard::parse(bytes, earlier)
}

fn append(file: &File, len: u64, buffer: &mut Vec<u8>) -> io::Result<()> {
    usize::try_from(len).ok().and_then(|len| buffer.try_reserve_exact(len).ok()).ok_or_else(|| no_memory(len))?;
    if file.take(len).read_to_end(buffer)? as u64 == len { Ok(()) } else { Err(truncated()) }
}

fn truncated() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the file was truncated while it was being read")
}

fn no_memory(len: u64) -> io::Error {
    io::Error::new(io::ErrorKind::OutOfMemory, format!("{len} bytes of memory cannot be had; map the file instead"))
}
