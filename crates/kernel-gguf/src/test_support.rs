//! Writes small GGUF files for this workspace's tests. It checks nothing, so that it can write bad files too.

use kernel_api::Format;

pub use crate::encode::Encode;

/// A GGUF v3 file in the making.
#[derive(Clone, Debug, Default)]
pub struct Writer {
    alignment: Option<usize>,
    key_count: u64,
    keys: Vec<u8>,
    tensor_count: u64,
    tensors: Vec<u8>,
    data: Vec<u8>,
}

impl Writer {
    pub fn new() -> Self {
        Self::default()
    }

    /// A file with its own `general.alignment`.
    pub fn aligned(alignment: u32) -> Self {
        Self::padded_to(alignment).key("general.alignment", alignment)
    }

    /// A file that is padded to `alignment` and does not say so.
    pub fn padded_to(alignment: u32) -> Self {
        Self { alignment: Some(alignment as usize), ..Self::default() }
    }

    /// Marks the file as shard `index`, from 0, of a model with `count` shards and `tensors` tensors.
    pub fn shard(self, index: u16, count: u16, tensors: i32) -> Self {
        self.key("split.no", index).key("split.count", count).key("split.tensors.count", tensors)
    }

    pub fn key<T: Encode>(self, key: &str, value: T) -> Self {
        let mut bytes = Vec::new();
        value.encode(&mut bytes);
        self.raw_key(key, T::KIND, &bytes)
    }

    pub fn raw_key(mut self, key: &str, kind: u32, value: &[u8]) -> Self {
        self.key_count += 1;
        key.encode(&mut self.keys);
        kind.encode(&mut self.keys);
        self.keys.extend(value);
        self
    }

    /// Adds a tensor and its data. The shape is outermost first.
    pub fn tensor(self, name: &str, format: Format, shape: &[usize], data: &[u8]) -> Self {
        self.typed_tensor(name, format.gguf_type().expect("a built-in format"), shape, data)
    }

    pub fn typed_tensor(mut self, name: &str, gguf_type: u32, shape: &[usize], data: &[u8]) -> Self {
        let offset = self.padded(self.data.len());
        self.data.resize(offset, 0);
        self.data.extend(data);
        let shape: Vec<u64> = shape.iter().map(|&len| len as u64).collect();
        self.raw_tensor(name, gguf_type, &shape, offset as u64)
    }

    pub fn f32_tensor(self, name: &str, shape: &[usize], values: &[f32]) -> Self {
        self.tensor(name, Format::F32, shape, &values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>())
    }

    /// Describes a tensor without adding data.
    pub fn raw_tensor(mut self, name: &str, gguf_type: u32, shape: &[u64], offset: u64) -> Self {
        self.tensor_count += 1;
        name.encode(&mut self.tensors);
        (shape.len() as u32).encode(&mut self.tensors);
        shape.iter().rev().for_each(|len| len.encode(&mut self.tensors));
        gguf_type.encode(&mut self.tensors);
        offset.encode(&mut self.tensors);
        self
    }

    /// The file. It ends with the last tensor's last byte.
    pub fn finish(&self) -> Vec<u8> {
        let counts = [self.tensor_count, self.key_count].map(u64::to_le_bytes);
        let mut file = [b"GGUF\x03\0\0\0", counts.as_flattened(), &self.keys, &self.tensors].concat();
        file.resize(self.padded(file.len()), 0);
        file.extend(&self.data);
        file
    }

    fn padded(&self, len: usize) -> usize {
        len.next_multiple_of(self.alignment.unwrap_or(32))
    }
}
