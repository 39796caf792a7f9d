//! The method for an instruction that multiplies two rows of activations by two rows of weights. Each vector of sums
//! is a 2 × 2 matrix, from the microkernel's first product to its last float step.
//!
//! ```text
//! for each 16 values of k
//!   zip each pair of rows of activations      into two matrices, which the whole panel shares
//!   multiply them by each pair of weights
//!   if a group ends
//!     small span: take the float step         on sums that stay in registers for the chunk
//!     large span: I += P · (s − next s)       P is the sum of all products so far
//! ```
//!
//! The products are so quick that the vector pipes spend as long on what surrounds them, so no sum is ever cleared or
//! copied. In a large span, `Σ s·(P − previous P)` is summed by parts. In a small one, each sum is loaded with
//! [`SHIFTER`], and one subtraction converts it.

use bytemuck::{Zeroable, cast_slice};

use super::pairs::{DEPTH, PairedRun, STRIPS};
use crate::blocking::prefetch::Prefetcher;
use crate::blocking::sums::Sums;
use crate::decode::shape::{CHUNK, RUN, RUNS_IN_CHUNK, STEP, STEPS_IN_RUN};
use crate::isa::dot::ByteDot;
use crate::isa::lanes::Lanes;
use crate::isa::matrix::{ByteMatrix, Matrix};
use crate::ops::product::int8::record::Record;
use crate::ops::product::int8::rounding::SHIFTER;
use crate::weights::decoded::DecodedStrip;

const _: () = assert!(RUN * 128 * 127 < 1 << 22, "a run's sums stay where the shifter converts them");

/// Pairs of rows of weights in a panel.
const SIDES: usize = 2 * STRIPS;

type Panel<'a, X> = [DecodedStrip<'a, Matrix<X>, PairedRun<Matrix<X>>>; STRIPS];
type Grid<X, const PAIRS: usize> = [[Matrix<X>; SIDES]; PAIRS];

/// A [`Sweep`](super::sweep::Sweep) with microkernels of `PAIRS` pairs of rows, and of one pair for the rest.
pub(crate) fn sweep<X: ByteMatrix, R: Record, const SPAN: usize, const GROUP: usize, const PAIRS: usize>(
    decoded: &[u8],
    runs: usize,
    records: &[u32],
    mut sums: Sums<'_>,
    mut prefetcher: Prefetcher,
) {
    let x = X::detected();
    x.enter(
        #[inline(always)]
        move || {
            let panel = [DecodedStrip::of(decoded, 0), DecodedStrip::of(decoded, 1)];
            let (records, mut first) = (&cast_slice::<u32, R>(records)[..sums.rows()], 0);
            while first + 2 * PAIRS <= records.len() + 1 {
                MatrixSums::<X, R, SPAN, GROUP, PAIRS>::new(x, panel, records, first).run(
                    runs,
                    &mut sums,
                    &mut prefetcher,
                );
                first += 2 * PAIRS;
            }
            while first < records.len() {
                MatrixSums::<X, R, SPAN, GROUP, 1>::new(x, panel, records, first).run(runs, &mut sums, &mut prefetcher);
                first += 2;
            }
        },
    );
}

