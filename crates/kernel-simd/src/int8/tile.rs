//! The register tile: `M` rows of activations by `H` halves of a panel.

use std::marker::PhantomData;

use super::activations::{self as record, record_words};
use super::panel::{self, Panel};
use super::shape::{Method, Shaped};

use crate::ahead::Prefetcher;
use crate::isa::prefetch;
use crate::lanes::{Lanes, Tier, Vector, unroll};
use crate::sums::{ROW_BYTES, Sums};

/// Multiplies a decoded panel by one record for each row of `sums`.
pub(crate) fn tiles<T: Tier, S: Shaped>(
    panel: &[u8],
    runs: usize,
    records: &[u32],
    mut sums: Sums<'_>,
    ahead: &mut Prefetcher,
) {
    let t = T::detected();
    t.enter(
        #[inline(always)]
        move || {
            let (panel, mut row) = (panel::panel(panel), 0);
            if T::ROWS == 6 {
                row = tiles_of::<T, S, 6>(t, panel, runs, records, &mut sums, row, ahead);
            }
            if const { !Method::of::<T, S>().digits() } {
                row = tiles_of::<T, S, 4>(t, panel, runs, records, &mut sums, row, ahead);
            }
            row = tiles_of::<T, S, 2>(t, panel, runs, records, &mut sums, row, ahead);
            tiles_of::<T, S, 1>(t, panel, runs, records, &mut sums, row, ahead);
        },
    );
}

/// Runs as many tiles of `M` rows as fit from `row` on, and gives the first row that is left.
#[inline(always)]
fn tiles_of<T: Tier, S: Shaped, const M: usize>(
    t: T,
    panel: &Panel<Vector<T>>,
    runs: usize,
    records: &[u32],
    sums: &mut Sums<'_>,
    mut row: usize,
    ahead: &mut Prefetcher,
) -> usize {
    let method = const { Method::of::<T, S>() };
    while row + M <= sums.rows() {
        let records = &records[row * record_words(method)..];
        let mut tile = Tile::<T, S, M, 2>::new(t, panel, records, sums.vectors(row));
        for run in 0..if method.large { 8 } else { runs.min(8) } {
            ahead.advance(M);
            if const { Method::of::<T, S>().words() } {
                // The next tile's wide records come from L2 at best, in runs too short for the hardware to prefetch.
                let eighth = M * record_words(method) / 2;
                prefetch(records.as_ptr().cast::<u8>().wrapping_add((8 + run) * eighth), eighth);
                tile.add_winograd_run(run % 8);
            } else {
                tile.add_run(run % 8, &panel.as_chunks().0[run % 8]);
            }
        }
        tile.finish();
        row += M;
    }
    row
}

pub(super) struct Tile<'a, T: Tier, S, const M: usize, const H: usize> {
    t: T,
    panel: &'a Panel<Vector<T>>,
    records: &'a [u32],
    /// A large span's integer sums.
    integers: [[Vector<T>; H]; M],
    sums: &'a mut [Vector<T>],
    shape: PhantomData<S>,
}

impl<'a, T: Tier, S: Shaped, const M: usize, const H: usize> Tile<'a, T, S, M, H> {
    const METHOD: Method = Method::of::<T, S>();
    const SUMS_STRIDE: usize = ROW_BYTES / size_of::<Vector<T>>();
    const RECORD: usize = record_words(Self::METHOD);

    #[inline(always)]
    pub(super) fn new(t: T, panel: &'a Panel<Vector<T>>, records: &'a [u32], sums: &'a mut [Vector<T>]) -> Self {
        let (records, zeros) = (&records[..M * Self::RECORD], [[t.lanes().zero(); H]; M]);
        let sums = &mut sums[..(M - 1) * Self::SUMS_STRIDE + H];
        Self { t, panel, records, integers: zeros, sums, shape: PhantomData }
    }

    #[inline(always)]
    fn weights(&self, entry: usize, half: usize) -> Vector<T> {
        self.panel[entry][half]
    }

    #[inline(always)]
    fn word(&self, row: usize, index: usize) -> u32 {
        self.records[row * Self::RECORD + index]
    }

    #[inline(always)]
    fn broadcast(&self, row: usize, index: usize) -> Vector<T> {
        self.t.lanes().splat(self.word(row, index))
    }

