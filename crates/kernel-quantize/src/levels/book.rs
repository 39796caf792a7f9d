//! Code books, searched whole.
//!
//! A cell's error is the sum of its two halves' errors, and a half has at most 81 patterns. So:
//!
//! ```text
//! for each half of the cell, the error of every pattern
//! for each second half in the book
//!   for each first half that goes with it     one load and one minimum for each entry
//!   add the second half's error, and keep the best
//! ```

use pulp::{Simd, WithSimd};

use super::Levels;
use crate::block::MAX_GROUP_LEN;
use crate::group::Group;
use crate::lanes::{Best, Lanes};

/// The most patterns in half a cell, 3⁴, rounded up so that a mask does for a bounds check.
const PATTERNS: usize = 128;
/// The values that share a byte of signs, and the longest cell.
const OCTET: usize = 8;
/// First halves are listed in runs of this many, padded with repeats, so that the inner loop is unrolled.
const RUN: usize = 4;

/// What a format stores beside the index of an entry.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Cells {
    /// A sign for each value.
    Signed,
    /// Seven signs for eight values, of which an even number are negative.
    EvenlySigned,
    /// Whether to add 1 to every level or take 1 from it, once for this many values.
    Nudged(usize),
}

pub(crate) struct Book {
    levels: Vec<f32>,
    cell_len: usize,
    cells: Cells,
    /// Each second half with its first halves, as numbers whose digits index `levels`, the first value's lowest.
    entries: Vec<(u8, Vec<[u8; RUN]>)>,
}

impl Book {
    /// `grid` is sorted, and gives each value of an entry as an index into `levels`, in as few bits as that takes.
    pub(crate) fn new(grid: &[u16], levels: &[impl Into<f32> + Copy], cells: Cells) -> Self {
        let (cell_len, bits) = if levels.len() == 3 { (8, 2) } else { (4, 3) };
        let half_bits = cell_len / 2 * bits;
        let pattern = |half: u16| {
            let digits = (0..cell_len / 2).rev().map(|at| usize::from(half) >> (at * bits) & ((1 << bits) - 1));
            digits.fold(0, |number, digit| number * levels.len() + digit) as u8
        };
        let runs = |entries: &[u16]| {
            entries.chunks(RUN).map(|run| std::array::from_fn(|at| pattern(run[at % run.len()]))).collect()
        };
        let families = grid.chunk_by(|one, next| one >> half_bits == next >> half_bits);
        let mut entries: Vec<(u8, Vec<_>)> = families.map(|all| (pattern(all[0] >> half_bits), runs(all))).collect();
        // Loops of one length follow each other, so that their ends are predicted.
        entries.sort_by_key(|(_, runs)| runs.len());
        Self { levels: levels.iter().map(|&level| level.into()).collect(), cell_len, cells, entries }
    }

    /// The error of every pattern for half a cell.
    #[inline(always)]
    fn errors<S: Simd>(&self, half: Group<S>, out: &mut [Lanes<S>; PATTERNS]) {
        out[0] = half.zero();
        let mut known = 1;
        for (&target, &weight) in half.pairs() {
            for (digit, &level) in self.levels.iter().enumerate().rev() {
                let error = weight * (target - level).square();
                for lower in 0..known {
                    out[(digit * known + lower) % PATTERNS] = out[lower % PATTERNS] + error;
                }
            }
            known *= self.levels.len();
        }
    }

    #[inline(always)]
    fn spell<S: Simd>(&self, mut pattern: Lanes<S>, out: &mut [Lanes<S>]) {
        let base = self.levels.len() as f32;
        for level in out {
            let rest = ((pattern + 0.5) * (1.0 / base) - 0.5).round();
            let digit = pattern - rest * base;
            (pattern, *level) = (rest, digit.splat(self.levels[0]));
            for (at, &next) in self.levels[1..].iter().enumerate() {
                *level = digit.above(at as f32).select(next, *level);
            }
        }
    }

    /// Replaces each cell of `targets` by its nearest entry, and returns the error.
    #[inline(always)]
    fn look_up<S: Simd>(&self, targets: &mut [Lanes<S>], weights: &[Lanes<S>], tables: &mut Tables<S>) -> Lanes<S> {
        let (half, mut sum) = (self.cell_len / 2, weights[0].splat(0.0));
        let [firsts, seconds] = tables;
        for (cell, weights) in targets.chunks_exact_mut(self.cell_len).zip(weights.chunks_exact(self.cell_len)) {
            self.errors(Group { values: &cell[..half], weights: &weights[..half] }, firsts);
            self.errors(Group { values: &cell[half..], weights: &weights[half..] }, seconds);
            for (pattern, error) in firsts[..self.levels.len().pow(half as u32)].iter_mut().enumerate() {
                *error = error.tagged(pattern as u8);
            }
            let mut best = Best::new(sum.simd());
            for (second, runs) in &self.entries {
                let mut first = sum.splat(f32::INFINITY);
                for run in runs {
                    for &pattern in run {
                        first = first.min_by_bits(firsts[usize::from(pattern) % PATTERNS]);
                    }
                }
                let error = first.untagged() + seconds[usize::from(*second) % PATTERNS];
                best.offer(error, [first, first.tagged(*second)]);
            }
            self.spell(best.choice[0].tag(), &mut cell[..half]);
            self.spell(best.choice[1].tag(), &mut cell[half..]);
            sum += best.error;
        }
        sum
    }

