//! The exact and bf16 precisions: one multiply-add after another in order of `k`, from +0.

use std::ops::Range;

use kernel_api::{
    Call, Error, Executor, Format, Kernel, Layout, Products, Scope, TensorView, Tile, Tiling, WeightsRef,
};
use kernel_formats::MAX_BLOCK_LEN;

use crate::fused::{Fma, madd};

/// Rows of weights that are decoded together. Their sums are independent, which hides the latency of each.
const COLUMNS: usize = 16;
/// Rows of activations that share one decoding.
const ROWS: usize = 64;
/// The most values of each row that are decoded at a time.
const DEPTH: usize = MAX_BLOCK_LEN;

type Sums = [f32; COLUMNS];
/// Decoded weights, as `[k][column]`.
type Panel = [[f32; COLUMNS]];

/// The kernel, by the step that it takes for each weight.
pub(crate) enum Exact {
    Fused(Fma),
    Unfused,
    Bf16,
}

impl Kernel for Exact {
    fn run(&self, call: &mut Call<'_, '_>, scope: &mut Scope, executor: &dyn Executor) -> Result<(), Error> {
        call.all_weights().try_for_each(|weights| self.accepts(call.activations(), weights))?;
        call.with_products(scope, |products, scope| {
            let depth = products.row_len().min(DEPTH);
            let tiling = Tiling::new(2, COLUMNS).with_max(ROWS, usize::MAX).with_scratch(depth * size_of::<Sums>());
            products.for_each_tile(tiling, scope, executor, |tile, scratch| {
                self.multiply(tile, bytemuck::cast_slice_mut(scratch)).expect("the weights were accepted");
            })
        })
    }

    fn accepts(&self, activations: &TensorView<'_>, weights: &WeightsRef<'_>) -> Result<(), Error> {
        let view = weights.view()?;
        if view.layout() == Layout::Strided && !view.format().is_dense() {
            return Err(Error::Declined { reason: "the blocks are not in file order" });
        }
        if matches!(self, Self::Bf16) && view.format() != Format::BF16 {
            return Err(Error::Declined { reason: "only BF16 weights have the bf16 precision" });
        }
        Products::accepts(activations)
    }

    fn shares_activations(&self) -> bool {
        true
    }
}

impl Exact {
    fn multiply(&self, tile: &mut Tile<'_, '_>, panel: &mut Panel) -> Result<(), Error> {
        let weights = tile.weights().view()?.matrix(tile.matrix())?;
        let (k, count) = (weights.shape()[1], tile.rows().len());
        let depth = DEPTH - DEPTH % weights.format().block_len();
        for first in tile.columns().step_by(COLUMNS) {
            let columns = first..tile.columns().end.min(first + COLUMNS);
            let sums = &mut [[0.0; COLUMNS]; ROWS][..count];
            for start in (0..k).step_by(depth) {
                let panel = &mut panel[..depth.min(k - start)];
                decode(&weights, columns.clone(), start, panel)?;
                let rows = &mut [&[][..]; ROWS][..count];
                rows.iter_mut().zip(tile.rows()).for_each(|(x, row)| *x = &tile.activations(row)[start..]);
                match self {
                    Self::Fused(fma) => fma.enter(
                        #[inline(always)]
                        || add_products::<true>(rows, panel, sums),
                    ),
                    Self::Unfused => add_products::<false>(rows, panel, sums),
                    Self::Bf16 => add_bf16_products(rows, panel, sums),
                }
            }
            tile.rows().zip(sums).for_each(|(row, sums)| tile.store(row, first, &sums[..columns.len()]));
        }
        Ok(())
    }
}

/// Fills the panel from value `start` of each of these rows of weights.
fn decode(weights: &TensorView<'_>, columns: Range<usize>, start: usize, panel: &mut Panel) -> Result<(), Error> {
    let (format, row_stride, stride) = (weights.format(), weights.strides()[0], weights.strides()[1]);
    let (size, blocks) = (format.block_bytes(), panel.len() / format.block_len());
    let bytes = &weights.bytes()[columns.start * row_stride + start / format.block_len() * stride..];
    if columns.len() < COLUMNS {
        // Whatever the scratch held could be denormal, and so slow.
        panel.fill([0.0; COLUMNS]);
    }
    if weights.layout() == Layout::Strided {
        // In a transposed buffer the columns lie side by side, and are decoded as one run.
        let run = if row_stride == size { columns.len() } else { 1 };
        for (index, values) in panel.iter_mut().enumerate() {
            for (column, values) in values[..columns.len()].chunks_mut(run).enumerate() {
                format.decode(&bytes[index * stride + column * row_stride..][..run * size], values)?;
            }
        }
    } else {
        let row = &mut [0.0; DEPTH][..panel.len()];
        for column in 0..columns.len() {
            format.decode(&bytes[column * row_stride..][..blocks * size], row)?;
            panel.iter_mut().zip(&*row).for_each(|(values, value)| values[column] = *value);
        }
    }
    Ok(())
}

/// As [`add_products`], with activations rounded to bf16. Their products are exact in f64, which has so many more
/// bits than f32 that rounding a sum to both gives the bits of a fused step, on any processor.
fn add_bf16_products(rows: &[&[f32]], panel: &Panel, sums: &mut [Sums]) {
    for (row, sums) in rows.iter().zip(sums) {
        for (&x, weights) in row.iter().zip(panel) {
            let to_even = 0x7fff + (x.to_bits() >> 16 & 1);
            let x = f64::from(if x.is_nan() { x } else { f32::from_bits((x.to_bits() + to_even) & 0xffff_0000) });
            sums.iter_mut().zip(weights).for_each(|(sum, &w)| *sum = (f64::from(*sum) + x * f64::from(w)) as f32);
        }
    }
}

/// Continues each row's sums over the panel.
#[inline(always)]
fn add_products<const FUSED: bool>(rows: &[&[f32]], panel: &Panel, sums: &mut [Sums]) {
    let ((pairs, odd), (pair_sums, odd_sums)) = (rows.as_chunks::<2>(), sums.as_chunks_mut::<2>());
    for (rows, sums) in pairs.iter().zip(pair_sums) {
        add_rows::<FUSED, 2>(*rows, panel, sums);
    }
    for (row, sums) in odd.iter().zip(odd_sums) {
        add_rows::<FUSED, 1>([row], panel, std::array::from_mut(sums));
    }
}

#[inline(always)]
fn add_rows<const FUSED: bool, const N: usize>(rows: [&[f32]; N], panel: &Panel, out: &mut [Sums; N]) {
    let mut sums = *out;
    for (index, weights) in panel.iter().enumerate() {
        for (row, sums) in rows.iter().zip(&mut sums) {
            let x = row[index];
            for (sum, &w) in sums.iter_mut().zip(weights) {
                *sum = madd::<FUSED>(x, w, *sum);
            }
        }
    }
    *out = sums;
}