    /// Adds 32 values of each row.
    #[inline(always)]
    pub(super) fn add_run(&mut self, run: usize, codes: &[[Vector<T>; H]; 8]) {
        if const { Self::METHOD.digits() } {
            return self.add_digits_run(run, codes);
        }
        let (mut chains, mut totals) = ([[self.t.start(0); H]; M], [[self.t.lanes().zero(); H]; M]);
        macro_rules! steps {
            ($($step:literal)*) => { $(self.add_step::<$step>(run, codes[$step], &mut chains, &mut totals);)* };
        }
        steps!(0 1 2 3 4 5 6 7);
    }

    /// Adds four values of each row to the chains. A finished chain is widened, and a finished group is scaled.
    #[inline(always)]
    fn add_step<const STEP: usize>(
        &mut self,
        run: usize,
        codes: [Vector<T>; H],
        chains: &mut [[T::Sum; H]; M],
        totals: &mut [[Vector<T>; H]; M],
    ) {
        let (t, method) = (self.t, Self::METHOD);
        for (row, chains) in chains.iter_mut().enumerate() {
            if const { STEP.is_multiple_of(Self::METHOD.chain) } {
                let chain = run * (8 / method.chain) + STEP / method.chain;
                *chains = [t.start(if method.starts { self.word(row, record::STARTS + chain) } else { 0 }); H];
            }
            self.step(chains, codes, row, 8 * run + STEP);
        }
        let group = run * (8 / method.group) + STEP / method.group;
        if const { (STEP + 1).is_multiple_of(Self::METHOD.chain) } {
            self.widen(group, chains, totals);
        }
        if const { (STEP + 1).is_multiple_of(Self::METHOD.group) && !Self::METHOD.large } {
            self.finish_small(run, group, std::mem::replace(totals, [[t.lanes().zero(); H]; M]));
        }
    }

    #[inline(always)]
    fn widen(&mut self, group: usize, chains: &[[T::Sum; H]; M], totals: &mut [[Vector<T>; H]; M]) {
        let (t, l) = (self.t, self.t.lanes());
        for half in 0..H {
            let scale = self.weights(panel::SCALES + group, half);
            for row in 0..M {
                if const { Self::METHOD.large } {
                    let sum = l.add32(self.integers[row][half], t.scaled_total(chains[row][half], scale));
                    self.integers[row][half] = l.pin(sum);
                } else {
                    totals[row][half] = l.add32(totals[row][half], t.total(chains[row][half]));
                }
            }
        }
    }

    /// Adds 32 values of each row as two digits, with a chain for each.
    #[inline(always)]
    fn add_digits_run(&mut self, run: usize, codes: &[[Vector<T>; H]; 8]) {
        let (t, l) = (self.t, self.t.lanes());
        let (mut lows, mut highs) = ([[t.start(0); H]; M], [[t.start(0); H]; M]);
        for row in 0..M {
            highs[row] = [t.start(self.word(row, record::STARTS + run)); H];
        }
        unroll!(step < 8, {
            for row in 0..M {
                self.step(&mut lows[row], codes[step], row, 8 * run + step);
                self.step(&mut highs[row], codes[step], row, record::SECOND + 8 * run + step);
            }
        });
        let mut totals = [[l.zero(); H]; M];
        for half in 0..H {
            let scales = if Self::METHOD.large {
                [self.weights(panel::SCALES + run, half), self.weights(panel::SCALES + 8 + run, half)]
            } else {
                [l.splat(0x0001_0001), l.splat(0x0010_0010)]
            };
            for row in 0..M {
                totals[row][half] =
                    l.add32(t.scaled_total(lows[row][half], scales[0]), t.scaled_total(highs[row][half], scales[1]));
                if Self::METHOD.large {
                    self.integers[row][half] = l.pin(l.add32(self.integers[row][half], totals[row][half]));
                }
            }
        }
        if !Self::METHOD.large {
            self.finish_small(run, run, totals);
        }
    }

    /// Adds the products of `codes` and one word of a row's record.
    #[inline(always)]
    fn step(&self, chains: &mut [T::Sum; H], codes: [Vector<T>; H], row: usize, word: usize) {
        let words = &self.records[row * Self::RECORD..].as_chunks::<4>().0[word / 4];
        if const { M > 1 } {
            return self.t.tile_step(chains, codes, words, word % 4);
        }
        for half in 0..H {
            chains[half] = self.t.step(chains[half], codes[half], words, word % 4);
        }
    }