    /// The book has magnitudes. Where the signs must be even and are not, the value that costs least takes the wrong one.
    #[inline(always)]
    fn signed<S: Simd>(&self, targets: &mut [Lanes<S>], weights: &[Lanes<S>], tables: &mut Tables<S>) {
        let one = weights[0].splat(1.0);
        let (mut signs, mut product, mut cheapest) = ([one; OCTET], one, Best::new(one.simd()));
        for at in 0..OCTET {
            signs[at] = targets[at].below(0.0).select(-1.0, 1.0);
            product = product * signs[at];
            cheapest.offer(weights[at] * targets[at].abs(), [one.splat(at as f32)]);
        }
        for at in 0..OCTET {
            if self.cells == Cells::EvenlySigned {
                signs[at] = (cheapest.choice[0] - at as f32).abs().below(0.5).select(signs[at] * product, signs[at]);
            }
            targets[at] = targets[at] * signs[at];
        }
        self.look_up(targets, weights, tables);
        for (level, sign) in targets.iter_mut().zip(signs) {
            *level = *level * sign;
        }
    }

    #[inline(always)]
    fn nudged<S: Simd>(&self, targets: &mut [Lanes<S>], weights: &[Lanes<S>], tables: &mut Tables<S>) {
        let mut buffer = [weights[0]; MAX_GROUP_LEN];
        let lowered = &mut buffer[..targets.len()];
        for (raised, lowered) in targets.iter_mut().zip(&mut *lowered) {
            (*raised, *lowered) = (*raised - 1.0, *raised + 1.0);
        }
        let lower = self.look_up(lowered, weights, tables).below(self.look_up(targets, weights, tables));
        for (level, &lowered) in targets.iter_mut().zip(&*lowered) {
            *level = lower.select(lowered - 1.0, *level + 1.0);
        }
    }
}

type Tables<S> = [[Lanes<S>; PATTERNS]; 2];

/// The search of one group, as a function of its own rather than a copy in each caller.
struct Nearest<'a, S: Simd> {
    book: &'a Book,
    targets: &'a mut [Lanes<S>],
    weights: &'a [Lanes<S>],
}

impl<S: Simd> Nearest<'_, S> {
    #[inline(never)]
    fn run(self) {
        self.weights[0].simd().vectorize(self);
    }
}

impl<S: Simd> WithSimd for Nearest<'_, S> {
    type Output = ();

    #[inline(always)]
    fn with_simd<T: Simd>(self, _: T) {
        let Self { book, targets, weights } = self;
        let mut tables = [[weights[0]; PATTERNS]; 2];
        let len = if let Cells::Nudged(len) = book.cells { len } else { OCTET };
        for (targets, weights) in targets.chunks_exact_mut(len).zip(weights.chunks_exact(len)) {
            match book.cells {
                Cells::Nudged(_) => book.nudged(targets, weights, &mut tables),
                Cells::Signed | Cells::EvenlySigned => book.signed(targets, weights, &mut tables),
            }
        }
    }
}

impl Levels for Book {
    fn lopsided(&self) -> bool {
        false
    }

    fn only_flat_level(&self) -> Option<f32> {
        Some(self.levels[0]).filter(|&least| least > 0.0)
    }

    #[inline(always)]
    fn nearest<S: Simd>(&self, group: Group<S>, inverse: Lanes<S>, mut each: impl FnMut(Lanes<S>, Lanes<S>, Lanes<S>)) {
        let mut buffer = [inverse; MAX_GROUP_LEN];
        let targets = &mut buffer[..group.values.len()];
        for (target, &value) in targets.iter_mut().zip(group.values) {
            *target = value * inverse;
        }
        Nearest { book: self, targets, weights: group.weights }.run();
        for ((&value, &weight), &level) in group.pairs().zip(&*targets) {
            each(value, weight, level);
        }
    }
}

#[cfg(test)]
mod tests {
    use kernel_formats::tables::*;
    use kernel_testkit::Rng;
    use pulp::Scalar;

    use super::*;

    #[test]
    fn the_search_by_halves_finds_what_a_scan_of_the_entries_finds() {
        let mut rng = Rng::new(1);
        let books = [(&IQ2_XXS_GRID[..], &IQ2_LEVELS[..]), (&IQ2_S_GRID, &IQ2_LEVELS), (&IQ3_S_GRID, &IQ3_S_LEVELS)];
        for (grid, levels) in books.into_iter().flat_map(|book| [book; 20]) {
            let (book, zero) = (Book::new(grid, levels, Cells::Signed), Lanes::zero(Scalar));
            let (len, bits) = if levels.len() == 3 { (8, 2) } else { (4, 3) };
            let top = f32::from(levels[levels.len() - 1]);
            let [targets, weights] = [top, 1.0].map(|size| (0..len).map(|_| size * rng.uniform()).collect::<Vec<_>>());
            let error = |cell: &[f32]| (0..len).map(|at| weights[at] * (targets[at] - cell[at]).powi(2)).sum::<f32>();
            let spelt = |&entry: &u16| -> Vec<f32> {
                (0..len).map(|at| levels[usize::from(entry) >> (bits * at) & ((1 << bits) - 1)].into()).collect()
            };
            let expected = grid.iter().map(spelt).min_by(|one, other| error(one).total_cmp(&error(other))).unwrap();

            let [mut cell, weights] =
                [&targets, &weights].map(|all| all.iter().map(|&each| zero.splat(each)).collect::<Vec<_>>());
            book.look_up(&mut cell, &weights, &mut [[zero; PATTERNS]; 2]);
            assert_eq!(cell.iter().map(|level| level.get(0)).collect::<Vec<_>>(), expected);
        }
    }
}
