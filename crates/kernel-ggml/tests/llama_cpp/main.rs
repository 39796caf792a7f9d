//! The built library, in a llama.cpp that someone else has built. `.ci/plugin` runs these tests on several versions.
//!
//! `KERNELS_PLUGIN` names the library, and `KERNELS_LLAMA` the folder of llama.cpp's libraries. Expected values are
//! ggml's own, from a backend that was made before the plug-in was loaded.
#![cfg(target_os = "linux")]

#[macro_use]
mod ggml;

mod attention;
mod caches;
mod graph;
mod loading;
mod models;
mod plans;
mod process;
mod products;
mod recurrences;
mod rows;
mod weights;
