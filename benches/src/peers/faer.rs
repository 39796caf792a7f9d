//! faer, a linear algebra library in Rust.

use std::rc::Rc;

use faer::{Accum, MatMut, MatRef, Par};
use kernel_snapshot::Peer;

use super::dense::DenseLibrary;

pub(super) fn library() -> DenseLibrary {
    DenseLibrary { name: "faer", about: Peer { version: "0.24.0".into(), ..Peer::default() }, sgemm: Rc::new(sgemm) }
}

fn sgemm(x: &[f32], w: &[f32], y: &mut [f32], [m, n, k]: [usize; 3]) {
    let (x, w) = (MatRef::from_row_major_slice(x, m, k), MatRef::from_row_major_slice(w, n, k));
    let y = MatMut::from_row_major_slice_mut(y, m, n);
    faer::linalg::matmul::matmul(y, Accum::Replace, x, w.transpose(), 1.0, Par::Seq);
}
