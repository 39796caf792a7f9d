//! A microkernel's sums: `ROWS` rows of activations by `STRIPS` strips of weights. A [`Method`] makes its integer sums,
//! and the float step that ends each span is the same for all.

use super::steps::Steps;
use crate::blocking::sums::ROW_BYTES;
use crate::decode::shape::{CHUNK, MAX_GROUPS};
use crate::isa::dot::{ByteDot, Vector};
use crate::isa::lanes::Lanes;
use crate::isa::unroll::unroll;
use crate::ops::product::int8::record::Record;
use crate::weights::decoded::{Bytes, CodeForm, StripScales};

pub(crate) type LanesOf<M> = <<M as Method>::Dot as ByteDot>::Lanes;
/// A vector of a method's lanes.
pub(crate) type VectorOf<M> = Vector<<M as Method>::Dot>;
/// One run of one strip's codes, as a method reads it.
pub(crate) type RunOf<M> = <<M as Method>::Codes as CodeForm>::Run<VectorOf<M>>;

/// A way to make exact sums of codes times activations. Formats that one method fits share its microkernels.
pub(crate) trait Method: Sized + 'static {
    type Dot: ByteDot;
    type Record: Record;
    type Codes: CodeForm;

    const SPAN: usize;
    const GROUP: usize;
    /// The order of the bytes in the integer scales that it reads.
    const SCALE_BYTES: [u8; 4] = Self::Dot::SCALE_BYTES;
    /// The most rows times strips that it has registers for, if that is fewer than a tier's microkernel may have.
    const MAX_SUMS: usize = usize::MAX;
    /// Whether its records are so long that the hardware does not fetch the next microkernel's in time.
    const PREFETCH_RECORDS: bool = false;

    const LARGE: bool = Self::SPAN == CHUNK;

    /// Adds a chunk's `run`-th run to each sum: to a large span's integers, or to the floats.
    fn add_run<const ROWS: usize, const STRIPS: usize>(
        acc: &mut Accumulators<'_, Self, ROWS, STRIPS>,
        run: usize,
        codes: [&RunOf<Self>; STRIPS],
    );
}

/// A method whose codes are bytes, which it can take a step at a time.
pub(crate) trait ByteMethod: Method<Codes = Bytes> {
    /// As [`add_run`](Method::add_run). It asks for each step's codes once, just before it needs them.
    fn add_steps<const ROWS: usize, const STRIPS: usize>(
        acc: &mut Accumulators<'_, Self, ROWS, STRIPS>,
        run: usize,
        codes: impl Steps<VectorOf<Self>, STRIPS>,
    );
}

pub(crate) struct Accumulators<'a, M: Method, const ROWS: usize, const STRIPS: usize> {
    pub(super) dot: M::Dot,
    pub(super) scales: [&'a StripScales<VectorOf<M>>; STRIPS],
    pub(super) records: &'a [M::Record; ROWS],
    /// A large span's integer sums: the formula's `I`.
    pub(crate) integers: [[VectorOf<M>; STRIPS]; ROWS],
    sums: &'a mut [VectorOf<M>],
}

impl<'a, M: Method, const ROWS: usize, const STRIPS: usize> Accumulators<'a, M, ROWS, STRIPS> {
    /// The vectors of sums from the microkernel's first to its last.
    pub(crate) const SUMS: usize = (ROWS - 1) * Self::SUMS_STRIDE + STRIPS;
    const SUMS_STRIDE: usize = ROW_BYTES / size_of::<VectorOf<M>>();