/// One run of each operand.
struct Operands<'a, X: ByteMatrix, const PAIRS: usize> {
    activations: [[&'a [u32; STEPS_IN_RUN]; 2]; PAIRS],
    weights: [&'a PairedRun<Matrix<X>>; STRIPS],
}

struct MatrixSums<'a, X: ByteMatrix, R, const SPAN: usize, const GROUP: usize, const PAIRS: usize> {
    x: X,
    panel: Panel<'a, X>,
    /// An odd row at the end is paired with itself.
    rows: [[usize; 2]; PAIRS],
    records: [[&'a R; 2]; PAIRS],
}

impl<'a, X: ByteMatrix, R: Record, const SPAN: usize, const GROUP: usize, const PAIRS: usize>
    MatrixSums<'a, X, R, SPAN, GROUP, PAIRS>
{
    #[inline(always)]
    fn new(x: X, panel: Panel<'a, X>, all: &'a [R], first: usize) -> Self {
        let (mut rows, mut records) = ([[first; 2]; PAIRS], [[&all[first]; 2]; PAIRS]);
        for pair in 0..PAIRS {
            rows[pair] = [first + 2 * pair, first + 2 * pair + 1];
        }
        rows[PAIRS - 1][1] = rows[PAIRS - 1][1].min(all.len() - 1);
        for pair in 0..PAIRS {
            records[pair] = [&all[rows[pair][0]], &all[rows[pair][1]]];
        }
        Self { x, panel, rows, records }
    }

    #[inline(always)]
    fn run(&self, runs: usize, sums: &mut Sums<'_>, prefetcher: &mut Prefetcher) {
        if const { SPAN == CHUNK } {
            self.large_span(sums, prefetcher)
        } else {
            self.small_spans(runs, sums, prefetcher)
        }
    }

    #[inline(always)]
    fn small_spans(&self, runs: usize, sums: &mut Sums<'_>, prefetcher: &mut Prefetcher) {
        const { assert!(SPAN == CHUNK || GROUP == RUN || !R::HAS_SUMS, "a record has one sum for each small span") };
        let (x, l) = (self.x, self.x.dot().lanes());
        let (shifter, mut floats) = (l.splat_f32(SHIFTER), Grid::<X, PAIRS>::zeroed());
        for pair in 0..PAIRS {
            floats[pair] = self.load(sums, pair);
        }
        for run in 0..runs.min(RUNS_IN_CHUNK) {
            prefetcher.advance_short(2 * PAIRS);
            let operands = self.operands(run);
            for group in 0..RUN / GROUP {
                let mut products = Grid::<X, PAIRS>::zeroed();
                for pair in 0..PAIRS {
                    for side in 0..SIDES {
                        products[pair][side] = x.reload(&shifter);
                    }
                }
                self.add_group(&mut products, &operands, group);
                for pair in 0..PAIRS {
                    let ([first, second], da) = (self.records[pair], self.da(pair, run));
                    let sum = x.splat_halves(first.sum(run), second.sum(run));
                    for side in 0..SIDES {
                        let weights = operands.weights[side / 2];
                        let scales = [weights.scales[2 * group + side % 2], weights.minimums[side % 2]];
                        let integers = [l.sub(products[pair][side], shifter), sum];
                        self.float_step(&mut floats[pair][side], da, scales, integers);
                    }
                }
            }
        }
        for pair in 0..PAIRS {
            self.store(sums, pair, floats[pair]);
        }
    }

    #[inline(always)]
    fn large_span(&self, sums: &mut Sums<'_>, prefetcher: &mut Prefetcher) {
        let l = self.x.dot().lanes();
        let [mut products, mut integers] = [Grid::<X, PAIRS>::zeroed(); 2];
        for run in 0..RUNS_IN_CHUNK {
            prefetcher.advance_short(2 * PAIRS);
            let operands = self.operands(run);
            for group in 0..RUN / GROUP {
                self.add_group(&mut products, &operands, group);
                for side in 0..SIDES {
                    let scale = operands.weights[side / 2].scales[2 * group + side % 2];
                    for pair in 0..PAIRS {
                        integers[pair][side] = l.add32(integers[pair][side], l.mul32(products[pair][side], scale));
                    }
                }
            }
        }
        for pair in 0..PAIRS {
            let (mut floats, da, minimums) = (self.load(sums, pair), self.da(pair, 0), self.minimums(pair));
            for side in 0..SIDES {
                let strip = self.panel[side / 2].scales;
                let scales = [strip.d[side % 2], strip.dmin[side % 2]];
                let integers = [l.to_f32(integers[pair][side]), l.to_f32(minimums[side])];
                self.float_step(&mut floats[side], da, scales, integers);
            }
            self.store(sums, pair, floats);
        }
    }

    #[inline(always)]
    fn operands(&self, run: usize) -> Operands<'a, X, PAIRS> {
        let mut activations = [[&[0; STEPS_IN_RUN]; 2]; PAIRS];
        for pair in 0..PAIRS {
            for row in 0..2 {
                activations[pair][row] = self.x.hide(&self.records[pair][row].rounded().values.as_chunks().0[run]);
            }
        }
        Operands {
            activations,
            weights: [self.x.hide(&self.panel[0].runs[run]), self.x.hide(&self.panel[1].runs[run])],
        }
    }

    /// Adds the products of one of a run's groups.
    #[inline(always)]
    fn add_group(&self, products: &mut Grid<X, PAIRS>, operands: &Operands<'_, X, PAIRS>, group: usize) {
        let (x, l) = (self.x, self.x.dot().lanes());
        for sixteen in 0..GROUP / 16 {
            let (at, mut activations) = (group * GROUP + 16 * sixteen, [[l.zero(); 2]; PAIRS]);
            for pair in 0..PAIRS {
                let [first, second] = operands.activations[pair];
                let (first, second) = (cast_slice(&first[at / STEP..]), cast_slice(&second[at / STEP..]));
                activations[pair] = x.zip_halves(l.load(first), l.load(second));
            }
            for nth in 0..2 {
                for side in 0..SIDES {
                    let codes = operands.weights[side / 2].codes[2 * (at / DEPTH + nth) + side % 2];
                    for pair in 0..PAIRS {
                        products[pair][side] = x.add_product(products[pair][side], activations[pair][nth], codes);
                    }
                }
            }
        }
    }

    /// A large span's `M`. The groups' sums of activations are cut into two signed bytes, with a product for each.
    #[inline(always)]
    fn minimums(&self, pair: usize) -> [Matrix<X>; SIDES] {
        const LOW_THEN_HIGH: [u8; 16] = [0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15];
        let (x, l) = (self.x, self.x.dot().lanes());
        let (mut minimums, mut digits) = ([l.zero(); SIDES], [[l.zero(); 2]; 2]);
        if const { !R::HAS_SUMS } {
            return minimums;
        }
        for eight in 0..CHUNK / GROUP / DEPTH {
            let mut rows = [l.zero(); 2];
            for row in 0..2 {
                let mut sums = [0; 4];
                for word in 0..4 {
                    sums[word] = self.records[pair][row].sum(4 * eight + word);
                }
                let raised = l.add16(l.load(cast_slice(&sums)), l.splat(0x0080_0080));
                rows[row] = l.shuffle(raised, l.table(&LOW_THEN_HIGH));
            }
            let [low, high] = x.zip_halves(rows[0], rows[1]);
            digits[eight] = [high, l.xor(low, l.splat(0x8080_8080))];
        }
        for digit in 0..2 {
            for side in 0..SIDES {
                minimums[side] = l.shl(minimums[side], 8);
                for eight in 0..CHUNK / GROUP / DEPTH {
                    let codes = self.panel[side / 2].runs[eight].minimums[side % 2];
                    minimums[side] = x.add_product(minimums[side], digits[eight][digit], codes);
                }
            }
        }
        minimums
    }

    #[inline(always)]
    fn da(&self, pair: usize, span: usize) -> Matrix<X> {
        let [first, second] = self.records[pair];
        self.x.splat_halves(first.rounded().scales[span].to_bits(), second.rounded().scales[span].to_bits())
    }

    /// `acc + da · (d·I − dmin·M)`, never fused, from `I` and `M` as f32.
    #[inline(always)]
    fn float_step(&self, acc: &mut Matrix<X>, da: Matrix<X>, [d, dmin]: [Matrix<X>; 2], [i, m]: [Matrix<X>; 2]) {
        let l = self.x.dot().lanes();
        let term = if const { R::HAS_SUMS } { l.sub(l.mul(d, i), l.mul(dmin, m)) } else { l.mul(d, i) };
        *acc = l.add(*acc, l.mul(da, term));
    }

    #[inline(always)]
    fn load(&self, sums: &Sums<'_>, pair: usize) -> [Matrix<X>; SIDES] {
        let [first, second] = self.rows[pair];
        let ([[a, b]], [[c, d]]) = (sums.load(first), sums.load(second));
        let ([e, f], [g, h]) = (self.x.zip_halves(a, c), self.x.zip_halves(b, d));
        [e, f, g, h]
    }

    #[inline(always)]
    fn store(&self, sums: &mut Sums<'_>, pair: usize, [e, f, g, h]: [Matrix<X>; SIDES]) {
        let ([a, c], [b, d]) = (self.x.zip_halves(e, f), self.x.zip_halves(g, h));
        sums.store(self.rows[pair][0], [[a, b]]);
        sums.store(self.rows[pair][1], [[c, d]]);
    }
}
