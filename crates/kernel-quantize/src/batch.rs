//! Takes blocks into lanes, through a search, and out to a packer.

use std::panic::RefUnwindSafe;

use kernel_formats::{BlockParts, Format, MAX_BLOCK_LEN};
use pulp::{Arch, Simd, WithSimd};

use crate::block::Blocks;
use crate::floats::Floats;
use crate::group::Group;
use crate::lanes::{Aligned, Lanes};
use crate::search::Search;

/// No stored step tells a smaller magnitude from 0. Dropping those keeps subnormals, which are slow, out of the sums.
const NEGLIGIBLE: f32 = 1.0 / (1u64 << 30) as f32;
/// The least importance, over the block's greatest. Values that count for nothing still break ties.
const LEAST_IMPORTANCE: f32 = 1.0 / (1u64 << 26) as f32;

/// Whole blocks, with their place in a row.
pub(crate) struct Job<'a> {
    pub(crate) format: Format,
    pub(crate) values: &'a [f32],
    pub(crate) importance: Option<&'a [f32]>,
    pub(crate) first_column: usize,
    pub(crate) out: &'a mut [u8],
}

/// A [`Search`] for any instruction set.
pub(crate) trait Encoder: Send + Sync + RefUnwindSafe {
    fn encode(&self, arch: Arch, job: Job);
}

impl<T: Search + Send + Sync + RefUnwindSafe> Encoder for T {
    fn encode(&self, arch: Arch, job: Job) {
        arch.dispatch(Run { search: self, job });
    }
}

struct Run<'a, T> {
    search: &'a T,
    job: Job<'a>,
}

impl<T: Search> WithSimd for Run<'_, T> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Job { format, values: all, importance, first_column, out } = self.job;
        let (len, bytes, lanes, zero) =
            (format.block_len(), format.block_bytes(), Lanes::<S>::COUNT, Lanes::zero(simd));
        let Aligned([values, weights]) = &mut Aligned([[zero; MAX_BLOCK_LEN], [zero.splat(1.0); MAX_BLOCK_LEN]]);
        let (values, weights) = (&mut values[..len], &mut weights[..len]);
        let (Aligned(blocks), mut block) = (&mut Aligned(Blocks::filled(zero)), BlockParts::default());
        let mut columns = importance.unwrap_or_default().chunks(len).cycle().skip(first_column / len);
        let form = format.integer_form().expect("a format with a search is quantised");
        // In a last, short batch, the spare lanes search their earlier blocks again.
        for (batch, out) in all.chunks(lanes * len).zip(out.chunks_mut(lanes * bytes)) {
            for (lane, block) in batch.chunks_exact(len).enumerate() {
                set_lane(values, lane, block);
                if let Some(columns) = columns.next() {
                    set_lane(weights, lane, columns);
                }
            }
            let unit = if format == Format::MXFP4 { normalise(values) } else { zero.splat(1.0) };
            for value in &mut *values {
                *value = value.abs().below(NEGLIGIBLE).select(0.0, *value);
            }
            if importance.is_some() {
                level_importance(weights);
            }
            self.search.run(Group { values, weights }, blocks);
            blocks.d[0] = blocks.d[0] * unit;
            narrow(&mut blocks.scales, len / 16);
            narrow(&mut blocks.minimums, len / 16);
            narrow(&mut blocks.levels, len);
            for (lane, out) in out.chunks_exact_mut(bytes).enumerate() {
                get_lane(blocks, lane, len, &mut block);
                form.pack(&block, out).expect("this is one block");
            }
        }
    }
}

/// Not inlined, so that it is compiled without the scatter instructions, which are slower than plain stores.
#[inline(never)]
fn set_lane<S: Simd>(all: &mut [Lanes<S>], lane: usize, values: &[f32]) {
    for (all, values) in all.as_chunks_mut::<8>().0.iter_mut().zip(values.as_chunks::<8>().0) {
        all.iter_mut().zip(values).for_each(|(lanes, &value)| lanes.set(lane, value));
    }
}

/// Gathers the first `len` integers into the first quarter of their places, four to a word.
#[inline(always)]
fn narrow<S: Simd>(integers: &mut [Lanes<S>], len: usize) {
    for at in 0..len.div_ceil(4) {
        integers[at] = Lanes::bytes(&integers.as_chunks().0[at]);
    }
}

/// Reads one of the blocks, whose integers are [narrowed](narrow). Not inlined, to keep out the gather instructions.
#[inline(never)]
fn get_lane<S: Simd>(blocks: &Blocks<S>, lane: usize, len: usize, out: &mut BlockParts) {
    // Adding to +0, or taking from it, makes every zero positive.
    out.d = blocks.d.each_ref().map(|d| 0.0 + d.get::<f32>(lane));
    (out.dmin, out.base) = (0.0 + blocks.dmin.get::<f32>(lane), 0.0 - blocks.dmin.get::<f32>(lane));
    let widen = |words: &[Lanes<S>], out: &mut [i8]| {
        for (bytes, word) in out.as_chunks_mut().0.iter_mut().zip(words) {
            *bytes = word.get::<u32>(lane).to_le_bytes().map(u8::cast_signed);
        }
    };
    widen(&blocks.scales, &mut out.scales);
    widen(&blocks.minimums, &mut out.minimums);
    widen(&blocks.levels, &mut out.levels[..len]);
}

/// MXFP4 spans all of f32, where squares overflow. This divides each block by a power of two, and returns it. The
/// largest magnitude then lies in 2..4, unless that would take [`Floats::POWERS_OF_TWO`] below the least stored step.
#[inline(always)]
fn normalise<S: Simd>(values: &mut [Lanes<S>]) -> Lanes<S> {
    const LEAST_STEP: f32 = f32::MIN_POSITIVE / 4.0;
    let largest = Group { values, weights: &[] }.extreme(false);
    let unit = (largest.binade() * 0.5).max(LEAST_STEP / Floats::POWERS_OF_TWO.least);
    for value in values {
        *value = *value / unit;
    }
    unit
}

/// Brings each block's importance into `LEAST_IMPORTANCE..=1`. A block with none is weighed evenly.
#[inline(always)]
fn level_importance<S: Simd>(weights: &mut [Lanes<S>]) {
    let most = Group { values: weights, weights: &[] }.ends().1;
    for weight in weights {
        *weight = most.above(0.0).select(*weight / most, 1.0).max(LEAST_IMPORTANCE);
    }
}
