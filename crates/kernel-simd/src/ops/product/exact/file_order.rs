//! The microkernels for a few rows of activations by weights in file order, which they read from end to end.
//!
//! ```text
//! for each cache line of the rows
//!   transpose it into a buffer        while the sums of the line before wait for each other
//!   for each turn of the buffer: multiply
//! ```
//!
//! Rows that lie a power of two apart share one set of L1, which holds eight of them. So either a line is read with
//! one load, or half of the rows give up a whole line before the others start.

use kernel_api::prefetch_line_far;

use super::microkernel::{Arithmetic, TURN, Turn, add_turn};
use crate::blocking::prefetch::{Reach, RowLookahead};
use crate::blocking::sums::Sums;
use crate::cpu::fetch::{DISTANCE, LINES_FAR, LINES_NEAR, SHORT_ROW};
use crate::isa::lanes::Lanes;
use crate::isa::memory::CACHE_LINE;
use crate::isa::rows::{LaneBytes, LaneRows, StoredRows};
use crate::isa::token::Token;
use crate::isa::unroll::unroll;
use crate::weights::element::Element;

pub(super) const LINE_WORDS: usize = CACHE_LINE / 4;

/// Addresses this far apart share a set of L1.
const L1_PERIOD: usize = 4096;

/// As a [`Microkernel`](super::microkernel::Microkernel), for rows whose length is a multiple of a line. The pair is
/// the first row's number among the sums, and the exponent for [`Arithmetic::is_safe`].
pub(super) type FileOrderRoutine = fn(StoredRows<'_>, &[Turn], (usize, u8), Sums<'_>) -> bool;

/// The rows of weights that these lanes read at once. More than 16 streams get much less from memory.
pub(super) fn columns(lanes: usize) -> usize {
    if lanes == LINE_WORDS { lanes } else { 2 * lanes }
}

/// Prefetches `count` rows, this many `lines` ahead if they are long.
#[inline(always)]
pub(super) fn lookahead(rows: &StoredRows<'_>, count: usize, lines: usize) -> RowLookahead {
    let short = rows.len <= SHORT_ROW && rows.stride == rows.len;
    let reach = if short { Reach::Sweep(DISTANCE.max(count * rows.len)) } else { Reach::Along(lines) };
    RowLookahead::new(rows, count, CACHE_LINE, reach)
}

/// A [`FileOrderRoutine`] for vectors that hold a cache line.
pub(super) fn one_strip<A: Arithmetic, const ROWS: usize>(
    rows: StoredRows<'_>,
    x: &[Turn],
    (first, safe_exponent): (usize, u8),
    mut sums: Sums<'_>,
) -> bool {
    let token = A::Token::detected();
    token.enter(
        #[inline(always)]
        move || {
            let (l, turn_bytes, mut x) = (A::lanes(token), 4 * TURN / A::SHARED_BY, x.as_chunks::<ROWS>().0);
            let (sources, lookahead) = (rows.strip(LINE_WORDS), lookahead(&rows, LINE_WORDS, LINES_FAR));
            let (mut acc, mut least, mut buffer) = (sums.load(first), l.splat(!0), [l.zero(); LINE_WORDS]);
            // A vector that straddles two lines costs both, so a short first step brings the rest onto whole ones.
            let skew = rows.bytes.as_ptr().addr() % CACHE_LINE;
            let aligns = skew.is_multiple_of(turn_bytes) && rows.stride.is_multiple_of(CACHE_LINE);
            let skew = if aligns && rows.len > SHORT_ROW / 2 { skew } else { 0 };
            let (last, mut done, mut square) = (rows.len - CACHE_LINE, 0, load(l, sources.part(0, CACHE_LINE)));
            for line in 0..(rows.len + skew).div_ceil(CACHE_LINE) {
                l.transpose_square(&mut square);
                for word in 0..LINE_WORDS {
                    buffer[word] = A::Element::arrange(l, square[word]);
                }
                let (end, plan) = (rows.len.min((line + 1) * CACHE_LINE - skew), lookahead.during(line));
                square = load(l, sources.part(end.min(last), CACHE_LINE));
                for row in 0..LINE_WORDS {
                    prefetch_line_far(plan.start.wrapping_add(plan.stride.wrapping_mul(row)));
                }
                let now = x.split_off(..(end - done) / turn_bytes).expect("the rows have one length");
                for (x, words) in now.iter().zip(buffer[done.saturating_sub(last) / 4..].chunks_exact(turn_bytes / 4)) {
                    add_turn::<A, ROWS, 1>(token, &mut acc, &mut least, bytemuck::cast_slice(words), x);
                }
                done = end;
            }
            sums.store(first, acc);
            A::is_safe(least, safe_exponent)
        },
    )
}

