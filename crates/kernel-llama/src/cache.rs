//! The layers' caches of keys and values.

use std::hint::black_box;

use kernel_dispatch::{AlignedBytes, Format, KvCache, TensorView, available_memory};

use crate::buffer::zeroed;
use crate::config::Config;
use crate::error::Error;

/// A cache for each layer, filled with `positions` of zeros. Truncating one keeps its memory.
pub(crate) fn filled(config: &Config, format: Format, positions: usize) -> Result<Vec<KvCache>, Error> {
    let Config { layers, kv_heads, head_len, .. } = *config;
    let usable: Vec<_> =
        KvCache::FORMATS.iter().copied().filter(|format| format.row_bytes(head_len).is_some()).collect();
    let Some(row_bytes) = format.row_bytes(head_len).filter(|_| usable.contains(&format)) else {
        return Err(Error::CacheFormat { format, head_len, usable });
    };
    // The system grants page after page until it has to end the process, but refuses one request that is too large.
    let bytes = [2, layers, positions, kv_heads].into_iter().fold(row_bytes, usize::saturating_mul);
    black_box(AlignedBytes::zeroed(bytes).map_err(|_| Error::OutOfMemory { bytes })?);
    // In a container, Linux grants even that.
    if cfg!(target_os = "linux") && available_memory().is_some_and(|available| bytes as u64 > available) {
        return Err(Error::OutOfMemory { bytes });
    }

    // tag::caches[]
    let row = zeroed::<f32>(&[head_len])?;
    let zeros = TensorView::from_slice_strided(&row, &[positions, kv_heads, head_len], &[0, 0, 1])?;
    let cache = |_| {
        let mut cache = KvCache::new(format, format, kv_heads, head_len, head_len)?;
        cache.append(zeros, zeros)?;
        Ok(cache)
    };
    (0..layers).map(cache).collect()
    // end::caches[]
}
