//! The register tile: `M` rows of activations by `H` halves of a panel.

use std::marker::PhantomData;

use super::activations::{self as record, record_words};
use super::panel::{self, Panel, blocks, prefetch_run, run_codes};
use super::shape::{Method, Shaped};
use crate::decode::Decoder;
use crate::lanes::{Lanes, Tier, Vector};
use crate::sums::Sums;

/// Multiplies a decoded panel by one record for each row of `sums`.
pub(crate) fn tiles<T: Tier, S: Shaped>(panel: &[u8], runs: usize, records: &[u32], mut sums: Sums<'_>) {
    let t = T::detected();
    t.enter(
        #[inline(always)]
        move || {
            let (panel, mut row) = (panel::panel(panel), 0);
            if T::ROWS == 6 {
                row = tiles_of::<T, S, 6>(t, panel, runs, records, &mut sums, row);
            }
            row = tiles_of::<T, S, 4>(t, panel, runs, records, &mut sums, row);
            row = tiles_of::<T, S, 2>(t, panel, runs, records, &mut sums, row);
            tiles_of::<T, S, 1>(t, panel, runs, records, &mut sums, row);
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
) -> usize {
    let method = const { Method::of::<T, S>() };
    while row + M <= sums.rows() {
        let mut tile = Tile::<T, S, M, 2>::new(t, panel, 0, &records[row * record_words(method)..]);
        if !method.large {
            tile.floats = sums.load(row);
        }
        for run in 0..if method.large { 8 } else { runs.min(8) } {
            if method.split {
                tile.add_winograd_run(run);
            } else {
                tile.add_run(run, panel[8 * run..].first_chunk().expect("a panel has eight runs"));
            }
        }
        if method.large {
            tile.floats = sums.load(row);
            tile.finish_span();
        }
        sums.store(row, tile.floats);
        row += M;
    }
    row
}

/// Multiplies one record by a chunk's codes as they are decoded. The panel holds the chunk's scales.
pub(crate) fn fused<T: Tier, F: Decoder>(
    chunk: &[u8],
    panel: &[u8],
    record: &[u32],
    sums: &mut [u8],
    mut ahead: *const u8,
) {
    let t = T::detected();
    t.enter(
        #[inline(always)]
        move || {
            let method = const { Method::of::<T, F::Shape>() };
            let sums: &mut [Vector<T>; 2] = bytemuck::from_bytes_mut(&mut sums[..2 * size_of::<Vector<T>>()]);
            for (half, sum) in sums.iter_mut().enumerate() {
                let mut tile = Tile::<T, F::Shape, 1, 1>::new(t, panel::panel(panel), half, record);
                tile.floats = [[*sum]];
                for (index, block) in blocks::<T::Lanes, F>(chunk) {
                    for within in 0..F::RUNS {
                        prefetch_run::<_, F>(t.lanes(), &mut ahead);
                        let (run, codes) = (index * F::RUNS + within, run_codes::<T, F>(t, block, half, within));
                        if method.split {
                            tile.add_split_run(run, &codes);
                        } else {
                            tile.add_run(run, bytemuck::cast_ref(&codes));
                        }
                    }
                }
                if method.large {
                    tile.finish_span();
                }
                *sum = tile.floats[0][0];
            }
        },
    );
}

struct Tile<'a, T: Tier, S, const M: usize, const H: usize> {
    t: T,
    panel: &'a Panel<Vector<T>>,
    first_half: usize,
    records: &'a [u32],
    /// A large span's integer sums.
    integers: [[Vector<T>; H]; M],
    floats: [[Vector<T>; H]; M],
    shape: PhantomData<S>,
}

impl<'a, T: Tier, S: Shaped, const M: usize, const H: usize> Tile<'a, T, S, M, H> {
    const METHOD: Method = Method::of::<T, S>();
    const RECORD: usize = record_words(Self::METHOD);

    #[inline(always)]
    fn new(t: T, panel: &'a Panel<Vector<T>>, first_half: usize, records: &'a [u32]) -> Self {
        let (records, zeros) = (&records[..M * Self::RECORD], [[t.lanes().zero(); H]; M]);
        Self { t, panel, first_half, records, integers: zeros, floats: zeros, shape: PhantomData }
    }

    #[inline(always)]
    fn weights(&self, entry: usize, half: usize) -> Vector<T> {
        self.panel[entry][self.first_half + half]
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
    fn add_run(&mut self, run: usize, codes: &[[Vector<T>; H]; 8]) {
        let (t, l, method) = (self.t, self.t.lanes(), Self::METHOD);
        for group in 0..8 / method.group {
            let index = run * (8 / method.group) + group;
            let mut totals = [[l.zero(); H]; M];
            for chain in 0..method.group / method.chain {
                let sums = self.chain(run, group * method.group + chain * method.chain, codes);
                for row in 0..M {
                    for half in 0..H {
                        if method.large {
                            let scaled = t.scaled_total(sums[row][half], self.weights(panel::SCALES + index, half));
                            self.integers[row][half] = l.add32(self.integers[row][half], scaled);
                        } else {
                            totals[row][half] = l.add32(totals[row][half], t.total(sums[row][half]));
                        }
                    }
                }
            }
            if !method.large {
                self.finish_small(run, index, totals);
            }
        }
    }

    /// The narrow sums of one chain, which begins at step `first` of a run.
    #[inline(always)]
    fn chain(&self, run: usize, first: usize, codes: &[[Vector<T>; H]; 8]) -> [[T::Sum; H]; M] {
        let (t, method) = (self.t, Self::METHOD);
        let mut sums = [[t.start(0); H]; M];
        if method.starts {
            for (row, sums) in sums.iter_mut().enumerate() {
                *sums = [t.start(self.word(row, record::STARTS + run * (8 / method.chain) + first / method.chain)); H];
            }
        }
        for offset in 0..method.chain {
            let step = first + offset;
            for (row, sums) in sums.iter_mut().enumerate() {
                let words = &self.records[row * Self::RECORD..].as_chunks::<4>().0[2 * run + step / 4];
                for half in 0..H {
                    sums[half] = t.step(sums[half], codes[step][half], words, step % 4);
                }
            }
        }
        sums
    }

    /// Adds 32 values in 16 bits. `(w₀ + a₁)(w₁ + a₀)` is the two products that are wanted, plus `w₀w₁` and `a₀a₁`,
    /// which the sums start without. That halves the multiplications, which few pipes can do.
    #[inline(always)]
    fn add_winograd_run(&mut self, run: usize) {
        let l = self.t.lanes();
        let mut totals = [[l.zero(); H]; M];
        for (row, totals) in totals.iter_mut().enumerate() {
            for (half, total) in totals.iter_mut().enumerate() {
                *total = l.add32(self.weights(panel::CROSS + run, half), self.broadcast(row, record::STARTS + run));
            }
        }
        for offset in 0..8 {
            let step = 8 * run + offset;
            for (row, totals) in totals.iter_mut().enumerate() {
                let (even, odd) =
                    (self.broadcast(row, record::SPLIT + step), self.broadcast(row, record::SPLIT + 64 + step));
                for (half, total) in totals.iter_mut().enumerate() {
                    let (first, second) = (self.weights(2 * step, half), self.weights(2 * step + 1, half));
                    *total = l.add32(*total, l.dot16(l.add16(first, odd), l.add16(second, even)));
                }
            }
        }
        self.add_totals(run, totals);
    }

    /// Takes the i32 sums of a run that is one group.
    #[inline(always)]
    fn add_totals(&mut self, run: usize, totals: [[Vector<T>; H]; M]) {
        let l = self.t.lanes();
        if !Self::METHOD.large {
            return self.finish_small(run, run, totals);
        }
        for row in 0..M {
            for half in 0..H {
                let scaled = l.mul32(totals[row][half], self.weights(panel::SCALES + run, half));
                self.integers[row][half] = l.add32(self.integers[row][half], scaled);
            }
        }
    }

    #[inline(always)]
    fn finish_small(&mut self, run: usize, group: usize, totals: [[Vector<T>; H]; M]) {
        for (row, totals) in totals.iter().enumerate() {
            let sum = self.broadcast(row, record::SUMS + run);
            for (half, &total) in totals.iter().enumerate() {
                self.float_step((row, half), (run, group), total, sum);
            }
        }
    }

    #[inline(always)]
    fn finish_span(&mut self) {
        let l = self.t.lanes();
        for row in 0..M {
            for half in 0..H {
                let mut minimums = l.zero();
                for pair in 0..if Self::METHOD.minimums { 32 / Self::METHOD.group } else { 0 } {
                    let sums = self.broadcast(row, record::SUMS + pair);
                    minimums = l.add32(minimums, l.dot16(self.weights(panel::MINIMUMS + pair, half), sums));
                }
                self.float_step((row, half), (0, 0), self.integers[row][half], l.to_f32(minimums));
            }
        }
    }

    /// `acc + da · (d·I − dmin·M)`, never fused.
    #[inline(always)]
    fn float_step(
        &mut self,
        (row, half): (usize, usize),
        (span, d): (usize, usize),
        total: Vector<T>,
        minimums: Vector<T>,
    ) {
        let l = self.t.lanes();
        let mut term = l.mul(self.weights(panel::D + d, half), l.to_f32(total));
        if Self::METHOD.minimums {
            term = l.sub(term, l.mul(self.weights(panel::DMIN + span, half), minimums));
        }
        self.floats[row][half] = l.add(self.floats[row][half], l.mul(self.broadcast(row, record::SCALES + span), term));
    }
}

impl<T: Tier, S: Shaped> Tile<'_, T, S, 1, 1> {
    /// Adds 32 values in 16 bits, plainly: with one row, Winograd's extra term would cost more than it saves.
    #[inline(always)]
    fn add_split_run(&mut self, run: usize, codes: &[Vector<T>; 8]) {
        let l = self.t.lanes();
        let mut total = l.zero();
        for (offset, &codes) in codes.iter().enumerate() {
            let ([even, odd], at) = (l.split_bytes(codes), record::SPLIT + 8 * run + offset);
            total =
                l.add32(total, l.add32(l.dot16(even, self.broadcast(0, at)), l.dot16(odd, self.broadcast(0, at + 64))));
        }
        self.add_totals(run, [[total]]);
    }
}
