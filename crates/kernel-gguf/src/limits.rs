//! What a model may hold. A file past any of these is refused with [`ErrorKind::OverLimit`](crate::ErrorKind).
//!
//! The limits bound the time and memory that a hostile header can cost, and lie well above real models.

/// Tensors in a model, over all its shards.
pub const MAX_TENSORS: u64 = 1 << 16;

/// Metadata keys in a model, over all its shards.
pub const MAX_KEYS: u64 = 1 << 16;

/// Bytes in a tensor's name.
pub const MAX_NAME_BYTES: u64 = 512;

/// Bytes in a key.
pub const MAX_KEY_BYTES: u64 = 1 << 20;

/// Bytes in all the keys of a model, over all its shards.
pub const MAX_TOTAL_KEY_BYTES: u64 = 32 << 20;

/// Bytes in a string value. Some models embed a whole `tokenizer.json` as one.
pub const MAX_STRING_BYTES: u64 = 64 << 20;

/// Elements in one array.
pub const MAX_ARRAY_LEN: u64 = 1 << 24;

/// Arrays inside one another: an array of numbers or strings is 1.
pub const MAX_NESTING: u64 = 8;

/// Dimensions of a tensor.
pub const MAX_RANK: u64 = kernel_api::MAX_RANK as u64;

/// Bytes of metadata and tensor descriptions in a model, over all its shards.
pub const MAX_HEADER_BYTES: u64 = 128 << 20;

/// Files that a model is split into.
pub const MAX_SHARDS: u64 = 8192;
