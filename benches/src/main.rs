//! Run this through `cargo xtask bench`, which builds it with its peers.

use clap::Parser;

fn main() -> anyhow::Result<()> {
    kernel_bench::run(&kernel_bench::Options::parse())
}
