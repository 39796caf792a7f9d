//! Taking some rows of a state through a batch of tokens, on any lanes. A *strip* is 16 of the rows.

use std::ops::Range;

use kernel_api::{FloatRows, prefetch_line};

use crate::cpu::fetch::DISTANCE;
use crate::isa::lanes::Lanes;
use crate::isa::rows::MAX_LANES;
use crate::isa::unroll::unroll;
use crate::ops::functions::{Activate, LINE, Line, activate, fold_line, get, set};

/// The rows that share each load of a key, a query and a decay.
pub(super) const TOGETHER: usize = 4;

/// Tokens between a prefetch and its use. A head's rows lie too far apart for the hardware to foresee.
const TOKENS_AHEAD: usize = 3;

pub(super) struct Batch<'a> {
    pub(super) tokens: Range<usize>,
    pub(super) keys: FloatRows<'a>,
    pub(super) queries: FloatRows<'a>,
    pub(super) rates: &'a [f32],
    /// With the lines that each token has.
    pub(super) decays: (&'a [Line], usize),
    /// For each token, a line for each strip: its values, which the results replace.
    pub(super) columns: &'a mut [Line],
    /// Room for a line for each strip.
    pub(super) changes: &'a mut [Line],
}

/// Takes a state of whole groups of [`TOGETHER`] rows. It starts from the source, if there is one.
pub(super) type Advance = fn(Option<&[Line]>, &mut [Line], &mut Batch<'_>);

pub(super) struct RecurrenceRoutines {
    pub(super) activate: Activate,
    pub(super) delta_rule: Advance,
    pub(super) scan: Advance,
}

impl RecurrenceRoutines {
    #[allow(dead_code, reason = "some architectures have no tier")]
    pub(super) const fn of<L: Lanes>() -> Self {
        Self { activate: activate::<L>, delta_rule: delta_rule::<L>, scan: scan::<L> }
    }
}

/// What a sweep reads of one token.
#[derive(Clone, Copy)]
struct Token<'a> {
    key: &'a [Line],
    query: &'a [Line],
    decays: &'a [Line],
}

impl<'a> Batch<'a> {
    #[inline(always)]
    fn token(&self, nth: usize) -> Token<'a> {
        let (token, (decays, lines)) = (self.tokens.start + nth, self.decays);
        let (key, query) = (self.keys.row(token).as_chunks().0, self.queries.row(token).as_chunks().0);
        Token { key, query, decays: &decays[nth * lines..][..lines] }
    }

    #[inline(always)]
    fn prefetch_after(&self, nth: usize) {
        let ((keys, key_stride), (queries, query_stride)) = (self.keys.parts(), self.queries.parts());
        let token = self.tokens.start + nth + TOKENS_AHEAD;
        for line in 0..self.keys.row_len() / LINE {
            prefetch_line(keys.as_ptr().wrapping_add(token * key_stride + line * LINE).cast());
            prefetch_line(queries.as_ptr().wrapping_add(token * query_stride + line * LINE).cast());
        }
    }
}

/// The parts of a sweep, in their order. A sweep that is the `FIRST` may find the state in memory.
const FIRST: u8 = 1;
const DECAYS: u8 = 2;
const FINISHES: u8 = 4;
const PREDICTS: u8 = 8;

/// Each row's partial sums.
#[repr(align(64))]
struct Sums {
    results: [Line; LINE],
    predictions: [Line; LINE],
}

impl Sums {
    const ZERO: Self = Self { results: [[0.0; _]; _], predictions: [[0.0; _]; _] };
}

fn scan<L: Lanes>(source: Option<&[Line]>, state: &mut [Line], batch: &mut Batch<'_>) {
    let (l, len, strips) = (L::detected(), LINE * (batch.keys.row_len() / LINE), batch.changes.len());
    l.enter(
        #[inline(always)]
        move || {
            let mut sums = Sums::ZERO;
            for nth in 0..batch.tokens.len() {
                batch.prefetch_after(nth);
                let (token, rate) = (batch.token(nth), l.splat_f32(batch.rates[nth]));
                for (strip, rows) in state.chunks_mut(len).enumerate() {
                    let (column, changes) = (&mut batch.columns[nth * strips + strip], &mut batch.changes[strip]);
                    for at in (0..LINE).step_by(L::LANES) {
                        set::<L>(changes, at, l.mul(get::<L>(column, at), rate));
                    }
                    if nth == 0 {
                        let source = source.map(|source| &source[strip * len..]);
                        sweep::<L, { FIRST | DECAYS | FINISHES }>(l, source, rows, [token; 2], changes, &mut sums);
                    } else {
                        sweep::<L, { DECAYS | FINISHES }>(l, None, rows, [token; 2], changes, &mut sums);
                    }
                    for at in (0..LINE).step_by(L::LANES) {
                        set::<L>(column, at, add_up(l, &sums.results[at..]));
                    }
                }
            }
        },
    );
}

