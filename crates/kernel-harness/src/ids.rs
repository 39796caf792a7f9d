//! Files of token ids.

use std::path::Path;

use anyhow::{Context, Result, ensure};

/// The ids in a text file, which may be UTF-8 or, with a byte order mark, UTF-16.
pub(crate) fn read(path: &Path) -> Result<Vec<u32>> {
    let bytes = std::fs::read(path)?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let mut ids = Vec::new();
    for (line, number) in text.lines().zip(1..) {
        for word in line.split_whitespace() {
            ids.push(word.parse().ok().with_context(|| {
                let word: String = word.chars().take(40).collect();
                format!("{word:?} on line {number} is no token id: give whole numbers, separated by whitespace")
            })?);
        }
    }
    ensure!(!ids.is_empty(), "the file has none");
    Ok(ids)
}
