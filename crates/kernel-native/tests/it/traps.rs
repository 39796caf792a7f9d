//! Operands that would make ggml abort, or read the wrong bytes, given straight to a kernel.

use kernel_dispatch::{
    Call, Error, Executor, Format, FormatSpec, KernelKey, OperandKey, Operation, Projection, Provider, Scope, Serial,
    TensorView, TensorViewMut,
};
use kernel_native::Native;
use kernel_testkit::{Guarded, Rng, activations, check_sample, weights};

use crate::{known_formats, native};

/// Runs a product whether or not it matches the kernel's key. A failure must leave the output untouched.
fn run_with(
    x: TensorView<'_>,
    w: TensorView<'_>,
    scope: &mut Scope,
    threads: &dyn Executor,
) -> Result<Vec<f32>, Error> {
    let key = KernelKey::new(Operation::Matmul, OperandKey::F32, OperandKey::F32).with_precision(Native::PRECISION);
    let shape = [x.shape()[0], w.shape()[0]];
    let mut y = vec![7.0; shape[0] * shape[1]];
    let projections = &mut [Projection::new(w, TensorViewMut::from_slice(&mut y, &shape).unwrap())];
    let outcome = native().kernel(&key).unwrap().run(&mut Call::matmul(x, projections).unwrap(), scope, threads);
    assert!(outcome.is_ok() || y.iter().all(|&value| value == 7.0));
    outcome.map(|()| y)
}

fn run(x: &[f32], m: usize, w: TensorView<'_>) -> Result<Vec<f32>, Error> {
    run_with(TensorView::from_slice(x, &[m, w.shape()[1]]).unwrap(), w, &mut Scope::new(), &Serial)
}

/// Claims a number of threads, and lends none.
struct Claims(usize);

impl Executor for Claims {
    fn threads(&self) -> usize {
        self.0
    }

    fn run(&self, _: usize, _: &(dyn Fn(usize) + Sync)) {
        unreachable!("ggml has its own threads");
    }
}

#[test]
#[ignore = "needs ggml: KERNELS_GGML=$(cargo xtask ggml) cargo test -p kernel-native -- --ignored"]
fn empty_rows_give_zeros() {
    assert_eq!(run(&[], 2, TensorView::new(Format::Q4_0, &[], &[3, 0]).unwrap()), Ok(vec![0.0; 6]));
}

#[test]
#[ignore = "needs ggml: KERNELS_GGML=$(cargo xtask ggml) cargo test -p kernel-native -- --ignored"]
fn strides_that_ggml_cannot_read_are_declined() {
    let (x, values) = (activations(2 * 32, 1), activations(4096, 2));
    for strides in [[1, 8], [64, 2], [0, 1], [16, 1], [32, 0]] {
        let w = TensorView::from_slice_strided(&values, &[8, 32], &strides).unwrap();
        assert!(matches!(run(&x, 2, w), Err(Error::Declined { .. })), "{strides:?}");
    }
    let w = TensorView::strided(Format::Q8_0, &[0; 400], &[8, 32], &[35, 34]).unwrap();
    assert!(matches!(run(&x, 2, w), Err(Error::Declined { .. })));
}

#[test]
#[ignore = "needs ggml: KERNELS_GGML=$(cargo xtask ggml) cargo test -p kernel-native -- --ignored"]
fn rows_a_whole_number_of_blocks_apart_are_read_in_place() {
    for format in known_formats() {
        let bytes = weights(format, 40, 768, 3);
        let w = TensorView::new(format, &bytes, &[40, 768]).unwrap().slice(1, 256..768).unwrap();
        for m in [1, 40] {
            let x = activations(m * 512, 4);
            check_sample(&x, &w, &run(&x, m, w).unwrap(), Native::PRECISION).unwrap();
        }
    }
}

#[test]
#[ignore = "needs ggml: KERNELS_GGML=$(cargo xtask ggml) cargo test -p kernel-native -- --ignored"]
fn blocks_may_start_at_any_address() {
    for format in known_formats().filter(|format| !format.is_dense()) {
        let (bytes, x) = (weights(format, 8, 256, 3), activations(33 * 256, 4));
        let product = |bytes: &[u8]| run(&x, 33, TensorView::new(format, bytes, &[8, 256]).unwrap()).unwrap();
        let expected = product(&bytes);
        for offset in [1, 2, 3, 17, 31, 33] {
            assert_eq!(product(&Guarded::at_start(&bytes, offset)), expected, "{format} at {offset}");
        }
    }
}

#[test]
#[ignore = "needs ggml: KERNELS_GGML=$(cargo xtask ggml) cargo test -p kernel-native -- --ignored"]
fn a_format_from_another_crate_never_reaches_ggml() {
    const BYTES: Format = Format::new(&FormatSpec::new("BYTES", 1, 1, |block, out| out[0] = block[0].into()));
    let error = run(&[1.0; 4], 1, TensorView::new(BYTES, &[1; 4], &[1, 4]).unwrap()).unwrap_err();
    assert!(error.to_string().contains("does not know BYTES"), "{error}");
}

#[test]
#[ignore = "needs ggml: KERNELS_GGML=$(cargo xtask ggml) cargo test -p kernel-native -- --ignored"]
fn a_nan_or_infinity_and_random_bytes_spoil_no_other_row() {
    let mut rng = Rng::new(5);
    for format in known_formats() {
        let mut bytes = weights(format, 16, 256, 3);
        let good = bytes.len() / 2;
        bytes[good..].fill_with(|| rng.next_u64() as u8);
        let mut x = activations(36 * 256, 4);
        (x[256], x[512], x[768]) = (f32::NAN, f32::INFINITY, f32::MAX);
        let w = TensorView::new(format, &bytes, &[16, 256]).unwrap();
        let y = run(&x, 36, w).unwrap();
        check_sample(&x[..256], &w.slice(0, 0..8).unwrap(), &y[..8], Native::PRECISION).unwrap();
    }
}

#[test]
#[ignore = "needs ggml: KERNELS_GGML=$(cargo xtask ggml) cargo test -p kernel-native -- --ignored"]
fn thread_counts_outside_ggmls_range_are_clamped() {
    let (x, w) = (
        TensorView::from_slice(&[2.0f32; 4], &[1, 4]).unwrap(),
        TensorView::from_slice(&[3.0f32; 4], &[1, 4]).unwrap(),
    );
    for threads in [0, usize::MAX] {
        assert_eq!(run_with(x, w, &mut Scope::new(), &Claims(threads)), Ok(vec![24.0]));
    }
}

#[test]
#[ignore = "needs ggml: KERNELS_GGML=$(cargo xtask ggml) cargo test -p kernel-native -- --ignored"]
fn ggmls_work_buffer_obeys_the_scopes_limit() {
    let (x, bytes) = (activations(4096, 1), weights(Format::Q8_0, 1, 4096, 2));
    let (x, w) =
        (TensorView::from_slice(&x, &[1, 4096]).unwrap(), TensorView::new(Format::Q8_0, &bytes, &[1, 4096]).unwrap());
    assert!(matches!(run_with(x, w, &mut Scope::with_limit(1024), &Serial), Err(Error::ScratchLimit { .. })));
}
