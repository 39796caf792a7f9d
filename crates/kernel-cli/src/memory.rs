//! Buffers whose size a file or an option dictates, so that failing to get one is an error and not an abort.

use anyhow::{Context, Result};
use bytemuck::Zeroable;

pub fn zeros<T: Zeroable>(shape: &[usize]) -> Result<Vec<T>> {
    let len = shape.iter().try_fold(1_usize, |len, &axis| len.checked_mul(axis));
    len.and_then(|len| bytemuck::try_zeroed_vec(len).ok())
        .with_context(|| format!("there is not enough memory for {shape:?} values of {} bytes", size_of::<T>()))
}
