//! Dispatchers with one purpose each.

use anyhow::{Result, bail};
use kernel_dispatch::{
    Builder, Call, Dispatcher, Error, Executor, Format, Kernel, KernelKey, OperandKey, Operation, Scalar, Scope,
    Strictness, TensorView,
};

/// Starts a dispatcher whose first choice is `scalar` or `simd`, and which fails rather than take a slow path.
pub fn dispatcher_of(provider: &str) -> Result<Builder> {
    match provider {
        "scalar" => Ok(strict().install(Scalar)),
        "simd" => Ok(strict().default_providers()),
        _ => bail!("there is no provider {provider}"),
    }
}

pub(crate) fn strict() -> Builder {
    Dispatcher::builder().strictness(Strictness::NoGather)
}

/// A call through a full dispatcher to a kernel that does nothing, whose time is the cost of dispatch.
#[derive(Debug)]
pub struct IdleCall {
    dispatcher: Dispatcher,
    scope: Scope,
    values: [f32; 32],
}

struct Idle;

impl Kernel for Idle {
    fn run(&self, call: &mut Call<'_, '_>, _: &mut Scope, _: &dyn Executor) -> Result<(), Error> {
        std::hint::black_box(call);
        Ok(())
    }
}

impl IdleCall {
    /// Installs the kernel above the default providers.
    pub fn new() -> Result<Self> {
        let key = KernelKey::new(Operation::Matmul, OperandKey::F32, OperandKey::stored(Format::F32));
        let dispatcher = strict().default_providers().register(key, i32::MAX, Idle).build()?;
        Ok(Self { dispatcher, scope: Scope::new(), values: [1.0; 32] })
    }

    /// Makes the views and the call.
    pub fn run(&mut self) -> Result<(), Error> {
        let values = std::hint::black_box(&self.values);
        self.dispatcher.matmul(values, TensorView::from_slice(values, &[1, 32])?, &mut [0.0], &mut self.scope)
    }
}
