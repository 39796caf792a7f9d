//! Huge pages for weights that are smaller than one.
//!
//! Such weights lie end to end in shared arenas, in the order that they were prepared. An engine prepares them in about
//! the order that it reads them, so a prefetch past the end of one matrix also tends to find the next.

use std::ops::{Deref, DerefMut, Range};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use memmap2::{Advice, MmapMut, MmapRaw, UncheckedAdvice};

use crate::runtime::aligned::{ALIGNMENT, HUGE_PAGE};

/// Only the part that has been handed out takes memory.
const ARENA_BYTES: usize = 16 * HUGE_PAGE;

/// No page is larger on the architectures that this module is built for. Smaller weights stay on the heap.
pub(crate) const LARGEST_PAGE: usize = 64 << 10;

/// Hands out pieces of its latest arena, which lives only as long as they do.
pub(crate) struct Arenas(Mutex<(Weak<MmapRaw>, Range<usize>)>);

impl Arenas {
    pub(crate) const fn new() -> Self {
        Self(Mutex::new((Weak::new(), 0..0)))
    }

    /// Zeroed bytes that start on a cache line: at most a huge page of them.
    pub(crate) fn take(&self, bytes: usize) -> std::io::Result<Piece> {
        assert!(bytes <= HUGE_PAGE);
        let (latest, free) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let arena = match latest.upgrade().filter(|_| bytes <= free.len()) {
            Some(arena) => arena,
            None => {
                let arena = Arc::new(MmapRaw::from(MmapMut::map_anon(ARENA_BYTES + HUGE_PAGE)?));
                let start = arena.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
                // This is only advice, which a kernel without huge pages refuses.
                let _ = arena.advise_range(Advice::HugePage, start, ARENA_BYTES);
                (*latest, *free) = (Arc::downgrade(&arena), start..start + ARENA_BYTES);
                arena
            }
        };
        let range = free.start..free.start + bytes;
        free.start = range.end.next_multiple_of(ALIGNMENT);
        Ok(Piece { arena, range })
    }
}

/// The sole right to some bytes of an arena.
pub(crate) struct Piece {
    arena: Arc<MmapRaw>,
    range: Range<usize>,
}

impl Deref for Piece {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the range lies in the mapping, which `arena` keeps, and no other piece overlaps it.
        unsafe { std::slice::from_raw_parts(self.arena.as_ptr().add(self.range.start), self.range.len()) }
    }
}

impl DerefMut for Piece {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`, and `self` is borrowed mutably.
        unsafe { std::slice::from_raw_parts_mut(self.arena.as_mut_ptr().add(self.range.start), self.range.len()) }
    }
}

impl Drop for Piece {
    /// Gives back its pages, so that a neighbour that lives on does not keep them.
    fn drop(&mut self) {
        let skipped = self.as_ptr().addr().wrapping_neg() % LARGEST_PAGE;
        let len = self.len().saturating_sub(skipped) / LARGEST_PAGE * LARGEST_PAGE;
        if len > 0 {
            // SAFETY: these are whole pages within this piece, which nothing reads again.
            let _ = unsafe {
                self.arena.unchecked_advise_range(UncheckedAdvice::DontNeed, self.range.start + skipped, len)
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_start_zeroed_and_keep_their_bytes_when_neighbours_go() {
        let (arenas, len) = (Arenas::new(), |index: usize| HUGE_PAGE - 70_001 * (index % 29));
        let mut pieces: Vec<_> = (0..40).map(|index| (index, arenas.take(len(index)).unwrap())).collect();
        assert!(!Arc::ptr_eq(&pieces[0].1.arena, &pieces[39].1.arena));
        assert_eq!(pieces[1].1.as_ptr(), pieces[0].1.as_ptr_range().end);
        for (index, piece) in &mut pieces {
            assert!(piece.as_ptr().addr().is_multiple_of(ALIGNMENT) && **piece == *vec![0; len(*index)]);
            piece.fill(*index as u8 + 1);
        }
        pieces.retain(|(index, _)| index % 2 == 1);
        assert!(pieces.iter().all(|(index, piece)| **piece == *vec![*index as u8 + 1; len(*index)]));
        pieces.clear();
        assert!(arenas.0.lock().unwrap().0.upgrade().is_none());
    }
}
