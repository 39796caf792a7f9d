//! Seeded operands, expected values and stand-in kernels.

use std::process::Command;

use kernel_dispatch::{
    Builder, Call, Dispatcher, Error, Executor, Format, Kernel, KernelKey, OperandKey, Operation, Scope, TensorView,
    TensorViewMut, Weights, WeightsRef,
};

pub const F32: KernelKey = KernelKey::new(Operation::Matmul, OperandKey::F32, OperandKey::F32);
pub const Q8_0: KernelKey = KernelKey::new(Operation::Matmul, OperandKey::F32, OperandKey::stored(Format::Q8_0));

/// No providers, and one thread.
pub fn bare() -> Builder {
    crate::traces::install();
    Dispatcher::builder().threads(1)
}

pub fn standard() -> Builder {
    bare().default_providers()
}

/// The provider that should serve on this machine.
pub fn fastest() -> &'static str {
    let vectors = cfg!(any(target_arch = "x86_64", target_arch = "aarch64"));
    if cfg!(feature = "simd") && vectors { "simd" } else { "scalar" }
}

pub fn seeded(format: Format, shape: &[usize], seed: u64) -> Weights {
    let (k, leading) = shape.split_last().unwrap();
    Weights::new(format, kernel_testkit::weights(format, leading.iter().product(), *k, seed), shape).unwrap()
}

pub fn view<'a>(values: &'a [f32], shape: &[usize]) -> TensorView<'a> {
    TensorView::from_slice(values, shape).unwrap()
}

pub fn output<'a>(values: &'a mut [f32], shape: &[usize]) -> TensorViewMut<'a> {
    TensorViewMut::from_slice(values, shape).unwrap()
}

pub fn decoded(view: &TensorView<'_>) -> Vec<f32> {
    let mut values = vec![0.0; view.shape().iter().product()];
    view.decode(&mut values).unwrap();
    values
}

pub fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}

/// Multiplies into an output full of NaN, and checks that an error leaves it so.
pub fn multiply<'w>(
    dispatcher: &Dispatcher,
    x: TensorView<'_>,
    w: impl Into<WeightsRef<'w>>,
) -> Result<Vec<f32>, Error> {
    let w = w.into();
    let shape = [&x.shape()[..x.shape().len() - 1], &w.shape()[..1]].concat();
    let mut y = vec![f32::NAN; shape.iter().product()];
    let result = dispatcher.matmul(x, w, output(&mut y, &shape), &mut Scope::new());
    assert!(result.is_ok() || y.iter().all(|value| value.is_nan()));
    result.map(|()| y)
}

/// What the written formula of the dispatcher's precision gives.
pub fn formula(dispatcher: &Dispatcher, x: &[f32], w: &TensorView<'_>) -> Vec<f32> {
    kernel_testkit::formula(x, w, dispatcher.precision(), dispatcher.device().capabilities().contains(&"fma")).unwrap()
}

#[track_caller]
pub fn assert_formula(dispatcher: &Dispatcher, x: TensorView<'_>, w: TensorView<'_>, y: &[f32]) {
    assert_eq!(bits(y), bits(&formula(dispatcher, &decoded(&x), &w)), "{x:?} by {w:?}");
}

/// Checks against sums in f64, to within the rounding of the result.
#[track_caller]
pub fn assert_accurate(x: TensorView<'_>, w: TensorView<'_>, y: &[f32]) {
    let (k, x, w) = (w.shape()[1], decoded(&x), decoded(&w));
    let dot = |x: &[f32], w: &[f32]| x.iter().zip(w).map(|(&x, &w)| f64::from(x) * f64::from(w)).sum::<f64>();
    let expected: Vec<_> = x.chunks(k).flat_map(|x| w.chunks(k).map(move |w| dot(x, w))).collect();
    assert_eq!(y.len(), expected.len());
    for (&y, expected) in y.iter().zip(expected) {
        assert!((f64::from(y) - expected).abs() <= 1e-6 * expected.abs(), "{y} is not {expected}");
    }
}

/// Stores one value everywhere, which shows who ran.
pub struct Fill(pub f32);

impl Kernel for Fill {
    fn run(&self, call: &mut Call<'_, '_>, _: &mut Scope, _: &dyn Executor) -> Result<(), Error> {
        let row = vec![self.0; call.weights().shape()[0]];
        (0..call.activations().shape()[0]).try_for_each(|index| call.store(index, 0, &row))
    }
}

/// Accepts everything, and then returns this error.
pub struct Fails(pub Error);

impl Kernel for Fails {
    fn run(&self, _: &mut Call<'_, '_>, _: &mut Scope, _: &dyn Executor) -> Result<(), Error> {
        Err(self.0.clone())
    }
}

/// Runs the calling test again in a process with this variable set. True in that process.
pub fn rerun_with(test: &str, variable: &str, value: &str) -> bool {
    const CHILD: &str = "KERNELS_TEST_CHILD";
    if std::env::var_os(CHILD).is_some() {
        return true;
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    let output =
        command.args(["--exact", test, "--test-threads=1"]).env(CHILD, "1").env(variable, value).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
    false
}
