//! `.npy` files of any element type, made without the code that reads them.

/// A file as `numpy.save` lays it out.
pub fn file(descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let text = format!("{:117}\n", format!("{{'descr': '{descr}', 'fortran_order': {fortran}, 'shape': {shape}, }}"));
    [b"\x93NUMPY\x01\0\x76\0", text.as_bytes(), data].concat()
}
