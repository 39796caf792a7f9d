//! Writes one GGUF file from start to end, without seeking or holding a tensor.

use std::borrow::Cow;
use std::fmt;
use std::io::{self, BufWriter, Read, Write};
#[cfg(any(unix, windows))]
use std::path::Path;

use crate::encode::{Encode, ToValue};
use crate::error::{ErrorKind, GgufError, malformed, within};
use crate::header::{Header, MAGIC, Totals};
use crate::layout::{ALIGNMENT_KEY, DEFAULT_ALIGNMENT};
use crate::limits::MAX_HEADER_BYTES;
use crate::metadata::{Metadata, read_entry};
use crate::named::Named;
use crate::tensor::TensorInfo;
use crate::writable;

const VERSION: u32 = 3;

/// A GGUF v3 file to be written: its keys and its tensors' descriptions, in order. The tensors' data is streamed.
///
/// ```
/// use kernel_api::Format;
/// use kernel_gguf::{Gguf, GgufError, GgufWriter, TensorInfo};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("model.gguf");
/// let mut file = GgufWriter::new();
/// file.set("general.architecture", "llama").set("llama.block_count", 1_u32);
/// file.add(TensorInfo::new("output.weight", Format::F32, &[2, 3])?);
/// file.save::<GgufError>(&path, |_, out| Ok(out.write_all(&0.5_f32.to_le_bytes().repeat(6))?))?;
///
/// // Name the model, and keep all else as it is.
/// let (model, path) = (Gguf::open(&path)?, path.with_file_name("named.gguf"));
/// let mut file = GgufWriter::with_metadata(model.metadata());
/// file.set("general.name", "Tiny");
/// for tensor in model.tensors() {
///     file.add(tensor.clone());
/// }
/// file.save::<GgufError>(&path, |tensor, out| Ok(out.write_all(model.bytes(tensor.name())?)?))?;
/// assert_eq!(Gguf::open(&path)?.metadata().get::<&str>("general.name")?, "Tiny");
/// # Ok::<(), GgufError>(())
/// ```
#[derive(Clone, Default)]
pub struct GgufWriter<'a> {
    entries: Vec<Entry<'a>>,
    tensors: Vec<TensorInfo>,
    is_shard: bool,
}

#[derive(Clone)]
struct Entry<'a> {
    key: Cow<'a, str>,
    /// The key, the type and the value. Borrowed if they are another file's.
    bytes: Cow<'a, [u8]>,
}

/// Where everything goes.
struct Outline {
    header: Vec<u8>,
    alignment: u64,
    file_len: u64,
}

impl<'a> GgufWriter<'a> {
    /// A file with no keys and no tensors.
    pub fn new() -> Self {
        Self::default()
    }

    /// A file with another's keys and values, byte for byte and in their order. The result is one file, so the keys
    /// `split.no`, `split.count` and `split.tensors.count` are left out.
    pub fn with_metadata(metadata: Metadata<'a>) -> Self {
        let kept =
            metadata.stored().filter(|(key, _)| !["split.no", "split.count", "split.tensors.count"].contains(key));
        let entries = kept.map(|(key, bytes)| Entry { key: key.into(), bytes: bytes.into() });
        Self { entries: entries.collect(), ..Self::default() }
    }

    /// Gives a key a value. A key that is there keeps its place, and a new one goes last.
    ///
    /// `general.alignment`, a `u32` and a power of two, sets the alignment of the tensors' data, which is otherwise 32.
    pub fn set<T: ToValue>(&mut self, key: &str, value: T) -> &mut Self {
        let mut bytes = Vec::new();
        key.encode(&mut bytes);
        T::KIND.encode(&mut bytes);
        value.encode(&mut bytes);
        match self.entries.iter_mut().find(|entry| entry.key == key) {
            Some(entry) => entry.bytes = bytes.into(),
            None => self.entries.push(Entry { key: key.to_owned().into(), bytes: bytes.into() }),
        }
        self
    }

    /// Takes a key out, if it is there.
    pub fn remove(&mut self, key: &str) -> &mut Self {
        self.entries.retain(|entry| entry.key != key);
        self
    }

    /// Adds a tensor after the others: a [new](TensorInfo::new) one, or one of a model's, of any type of known size.
    pub fn add(&mut self, tensor: TensorInfo) -> &mut Self {
        self.tensors.push(tensor);
        self
    }

    /// Makes this file number `index`, from 0, of a split model that has `count` files and `tensors` tensors in all.
    ///
    /// Readers take the model's keys from the first file, and find the others by their names, which must be
    /// `NAME-00001-of-0000N.gguf` and onwards.
    pub fn shard(&mut self, index: u16, count: u16, tensors: i32) -> &mut Self {
        self.is_shard = true;
        self.set("split.no", index).set("split.count", count).set("split.tensors.count", tensors)
    }

    /// The size that the file will have.
    ///
    /// # Errors
    ///
    /// If this crate could not open the file: a name occurs twice, or one of the [`limits`](crate::limits) is passed.
    /// If ggml could not: a key is empty, an array holds arrays, the alignment is no power of two, or a tensor has over
    /// 4 dimensions or a name of over 63 bytes. Also if a name has a NUL, or a tensor's size is unknown.
    pub fn byte_len(&self) -> Result<u64, GgufError> {
        Ok(self.outline()?.file_len)
    }

