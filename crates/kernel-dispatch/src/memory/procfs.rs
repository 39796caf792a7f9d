//! The small text files in which Linux describes memory.

use std::path::Path;

/// A file's text, which is empty if it cannot be read. Bytes that are no UTF-8 spoil only their own line.
pub(super) fn read(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned()
}

/// The number after `name`, in lines such as `active_file 4096` or `MemAvailable:  512 kB`.
pub(super) fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        words.next().filter(|&first| first == name).and(words.next())?.parse().ok()
    })
}
