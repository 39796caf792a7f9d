//! Code books, searched whole.
//!
//! A cell's error is the sum of its quarters' errors, and a quarter has at most 9 patterns. So:
//!
//! ```text
//! for each quarter of the cell, the error of every pattern
//! from the first two, the error of every first half
//! for each second half in the book
//!   for each first half that goes with it     one load and one minimum for each entry
//!   add the second half's error, and keep the best
//! ```

use std::array::from_fn;

use pulp::{Simd, WithSimd};

use super::Levels;
use crate::block::MAX_GROUP_LEN;
use crate::group::Group;
use crate::lanes::{Aligned, Best, Lanes};

/// The most patterns in a quarter of a cell: two values with three levels, or one with eight.
const PATTERNS: usize = 9;
/// The values that share a byte of signs.
const OCTET: usize = 8;
/// First halves are listed in runs of this many, padded with repeats, so that the inner loop is unrolled.
const RUN: usize = 4;

/// The cells that are looked up together.
const WAYS: usize = 2;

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
    families: Vec<Family>,
}

/// The entries that share a second half. A pattern is a number whose digits index the levels, the first value's lowest.
struct Family {
    second_half: u8,
    last_quarters: [u8; 2],
    first_halves: Vec<[u8; RUN]>,
}

impl Book {
    /// `grid` is sorted, and gives each value of an entry as an index into `levels`, in as few bits as that takes.
    pub(crate) fn new(grid: &[u16], levels: &[impl Into<f32> + Copy], cells: Cells) -> Self {
        let (cell_len, bits) = if levels.len() == 3 { (8, 2) } else { (4, 3) };
        let pattern = |entry: u16, first: usize, len: usize| {
            let digits = (first..first + len).rev().map(|at| usize::from(entry) >> (at * bits) & ((1 << bits) - 1));
            digits.fold(0, |number, digit| number * levels.len() + digit) as u8
        };
        let (half, quarter) = (cell_len / 2, cell_len / 4);
        let family = |all: &[u16]| Family {
            second_half: pattern(all[0], half, half),
            last_quarters: [2, 3].map(|at| pattern(all[0], at * quarter, quarter)),
            first_halves: all.chunks(RUN).map(|run| from_fn(|at| pattern(run[at % run.len()], 0, half))).collect(),
        };
        let mut families: Vec<_> = grid.chunk_by(|one, next| (one ^ next) >> (half * bits) == 0).map(family).collect();
        // Loops of one length follow each other, so that their ends are predicted.
        families.sort_by_key(|family| family.first_halves.len());
        Self { levels: levels.iter().map(|&level| level.into()).collect(), cell_len, cells, families }
    }

