//! Installs ggml in a dispatcher, first as its only fast provider and then as a fallback below simd.
//!
//! ```sh
//! KERNELS_GGML=$(cargo xtask ggml) cargo run -p kernel-native --example use_ggml
//! ```

use std::process::ExitCode;

use kernel_dispatch::{Dispatcher, Error, Format, Operation, Scope, Weights};
use kernel_native::Native;

fn main() -> ExitCode {
    run().map_or_else(
        |error| {
            eprintln!("{error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run() -> Result<(), Error> {
    // tag::load[]
    let native = Native::load()?;
    println!("ggml {} with {}", native.version(), native.features().join(" "));
    if !native.missing_features().is_empty() {
        println!("it is slow here, since it was built without {}", native.missing_features().join(" "));
    }
    // end::load[]

    // tag::first[]
    let ggml_first = Dispatcher::builder().default_providers().install(native.clone()).build()?;
    // end::first[]

    // tag::fallback[]
    // Simd has priority 50, and scalar 0.
    let ggml_as_fallback = Dispatcher::builder().default_providers().install_at(native, 25).build()?;
    // end::fallback[]

    let weights = Weights::new(Format::Q4_K, kernel_testkit::weights(Format::Q4_K, 64, 256, 1), &[64, 256])?;
    let x = kernel_testkit::activations(256, 2);
    for dispatcher in [ggml_first, ggml_as_fallback] {
        // tag::multiply[]
        let prepared = dispatcher.prepare(&weights)?;
        let mut y = [0.0; 64];
        dispatcher.matmul(&x, &prepared, &mut y, &mut Scope::new())?;

        let plan = dispatcher.plan(Operation::Matmul, &x, &prepared);
        println!("{} gave {}", plan.kernel().map_err(Error::clone)?.provider(), y[0]);
        // end::multiply[]
    }
    Ok(())
}