#[inline(always)]
fn load<L: Lanes>(l: L, line: LaneBytes<'_>) -> [L::V; LINE_WORDS] {
    let mut square = [l.zero(); _];
    for row in 0..LINE_WORDS {
        square[row] = l.load(line.row(row));
    }
    square
}

/// A [`FileOrderRoutine`] for narrower vectors, and weights of 32 bits.
pub(super) fn two_strips_of_words<L: Lanes, const ROWS: usize>(
    rows: StoredRows<'_>,
    x: &[Turn],
    (first, _): (usize, u8),
    mut sums: Sums<'_>,
) -> bool {
    let l = L::detected();
    l.enter(
        #[inline(always)]
        move || sums.store(first, add_two_strips::<L, ROWS>(l, &rows, x, sums.load(first))),
    );
    true
}

/// Adds the products of two strips of f32, which take turns so that neither waits for its last sum. They need no buffer,
/// since the second runs some lines behind the first if all rows share their sets of L1.
#[inline(always)]
pub(super) fn add_two_strips<L: Lanes, const ROWS: usize>(
    l: L,
    rows: &StoredRows<'_>,
    x: &[Turn],
    mut acc: [[L::V; 2]; ROWS],
) -> [[L::V; 2]; ROWS] {
    let (lines, sources) = (rows.len / CACHE_LINE, [rows.strip(L::LANES), rows.skip(L::LANES).strip(L::LANES)]);
    let has_second = rows.count > L::LANES;
    let lag = match has_second {
        true if rows.stride.is_multiple_of(L1_PERIOD) => lines.min(2 * LINES_NEAR),
        true => 0,
        false => lines,
    };
    let (x, lookahead) = (x.as_chunks::<ROWS>().0.as_chunks().0, lookahead(rows, 2 * L::LANES, LINES_NEAR));
    let strips = TwoStrips { l, sources, x, lookahead, lag };
    for line in 0..lag {
        strips.add_line::<true, false>(&mut acc, line);
    }
    for line in lag..lines {
        strips.add_line::<true, true>(&mut acc, line);
    }
    for line in lines..lines + if has_second { lag } else { 0 } {
        strips.add_line::<false, true>(&mut acc, line);
    }
    acc
}

struct TwoStrips<'a, L, const ROWS: usize> {
    l: L,
    sources: [LaneRows<'a>; 2],
    /// For each line of the weights.
    x: &'a [[[Turn; ROWS]; LINE_WORDS / TURN]],
    lookahead: RowLookahead,
    /// The lines by which the second strip runs behind.
    lag: usize,
}

