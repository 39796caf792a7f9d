//! Code book entries by the byte permutes of AVX-512 VBMI, which look up 64 indices in 128 entries at once.
//!
//! A *quad* is four indices in each lane. A *page* is 128 entries of one plane of the book.

use std::arch::x86_64::*;
use std::mem::MaybeUninit;

use crate::isa::byte_planes::BytePlanes;
use crate::isa::memory::cast;
use crate::isa::token::{Token, intrinsics, token};
use crate::isa::unroll::unroll;

type V = __m512i;

const PAGE: usize = 128;
/// Every page costs the same, and with more than this a gather is faster.
const MOST_PAGES: usize = 8;
/// As many as leave three vectors each in registers, beside the two planes of a page.
const QUADS: usize = 8;

token!(Vbmi: "avx512f", "avx512bw", "avx512vbmi");

/// For [`Vbmi::pick`]: in each lane, the same four of the bytes of two vectors' lanes. The second's count from 64.
const fn in_each_lane(from: [u8; 4]) -> V {
    let (mut bytes, mut at) = ([0u8; 64], 0);
    while at < 64 {
        bytes[at] = (at / 4 * 4) as u8 + from[at % 4];
        at += 1;
    }
    cast(bytes)
}

/// As [`Lanes::permute_entries`](crate::isa::lanes::Lanes::permute_entries).
#[inline(never)]
pub(super) fn permute_entries(book: &BytePlanes, pairs: &[V], out: &mut [MaybeUninit<V>]) -> usize {
    let Some(vbmi) = Vbmi::detect().filter(|_| book.len <= MOST_PAGES * PAGE) else { return 0 };
    vbmi.enter(
        #[inline(always)]
        move || {
            let (pairs, short) = (pairs.as_chunks().0, book.shift == 4);
            let words = if short { 2 * QUADS } else { 4 * QUADS };
            let mut found = 0;
            for (pairs, out) in pairs.iter().zip(out.chunks_exact_mut(words)) {
                let bytes = vbmi.look_up(book, pairs);
                if short {
                    vbmi.spread_fours(bytes, out)
                } else {
                    vbmi.spread_eights(bytes, out)
                }
                found += words;
            }
            found
        },
    )
}

impl Vbmi {
    intrinsics! {
        fn pick(self, a: V, b: V, from: V) -> V { _mm512_permutex2var_epi8(a, from, b) }

        // Each byte starts as its index, and is replaced by its entry when its page comes up.
        fn look_up(self, book: &BytePlanes, pairs: &[V; 2 * QUADS]) -> [[V; 2]; QUADS] {
            let (mut bytes, mut pages) = ([[pairs[0]; 2]; QUADS], [pairs[0]; QUADS]);
            unroll!(quad < QUADS, {
                let (a, b, low) = (pairs[2 * quad], pairs[2 * quad + 1], const { in_each_lane([0, 2, 64, 66]) });
                bytes[quad] = [self.pick(a, b, low); 2];
                pages[quad] = self.pick(_mm512_add_epi16(a, a), _mm512_add_epi16(b, b), const { in_each_lane([1, 3, 65, 67]) });
            });
            let [first, second] = book.planes.each_ref().map(|plane| plane[..book.len].as_chunks::<PAGE>().0);
            for (page, (&first, &second)) in first.iter().zip(second).enumerate() {
                let (page, tables) = (_mm512_set1_epi8(page as i8), cast::<_, [[V; 2]; 2]>([first, second]));
                unroll!(quad < QUADS, {
                    let here = _mm512_cmpeq_epi8_mask(pages[quad], page);
                    unroll!(plane < 2, {
                        let ([low, high], bytes) = (tables[plane], &mut bytes[quad][plane]);
                        *bytes = _mm512_mask2_permutex2var_epi8(low, *bytes, here, high);
                    });
                });
            }
            bytes
        }

        // The two bytes of a lane's entries `2 · pair` and `2 · pair + 1`, one entry in each half.
        fn entries(self, planes: [V; 2], pair: usize) -> V {
            self.pick(planes[0], planes[1], const { [in_each_lane([0, 64, 1, 65]), in_each_lane([2, 66, 3, 67])] }[pair])
        }

        // In each lane, the bytes that start at these four of its bits.
        fn bytes_at(self, starts: [u8; 4], lanes: V) -> V {
            let starts = i64::from(u32::from_le_bytes(starts));
            _mm512_multishift_epi64_epi8(_mm512_set1_epi64(starts | (starts + 0x2020_2020) << 32), lanes)
        }

        // A word for each entry of eight values.
        fn spread_eights(self, bytes: [[V; 2]; QUADS], out: &mut [MaybeUninit<V>]) -> () {
            let out = &mut out[..4 * QUADS];
            unroll!(quad < QUADS, {
                unroll!(entry < 4, {
                    let starts = [[0, 2, 8, 10], [16, 18, 24, 26]][entry % 2];
                    let word = self.bytes_at(starts, self.entries(bytes[quad], entry / 2));
                    out[4 * quad + entry].write(_mm512_and_si512(word, _mm512_set1_epi8(0x33)));
                });
            });
        }

        // A word for each two entries of four values.
        fn spread_fours(self, bytes: [[V; 2]; QUADS], out: &mut [MaybeUninit<V>]) -> () {
            const SECOND_IF_FIRST_ELSE_THIRD: i32 = 0xca;
            let out = &mut out[..2 * QUADS];
            unroll!(quad < QUADS, {
                unroll!(pair < 2, {
                    let entries = self.entries(bytes[quad], pair);
                    let (low, high) = (self.bytes_at([0, 4, 8, 12], entries), self.bytes_at([12, 16, 20, 24], entries));
                    let word = _mm512_ternarylogic_epi32::<SECOND_IF_FIRST_ELSE_THIRD>(_mm512_set1_epi8(0x0f), low, high);
                    out[2 * quad + pair].write(word);
                });
            });
        }
    }
}
