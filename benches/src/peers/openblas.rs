//! The system's OpenBLAS, loaded at run time so that it is optional.

use std::ffi::{CStr, c_char, c_int};
use std::rc::Rc;

use anyhow::{Result, ensure};
use kernel_snapshot::Peer;
use libloading::{Library, library_filename};

use super::dense::DenseLibrary;

const ROW_MAJOR: c_int = 101;
const AS_STORED: c_int = 111;
const TRANSPOSED: c_int = 112;

#[rustfmt::skip]
type CblasSgemm = unsafe extern "C" fn(
    c_int, c_int, c_int, c_int, c_int, c_int, f32, *const f32, c_int, *const f32, c_int, f32, *mut f32, c_int,
);

pub(super) fn library() -> Result<DenseLibrary> {
    // SAFETY: a library of this name is OpenBLAS, and these are the signatures in its cblas.h. It is never unloaded.
    let (configuration, cblas_sgemm) = unsafe {
        let library = Library::new("libopenblas.so.0").or_else(|_| Library::new(library_filename("openblas")))?;
        let library = Box::leak(Box::new(library));
        library.get::<unsafe extern "C" fn(c_int)>(b"openblas_set_num_threads")?(1);
        let configuration = library.get::<unsafe extern "C" fn() -> *const c_char>(b"openblas_get_config")?();
        (CStr::from_ptr(configuration).to_string_lossy(), *library.get::<CblasSgemm>(b"cblas_sgemm")?)
    };
    ensure!(!configuration.contains("USE64BITINT"), "it was built with 64-bit integers");
    // Such as "OpenBLAS 0.3.21 DYNAMIC_ARCH Zen MAX_THREADS=64", which names the kernels that it chose.
    let mut words = configuration.split_whitespace().skip(1).map(str::to_owned);
    let about = Peer { version: words.next().unwrap_or_default(), features: words.collect(), ..Peer::default() };

    let sgemm = move |x: &[f32], w: &[f32], y: &mut [f32], [m, n, k]: [usize; 3]| {
        assert_eq!([x.len(), w.len(), y.len()], [m * k, n * k, m * n]);
        let [m, n, k] = [m, n, k].map(|len| c_int::try_from(len).expect("the cases are small"));
        let (x, w, y) = (x.as_ptr(), w.as_ptr(), y.as_mut_ptr());
        // SAFETY: each slice holds its matrix.
        unsafe { cblas_sgemm(ROW_MAJOR, AS_STORED, TRANSPOSED, m, n, k, 1.0, x, k, w, k, 0.0, y, n) }
    };
    Ok(DenseLibrary { name: "openblas", about, sgemm: Rc::new(sgemm) })
}
