//! Metadata values, read from the file's own bytes when they are asked for.

use std::fmt;

use crate::cursor::Cursor;
use crate::error::{GgufError, malformed, within};
use crate::limits::{MAX_ARRAY_LEN, MAX_NESTING, MAX_STRING_BYTES};

pub(crate) const STRING: u32 = 8;
pub(crate) const ARRAY: u32 = 9;

/// A metadata value. Integers of every width are widened, since writers do not agree on them.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value<'a> {
    /// An unsigned integer of 8 to 64 bits.
    Unsigned(u64),
    /// A signed integer of 8 to 64 bits.
    Signed(i64),
    /// An f32 or an f64.
    Float(f64),
    /// A truth value.
    Bool(bool),
    /// A string.
    String(&'a str),
    /// A string that is not UTF-8, as some vocabularies have.
    Bytes(&'a [u8]),
    /// Values of one type.
    Array(Array<'a>),
}

impl<'a> Value<'a> {
    /// Reads a value of GGUF type `kind`.
    pub(crate) fn read(cursor: &mut Cursor<'a>, kind: u32) -> Result<Self, GgufError> {
        Ok(match kind {
            0 => Self::Unsigned(u8::from_le_bytes(cursor.array()?).into()),
            1 => Self::Signed(i8::from_le_bytes(cursor.array()?).into()),
            2 => Self::Unsigned(u16::from_le_bytes(cursor.array()?).into()),
            3 => Self::Signed(i16::from_le_bytes(cursor.array()?).into()),
            4 => Self::Unsigned(cursor.u32()?.into()),
            5 => Self::Signed(cursor.u32()?.cast_signed().into()),
            6 => Self::Float(f32::from_bits(cursor.u32()?).into()),
            7 => Self::Bool(cursor.array()? != [0]),
            STRING => {
                let bytes = string(cursor)?;
                str::from_utf8(bytes).map_or(Self::Bytes(bytes), Self::String)
            }
            ARRAY => Self::Array(Array::read(cursor, 1)?),
            10 => Self::Unsigned(cursor.u64()?),
            11 => Self::Signed(cursor.u64()?.cast_signed()),
            12 => Self::Float(f64::from_bits(cursor.u64()?)),
            _ => return Err(unknown_kind(kind)),
        })
    }

    /// The value as a `T`, if it is one.
    pub fn to<T: FromValue<'a>>(self) -> Option<T> {
        T::from_value(self)
    }

    /// A few words for an error message, with none of the file's text in them.
    pub(crate) fn describe(self) -> String {
        match self {
            Self::Unsigned(number) => format!("the integer {number}"),
            Self::Signed(number) => format!("the integer {number}"),
            Self::Float(number) => format!("the float {number:?}"),
            Self::Bool(truth) => format!("the bool {truth}"),
            Self::String(_) => "a string".into(),
            Self::Bytes(_) => "a string that is not UTF-8".into(),
            Self::Array(array) => match array.iter().next() {
                Some(first) => format!("an array of {} that starts with {}", array.len(), first.describe()),
                None => "an empty array".into(),
            },
        }
    }
}

#[inline]
fn string<'a>(cursor: &mut Cursor<'a>) -> Result<&'a [u8], GgufError> {
    let len = within("the length of a string", cursor.u64()?, MAX_STRING_BYTES)?;
    cursor.take(len)
}

fn unknown_kind(kind: u32) -> GgufError {
    malformed(format!("a metadata value has type {kind}, but GGUF's types are 0 to 12"))
}

/// An array in the metadata. It borrows the file's bytes and decodes elements as they are iterated.
#[derive(Clone, Copy, PartialEq)]
pub struct Array<'a> {
    kind: u32,
    len: usize,
    elements: &'a [u8],
}

impl<'a> Array<'a> {
    /// Checks every element without decoding any. The outermost array has a `depth` of 1.
    fn read(cursor: &mut Cursor<'a>, depth: u64) -> Result<Self, GgufError> {
        within("the nesting of arrays", depth, MAX_NESTING)?;
        let kind = cursor.u32()?;
        let len = within("the length of an array", cursor.u64()?, MAX_ARRAY_LEN)?;
        let start = cursor.rest();
        match kind {
            0 | 1 | 7 => cursor.take(len).map(drop),
            2 | 3 => cursor.take(2 * len).map(drop),
            4..=6 => cursor.take(4 * len).map(drop),
            10..=12 => cursor.take(8 * len).map(drop),
            STRING => (0..len).try_for_each(|_| string(cursor).map(drop)),
            ARRAY => (0..len).try_for_each(|_| Self::read(cursor, depth + 1).map(drop)),
            _ => Err(unknown_kind(kind)),
        }?;
        Ok(Self { kind, len: len as usize, elements: &start[..start.len() - cursor.rest().len()] })
    }

    /// GGUF's number for the elements' type.
    pub(crate) fn kind(&self) -> u32 {
        self.kind
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The elements in order.
    pub fn iter(&self) -> impl Iterator<Item = Value<'a>> + Clone + use<'a> {
        let (mut cursor, kind) = (Cursor::new(self.elements, 0), self.kind);
        (0..self.len).map_while(move |_| Value::read(&mut cursor, kind).ok())
    }
}

impl fmt::Debug for Array<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Array").field("len", &self.len).finish_non_exhaustive()
    }
}

/// A type that metadata can be read as.
///
/// | Type | Reads |
/// |---|---|
/// | Any integer | An integer of any width or sign that fits |
/// | `f32`, `f64` | A float or an integer, rounded to the nearest |
/// | `bool` | A truth value |
/// | `&str`, `String` | A string that is UTF-8 |
/// | `&[u8]` | Any string |
/// | `Vec<T>` | An array whose every element is a `T` |
/// | [`Array`], [`Value`] | Any array; anything |
pub trait FromValue<'a>: Sized {
    /// The value as this type, if it is one.
    fn from_value(value: Value<'a>) -> Option<Self>;
}

macro_rules! from_value {
    ($($target:ty),+ => $arms:tt) => { $(from_value!(@one $target, $arms);)+ };
    (@one $target:ty, { $($pattern:pat => $result:expr),+ }) => {
        impl<'a> FromValue<'a> for $target {
            fn from_value(value: Value<'a>) -> Option<Self> {
                match value {
                    $($pattern => $result,)+
                    _ => None,
                }
            }
        }
    };
}

from_value!(u8, u16, u32, u64, usize, i8, i16, i32, i64, isize => {
    Value::Unsigned(number) => i128::from(number).try_into().ok(),
    Value::Signed(number) => i128::from(number).try_into().ok()
});
from_value!(f32, f64 => {
    Value::Float(number) => Some(number as Self),
    Value::Unsigned(number) => Some(number as Self),
    Value::Signed(number) => Some(number as Self)
});
from_value!(bool => { Value::Bool(truth) => Some(truth) });
from_value!(&'a str => { Value::String(text) => Some(text) });
from_value!(String => { Value::String(text) => Some(text.into()) });
from_value!(&'a [u8] => { Value::String(text) => Some(text.as_bytes()), Value::Bytes(bytes) => Some(bytes) });
from_value!(Array<'a> => { Value::Array(array) => Some(array) });

impl<'a> FromValue<'a> for Value<'a> {
    fn from_value(value: Value<'a>) -> Option<Self> {
        Some(value)
    }
}

impl<'a, T: FromValue<'a>> FromValue<'a> for Vec<T> {
    fn from_value(value: Value<'a>) -> Option<Self> {
        value.to::<Array>()?.iter().map(T::from_value).collect()
    }
}
