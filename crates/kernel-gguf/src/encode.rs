//! Metadata values as a file holds them.

use crate::value::{ARRAY, STRING};

/// A type that can be written as metadata. Each is stored at its own width, and readers such as llama.cpp insist on
/// the width that a key usually has: write `32_u32`, not `32`.
///
/// | Type | Writes |
/// |---|---|
/// | `u8` to `u64`, `i8` to `i64`, `f32`, `f64`, `bool` | That type |
/// | `&str`, `String` | A string |
/// | `&[T]`, `[T; N]`, `Vec<T>` | An array of `T`, even if it is empty. ggml takes no array of arrays. |
///
/// It cannot be implemented outside this crate.
pub trait ToValue: Encode {}

impl<T: Encode + ?Sized> ToValue for T {}

/// The part of [`ToValue`] that is not public.
pub trait Encode {
    /// GGUF's number for the type.
    const KIND: u32;

    /// Appends the value, without its type.
    fn encode(&self, out: &mut Vec<u8>);
}

macro_rules! numbers {
    ($($number:ty = $kind:literal),+) => {$(
        impl Encode for $number {
            const KIND: u32 = $kind;

            fn encode(&self, out: &mut Vec<u8>) {
                out.extend(self.to_le_bytes());
            }
        }
    )+};
}

numbers!(u8 = 0, i8 = 1, u16 = 2, i16 = 3, u32 = 4, i32 = 5, f32 = 6, u64 = 10, i64 = 11, f64 = 12);

impl Encode for bool {
    const KIND: u32 = 7;

    fn encode(&self, out: &mut Vec<u8>) {
        out.push(u8::from(*self));
    }
}

pub(crate) fn encode_string(bytes: &[u8], out: &mut Vec<u8>) {
    (bytes.len() as u64).encode(out);
    out.extend(bytes);
}

impl Encode for str {
    const KIND: u32 = STRING;

    fn encode(&self, out: &mut Vec<u8>) {
        encode_string(self.as_bytes(), out);
    }
}

impl<T: Encode> Encode for [T] {
    const KIND: u32 = ARRAY;

    fn encode(&self, out: &mut Vec<u8>) {
        T::KIND.encode(out);
        (self.len() as u64).encode(out);
        self.iter().for_each(|element| element.encode(out));
    }
}

macro_rules! written_as {
    ($([$($generics:tt)*] $outer:ty => $inner:ty),+) => {$(
        impl<$($generics)*> Encode for $outer {
            const KIND: u32 = <$inner>::KIND;

            fn encode(&self, out: &mut Vec<u8>) {
                <$inner>::encode(self, out);
            }
        }
    )+};
}

written_as!(
    [] String => str,
    [T: Encode] Vec<T> => [T],
    [T: Encode, const N: usize] [T; N] => [T],
    [T: Encode + ?Sized] &T => T
);
