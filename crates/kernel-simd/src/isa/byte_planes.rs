//! The form of a code book that byte permutes read.

/// Every book has room for the longest. A shorter one's unused part is never touched.
pub(super) const ENTRIES: usize = 2048;

/// A book as two bytes for each entry. Plane `p` holds bytes `2p` and `2p + 1` of an entry's word, the second shifted
/// left into the bits that the first leaves free.
#[repr(C, align(64))]
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "only x86 permutes so many bytes"))]
pub(crate) struct BytePlanes {
    pub(super) planes: [[u8; ENTRIES]; 2],
    pub(super) len: usize,
    /// 2 if an entry has eight values, and 4 if it has four.
    pub(super) shift: u8,
}
