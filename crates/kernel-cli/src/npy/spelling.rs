//! Respells a header as `numpy.save` would, since NumPy reads more spellings than `npyz` does.

use std::ffi::c_long;

/// The same header without a comment, line breaks, or Python 2's `u'text'` and `4L`, and with its type like `<f4`.
pub(super) fn canonical(header: &str) -> String {
    let header = header.split_once('#').map_or(header, |(header, _comment)| header);
    let mut text = String::new();
    for (index, part) in header.trim_ascii().split(['\'', '"']).enumerate() {
        if index % 2 == 1 {
            text.extend(["'", &type_code(part).unwrap_or_else(|| part.into()), "'"]);
            continue;
        }
        for letter in part.strip_suffix(['u', 'U']).unwrap_or(part).chars() {
            if letter != 'L' || !text.ends_with(|last: char| last.is_ascii_digit()) {
                text.push(if letter.is_ascii_whitespace() { ' ' } else { letter });
            }
        }
    }
    text
}

/// The code of a float or an integer, from any of the names that `numpy.dtype` takes. This machine is little-endian.
fn type_code(name: &str) -> Option<String> {
    let order = if name.starts_with('>') { '>' } else { '<' };
    let code = name.strip_prefix(['<', '>', '=', '|']).unwrap_or(name);
    let (kind, bytes) = match code {
        "e" | "f2" | "half" | "float16" => ('f', 2),
        "f" | "f4" | "single" | "float32" => ('f', 4),
        "d" | "f8" | "double" | "float" | "float64" => ('f', 8),
        "b" | "i1" | "byte" | "int8" => ('i', 1),
        "h" | "i2" | "short" | "int16" => ('i', 2),
        "i" | "i4" | "intc" | "int32" => ('i', 4),
        "q" | "i8" | "longlong" | "int64" => ('i', 8),
        "l" | "long" => ('i', size_of::<c_long>()),
        "n" | "p" | "int" | "int_" | "intp" => ('i', size_of::<isize>()),
        "B" | "u1" | "ubyte" | "uint8" => ('u', 1),
        "H" | "u2" | "ushort" | "uint16" => ('u', 2),
        "I" | "u4" | "uintc" | "uint32" => ('u', 4),
        "Q" | "u8" | "ulonglong" | "uint64" => ('u', 8),
        "L" | "ulong" => ('u', size_of::<c_long>()),
        "N" | "P" | "uint" | "uintp" => ('u', size_of::<usize>()),
        _ => return None,
    };
    Some(format!("{order}{kind}{bytes}"))
}
