//! Giving back the pages of a model's file, so that its weights are resident once.

use std::marker::PhantomData;
use std::ops::Range;

/// A read-only, shared mapping of a file, whose pages read the same after they are dropped. Heap would read as zeros.
pub(super) struct FileMapping<'a> {
    addresses: Range<usize>,
    held: PhantomData<&'a [u8]>,
}

impl<'a> FileMapping<'a> {
    /// `None` if the bytes start in any other kind of memory, or if the system does not say.
    pub(super) fn holding(bytes: &'a [u8]) -> Option<Self> {
        let maps = std::fs::read("/proc/self/maps").ok()?;
        let addresses = find(&String::from_utf8_lossy(&maps), bytes.as_ptr().addr())?;
        Some(Self { addresses, held: PhantomData })
    }

    /// The pages stay in the system's cache, which `MADV_PAGEOUT` would empty. Locked pages stay resident.
    pub(super) fn release(&self) {
        let Range { start, end } = self.addresses;
        #[cfg(target_os = "linux")]
        // SAFETY: the borrowed bytes keep the mapping in place, and its contents come back from the file.
        unsafe {
            libc::madvise(std::ptr::without_provenance_mut(start), end - start, libc::MADV_DONTNEED);
        }
        #[cfg(not(target_os = "linux"))]
        let _ = (start, end);
    }
}

/// Each line of `maps` starts with `first-end permissions`.
fn find(maps: &str, address: usize) -> Option<Range<usize>> {
    maps.lines().find_map(|line| {
        let (first, rest) = line.split_once('-')?;
        let (end, rest) = rest.split_once(' ')?;
        let addresses = usize::from_str_radix(first, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        (addresses.contains(&address) && rest.starts_with("r--s ")).then_some(addresses)
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_shared_read_only_mapping_is_released() {
        let maps = "1000-3000 rw-p 00000000 00:00 0 [heap]\n\
                    3000-5000 r--p 00000000 08:01 71 /lib/private.so\n\
                    5000-a000 r--s 00000000 08:01 72 /models/a-b c.gguf\n";
        let found = [0x1000, 0x4fff, 0x5000, 0xa000].map(|address| super::find(maps, address));
        assert_eq!(found, [None, None, Some(0x5000..0xa000), None]);
    }
}
