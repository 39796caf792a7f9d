//! From file order to the order that decoders read, with one row of weights in each lane.
//!
//! A *panel* is two *halves* of `LANES` rows. Its blocks follow each other, and each is laid out as
//!
//! ```text
//! the first half's words, a vector each | the second half's | the first half's planes | the second half's
//! ```
//!
//! so it takes exactly the bytes that it took in the file. Preparing weights stores this order. Otherwise it is made
//! a chunk at a time, in L1. A last panel that is not full repeats its last row.

use crate::ahead::Prefetcher;
use crate::decode::{Decoder, Plane};
use crate::lanes::{Lanes, write};
use crate::rows::{Half, Rows};

/// Hands `put` each word of one block of each row, with its number.
#[inline(always)]
pub(crate) fn transpose_block<L: Lanes, F: Decoder>(l: L, block: &Half<'_>, mut put: impl FnMut(usize, L::V)) {
    let start = if let Plane::Front(bytes) = F::PLANE { bytes } else { 0 };
    // One odd word behind a scale is read together with that scale.
    let odd = usize::from(start == 2 && F::WORDS % 4 == 1);
    if odd == 1 {
        let [first, second, ..] = block.four_words(l, 0);
        put(0, l.or(l.shr(first, 16), l.shl(second, 16)));
    }
    for four in 0..F::WORDS / 4 {
        let vectors = block.four_words(l, start + 4 * odd + 16 * four);
        for word in 0..4 {
            put(odd + 4 * four + word, vectors[word]);
        }
    }
    // The last words are read together with some before them, to stay inside the block.
    let last = block.four_words(l, start + 4 * (F::WORDS - 4));
    for word in odd + F::WORDS / 4 * 4..F::WORDS {
        put(word, last[word + 4 - F::WORDS]);
    }
}

pub(crate) fn interleave<L: Lanes, F: Decoder>(rows: Rows<'_>, out: &mut [u8], ahead: &mut Prefetcher) {
    let l = L::detected();
    l.enter(
        #[inline(always)]
        move || {
            let (vector, plane) = (size_of::<L::V>(), F::PLANE.bytes());
            let plane_at = if matches!(F::PLANE, Plane::Front(_)) { 0 } else { 4 * F::WORDS };
            for half in 0..2 {
                let sources = rows.half::<L>(half);
                let blocks = out.chunks_exact_mut(2 * L::LANES * F::BLOCK_BYTES).take(rows.len / F::BLOCK_BYTES);
                for (index, out) in blocks.enumerate() {
                    ahead.advance(F::RUNS);
                    let block = sources.part(index * F::BLOCK_BYTES, F::BLOCK_BYTES);
                    let (words, planes) = out.split_at_mut(2 * F::WORDS * vector);
                    let words = &mut words[half * F::WORDS * vector..][..F::WORDS * vector];
                    transpose_block::<L, F>(
                        l,
                        &block,
                        #[inline(always)]
                        |index, word| write(&mut words[index * vector..], word),
                    );
                    for lane in 0..L::LANES {
                        let out = &mut planes[(half * L::LANES + lane) * plane..][..plane];
                        out.copy_from_slice(&block.row(lane)[plane_at..][..plane]);
                    }
                }
            }
        },
    );
}
