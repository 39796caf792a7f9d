use std::fmt::Debug;
use std::sync::{Arc, Mutex};

use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{DType, Device, Result, Tensor};
use kernel_candle::{Format, QMatMul, Weights};

pub const CPU: &Device = &Device::Cpu;
pub const FLOATS: [DType; 3] = [DType::F32, DType::F16, DType::BF16];

pub fn normal(shape: &[usize], seed: u64) -> Tensor {
    Tensor::from_vec(kernel_testkit::activations(shape.iter().product(), seed), shape, CPU).unwrap()
}

pub fn quantized(dtype: GgmlDType, shape: &[usize], seed: u64) -> Arc<QTensor> {
    Arc::new(QTensor::quantize(&normal(shape, seed), dtype).unwrap())
}

pub fn layer(dtype: GgmlDType, shape: &[usize], seed: u64) -> QMatMul {
    QMatMul::from_arc(quantized(dtype, shape, seed)).unwrap()
}

pub fn seeded(format: Format, n: usize, k: usize) -> Weights {
    Weights::new(format, kernel_testkit::weights(format, n, k, 7), &[n, k]).unwrap()
}

pub fn values(tensor: &Tensor) -> Vec<f64> {
    tensor.to_dtype(DType::F64).unwrap().flatten_all().unwrap().to_vec1().unwrap()
}

/// `x · wᵀ` in f64, for matrices.
pub fn product(x: &Tensor, w: &Tensor) -> Tensor {
    let (k, xs, ws) = (w.dim(1).unwrap(), values(x), values(w));
    let sums = xs.chunks(k).flat_map(|x| ws.chunks(k).map(move |w| x.iter().zip(w).map(|(a, b)| a * b).sum::<f64>()));
    Tensor::from_iter(sums, CPU).unwrap().reshape((xs.len() / k, ())).unwrap()
}

#[track_caller]
pub fn assert_same(actual: &Tensor, expected: &Tensor) {
    assert_eq!((actual.dtype(), actual.dims()), (expected.dtype(), expected.dims()));
    assert_eq!(values(actual), values(expected));
}

/// The error's norm is at most `tolerance` times that of `expected`, which is not zero.
#[track_caller]
pub fn assert_close(actual: &Tensor, expected: &Tensor, tolerance: f64) {
    assert_eq!(actual.dims(), expected.dims());
    let (actual, expected) = (values(actual), values(expected));
    let squares: f64 = actual.iter().zip(&expected).map(|(a, b)| (a - b).powi(2)).sum();
    let error = (squares / expected.iter().map(|b| b * b).sum::<f64>()).sqrt();
    assert!(error <= tolerance, "the relative error is {error}");
}

#[track_caller]
pub fn assert_refused<T: Debug>(result: Result<T>, reason: &str) {
    let error = result.unwrap_err().to_string();
    assert!(error.contains(reason), "{error}");
}

/// The result, and the events of level INFO or above that this thread traced meanwhile.
pub fn traced<R>(work: impl FnOnce() -> R) -> (R, String) {
    #[derive(Default)]
    struct Log(Mutex<Vec<u8>>);
    impl std::io::Write for &Log {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0.lock().unwrap().write(bytes)
        }
        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    // While there is only one subscriber, a thread that lacks it can turn an event off for all.
    static SECOND: std::sync::LazyLock<tracing::Dispatch> =
        std::sync::LazyLock::new(|| tracing_subscriber::registry().into());
    std::sync::LazyLock::force(&SECOND);

    let log = Arc::new(Log::default());
    let result = tracing::subscriber::with_default(tracing_subscriber::fmt().with_writer(log.clone()).finish(), work);
    (result, String::from_utf8_lossy(&log.0.lock().unwrap()).into_owned())
}
