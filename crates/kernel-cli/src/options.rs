//! The options that several commands share.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::ValueEnum;
use kernel_dispatch::native::Native;
use kernel_dispatch::{Builder, Dispatcher, Format, Pool, Precision, Scalar, Simd, Strictness};
use kernel_gguf::Gguf;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::fmt::format::FmtSpan;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Provider {
    Reference,
    Scalar,
    Simd,
    Native,
}

pub fn parse_format(name: &str) -> Result<Format, String> {
    Format::from_name(name).ok_or_else(|| format!("the formats are {:?}", Format::ALL))
}

#[derive(clap::Args)]
pub struct Threads {
    /// How many threads to use [default: one for each physical performance core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
}

impl Threads {
    pub fn pool(&self) -> Pool {
        Pool::new(self.threads.map_or(0, usize::from))
    }
}

/// Which kernels may be chosen.
#[derive(clap::Args)]
pub struct Providers {
    /// Use only this provider, and fail rather than use another [default: the best of simd, scalar and reference]
    #[arg(long)]
    provider: Option<Provider>,
    /// The folder of ggml's shared libraries. Implies --provider native [default: $KERNELS_GGML, then the system's]
    #[arg(long, value_name = "DIR")]
    ggml: Option<PathBuf>,
    /// Use no tier above this one, such as avx2 [default: $KERNELS_MAX_TIER]
    #[arg(long, value_name = "TIER")]
    max_tier: Option<String>,
    #[command(flatten)]
    threads: Threads,
}

impl Providers {
    /// ggml, if it was asked for.
    pub fn native(&self) -> Result<Option<Native>> {
        Ok(match (self.provider, &self.ggml) {
            (None | Some(Provider::Native), Some(folder)) => Some(Native::load_from(folder)?),
            (Some(Provider::Native), None) => Some(Native::load()?),
            (_, None) => None,
            (_, Some(_)) => bail!("--ggml is for the native provider, but --provider names another"),
        })
    }

    pub fn dispatcher(&self) -> Result<Dispatcher> {
        let mut builder = Dispatcher::builder().executor(self.threads.pool());
        if let Some(tier) = &self.max_tier {
            builder = builder.max_tier(tier);
        }
        Ok(self.install(builder)?.build()?)
    }

    fn install(&self, builder: Builder) -> Result<Builder> {
        let builder = match (self.native()?, self.provider) {
            (Some(native), _) => builder.install(native),
            (None, Some(Provider::Scalar)) => builder.install(Scalar),
            (None, Some(Provider::Simd)) => builder.install(Simd),
            (None, Some(_)) => return Ok(builder),
            (None, None) => return Ok(builder.default_providers()),
        };
        Ok(builder.strictness(Strictness::NoFallback))
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum PrecisionName {
    Int8,
    Exact,
    Bf16,
}

#[derive(clap::Args)]
pub struct Arithmetic {
    /// The arithmetic: int8 or exact for quantised weights, or bf16, which is int8 for those and rounds the
    /// activations of BF16 weights. Attention ignores it
    #[arg(long, default_value = "int8")]
    precision: PrecisionName,
}

impl Arithmetic {
    /// The dispatcher to use for weights in `format`.
    pub fn apply(&self, dispatcher: &Dispatcher, format: Format) -> Dispatcher {
        dispatcher.with_precision(match self.precision {
            PrecisionName::Exact if !format.is_dense() => Precision::Exact,
            PrecisionName::Bf16 => Precision::Bf16,
            _ => Precision::default(),
        })
    }
}

#[derive(clap::Args)]
pub struct Loading {
    /// Read the model into memory, for files that cannot be mapped or may change while the command runs
    #[arg(long)]
    pub no_map: bool,
}

impl Loading {
    pub fn open(&self, path: &Path) -> Result<Gguf> {
        Ok(if self.no_map { Gguf::read(path) } else { Gguf::open(path) }?)
    }
}

#[derive(clap::Args)]
pub struct Tracing {
    /// Print the dispatcher's spans and events to stderr
    #[arg(long)]
    trace: bool,
}

impl Tracing {
    /// Warnings show even without `--trace`, unless they would only say that the reference kernel was used as asked.
    pub fn start(&self, providers: &Providers) {
        let level = match (self.trace, providers.provider) {
            (true, _) => LevelFilter::DEBUG,
            (false, Some(Provider::Reference)) => LevelFilter::OFF,
            (false, _) => LevelFilter::WARN,
        };
        tracing_subscriber::fmt()
            .with_writer(std::io::stderr)
            .log_internal_errors(false)
            .with_max_level(level)
            .with_span_events(FmtSpan::CLOSE)
            .with_timer(tracing_subscriber::fmt::time::uptime())
            .init();
    }
}
