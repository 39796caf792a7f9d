//! The name and size of each of ggml's tensor types, including those that are no weight format.

use kernel_api::Format;

#[derive(Clone, Copy)]
pub(crate) struct Type {
    pub(crate) name: &'static str,
    pub(crate) block_len: usize,
    pub(crate) block_bytes: usize,
}

impl Type {
    pub(crate) fn from_number(gguf_type: u32) -> Option<Self> {
        // From `ggml.h` and `ggml-common.h`. ggml rounds activations to the first two.
        let (name, block_len, block_bytes) = match gguf_type {
            9 => ("Q8_1", 32, 36),
            15 => ("Q8_K", 256, 292),
            24 => ("I8", 1, 1),
            25 => ("I16", 1, 2),
            26 => ("I32", 1, 4),
            27 => ("I64", 1, 8),
            28 => ("F64", 1, 8),
            _ => Format::from_gguf_type(gguf_type).map(|it| (it.name(), it.block_len(), it.block_bytes()))?,
        };
        Some(Self { name, block_len, block_bytes })
    }
}
