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

use crate::decode::{Decoder, Plane};
use crate::lanes::{Lanes, MAX_LANES, read, write};

/// The same stretch of some rows in file order.
#[derive(Clone, Copy)]
pub(crate) struct Rows<'a> {
    /// From the first row's stretch on.
    pub(crate) bytes: &'a [u8],
    pub(crate) stride: usize,
    /// At least one.
    pub(crate) count: usize,
    /// Bytes in the stretch.
    pub(crate) len: usize,
}

impl<'a> Rows<'a> {
    /// The rows of one half of a panel.
    #[inline(always)]
    pub(crate) fn half<L: Lanes>(&self, half: usize) -> [&'a [u8]; MAX_LANES] {
        let mut rows = [&self.bytes[..self.len]; MAX_LANES];
        for (lane, row) in rows[..L::LANES].iter_mut().enumerate() {
            *row = &self.bytes[(half * L::LANES + lane).min(self.count - 1) * self.stride..][..self.len];
        }
        rows
    }
}

/// Four words of each row, from byte `at` on.
#[inline(always)]
pub(crate) fn four_words<L: Lanes>(l: L, rows: &[&[u8]; MAX_LANES], at: usize) -> [L::V; 4] {
    l.transpose(
        #[inline(always)]
        |lane| read(&rows[lane][at..]),
    )
}

pub(crate) fn interleave<L: Lanes, F: Decoder>(rows: Rows<'_>, out: &mut [u8]) {
    let l = L::detected();
    l.enter(
        #[inline(always)]
        move || {
            let (vector, plane) = (size_of::<L::V>(), F::PLANE.bytes());
            let (words_at, plane_at) = if matches!(F::PLANE, Plane::Front(_)) { (plane, 0) } else { (0, 4 * F::WORDS) };
            for half in 0..2 {
                let sources = rows.half::<L>(half);
                let blocks = out.chunks_exact_mut(2 * L::LANES * F::BLOCK_BYTES).take(rows.len / F::BLOCK_BYTES);
                for (index, out) in blocks.enumerate() {
                    let mut block = sources;
                    for row in &mut block[..L::LANES] {
                        *row = &row[index * F::BLOCK_BYTES..][..F::BLOCK_BYTES];
                    }
                    let (words, planes) = out.split_at_mut(2 * F::WORDS * vector);
                    let words = &mut words[half * F::WORDS * vector..][..F::WORDS * vector];
                    for four in 0..F::WORDS / 4 {
                        write(&mut words[4 * four * vector..], four_words(l, &block, words_at + 16 * four));
                    }
                    // The last words are read together with some before them, to stay inside the block.
                    let last = four_words(l, &block, words_at + 4 * (F::WORDS - 4));
                    for word in F::WORDS / 4 * 4..F::WORDS {
                        write(&mut words[word * vector..], last[word + 4 - F::WORDS]);
                    }
                    for lane in 0..L::LANES {
                        planes[(half * L::LANES + lane) * plane..][..plane]
                            .copy_from_slice(&block[lane][plane_at..][..plane]);
                    }
                }
            }
        },
    );
}
