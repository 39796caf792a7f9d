//! Most of these tests need ggml, and are ignored without it. `.ci/native` runs them against three builds.

mod loading;
mod products;
mod traps;

use kernel_dispatch::{Dispatcher, Format, Pool, Strictness};
use kernel_native::Native;

fn native() -> Native {
    Native::load().unwrap_or_else(|error| panic!("{error}"))
}

fn known_formats() -> impl Iterator<Item = Format> {
    Format::ALL.iter().copied().filter(|&format| native().supports(format))
}

/// A dispatcher on which ggml serves a call, or nothing does.
fn only_ggml(threads: usize) -> Dispatcher {
    Dispatcher::builder()
        .install(native())
        .executor(Pool::new(threads))
        .strictness(Strictness::NoGather)
        .build()
        .unwrap()
}
