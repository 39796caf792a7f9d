//! A key-value cache that owns its memory.

use std::fmt;

use kernel_formats::Format;

use crate::error::Error;
use crate::ops::attention::rows::{Pages, Rows, shape_error};
use crate::tensor::view::TensorView;

/// One layer's keys and values, for [`Attention::cached`](crate::Attention::cached). It grows by adding pages of 256
/// positions, and never moves what it holds. A clone has pages of its own.
///
/// ```
/// use kernel_api::{Format, KvCache, TensorView};
///
/// // Two key heads, with keys of 64 values in Q8_0 and values of 32 in F16.
/// let mut cache = KvCache::new(Format::Q8_0, Format::F16, 2, 64, 32)?;
/// let (keys, values) = ([0.5f32; 3 * 2 * 64], [1.5f32; 3 * 2 * 32]);
/// cache.append(TensorView::from_slice(&keys, &[3, 2, 64])?, TensorView::from_slice(&values, &[3, 2, 32])?)?;
/// assert_eq!(cache.len(), 3);
/// cache.truncate(1);
/// assert_eq!(cache.len(), 1);
/// # Ok::<(), kernel_api::Error>(())
/// ```
#[derive(Clone)]
pub struct KvCache {
    pub(crate) keys: Pages,
    pub(crate) values: Pages,
}

impl KvCache {
    /// The formats that a cache can hold, and that the built-in attention kernels read.
    pub const FORMATS: &'static [Format] = &[
        Format::F32,
        Format::F16,
        Format::BF16,
        Format::Q8_0,
        Format::Q4_0,
        Format::Q4_1,
        Format::Q5_0,
        Format::Q5_1,
        Format::IQ4_NL,
    ];

    /// An empty cache, whose keys have `length` values for each key head and whose values have `value_length`.
    ///
    /// # Errors
    ///
    /// If a format has no encoder, a length is not whole blocks of its format, or the size of a page overflows.
    pub fn new(
        key_format: Format,
        value_format: Format,
        key_heads: usize,
        length: usize,
        value_length: usize,
    ) -> Result<Self, Error> {
        let keys = Pages::new(key_format, key_heads, length)?;
        Ok(Self { keys, values: Pages::new(value_format, key_heads, value_length)? })
    }

    /// The number of positions.
    pub fn len(&self) -> usize {
        self.keys.shape[0]
    }

    /// Whether there are no positions.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Encodes keys `[tokens, key heads, length]` and values `[tokens, key heads, value length]` as the next positions.
    /// Given aligned rows of f32, it allocates only to add a page. In a quantised format, a block with a value that is
    /// not finite reads back as NaN.
    ///
    /// # Errors
    ///
    /// If a shape does not suit the cache, or memory runs out. The cache then holds what it held before.
    pub fn append<'k, 'v>(
        &mut self,
        keys: impl Into<TensorView<'k>>,
        values: impl Into<TensorView<'v>>,
    ) -> Result<(), Error> {
        let (keys, values) = (keys.into(), values.into());
        let tokens = keys.shape()[0];
        for (operand, rows, pages) in [("new keys", &keys, &self.keys), ("new values", &values, &self.values)] {
            let [_, key_heads, length] = pages.shape;
            if rows.shape() != [tokens, key_heads, length] {
                let expected = format!("[tokens, key heads, length] = [{tokens}, {key_heads}, {length}]");
                return Err(shape_error(operand, rows.shape(), expected));
            }
        }
        self.keys.write_after_end(&keys)?;
        self.values.write_after_end(&values)?;
        self.set_len(self.len() + tokens);
        Ok(())
    }

    /// Keeps the first `len` positions, or all if there are fewer. The pages stay, for later appends.
    pub fn truncate(&mut self, len: usize) {
        self.set_len(self.len().min(len));
    }

    fn set_len(&mut self, len: usize) {
        (self.keys.shape[0], self.values.shape[0]) = (len, len);
    }
}

impl fmt::Debug for KvCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (keys, values) = (Rows::Paged(&self.keys), Rows::Paged(&self.values));
        f.debug_struct("KvCache").field("keys", &keys).field("values", &values).finish()
    }
}