impl<L: Lanes, const ROWS: usize> TwoStrips<'_, L, ROWS> {
    #[inline(always)]
    fn add_line<const FIRST: bool, const SECOND: bool>(&self, acc: &mut [[L::V; 2]; ROWS], line: usize) {
        let (l, runs) = (self.l, [FIRST, SECOND]);
        let places = [if FIRST { line } else { 0 }, if SECOND { line - self.lag } else { 0 }];
        let x = [&self.x[places[0]], &self.x[places[1]]];
        let bytes = [
            self.sources[0].part(CACHE_LINE * places[0], CACHE_LINE),
            self.sources[1].part(CACHE_LINE * places[1], CACHE_LINE),
        ];
        let mut plans = [self.lookahead.during(places[0]), self.lookahead.during(places[1])];
        plans[1].start = plans[1].start.wrapping_add(plans[1].stride.wrapping_mul(L::LANES));
        unroll!(
            turn < LINE_WORDS / TURN,
            unroll!(strip < 2, {
                if runs[strip] {
                    (0..L::LANES * TURN / LINE_WORDS).for_each(|_| plans[strip].fetch_next());
                    let words = l.four_words(bytes[strip], 16 * turn);
                    for depth in 0..TURN {
                        for row in 0..ROWS {
                            acc[row][strip] = l.mul_add(acc[row][strip], words[depth], &x[strip][turn][row], depth);
                        }
                    }
                }
            })
        );
    }
}

/// A [`FileOrderRoutine`] for narrower vectors, and weights of 16 bits.
pub(super) fn two_strips<L: Lanes, E: Element, const ROWS: usize>(
    rows: StoredRows<'_>,
    x: &[Turn],
    (first, _): (usize, u8),
    mut sums: Sums<'_>,
) -> bool {
    let l = L::detected();
    l.enter(
        #[inline(always)]
        move || {
            let (lines, turns, count) = (rows.len / CACHE_LINE, CACHE_LINE / E::BYTES / TURN, 2 * L::LANES);
            // Two 16-bit values share a lane, so neighbouring rows must be in the same lane of two vectors.
            let sources = [rows.every_other(0).strip(L::LANES), rows.every_other(1).strip(L::LANES)];
            let (mut acc, mut buffers) = (sums.load::<L::V, ROWS, 2>(first), [[[l.zero(); 2]; LINE_WORDS]; 2]);
            let ([mut ready, mut next], lookahead) = (buffers.each_mut(), lookahead(&rows, count, LINES_NEAR));
            for line in 0..=lines {
                let mut plan = lookahead.during(line);
                unroll!(quarter < 4, {
                    if line < lines {
                        (0..count / 4).for_each(|_| plan.fetch_next());
                        let bytes = sources[quarter / 2].part(CACHE_LINE * line, CACHE_LINE);
                        transpose_quarter(l, bytes, quarter, next);
                    }
                    if line > 0 {
                        let (x, bytes) =
                            (&x.as_chunks::<ROWS>().0[(line - 1) * turns..][..turns], bytemuck::bytes_of(ready));
                        for depth in quarter * turns..(quarter + 1) * turns {
                            for strip in 0..2 {
                                let w = E::load(l, &bytes[(2 * depth + strip) * L::LANES * E::BYTES..]);
                                for row in 0..ROWS {
                                    let (sum, x) = (acc[row][strip], &x[depth / TURN][row]);
                                    acc[row][strip] = l.mul_add(sum, w, x, depth % TURN);
                                }
                            }
                        }
                    }
                });
                std::mem::swap(&mut ready, &mut next);
            }
            sums.store(first, acc);
            true
        },
    )
}

/// Leaves each depth's values of all rows side by side.
#[inline(always)]
fn transpose_quarter<L: Lanes>(l: L, rows: LaneBytes<'_>, quarter: usize, out: &mut [[L::V; 2]; LINE_WORDS]) {
    for part in quarter % 2 * 2..quarter % 2 * 2 + 2 {
        for (out, word) in out[4 * part..].iter_mut().zip(l.four_words(rows, 16 * part)) {
            if quarter < 2 {
                out[0] = word;
            } else {
                *out =
                    [l.or(l.mask(out[0], 0xffff), l.shl(word, 16)), l.or(l.shr(out[0], 16), l.mask(word, 0xffff_0000))];
            }
        }
    }
}