    /// The error of every pattern for a quarter of a cell. Returns how many there are.
    #[inline(always)]
    fn errors<S: Simd>(&self, quarter: Group<S>, out: &mut [Lanes<S>; PATTERNS]) -> usize {
        out[0] = quarter.zero();
        let mut known = 1;
        for (&target, &weight) in quarter.pairs() {
            for (digit, &level) in self.levels.iter().enumerate().rev() {
                let error = weight * (target - level).square();
                for lower in 0..known {
                    out[digit * known + lower] = out[lower] + error;
                }
            }
            known *= self.levels.len();
        }
        known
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

    #[inline(always)]
    fn tabulate<S: Simd>(&self, cell: Group<S>, Tables { quarters, first_halves }: &mut Tables<S>) {
        let mut count = 0;
        for (quarter, errors) in cell.split(self.cell_len / 4).zip(&mut *quarters) {
            count = self.errors(quarter, errors);
        }
        for (high, &error) in quarters[1][..count].iter().enumerate() {
            for (low, &more) in quarters[0][..count].iter().enumerate() {
                first_halves[high * count + low] = (error + more).tagged((high * count + low) as u8);
            }
        }
    }

    /// For each of the cells, the least error, and that entry's halves as tags. They share one reading of the book.
    #[inline(always)]
    fn scan<S: Simd>(&self, tables: &[Tables<S>; WAYS]) -> [Best<S, 2>; WAYS] {
        let none = Best::new(tables[0].first_halves[0].simd());
        let mut best = [none; WAYS];
        for family in &self.families {
            let mut firsts = [none.error; WAYS];
            for run in &family.first_halves {
                for &pattern in run {
                    for (first, tables) in firsts.iter_mut().zip(tables) {
                        *first = first.min_by_bits(tables.first_halves[usize::from(pattern)]);
                    }
                }
            }
            let [third, fourth] = family.last_quarters;
            for ((best, first), Tables { quarters, .. }) in best.iter_mut().zip(firsts).zip(tables) {
                let second = quarters[2][usize::from(third)] + quarters[3][usize::from(fourth)];
                best.offer(first.untagged() + second, [first, second.tagged(family.second_half)]);
            }
        }
        best
    }

    /// Replaces each cell of `targets` by its nearest entry. Returns the errors of their first half and of their second.
    #[inline(always)]
    fn look_up<S: Simd>(
        &self,
        targets: &mut [Lanes<S>],
        weights: &[Lanes<S>],
        tables: &mut [Tables<S>; WAYS],
    ) -> [Lanes<S>; WAYS] {
        let (len, half, way_len) = (self.cell_len, self.cell_len / 2, targets.len() / WAYS);
        let mut sums = [weights[0].splat(0.0); WAYS];
        for first in (0..way_len).step_by(len) {
            for (way, tables) in tables.iter_mut().enumerate() {
                // Weights that are fewer than the targets serve each way.
                let at = way * way_len + first;
                self.tabulate(
                    Group { values: &targets[at..][..len], weights: &weights[at % weights.len()..][..len] },
                    tables,
                );
            }
            for (way, best) in self.scan(tables).iter().enumerate() {
                let cell = &mut targets[way * way_len + first..][..len];
                self.spell(best.choice[0].tag(), &mut cell[..half]);
                self.spell(best.choice[1].tag(), &mut cell[half..]);
                sums[way] += best.error;
            }
        }
        sums
    }

    /// The book has magnitudes.
    #[inline(always)]
    fn signed<S: Simd>(&self, targets: &mut [Lanes<S>], weights: &[Lanes<S>], tables: &mut [Tables<S>; WAYS]) {
        let mut signs = [weights[0]; MAX_GROUP_LEN];
        for (sign, target) in signs.iter_mut().zip(&*targets) {
            *sign = target.below(0.0).select(-1.0, 1.0);
        }
        if self.cells == Cells::EvenlySigned {
            for (octet, signs) in (Group { values: targets, weights }).split(OCTET).zip(signs.as_chunks_mut().0) {
                make_even(octet, signs);
            }
        }
        for (target, &sign) in targets.iter_mut().zip(&signs) {
            *target = *target * sign;
        }
        self.look_up(targets, weights, tables);
        for (level, &sign) in targets.iter_mut().zip(&signs) {
            *level = *level * sign;
        }
    }

    #[inline(always)]
    fn nudged<S: Simd>(&self, targets: &mut [Lanes<S>], weights: &[Lanes<S>], tables: &mut [Tables<S>; WAYS]) {
        let (len, mut buffer) = (targets.len(), [weights[0]; 2 * MAX_GROUP_LEN]);
        for (at, &target) in targets.iter().enumerate() {
            (buffer[at], buffer[len + at]) = (target - 1.0, target + 1.0);
        }
        let [raised, lowered] = self.look_up(&mut buffer[..2 * len], weights, tables);
        for (at, level) in targets.iter_mut().enumerate() {
            *level = lowered.below(raised).select(buffer[len + at] - 1.0, buffer[at] + 1.0);
        }
    }
}

/// Where an odd number of signs are negative, the value that costs least takes the wrong one.
#[inline(always)]
fn make_even<S: Simd>(octet: Group<S>, signs: &mut [Lanes<S>; OCTET]) {
    let (mut product, mut cheapest) = (octet.zero().splat(1.0), Best::new(octet.simd()));
    for (at, (&value, &weight)) in octet.pairs().enumerate() {
        product = product * signs[at];
        cheapest.offer(weight * value.abs(), [value.splat(at as f32)]);
    }
    for (at, sign) in signs.iter_mut().enumerate() {
        *sign = (cheapest.choice[0] - at as f32).abs().below(0.5).select(*sign * product, *sign);
    }
}

/// The errors of one cell's patterns.
#[derive(Clone, Copy)]
struct Tables<S: Simd> {
    quarters: [[Lanes<S>; PATTERNS]; 4],
    /// Each is tagged with its pattern.
    first_halves: [Lanes<S>; PATTERNS * PATTERNS],
}

impl<S: Simd> Tables<S> {
    #[inline(always)]
    fn new(simd: S) -> Self {
        Self { quarters: [[Lanes::zero(simd); _]; _], first_halves: [Lanes::zero(simd); _] }
    }
}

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
        let Aligned(tables) = &mut Aligned([Tables::new(weights[0].simd()); WAYS]);
        let Cells::Nudged(len) = book.cells else { return book.signed(targets, weights, tables) };
        for (targets, weights) in targets.chunks_exact_mut(len).zip(weights.chunks_exact(len)) {
            book.nudged(targets, weights, tables);
        }
    }
}

impl Levels for Book {
    fn outermost(&self) -> f32 {
        self.levels[self.levels.len() - 1] + if let Cells::Nudged(_) = self.cells { 1.0 } else { 0.0 }
    }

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

            let lanes = |all: &[f32]| all.iter().map(|&each| zero.splat(each)).collect::<Vec<_>>();
            let mut cells = lanes(&targets.repeat(WAYS));
            book.look_up(&mut cells, &lanes(&weights), &mut [Tables::new(Scalar); WAYS]);
            assert_eq!(cells.iter().map(|level| level.get::<f32>(0)).collect::<Vec<_>>(), expected.repeat(WAYS));
        }
    }
}