    /// Writes the file to `out`, which need not be buffered. `fill` is called once for each tensor, in order, and must
    /// write exactly the tensor's bytes, in pieces of any size.
    ///
    /// # Errors
    ///
    /// As for [`byte_len`](Self::byte_len), before anything is written. Later, if `out` or `fill` fails, or `fill`
    /// gives too many or too few bytes.
    pub fn write<E: From<GgufError> + From<io::Error>>(
        &self,
        out: impl Write,
        mut fill: impl FnMut(&TensorInfo, &mut dyn Write) -> Result<(), E>,
    ) -> Result<(), E> {
        let Outline { header, alignment, .. } = self.outline()?;
        let mut out = BufWriter::new(out);
        out.write_all(&header)?;
        pad(&mut out, header.len() as u64, alignment)?;
        drop(header);
        for tensor in &self.tensors {
            let mut data = Data { out: &mut out, given: 0, expected: size_of_data(tensor)? };
            let outcome = fill(tensor, &mut data);
            let Data { given, expected, .. } = data;
            if given > expected || (given < expected && outcome.is_ok()) {
                let kind = ErrorKind::DataLength { name: tensor.name().into(), given, expected };
                return Err(GgufError::from(kind).into());
            }
            outcome?;
            pad(&mut out, expected, alignment)?;
        }
        Ok(out.flush()?)
    }

    /// Like [`write`](Self::write), to an [`OutputFile`](crate::OutputFile), which takes its name only when it is whole.
    ///
    /// `path` may be the file that `fill` reads. A new file takes its place, and an open model keeps the old one.
    /// Windows may refuse that while the file is mapped: open it with [`Gguf::read`](crate::Gguf::read) there.
    ///
    /// # Errors
    ///
    /// As for `write`, and if the file cannot be made.
    #[cfg(any(unix, windows))]
    pub fn save<E: From<GgufError> + From<io::Error>>(
        &self,
        path: impl AsRef<Path>,
        fill: impl FnMut(&TensorInfo, &mut dyn Write) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut file = crate::output::OutputFile::create(path)?;
        self.write(&mut file, fill)?;
        Ok(file.finish()?)
    }

    /// The reader checks the header, so whatever is written opens.
    fn outline(&self) -> Result<Outline, GgufError> {
        let alignment = self.check_entries()?;
        let too_large = || malformed("the tensors together have more than 2^64 bytes".into());
        let (mut infos, mut data_len) = (Vec::new(), 0_u64);
        for tensor in &self.tensors {
            writable::check_tensor(tensor)?;
            tensor.write(data_len, &mut infos);
            let end = data_len.checked_add(size_of_data(tensor)?);
            data_len = end.and_then(|end| end.checked_next_multiple_of(alignment)).ok_or_else(too_large)?;
        }
        let counts = [self.tensors.len(), self.entries.len()].map(|count| (count as u64).to_le_bytes());
        let version = VERSION.to_le_bytes();
        let mut parts = vec![MAGIC, &version, counts.as_flattened()];
        parts.extend(self.entries.iter().map(|entry| &*entry.bytes).chain([&*infos]));
        let header_len = parts.iter().map(|part| part.len() as u64).sum();
        within("its own size in bytes", header_len, MAX_HEADER_BYTES)?;

        let file_len = header_len.next_multiple_of(alignment).checked_add(data_len).ok_or_else(too_large)?;
        let header = parts.concat();
        let parsed = Header::parse(&header, file_len, Totals::default())?;
        let split = |key| Metadata::new(&parsed.entries, &header).optional::<u64>(key);
        let count = split("split.count")?.unwrap_or(0);
        if count > 1 && !self.is_shard {
            return Err(malformed("split.count is over 1: use `shard` to write one file of a split model".into()));
        }
        if self.is_shard && split("split.no")?.is_none_or(|index| index >= count) {
            return Err(malformed(format!("a shard's index must be under their count, which is {count}")));
        }
        Named::new("tensor", parsed.tensors)?;
        Ok(Outline { header, alignment, file_len })
    }

    /// Returns the alignment.
    fn check_entries(&self) -> Result<u64, GgufError> {
        let mut alignment = DEFAULT_ALIGNMENT;
        for entry in &self.entries {
            let (kind, value) = read_entry(&entry.bytes)?;
            writable::check_entry(&entry.key, value)?;
            if entry.key == ALIGNMENT_KEY {
                alignment = writable::check_alignment(kind, value)?;
            }
        }
        Ok(alignment)
    }
}

impl fmt::Debug for GgufWriter<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GgufWriter").field("keys", &self.entries.len()).field("tensors", &self.tensors.len()).finish()
    }
}

fn size_of_data(tensor: &TensorInfo) -> Result<u64, GgufError> {
    Ok(tensor.byte_len().ok_or_else(|| tensor.unknown_type())? as u64)
}

/// Follows `len` bytes with zeros. ggml expects them after the last tensor too.
fn pad(out: &mut impl Write, len: u64, alignment: u64) -> io::Result<()> {
    io::copy(&mut io::repeat(0).take(len.next_multiple_of(alignment) - len), out).map(drop)
}

/// Counts one tensor's bytes, and refuses any past its end.
struct Data<W> {
    out: W,
    given: u64,
    expected: u64,
}

impl<W: Write> Write for Data<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let end = self.given.saturating_add(bytes.len() as u64);
        if end > self.expected {
            self.given = end;
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "the data is longer than the tensor"));
        }
        self.out.write(bytes).inspect(|&written| self.given += written as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