    /// Adds 32 values in 16 bits. `(w₀ + a₁)(w₁ + a₀)` is the two products that are wanted, plus `w₀w₁` and `a₀a₁`,
    /// which are taken out once for the run. That halves the multiplications, which few pipes can do.
    #[inline(always)]
    fn add_winograd_run(&mut self, run: usize) {
        let l = self.t.lanes();
        let mut totals = [*self.panel[panel::CROSS + run].first_chunk().expect("at most two halves"); M];
        unroll!(step < 8, self.add_winograd_step(8 * run + step, &mut totals));
        let scales = self.float_scales(run, run);
        unroll!(row < M, {
            let (mut totals, cross) = (totals[row], self.broadcast(row, record::STARTS + run));
            for half in 0..H {
                if Self::METHOD.large {
                    let scaled = l.mul32(l.add32(totals[half], cross), self.weights(panel::SCALES + run, half));
                    self.integers[row][half] = l.add32(self.integers[row][half], scaled);
                } else {
                    // Both are raised by `SHIFTER`, so one subtraction of floats also converts the sum, exactly.
                    totals[half] = l.sub(totals[half], cross);
                }
            }
            if !Self::METHOD.large {
                self.float_step(row, run, scales, totals, totals);
            }
        });
    }

    #[inline(always)]
    fn add_winograd_step(&self, step: usize, totals: &mut [[Vector<T>; H]; M]) {
        let (l, step) = (self.t.lanes(), step % 64);
        let (mut evens, mut odds) = ([l.zero(); H], [l.zero(); H]);
        for half in 0..H {
            (evens[half], odds[half]) = (self.weights(2 * step, half), self.weights(2 * step + 1, half));
        }
        for (row, totals) in totals.iter_mut().enumerate() {
            let (even, odd) = (self.broadcast(row, step), self.broadcast(row, record::SECOND + step));
            for (half, total) in totals.iter_mut().enumerate() {
                *total = l.pin(l.add32(*total, l.dot16(l.add16(evens[half], odd), l.add16(odds[half], even))));
            }
        }
    }

    #[inline(always)]
    fn finish_small(&mut self, run: usize, group: usize, totals: [[Vector<T>; H]; M]) {
        let scales = self.float_scales(run, group);
        unroll!(
            row < M,
            self.float_step(row, run, scales, self.to_f32(totals[row]), [self.broadcast(row, record::SUMS + run); H])
        );
    }

    /// Ends a chunk, which for large spans is one span.
    #[inline(always)]
    pub(super) fn finish(mut self) {
        if const { Self::METHOD.large } {
            let scales = self.float_scales(0, 0);
            unroll!(row < M, self.float_step(row, 0, scales, self.to_f32(self.integers[row]), self.minimums(row)));
        }
    }

    /// A large span's `M`, as f32.
    #[inline(always)]
    fn minimums(&self, row: usize) -> [Vector<T>; H] {
        let l = self.t.lanes();
        let mut minimums = [l.zero(); H];
        for pair in 0..if Self::METHOD.minimums { 32 / Self::METHOD.group } else { 0 } {
            let sums = self.broadcast(row, record::SUMS + pair);
            for half in 0..H {
                minimums[half] = l.add32(minimums[half], l.dot16(self.weights(panel::MINIMUMS + pair, half), sums));
            }
        }
        self.to_f32(minimums)
    }

    #[inline(always)]
    fn to_f32(&self, mut integers: [Vector<T>; H]) -> [Vector<T>; H] {
        for vector in &mut integers {
            *vector = self.t.lanes().to_f32(*vector);
        }
        integers
    }

    /// `d` and `dmin` of each half.
    #[inline(always)]
    fn float_scales(&self, span: usize, group: usize) -> [[Vector<T>; 2]; H] {
        let mut scales = [[self.t.lanes().zero(); 2]; H];
        for (half, scales) in scales.iter_mut().enumerate() {
            *scales = [self.weights(panel::D + group, half), self.weights(panel::DMIN + span, half)];
        }
        scales
    }

    /// `acc + da · (d·I − dmin·M)`, never fused, from `I` and `M` as f32.
    #[inline(always)]
    fn float_step(
        &mut self,
        row: usize,
        span: usize,
        scales: [[Vector<T>; 2]; H],
        totals: [Vector<T>; H],
        minimums: [Vector<T>; H],
    ) {
        let (l, da) = (self.t.lanes(), self.broadcast(row, record::SCALES + span));
        for (half, sum) in self.sums[row * Self::SUMS_STRIDE..][..H].iter_mut().enumerate() {
            let [d, dmin] = scales[half];
            let mut term = l.mul(d, totals[half]);
            if Self::METHOD.minimums {
                term = l.sub(term, l.mul(dmin, minimums[half]));
            }
            *sum = l.add(*sum, l.mul(da, term));
        }
    }
}
