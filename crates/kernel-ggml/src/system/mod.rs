//! What differs between operating systems: finding loaded libraries, and handling the pages of a mapped file.

mod library;
mod os;

pub(crate) use library::Library;
pub(crate) use os::*;

/// The file of this library, under the name by which it was loaded.
pub(crate) fn own_file() -> Option<std::path::PathBuf> {
    file_holding(own_file as *const () as usize)
}

/// Calls `function` when the program ends normally. This library must stay loaded until then.
pub(crate) fn at_exit(function: extern "C" fn()) {
    // SAFETY: it only stores the pointer.
    unsafe { libc::atexit(function) };
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::ops::Range;

    use memmap2::{Mmap, MmapMut, MmapOptions};

    use super::*;

    fn addresses(bytes: &[u8]) -> Range<usize> {
        crate::prefetch::addresses_of(bytes)
    }

    fn file() -> tempfile::TempPath {
        let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        std::fs::write(&path, vec![7; 1 << 18]).unwrap();
        path
    }

    #[test]
    fn a_mapping_that_cannot_be_written_reads_the_same_after_its_release() {
        let path = file();
        // SAFETY: the file is this test's own.
        let mapping = unsafe { Mmap::map(&File::open(&path).unwrap()) }.unwrap();
        set_apart(addresses(&mapping[70_000..200_000]));
        assert!(is_read_only_file(addresses(&mapping)));
        // SAFETY: checked above.
        unsafe { release(addresses(&mapping)) };
        assert!(mapping.iter().all(|&byte| byte == 7));
    }

    #[test]
    fn memory_that_can_be_written_or_has_no_file_is_not_a_read_only_file() {
        let path = file();
        let writable = File::options().read(true).write(true).open(&path).unwrap();
        // SAFETY: the file is this test's own.
        let (shared, private) = unsafe { (MmapMut::map_mut(&writable), MmapOptions::new().map_copy(&writable)) };
        let mappings = [shared, private, MmapMut::map_anon(1 << 18)].map(Result::unwrap);
        assert!(!mappings.iter().any(|mapping| is_read_only_file(addresses(mapping))));
        let protected = mappings.map(|mapping| mapping.make_read_only().unwrap());
        assert!(!protected.iter().any(|mapping| is_read_only_file(addresses(mapping))));
        assert!(!is_read_only_file(addresses(&vec![0; 1 << 18])));
    }

    #[test]
    #[cfg(unix)]
    fn locked_pages_are_known_as_such() {
        let mapping = MmapMut::map_anon(1 << 16).unwrap();
        assert!(!is_locked(addresses(&mapping)));
        assert!(lock(addresses(&mapping)) && is_locked(addresses(&mapping)));
        unlock(addresses(&mapping));
        assert!(!is_locked(addresses(&mapping)));
    }
}
