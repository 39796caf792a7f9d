//! Reads arrays of either order and either endianness.

use std::fmt::Debug;
use std::io::{self, Read};

use npyz::half::f16;
use npyz::{DType, Deserialize, NpyFile, NpyHeader, Order, TypeChar};

use super::error::NpyError;
use super::header;

/// An array whose last axis runs fastest, whatever order its file had.
#[derive(Clone, Debug, PartialEq)]
pub struct Array<T> {
    shape: Vec<usize>,
    values: Vec<T>,
}

impl<T> Array<T> {
    /// The length of each axis. The product of any of them fits a `usize`.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements.
    pub fn values(&self) -> &[T] {
        &self.values
    }
}

/// Reads an array of float16, float32 or float64, of any rank.
///
/// # Errors
///
/// If the file is not a whole array of those types, or a finite value is too large for an `f32`.
pub fn read_floats(mut file: impl Read) -> Result<Array<f32>, NpyError> {
    const TARGET: &str = "float32";
    let header = header::read(&mut file)?;
    match element_type(&header) {
        Some((TypeChar::Float, 2)) => elements(header, file, TARGET, |value: f16| Some(value.to_f32_const())),
        Some((TypeChar::Float, 4)) => elements(header, file, TARGET, Some),
        Some((TypeChar::Float, 8)) => elements(header, file, TARGET, |value: f64| {
            Some(value as f32).filter(|narrow| narrow.is_finite() == value.is_finite())
        }),
        _ => Err(wrong_type(&header, "float16, float32 or float64")),
    }
}

/// Reads an array of integers of any width, as indices.
///
/// # Errors
///
/// If the file is not a whole array of integers, or one is negative or too large for a `u32`.
pub fn read_ids(mut file: impl Read) -> Result<Array<u32>, NpyError> {
    fn ids<T: Deserialize + Copy + Debug + TryInto<u32>>(
        header: NpyHeader,
        file: impl Read,
    ) -> Result<Array<u32>, NpyError> {
        elements(header, file, "an id", |id: T| id.try_into().ok())
    }
    let header = header::read(&mut file)?;
    match element_type(&header) {
        Some((TypeChar::Int, 1)) => ids::<i8>(header, file),
        Some((TypeChar::Int, 2)) => ids::<i16>(header, file),
        Some((TypeChar::Int, 4)) => ids::<i32>(header, file),
        Some((TypeChar::Int, 8)) => ids::<i64>(header, file),
        Some((TypeChar::Uint, 1)) => ids::<u8>(header, file),
        Some((TypeChar::Uint, 2)) => ids::<u16>(header, file),
        Some((TypeChar::Uint, 4)) => ids::<u32>(header, file),
        Some((TypeChar::Uint, 8)) => ids::<u64>(header, file),
        _ => Err(wrong_type(&header, "integers")),
    }
}

fn element_type(header: &NpyHeader) -> Option<(TypeChar, u64)> {
    match header.dtype() {
        DType::Plain(plain) => Some((plain.type_char(), plain.size_field())),
        _ => None,
    }
}

fn wrong_type(header: &NpyHeader, expected: &'static str) -> NpyError {
    NpyError::ElementType { found: header.dtype().descr(), expected }
}

/// Memory is spent only on bytes that the file really has.
fn elements<Stored: Deserialize + Copy + Debug, T: Copy + Default>(
    header: NpyHeader,
    file: impl Read,
    target: &'static str,
    convert: impl Fn(Stored) -> Option<T>,
) -> Result<Array<T>, NpyError> {
    // The header's screen has checked that the dimensions and their product fit.
    let shape: Vec<usize> = header.shape().iter().map(|&len| len as usize).collect();
    let count = shape.iter().product::<usize>();
    let needed = count.saturating_mul(size_of::<Stored>());
    let mut data = Vec::new();
    let actual = file.take(needed as u64).read_to_end(&mut data)?;
    if actual < needed {
        return Err(NpyError::Truncated { shape, needed, actual });
    }

    let mut values = Vec::new();
    values.try_reserve_exact(count).map_err(io::Error::from)?;
    values.resize(count, T::default());
    let order = header.order();
    let stored = NpyFile::with_header(header, &data[..]).data::<Stored>().map_err(io::Error::other)?;
    for (index, value) in stored.enumerate() {
        let value = value?;
        let place = if order == Order::Fortran { row_major_place(&shape, index) } else { index };
        values[place] = convert(value).ok_or_else(|| NpyError::OutOfRange { value: format!("{value:?}"), target })?;
    }
    Ok(Array { shape, values })
}

/// Where the element that comes `index`-th with the first axis fastest comes with the last axis fastest.
fn row_major_place(shape: &[usize], mut index: usize) -> usize {
    shape.iter().fold(0, |place, &len| {
        let along = index % len;
        index /= len;
        place * len + along
    })
}
