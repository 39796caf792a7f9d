//! A few rows of activations by F8_E4M3 weights, which become F16 in L1 a little before they are multiplied.
//!
//! ```text
//! for each turn
//!   convert the codes of a later turn to F16, and store them     a byte at a time, a whole vector at once
//!   multiply the F16 of this turn                                as any F16 weights
//! ```
//!
//! The way through L1 is the faster one on Zen 3, which converts F16 from memory twice as fast as from a register. The
//! delay keeps each load clear of the store before it.

use bytemuck::{bytes_of, cast_slice_mut};

use super::burst_prefetcher::BurstPrefetcher;
use super::file_order::{LINE_WORDS, lookahead};
use super::microkernel::{MultiplyAdd, Operands, Turn, add_turn};
use crate::blocking::prefetch::prefetch;
use crate::blocking::sums::Sums;
use crate::cpu::fetch::{LINES_NEAR, PANEL_DISTANCE};
use crate::isa::lanes::Lanes;
use crate::isa::memory::CACHE_LINE;
use crate::isa::rows::StoredRows;
use crate::isa::unroll::unroll;
use crate::weights::element::{Element, F8, F16};

/// One turn of a panel as F16: a vector for each strip, for its first two depths and then for its last two.
type HalfTurn<V, const STRIPS: usize> = [[V; STRIPS]; 2];

/// Turns between a conversion and its use.
const DELAY: usize = 4;

/// Converts the turn that `codes` starts with, which has a vector for each strip.
#[inline(always)]
fn convert<L: Lanes, const STRIPS: usize>(l: L, codes: &[u8], out: &mut HalfTurn<L::V, STRIPS>) {
    unroll!(
        strip < STRIPS,
        [out[0][strip], out[1][strip]] = F8::to_f16(l, l.load(&codes[strip * size_of::<L::V>()..]))
    );
}

/// A [`Widen`](super::pack::Widen) to F16, for the rows that F16's own microkernels serve.
pub(super) fn widen<'a, L: Lanes, const STRIPS: usize>(codes: &[u8], turns: usize, out: &'a mut [u8]) -> &'a [u8] {
    let l = L::detected();
    l.enter(
        #[inline(always)]
        || {
            let halves = &mut cast_slice_mut::<u8, HalfTurn<L::V, STRIPS>>(out)[..turns];
            for (out, codes) in halves.iter_mut().zip(codes.chunks_exact(size_of::<[L::V; STRIPS]>())) {
                convert(l, codes, out);
            }
        },
    );
    out
}

/// A [`Microkernel`](super::microkernel::Microkernel) for two prepared panels, which it always reads as streams.
pub(super) fn two_panels<L: Lanes, const ROWS: usize, const STRIPS: usize>(
    operands: &Operands<'_>,
    mut sums: Sums<'_>,
    _: &mut BurstPrefetcher,
) -> bool {
    let l = L::detected();
    l.enter(
        #[inline(always)]
        move || {
            let (x, turn_bytes) = (operands.x.as_chunks::<ROWS>().0, size_of::<[L::V; STRIPS]>());
            let (mut acc, mut ring) = ([[[l.zero(); STRIPS]; ROWS]; 2], [[[[l.zero(); STRIPS]; 2]; 2]; 2 * DELAY]);
            unroll!(panel < 2, acc[panel] = sums.from(panel * STRIPS * L::LANES).load(operands.first));
            let [first, second] = operands.panels;
            let mut later = first.chunks_exact(turn_bytes).zip(second.chunks_exact(turn_bytes));
            for (out, (first, second)) in ring[..DELAY].iter_mut().zip(&mut later) {
                unroll!(panel < 2, convert(l, [first, second][panel], &mut out[panel]));
            }
            for (turn, x) in x.iter().enumerate() {
                if let Some((first, second)) = later.next() {
                    unroll!(panel < 2, {
                        let codes = [first, second][panel];
                        if operands.streams {
                            prefetch(codes.as_ptr().wrapping_add(PANEL_DISTANCE), turn_bytes);
                        }
                        convert(l, codes, &mut ring[(turn + DELAY) % (2 * DELAY)][panel]);
                    });
                }
                unroll!(panel < 2, {
                    let halves = bytes_of(&ring[turn % (2 * DELAY)][panel]);
                    add_turn::<MultiplyAdd<L, F16>, ROWS, STRIPS>(l, &mut acc[panel], &mut l.zero(), halves, x);
                });
            }
            unroll!(panel < 2, sums.from(panel * STRIPS * L::LANES).store(operands.first, acc[panel]));
            true
        },
    )
}

/// A [`FileOrderRoutine`](super::file_order::FileOrderRoutine) for two strips. It transposes and converts each cache
/// line of the rows while it multiplies the line before.
pub(super) fn in_file_order<L: Lanes, const ROWS: usize>(
    rows: StoredRows<'_>,
    x: &[Turn],
    (first, _): (usize, u8),
    mut sums: Sums<'_>,
) -> bool {
    /// Each part transposes four words of one strip.
    const PARTS: usize = 2 * LINE_WORDS / 4;
    let l = L::detected();
    l.enter(
        #[inline(always)]
        move || {
            let (lines, count, x) = (rows.len / CACHE_LINE, 2 * L::LANES, x.as_chunks::<ROWS>().0);
            let strips = [rows.strip(L::LANES), rows.skip(L::LANES).strip(L::LANES)];
            let (mut acc, mut buffers) = (sums.load::<L::V, ROWS, 2>(first), [[[[l.zero(); 2]; 2]; LINE_WORDS]; 2]);
            let ([mut ready, mut next], lookahead) = (buffers.each_mut(), lookahead(&rows, count, LINES_NEAR));
            for line in 0..=lines {
                let mut plan = lookahead.during(line);
                for part in 0..PARTS {
                    if line < lines {
                        (0..count.div_ceil(PARTS)).for_each(|_| plan.fetch_next());
                        let (strip, word) = (part / (PARTS / 2), part % (PARTS / 2) * 4);
                        let words = l.four_words(strips[strip].part(CACHE_LINE * line, CACHE_LINE), 4 * word);
                        unroll!(nth < 4, {
                            let out = &mut next[word + nth];
                            [out[0][strip], out[1][strip]] = F8::to_f16(l, F8::arrange(l, words[nth]));
                        });
                    }
                    if line > 0 {
                        unroll!(nth < LINE_WORDS / PARTS, {
                            let turn = part * (LINE_WORDS / PARTS) + nth;
                            let (halves, x) = (bytes_of(&ready[turn]), &x[(line - 1) * LINE_WORDS + turn]);
                            add_turn::<MultiplyAdd<L, F16>, ROWS, 2>(l, &mut acc, &mut l.zero(), halves, x);
                        });
                    }
                }
                std::mem::swap(&mut ready, &mut next);
            }
            sums.store(first, acc);
            true
        },
    )
}