    #[inline(always)]
    pub(crate) fn new(
        dot: M::Dot,
        scales: [&'a StripScales<VectorOf<M>>; STRIPS],
        records: &'a [M::Record],
        sums: &'a mut [VectorOf<M>],
    ) -> Self {
        let records = records.first_chunk().expect("a record for each row");
        Self { dot, scales, records, integers: Self::zeros(), sums: &mut sums[..Self::SUMS] }
    }

    #[inline(always)]
    pub(super) fn zeros() -> [[VectorOf<M>; STRIPS]; ROWS] {
        bytemuck::Zeroable::zeroed()
    }

    /// Adds the products of `codes` and the `step`-th of `words` to one row's sums.
    #[inline(always)]
    pub(super) fn add_step(
        &self,
        sums: &mut [<M::Dot as ByteDot>::Sum; STRIPS],
        codes: [VectorOf<M>; STRIPS],
        words: &[u32; CHUNK / 4],
        step: usize,
    ) {
        let four = &bytemuck::must_cast_ref::<_, [[u32; 4]; CHUNK / 16]>(words)[step / 4];
        if const { ROWS > 1 } {
            self.dot.add_steps(sums, codes, four, step % 4);
        } else {
            unroll!(strip < STRIPS, sums[strip] = self.dot.add_step(sums[strip], codes[strip], four, step % 4));
        }
    }

    /// Ends one group of a small span, given its integer sums.
    #[inline(always)]
    pub(super) fn finish_group(&mut self, run: usize, group: usize, integers: &[[VectorOf<M>; STRIPS]; ROWS]) {
        let (l, scales) = (self.dot.lanes(), self.float_scales(run, group));
        unroll!(row < ROWS, {
            let minimums = [l.splat(self.records[row].sum(run)); STRIPS];
            self.float_step(row, run, &scales, self.to_f32(integers[row]), minimums);
        });
    }

    /// Ends a chunk, which for large spans is one span.
    #[inline(always)]
    pub(crate) fn finish(&mut self) {
        if const { M::LARGE } {
            let scales = self.float_scales(0, 0);
            unroll!(row < ROWS, self.float_step(row, 0, &scales, self.to_f32(self.integers[row]), self.minimums(row)));
        }
    }

    /// A large span's minimums times its sums of activations, as f32: the formula's `M`.
    #[inline(always)]
    fn minimums(&self, row: usize) -> [VectorOf<M>; STRIPS] {
        const { assert!(CHUNK / M::GROUP <= MAX_GROUPS) };
        let l = self.dot.lanes();
        let mut minimums = [l.zero(); STRIPS];
        if const { !M::Record::HAS_SUMS } {
            return minimums;
        }
        for pair in 0..CHUNK / M::GROUP / 2 {
            let sums = l.splat(self.records[row].sum(pair));
            for strip in 0..STRIPS {
                let pairs = self.scales[strip].minimums[pair];
                minimums[strip] =
                    if pair == 0 { l.dot16(pairs, sums) } else { self.dot.add_dot16(minimums[strip], pairs, sums) };
            }
        }
        self.to_f32(minimums)
    }

    #[inline(always)]
    fn to_f32(&self, mut integers: [VectorOf<M>; STRIPS]) -> [VectorOf<M>; STRIPS] {
        unroll!(strip < STRIPS, integers[strip] = self.dot.lanes().to_f32(integers[strip]));
        integers
    }

    /// `d` and `dmin` of each strip.
    #[inline(always)]
    pub(super) fn float_scales(&self, span: usize, group: usize) -> [[VectorOf<M>; 2]; STRIPS] {
        let mut scales: [[VectorOf<M>; 2]; STRIPS] = bytemuck::Zeroable::zeroed();
        unroll!(strip < STRIPS, scales[strip] = [self.scales[strip].d[group], self.scales[strip].dmin[span]]);
        scales
    }

    /// `acc + da · (d·I − dmin·M)`, never fused, from `I` and `M` as f32.
    #[inline(always)]
    pub(super) fn float_step(
        &mut self,
        row: usize,
        span: usize,
        scales: &[[VectorOf<M>; 2]; STRIPS],
        integers: [VectorOf<M>; STRIPS],
        minimums: [VectorOf<M>; STRIPS],
    ) {
        let l = self.dot.lanes();
        let da = l.splat_f32(self.records[row].rounded().scales[span]);
        for strip in 0..STRIPS {
            let ([d, dmin], sum) = (scales[strip], &mut self.sums[row * Self::SUMS_STRIDE + strip]);
            let mut term = l.mul(d, integers[strip]);
            if const { M::Record::HAS_SUMS } {
                term = l.sub(term, l.mul(dmin, minimums[strip]));
            }
            *sum = l.add(*sum, l.mul(da, term));
        }
    }
}

/// `each_ref`, which is certain to be inlined.
#[inline(always)]
pub(crate) fn each<T, const N: usize>(items: &[T; N]) -> [&T; N] {
    let mut each = [&items[0]; N];
    unroll!(nth < N, each[nth] = &items[nth]);
    each
}
