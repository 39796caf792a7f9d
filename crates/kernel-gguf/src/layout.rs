//! Where the tensors of one file lie, and the checks that those are the bytes that its writer meant.

use crate::error::{GgufError, malformed};
use crate::metadata::Metadata;
use crate::tensor::TensorInfo;

pub(crate) const DEFAULT_ALIGNMENT: u64 = 32;
pub(crate) const ALIGNMENT_KEY: &str = "general.alignment";

pub(crate) fn stated_alignment(metadata: Metadata<'_>) -> Result<Option<u64>, GgufError> {
    metadata.optional(ALIGNMENT_KEY)?.map(check_alignment).transpose()
}

/// The specification asks for a multiple of 8, and ggml for a power of two. Either will do.
fn check_alignment(alignment: u32) -> Result<u64, GgufError> {
    if alignment.is_power_of_two() || (alignment > 0 && alignment.is_multiple_of(8)) {
        return Ok(alignment.into());
    }
    Err(malformed(format!("{ALIGNMENT_KEY} is {alignment}, not a power of two or a positive multiple of 8")))
}

/// One file's tensors, while their offsets still count from the start of its data.
pub(crate) struct Layout<'a> {
    pub(crate) tensors: &'a mut [TensorInfo],
    pub(crate) header_len: u64,
    pub(crate) file_len: u64,
}

impl Layout<'_> {
    /// The alignment of a shard that states none, in a model whose first shard has the alignment `first`.
    ///
    /// Python's `gguf` pads such a shard as it does the first, and llama.cpp pads it to the default. The offsets and
    /// the file's length tell which it was.
    pub(crate) fn infer_alignment(&self, first: u64) -> Result<u64, GgufError> {
        let (small, large) = (first.min(DEFAULT_ALIGNMENT), first.max(DEFAULT_ALIGNMENT));
        let with_data = self.tensors.iter().filter(|tensor| tensor.byte_len() != Some(0));
        let Some(last) = with_data.max_by_key(|tensor| tensor.end()) else { return Ok(small) };
        if self.tensors.iter().any(|tensor| !tensor.offset.is_multiple_of(large)) {
            return Ok(small);
        }
        // If the data starts at one place either way, or past the file's end, there is nothing to get wrong.
        let data_len = |alignment| self.file_len.saturating_sub(self.header_len.next_multiple_of(alignment));
        if data_len(small) == data_len(large) || data_len(small).max(data_len(large)) < last.end() {
            return Ok(large);
        }
        let fits = |alignment| {
            let ends = [last.end(), last.end().next_multiple_of(alignment)];
            last.byte_len().is_some() && ends.contains(&data_len(alignment))
        };
        match (fits(small), fits(large)) {
            (true, false) => Ok(small),
            (false, true) => Ok(large),
            _ => Err(malformed(format!(
                "only the first shard has general.alignment, and this one's length of {} bytes does not tell whether \
                 it is aligned to {small} or {large}; download it again, or split the model anew",
                self.file_len
            ))),
        }
    }

    /// Makes the offsets absolute, and checks that each tensor has its own bytes inside the file.
    pub(crate) fn place(self, alignment: u64) -> Result<(), GgufError> {
        let data_start = self.header_len.next_multiple_of(alignment);
        self.tensors.iter_mut().try_for_each(|tensor| tensor.place(data_start, alignment, self.file_len))?;
        let mut in_order: Vec<&TensorInfo> = self.tensors.iter().collect();
        in_order.sort_by_key(|tensor| (tensor.offset, tensor.end()));
        in_order.windows(2).try_for_each(|pair| check_room(pair[0], pair[1], alignment))
    }
}

/// Forks of ggml reuse type numbers for blocks of other sizes. The only sign is that a tensor's room does not suit it.
fn check_room(tensor: &TensorInfo, next: &TensorInfo, alignment: u64) -> Result<(), GgufError> {
    let (Some(kind), Some(len)) = (tensor.type_name(), tensor.byte_len()) else { return Ok(()) };
    let (len, room) = (len as u64, next.offset - tensor.offset);
    // A dense type has one size everywhere, so room to spare after it is harmless.
    let has_blocks = len > 0 && tensor.format().is_some_and(|format| !format.is_dense());
    let fault = match room {
        _ if room < len => "overlaps",
        _ if has_blocks && room > len.next_multiple_of(alignment) => "stops short of",
        _ => return Ok(()),
    };
    Err(malformed(format!(
        "tensor {:?} {fault} {:?}: as {kind} it has {len} bytes, but the file gives it {room}; if a fork of ggml \
         wrote the file, its type {} is another format",
        tensor.name(),
        next.name(),
        tensor.gguf_type()
    )))
}
