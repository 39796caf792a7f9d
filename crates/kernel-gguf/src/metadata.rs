//! A model's keys and values.

use std::fmt;
use std::ops::Range;

use crate::cursor::Cursor;
use crate::error::{ErrorKind, GgufError};
use crate::limits::MAX_KEY_BYTES;
use crate::named::{HasName, Named};
use crate::value::{FromValue, Value};

/// A key, and where its value lies in the file.
pub(crate) struct Entry {
    key: Box<str>,
    kind: u32,
    at: usize,
    /// The key, the type and the value.
    whole: Range<usize>,
}

impl Entry {
    pub(crate) fn read(cursor: &mut Cursor<'_>) -> Result<Self, GgufError> {
        let start = cursor.position();
        let (key, _) = cursor.name("the length of a key", MAX_KEY_BYTES)?;
        let (kind, at) = (cursor.u32()?, cursor.position());
        Value::read(cursor, kind)?;
        Ok(Self { key, kind, at, whole: start..cursor.position() })
    }
}

/// The type and the value of one whole entry.
pub(crate) fn read_entry(bytes: &[u8]) -> Result<(u32, Value<'_>), GgufError> {
    let Entry { kind, at, .. } = Entry::read(&mut Cursor::new(bytes, 0))?;
    Ok((kind, Value::read(&mut Cursor::new(&bytes[at..], 0), kind)?))
}

impl HasName for Entry {
    fn name(&self) -> &str {
        &self.key
    }
}

/// A model's metadata: that of its first shard. Strings and arrays borrow the file's bytes.
///
/// ```no_run
/// # let model = kernel_gguf::Gguf::open("model.gguf")?;
/// let metadata = model.metadata();
/// let layers: usize = metadata.get("llama.block_count")?;
/// let tokens: Vec<&str> = metadata.get("tokenizer.ggml.tokens")?;
/// let rope_base: f32 = metadata.optional("llama.rope.freq_base")?.unwrap_or(10_000.0);
/// # Ok::<(), kernel_gguf::GgufError>(())
/// ```
#[derive(Clone, Copy)]
pub struct Metadata<'a> {
    entries: &'a Named<Entry>,
    file: &'a [u8],
}

impl<'a> Metadata<'a> {
    pub(crate) fn new(entries: &'a Named<Entry>, file: &'a [u8]) -> Self {
        Self { entries, file }
    }

    /// The value of `key` as a `T`. [`FromValue`] lists the types.
    ///
    /// # Errors
    ///
    /// If the key is absent, or its value is not a `T`.
    pub fn get<T: FromValue<'a>>(&self, key: &str) -> Result<T, GgufError> {
        self.optional(key)?.ok_or_else(|| ErrorKind::MissingKey { key: key.into() }.into())
    }

    /// The value of `key` as a `T`, or `None` if the key is absent.
    ///
    /// # Errors
    ///
    /// If the key is there and its value is not a `T`.
    pub fn optional<T: FromValue<'a>>(&self, key: &str) -> Result<Option<T>, GgufError> {
        let Some(entry) = self.entries.get(key) else { return Ok(None) };
        let value = self.value(entry)?;
        let expected = std::any::type_name::<T>().trim_start_matches("alloc::vec::");
        let wrong_type = || ErrorKind::WrongType { key: key.into(), expected, found: value.describe() };
        Ok(Some(value.to().ok_or_else(wrong_type)?))
    }

    /// Every key and value, in file order. A byte of a key that is not UTF-8 is spelled `\xNN`.
    pub fn iter(&self) -> impl Iterator<Item = (&'a str, Value<'a>)> + use<'a> {
        let this = *self;
        self.entries.items().iter().map_while(move |entry| Some((entry.name(), this.value(entry).ok()?)))
    }

    /// Every key, with its whole entry as the file has it.
    pub(crate) fn stored(self) -> impl Iterator<Item = (&'a str, &'a [u8])> {
        self.entries.items().iter().map(|entry| (entry.name(), self.file.get(entry.whole.clone()).unwrap_or_default()))
    }

    /// The value was checked on opening, so this fails only if the bytes have changed since.
    fn value(&self, entry: &Entry) -> Result<Value<'a>, GgufError> {
        Value::read(&mut Cursor::new(self.file.get(entry.at..).unwrap_or_default(), 0), entry.kind)
    }
}

impl fmt::Debug for Metadata<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}
