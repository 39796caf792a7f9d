//! The int8 precision: `acc = acc + da · (d·I − dmin·M)` once per stretch, never fused, with `I` and `M` exact in i32.

use kernel_api::{Call, Error, Executor, Kernel, Layout, Products, Scope, TensorView, Tile, Tiling, WeightsRef};
use kernel_formats::{IntegerBlock, IntegerForm};

use crate::ops::product::rounding::{GROUP, Rounded};

/// Rows of activations that share one unpacking. Their sums are independent.
const ROWS: usize = 64;
/// Finished sums that are stored at a time.
const COLUMNS: usize = 16;

pub(crate) struct Int8;

impl Kernel for Int8 {
    fn run(&self, call: &mut Call<'_, '_>, scope: &mut Scope, executor: &dyn Executor) -> Result<(), Error> {
        call.all_weights().try_for_each(|weights| self.accepts(call.activations(), weights))?;
        call.with_products(scope, |products, scope| {
            // The activations are rounded once for each length of span that the projections have.
            let rows_for = |span| {
                let used =
                    products.weights().any(|weights| integer_form(weights).is_ok_and(|form| form.span() == span));
                if used { products.rows() } else { 0 }
            };
            let (k, short_rows, long_rows) = (products.row_len(), rows_for(32), rows_for(256));
            let short_len = Rounded::words(short_rows * k);
            scope.with_scratch(short_len + Rounded::words(long_rows * k), |scratch, scope| {
                let (short, long) = scratch.split_at_mut(short_len);
                let (short, long) = (Rounded::new(&products, 32, short), Rounded::new(&products, 256, long));
                let tiling = Tiling::new(1, COLUMNS).with_max(ROWS, usize::MAX);
                products.for_each_tile(tiling, scope, executor, |tile, _| {
                    multiply(tile, &short, &long).expect("the weights were accepted");
                })
            })
        })
    }

    fn accepts(&self, activations: &TensorView<'_>, weights: &WeightsRef<'_>) -> Result<(), Error> {
        integer_form(weights)?;
        Products::accepts(activations)
    }

    fn shares_activations(&self) -> bool {
        true
    }
}

fn integer_form(weights: &WeightsRef<'_>) -> Result<IntegerForm, Error> {
    let form = weights.format().integer_form().filter(|_| weights.key().layout() == Layout::Blocked);
    form.ok_or(Error::Declined { reason: "the weights are not built-in blocks in file order" })
}

fn multiply(tile: &mut Tile<'_, '_>, short: &Rounded<'_>, long: &Rounded<'_>) -> Result<(), Error> {
    let (form, weights) = (integer_form(tile.weights())?, tile.weights().view()?.matrix(tile.matrix())?);
    let (format, k) = (weights.format(), weights.shape()[1]);
    let rounded = if form.span() == 32 { short } else { long };
    let add_block = match (form.stretch() / GROUP, form.has_minimums()) {
        (1, _) => add_block::<1, false>,
        (2, false) => add_block::<2, false>,
        (2, true) => add_block::<2, true>,
        (_, false) => add_block::<16, false>,
        (_, true) => add_block::<16, true>,
    };
    let mut block = IntegerBlock::default();
    for first in tile.columns().step_by(COLUMNS) {
        let width = COLUMNS.min(tile.columns().end - first);
        let mut sums = [[0.0; ROWS]; COLUMNS];
        for (column, sums) in sums[..width].iter_mut().enumerate() {
            let bytes = weights.row(first + column).expect("the tile lies in the matrix");
            for (index, bytes) in bytes.chunks_exact(format.block_bytes()).enumerate() {
                form.unpack(bytes, &mut block)?;
                let start = tile.rows().start * k + index * format.block_len();
                add_block(&block, rounded, start / GROUP, k / GROUP, &mut sums[..tile.rows().len()]);
            }
        }
        for (index, row) in tile.rows().enumerate() {
            let sums: [f32; COLUMNS] = std::array::from_fn(|column| sums[column][index]);
            tile.store(row, first, &sums[..width]);
        }
    }
    Ok(())
}

/// Adds one block, in stretches of `GROUPS` groups, to each row's sum. The first row meets it at group `start` of the
/// activations, and each other row `row_groups` later.
fn add_block<const GROUPS: usize, const MINIMUMS: bool>(
    block: &IntegerBlock,
    x: &Rounded<'_>,
    start: usize,
    row_groups: usize,
    sums: &mut [f32],
) {
    let codes = block.codes().as_chunks::<GROUP>().0.as_chunks::<GROUPS>().0;
    let (scales, minimums) = (block.scales().as_chunks::<GROUPS>().0, block.minimums().as_chunks::<GROUPS>().0);
    for (stretch, &d) in block.d().iter().enumerate() {
        let (codes, scales, minimums) = (&codes[stretch], &scales[stretch], &minimums[stretch]);
        for (row, sum) in sums.iter_mut().enumerate() {
            let first = start + row * row_groups + stretch * GROUPS;
            let groups = codes.iter().zip(&x.codes[first..][..GROUPS]).zip(scales);
            let products: i32 = groups.map(|((codes, x), &scale)| i32::from(scale) * dot(codes, x)).sum();
            let mut value = d * products as f32;
            if MINIMUMS {
                let groups = minimums.iter().zip(&x.sums[first..][..GROUPS]);
                value -= block.dmin() * groups.map(|(&minimum, sum)| i32::from(minimum) * sum).sum::<i32>() as f32;
            }
            *sum += x.scales[first] * value;
        }
    }
}

#[inline(always)]
fn dot(a: &[i8; GROUP], b: &[i8; GROUP]) -> i32 {
    a.iter().zip(b).map(|(&a, &b)| i32::from(a) * i32::from(b)).sum()
}
