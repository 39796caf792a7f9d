//! `kernels`: multiplies, explains, times and quantises the tensors of GGUF models.

#![forbid(unsafe_code)]

mod arrays;
mod attention;
mod bench;
mod explain;
mod info;
mod launch;
mod matmul;
mod memory;
mod npy;
mod options;
mod quantize;
mod text;

use std::io;
use std::process::ExitCode;

use clap::Parser;

/// Multiplies, explains, times and quantises the tensors of GGUF models on this CPU.
#[derive(Parser)]
#[command(name = "kernels", version)]
enum Command {
    /// Shows this CPU's capabilities, and the kernels that they allow
    Info(info::Args),
    /// Shows which kernel serves each tensor of a model
    Explain(explain::Args),
    /// Multiplies activations from a .npy file by one tensor of a model
    Matmul(matmul::Args),
    /// Attends queries from a .npy file to keys and values in a GGUF file
    Attention(attention::Args),
    /// Times products or attention on seeded data, in Llama shapes, a model's shapes or your own
    Bench(bench::Args),
    /// Writes a model with its matrices in one format, or in one of llama.cpp's mixes
    Quantize(quantize::Args),
    /// Runs a program that uses ggml, such as llama-server, with the plug-in
    Run(launch::Program),
    /// Times a program that uses ggml, such as llama-bench, without the plug-in and with it
    Compare(launch::compare::Args),
    #[cfg(unix)]
    #[command(hide = true)]
    WatchPlugin(launch::run::Watch),
}

fn main() -> ExitCode {
    let out = &mut io::stdout().lock();
    let outcome = match Command::parse() {
        Command::Info(args) => info::run(&args, out),
        Command::Explain(args) => explain::run(&args, out),
        Command::Matmul(args) => matmul::run(&args),
        Command::Attention(args) => attention::run(&args),
        Command::Bench(args) => bench::run(&args, out),
        Command::Quantize(args) => quantize::run(&args, out),
        Command::Run(program) => launch::run::run(&program),
        Command::Compare(args) => launch::compare::run(&args, out),
        #[cfg(unix)]
        Command::WatchPlugin(args) => launch::run::watch_parent(args),
    };
    match outcome {
        Err(error) if !is_closed_pipe(&error) => {
            text::note(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// A reader that has gone, as `head` does, has had all that it wanted.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|cause: &io::Error| cause.kind() == io::ErrorKind::BrokenPipe)
}
