//! Views, keys, scratch, calls and tiles, through the public API.

mod blocks;
mod calls;
mod fresh;
mod keys;
#[cfg(feature = "ndarray")]
mod ndarray;
mod outputs;
mod scales;
mod scope;
mod tiles;
mod views;
mod weights;

use kernel_api::{Call, Error, Projection, TensorView, TensorViewMut};

/// 0, 1, 2 and so on, so that a value names its place in the buffer.
fn ramp(len: usize) -> Vec<f32> {
    (0..len).map(|index| index as f32).collect()
}

fn decoded(view: &TensorView<'_>) -> Vec<f32> {
    let mut values = vec![f32::NAN; view.shape().iter().product()];
    view.decode(&mut values).unwrap();
    values
}

/// Q8_0 blocks with the scale 1, whose values are 0, 1, 2 and so on.
fn q8_ramp(blocks: u8) -> Vec<u8> {
    (0..blocks).flat_map(|block| [0x00, 0x3c].into_iter().chain(block * 32..(block + 1) * 32)).collect()
}

/// Every index of a shape, last axis fastest.
fn indices(shape: &[usize]) -> Vec<Vec<usize>> {
    shape.iter().fold(vec![vec![]], |prefixes, &len| {
        prefixes.iter().flat_map(|prefix| (0..len).map(move |index| [prefix, &[index][..]].concat())).collect()
    })
}

fn offset(index: &[usize], strides: &[usize]) -> usize {
    index.iter().zip(strides).map(|(index, stride)| index * stride).sum()
}

/// Stores sums as the kernel of a product would.
fn store<'a>(output: impl Into<TensorViewMut<'a>>, row: usize, column: usize, sums: &[f32]) -> Result<(), Error> {
    let output = output.into();
    let (n, rows) = output.shape().split_last().unwrap();
    let (x, w) =
        (TensorView::from_slice::<f32>(&[], &[rows, &[0]].concat())?, TensorView::from_slice::<f32>(&[], &[*n, 0])?);
    Call::matmul(x, &mut [Projection::new(w, output)])?.store(row, column, sums)
}