/// A strip's next change is ready long before its next sweep, since the other strips come in between.
fn delta_rule<L: Lanes>(source: Option<&[Line]>, state: &mut [Line], batch: &mut Batch<'_>) {
    let (l, len, strips) = (L::detected(), LINE * (batch.keys.row_len() / LINE), batch.changes.len());
    let (tokens, scale) = (batch.tokens.len(), 1.0 / (batch.keys.row_len() as f32).sqrt());
    l.enter(
        #[inline(always)]
        move || {
            let mut sums = Sums::ZERO;
            for next in 0..=tokens {
                batch.prefetch_after(next);
                let pair = [batch.token(next.saturating_sub(1)), batch.token(next.min(tokens - 1))];
                for (strip, rows) in state.chunks_mut(len).enumerate() {
                    let changes = &mut batch.changes[strip];
                    if next == 0 {
                        let source = source.map(|source| &source[strip * len..]);
                        sweep::<L, { FIRST | PREDICTS }>(l, source, rows, pair, changes, &mut sums);
                    } else if next < tokens {
                        sweep::<L, { FINISHES | PREDICTS }>(l, None, rows, pair, changes, &mut sums);
                    } else {
                        sweep::<L, FINISHES>(l, None, rows, pair, changes, &mut sums);
                    }
                    for at in (0..LINE).step_by(L::LANES) {
                        if next < tokens {
                            let value = get::<L>(&batch.columns[next * strips + strip], at);
                            let error = l.sub(value, add_up(l, &sums.predictions[at..]));
                            set::<L>(changes, at, l.mul(error, l.splat_f32(batch.rates[next])));
                        }
                        if next > 0 {
                            let result = l.mul(add_up(l, &sums.results[at..]), l.splat_f32(scale));
                            set::<L>(&mut batch.columns[(next - 1) * strips + strip], at, result);
                        }
                    }
                }
            }
        },
    );
}

/// Over one strip. It decays by the `next` token, which in the scan is the same one.
#[inline(always)]
fn sweep<L: Lanes, const PARTS: u8>(
    l: L,
    source: Option<&[Line]>,
    rows: &mut [Line],
    [token, next]: [Token<'_>; 2],
    changes: &Line,
    sums: &mut Sums,
) {
    let (lines, last_decay) = (token.key.len(), next.decays.len().checked_sub(1).expect("a token has a decay"));
    let (key, query, next_key) = (token.key, &token.query[..lines], &next.key[..lines]);
    for (nth, group) in rows.chunks_exact_mut(TOGETHER * lines).take(LINE / TOGETHER).enumerate() {
        let source = source.map(|source| &source[nth * TOGETHER * lines..][..TOGETHER * lines]);
        let (start, nth) = (group.as_ptr(), nth % (LINE / TOGETHER));
        let ((first, group), mut change) = (group.split_at_mut(lines), [l.zero(); TOGETHER]);
        let (second, group) = group.split_at_mut(lines);
        let (third, fourth) = group.split_at_mut(lines);
        let group = [first, second, third, &mut fourth[..lines]];
        unroll!(row < TOGETHER, change[row] = l.splat_f32(changes[nth * TOGETHER + row]));
        for part in 0..LINE / L::LANES {
            let (at, mut result, mut prediction) = (part * L::LANES, [l.zero(); TOGETHER], [l.zero(); TOGETHER]);
            for line in 0..lines {
                let (key, query) = (get::<L>(&key[line], at), get::<L>(&query[line], at));
                let (decay, next_key) =
                    (get::<L>(&next.decays[line.min(last_decay)], at), get::<L>(&next_key[line], at));
                unroll!(row < TOGETHER, {
                    if PARTS & FIRST != 0 && part == 0 {
                        let ahead = DISTANCE / 2 + (TOGETHER * line + row) * size_of::<Line>();
                        prefetch_line(start.wrapping_byte_add(ahead).cast());
                        if let Some(source) = source {
                            prefetch_line(source.as_ptr().wrapping_byte_add(ahead).cast());
                        }
                    }
                    let mut entries = match source {
                        Some(source) => get::<L>(&source[row * lines + line], at),
                        None => get::<L>(&group[row][line], at),
                    };
                    if PARTS & DECAYS != 0 {
                        entries = l.mul(entries, decay);
                    }
                    if PARTS & FINISHES != 0 {
                        entries = l.madd(key, change[row], entries);
                        result[row] = l.madd(entries, query, result[row]);
                    }
                    if PARTS & PREDICTS != 0 {
                        entries = l.mul(entries, decay);
                        prediction[row] = l.madd(entries, next_key, prediction[row]);
                    }
                    set::<L>(&mut group[row][line], at, entries);
                });
            }
            unroll!(row < TOGETHER, {
                if PARTS & FINISHES != 0 {
                    set::<L>(&mut sums.results[nth * TOGETHER + row], at, result[row]);
                }
                if PARTS & PREDICTS != 0 {
                    set::<L>(&mut sums.predictions[nth * TOGETHER + row], at, prediction[row]);
                }
            });
        }
    }
}

/// Ends the sums of the first rows, with one row in each lane.
#[inline(always)]
fn add_up<L: Lanes>(l: L, sums: &[Line]) -> L::V {
    let mut vectors = [l.zero(); MAX_LANES];
    for row in 0..L::LANES {
        vectors[row] = fold_line(l, &sums[row]);
    }
    l.sum_each(&mut vectors)
}
