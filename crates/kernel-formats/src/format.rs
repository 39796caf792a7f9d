//! The handle that names a format, and the description behind it.

use std::fmt;
use std::hash::{Hash, Hasher};

use crate::block::{Layout, MAX_BLOCK_LEN};

type Decode = fn(&[u8], &mut [f32]);
type Encode = fn(&[f32], &mut [u8]);

/// Set in the id of every format from another crate, so that none can equal a built-in one.
const FOREIGN: u64 = 1 << 63;

#[derive(Debug)]
pub(crate) enum Decoder {
    /// Converts any number of values.
    Dense(Decode),
    Integer(Layout),
    /// Decodes one block.
    Foreign(Decode),
}

/// The description of a format. Make one to use a format that this crate does not have.
///
/// ```
/// use kernel_formats::{Format, FormatSpec};
///
/// fn decode_signs(block: &[u8], out: &mut [f32]) {
///     for (bit, value) in out.iter_mut().enumerate() {
///         *value = if block[0] >> bit & 1 == 1 { 1.0 } else { -1.0 };
///     }
/// }
/// const SIGNS: Format = Format::new(&FormatSpec::new("SIGNS", 8, 1, decode_signs));
///
/// let mut values = [0.0; 8];
/// SIGNS.decode(&[0b10], &mut values)?;
/// assert_eq!(values[..3], [-1.0, 1.0, -1.0]);
/// # Ok::<(), kernel_formats::FormatError>(())
/// ```
#[derive(Debug)]
pub struct FormatSpec {
    /// The GGUF type number, or a hash with [`FOREIGN`] set.
    id: u64,
    name: &'static str,
    block_len: usize,
    block_bytes: usize,
    pub(crate) decoder: Decoder,
    pub(crate) encoder: Option<Encode>,
}

impl FormatSpec {
    /// Describes a format that stores `block_len` values in `block_bytes` bytes.
    ///
    /// `decode` is given exactly one block and must write all of its values. The name and the two sizes are the
    /// format's identity, so choose a name that no other crate will.
    ///
    /// # Panics
    ///
    /// If a size is zero, `block_len` exceeds [`MAX_BLOCK_LEN`], or a built-in format has that name. In a `const` or
    /// `static`, this is a compile error.
    pub const fn new(name: &'static str, block_len: usize, block_bytes: usize, decode: fn(&[u8], &mut [f32])) -> Self {
        assert!(block_len > 0 && block_bytes > 0, "a block needs at least one value and one byte");
        assert!(block_len <= MAX_BLOCK_LEN, "a block holds at most 256 values");
        assert!(Format::from_name(name).is_none(), "a built-in format has this name");
        let hash = fnv1a(0xcbf2_9ce4_8422_2325, name.as_bytes());
        let hash = fnv1a(hash, &(block_len as u64).to_le_bytes());
        let hash = fnv1a(hash, &(block_bytes as u64).to_le_bytes());
        Self { id: hash | FOREIGN, name, block_len, block_bytes, decoder: Decoder::Foreign(decode), encoder: None }
    }

    pub(crate) const fn dense(name: &'static str, gguf_type: u32, value_bytes: usize, decode: Decode) -> Self {
        let decoder = Decoder::Dense(decode);
        Self { id: gguf_type as u64, name, block_len: 1, block_bytes: value_bytes, decoder, encoder: None }
    }

    pub(crate) const fn quantized(
        name: &'static str,
        gguf_type: u32,
        block_len: usize,
        block_bytes: usize,
        layout: Layout,
    ) -> Self {
        Self { id: gguf_type as u64, name, block_len, block_bytes, decoder: Decoder::Integer(layout), encoder: None }
    }

    pub(crate) const fn encoded_by(self, encode: Encode) -> Self {
        Self { encoder: Some(encode), ..self }
    }
}

const fn fnv1a(mut hash: u64, mut bytes: &[u8]) -> u64 {
    while let [byte, rest @ ..] = bytes {
        hash = (hash ^ *byte as u64).wrapping_mul(0x0100_0000_01b3);
        bytes = rest;
    }
    hash
}

/// How values are stored: a name, a block size and a decoder. Copying, comparing and hashing one cost next to nothing.
#[derive(Clone, Copy)]
pub struct Format(pub(crate) &'static FormatSpec);

impl Format {
    /// The format that `spec` describes.
    pub const fn new(spec: &'static FormatSpec) -> Self {
        Self(spec)
    }

    /// The built-in format that GGUF files give this type number.
    pub fn from_gguf_type(number: u32) -> Option<Self> {
        Self::ALL.iter().copied().find(|format| format.gguf_type() == Some(number))
    }

    /// The built-in format with this name, in either case.
    pub const fn from_name(name: &str) -> Option<Self> {
        let mut formats = Self::ALL;
        while let [format, rest @ ..] = formats {
            if format.name().eq_ignore_ascii_case(name) {
                return Some(*format);
            }
            formats = rest;
        }
        None
    }

    /// The name, such as `Q4_K`.
    pub const fn name(self) -> &'static str {
        self.0.name
    }

    /// `self == other`, for a `const` context.
    #[inline]
    pub const fn is(self, other: Self) -> bool {
        self.0.id == other.0.id
    }

    /// The values in one block: 1 for a dense format.
    pub const fn block_len(self) -> usize {
        self.0.block_len
    }

    /// The bytes in one block.
    pub const fn block_bytes(self) -> usize {
        self.0.block_bytes
    }

    /// Whether each value is a float of its own: F32, F16, BF16 or F8_E4M3.
    pub const fn is_dense(self) -> bool {
        matches!(self.0.decoder, Decoder::Dense(_))
    }

    /// The type number in GGUF files. A format from another crate has none.
    pub const fn gguf_type(self) -> Option<u32> {
        if self.0.id & FOREIGN == 0 { Some(self.0.id as u32) } else { None }
    }

    /// The bytes that `values` values take, if they are whole blocks and the size does not overflow.
    #[inline]
    pub const fn row_bytes(self, values: usize) -> Option<usize> {
        if !values.is_multiple_of(self.block_len()) {
            return None;
        }
        (values / self.block_len()).checked_mul(self.block_bytes())
    }

    /// The storage that one value takes, its share of the scales included.
    pub fn bits_per_weight(self) -> f64 {
        8.0 * self.block_bytes() as f64 / self.block_len() as f64
    }
}

impl PartialEq for Format {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.is(*other)
    }
}

impl Eq for Format {}

impl Hash for Format {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.id);
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Debug for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
