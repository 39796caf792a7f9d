//! The kernels as a WebAssembly module. `run.js` loads it.
//!
//! Build it with `RUSTFLAGS="-C target-feature=+simd128"`, since a module cannot detect that feature as it runs.
//! Without it, the scalar provider serves every call.
#![cfg(target_family = "wasm")]

use std::error::Error;

use kernel_dispatch::{Dispatcher, Format, Operation, Precision, Scalar, Scope, Simd, TensorView, TensorViewMut};
use kernel_testkit::{Conformance, CountingAllocator, activations, check_sample, weights};

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

#[link(wasm_import_module = "host")]
// SAFETY: these are the signatures of the functions in `run.js`, which only read the module's memory.
unsafe extern "C" {
    safe fn print(text: *const u8, len: usize);
    safe fn seconds() -> f64;
}

fn say(text: &str) {
    print(text.as_ptr(), text.len());
}

/// Runs an export's work, and says whether it succeeded.
fn report(work: impl FnOnce() -> Result<(), Box<dyn Error>>) -> bool {
    std::panic::set_hook(Box::new(|panic| say(&panic.to_string())));
    work().inspect_err(|error| say(&error.to_string())).is_ok()
}

/// Runs a suite that must pass on exactly this target.
fn check(suite: Conformance<'_>, target: &str) -> Result<(), Box<dyn Error>> {
    let report = suite.run();
    say(&report.to_string());
    if report.passed() && report.targets_run() == [target] { Ok(()) } else { Err(format!("{target} failed").into()) }
}

/// Checks that both providers give the committed digests, and that the dispatcher chooses the simd128 tier.
// SAFETY: no other symbol has this name, nor those of the two exports below.
#[unsafe(no_mangle)]
pub extern "C" fn kernels_digests() -> bool {
    report(|| {
        check(Conformance::new(&Simd).digests(), "simd128")?;
        check(Conformance::new(&Scalar).digests(), "portable")?;
        let (tier, _) = time(&Dispatcher::new(), Format::Q4_K, 0.0)?;
        if tier == "simd128" { Ok(()) } else { Err(format!("the dispatcher chose {tier}").into()) }
    })
}

/// Runs the conformance suite on the simd128 tier.
#[unsafe(no_mangle)]
pub extern "C" fn kernels_conformance() -> bool {
    report(|| check(Conformance::new(&Simd).full(), "simd128"))
}

/// Prints the speed of the simd128 tier beside that of the scalar provider.
#[unsafe(no_mangle)]
pub extern "C" fn kernels_speed() -> bool {
    report(|| {
        for format in [Format::Q4_K, Format::Q8_0] {
            let (_, scalar) = time(&Dispatcher::builder().install(Scalar).build()?, format, 0.5)?;
            let (tier, simd) = time(&Dispatcher::new(), format, 0.5)?;
            say(&format!("{format}: scalar {scalar:.1} GOPS, {tier} {simd:.1} GOPS, {:.2}×", simd / scalar));
        }
        Ok(())
    })
}

/// Repeats one product for `duration` seconds. Gives the tier that served it, and the fastest call in GOPS.
fn time(dispatcher: &Dispatcher, format: Format, duration: f64) -> Result<(&'static str, f64), Box<dyn Error>> {
    let (m, n, k) = (32, 256, 4096);
    let (values, bytes, mut y) = (activations(m * k, 1), weights(format, n, k, 2), vec![0.0; m * n]);
    let (x, w) = (TensorView::from_slice(&values, &[m, k])?, TensorView::new(format, &bytes, &[n, k])?);
    let (mut scope, mut fastest, end) = (Scope::new(), f64::INFINITY, seconds() + duration);
    while fastest.is_infinite() || seconds() < end {
        let start = seconds();
        dispatcher.matmul(x, w, TensorViewMut::from_slice(&mut y, &[m, n])?, &mut scope)?;
        fastest = fastest.min(seconds() - start);
    }
    check_sample(&values, &w, &y, Precision::Int8)?;
    let tier = dispatcher
        .plan(Operation::Matmul, x, w)
        .kernel()
        .map_err(Clone::clone)?
        .target()
        .map_or("none", |target| target.name());
    Ok((tier, 2e-9 * (m * n * k) as f64 / fastest))
}
