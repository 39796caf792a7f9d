//! Screens a header before `npyz` parses it.
//!
//! `npyz` trusts its input: it allocates whatever length a header claims, parses nested brackets in exponential time,
//! and multiplies dimensions unchecked. The header of a plain array needs none of that.

use std::io::{self, Read};

use npyz::NpyHeader;

use super::error::NpyError;

/// NumPy's own default limit.
const MAX_LEN: u32 = 10_000;

/// `"\x93NUMPY" major(1) minor(1) length(2 in version 1, else 4) text`
pub(super) fn read(file: &mut impl Read) -> Result<NpyHeader, NpyError> {
    let mut bytes = Vec::new();
    file.take(8).read_to_end(&mut bytes)?;
    let width = match bytes.strip_prefix(b"\x93NUMPY") {
        None => return Err(NpyError::NotNpy),
        Some([1, ..]) => 2,
        Some(_) => 4,
    };
    let len = append(file, width, &mut bytes)?.iter().rev().fold(0, |len, &byte| len << 8 | u32::from(byte));
    if len > MAX_LEN {
        return Err(corrupt(format!("it claims {len} bytes, but the limit is {MAX_LEN}")));
    }
    screen(append(file, len, &mut bytes)?).map_err(corrupt)?;
    // Under Python 2, NumPy could write a dimension as `4L`. No other part of a plain array's header has that letter.
    bytes[8 + width as usize..].iter_mut().filter(|byte| **byte == b'L').for_each(|byte| *byte = b' ');
    NpyHeader::from_reader(&bytes[..]).map_err(|error| corrupt(first_line(&error)))
}

fn append<'a>(file: &mut impl Read, len: u32, bytes: &'a mut Vec<u8>) -> Result<&'a [u8], NpyError> {
    let start = bytes.len();
    if file.take(len.into()).read_to_end(bytes)? as u64 == u64::from(len) {
        Ok(&bytes[start..])
    } else {
        Err(corrupt("it is truncated"))
    }
}

/// A plain array's text is like `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`.
fn screen(text: &[u8]) -> Result<(), &'static str> {
    if text.iter().filter(|byte| b"{[(".contains(byte)).count() > 2 {
        return Err("it describes records or nested values");
    }
    if !text.is_ascii() || text.iter().any(|byte| b"+-\\".contains(byte)) {
        return Err("it has signs, escapes or characters outside ASCII");
    }
    let words = text.split(|&byte| byte == b'L' || !byte.is_ascii_alphanumeric() && byte != b'_');
    let mut numbers = words.filter(|word| word.first().is_some_and(u8::is_ascii_digit));
    let extent = numbers.try_fold(1_usize, |extent, number| {
        extent.checked_mul(str::from_utf8(number).ok()?.parse::<usize>().ok()?.max(1))
    });
    extent.map(drop).ok_or("its dimensions overflow, or are not decimal numbers")
}

/// The parser goes on to draw the offending text over several lines.
fn first_line(error: &io::Error) -> String {
    error.to_string().lines().next().unwrap_or_default().into()
}

fn corrupt(reason: impl Into<String>) -> NpyError {
    NpyError::Header { reason: reason.into() }
}
