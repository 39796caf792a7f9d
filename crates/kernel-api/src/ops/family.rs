//! What dispatch, plans, traces and tests need of a family of operations, whichever it is.

use std::any::Any;
use std::fmt;

use crate::error::Error;
use crate::key::operation::Operation;
use crate::key::signature::Signature;
use crate::ops::product::call::Call;
use crate::ops::product::inputs::ProductInputs;
use crate::ops::product::kernel::Kernel;
use crate::ops::product::pairing::Pairing;
use crate::runtime::executor::Executor;
use crate::runtime::scope::Scope;
use crate::tensor::geometry::check_copy;
use crate::tensor::view::TensorView;
use crate::tensor::weights::WeightsRef;

const OTHER_FAMILY: Error = Error::Declined { reason: "it serves another family of operations" };

/// Operations that share a call, and so can share a kernel.
///
/// A call is checked once, when it is made. After that only a copy of an operand is checked, for its shape.
pub trait Family: Sized + 'static {
    /// Its rows in the table of operations.
    const OPERATIONS: &'static [Operation];

    /// All that decides a call's kernel, with the shapes checked.
    type Inputs<'a>: Copy;

    /// Inputs, with the outputs that suit them.
    type Call<'a>;

    /// A call's inputs.
    fn inputs<'a>(call: &Self::Call<'a>) -> Self::Inputs<'a>;

    /// The operation and the operands' keys.
    fn signature(inputs: &Self::Inputs<'_>) -> Signature;

    /// The operand in one of the operation's [places](Operation::operands), if a dispatcher may copy it into rows of
    /// f32 for a kernel that cannot read it where it lies.
    fn copyable<'a>(inputs: &Self::Inputs<'a>, place: usize) -> Option<TensorView<'a>>;

    /// The inputs with `copy` for a [copyable](Self::copyable) operand.
    fn with_copy<'a>(
        inputs: &'a Self::Inputs<'_>,
        place: usize,
        copy: TensorView<'a>,
    ) -> Result<Self::Inputs<'a>, Error>;

    /// Lends `work` the same call on inputs that hold such copies.
    fn with_inputs(
        call: &mut Self::Call<'_>,
        inputs: &Self::Inputs<'_>,
        work: impl FnOnce(&mut Self::Call<'_>) -> Result<(), Error>,
    ) -> Result<(), Error>;

    /// Asks a kernel whether it would [`run`](Self::run) these inputs. One of another family declines.
    #[inline]
    fn accepts(kernel: &dyn Kernel, inputs: &Self::Inputs<'_>) -> Result<(), Error> {
        Serving::<Self>::within(kernel)?.accepts(inputs)
    }

    /// Runs a kernel. One of another family declines.
    #[inline]
    fn run(
        kernel: &dyn Kernel,
        call: &mut Self::Call<'_>,
        scope: &mut Scope,
        executor: &dyn Executor,
    ) -> Result<(), Error> {
        Serving::<Self>::within(kernel)?.run(call, scope, executor)
    }
}

/// Computes the calls of one family, other than the products, that match one [`KernelKey`](crate::KernelKey).
pub trait FamilyKernel<F: Family>: Send + Sync {
    /// Stores the result in the call's outputs, with scratch from `scope` and threads from `executor`. A kernel that
    /// returns an error, [`Error::Declined`] above all, does so before it stores anything.
    fn run(&self, call: &mut F::Call<'_>, scope: &mut Scope, executor: &dyn Executor) -> Result<(), Error>;

    /// Says whether [`run`](Self::run) would decline inputs that match the key, for their strides or alignment.
    fn accepts(&self, inputs: &F::Inputs<'_>) -> Result<(), Error>;
}

/// A [`FamilyKernel`] as the [`Kernel`] that providers hand out and dispatchers register.
pub struct Serving<F: Family>(Box<dyn FamilyKernel<F>>);

impl<F: Family> Serving<F> {
    /// Wraps a kernel of the family `F`.
    pub fn new(kernel: impl FamilyKernel<F> + 'static) -> Self {
        Self(Box::new(kernel))
    }

    #[inline]
    fn within(kernel: &dyn Kernel) -> Result<&dyn FamilyKernel<F>, Error> {
        kernel.family().1.and_then(<dyn Any>::downcast_ref::<Self>).map(|serving| &*serving.0).ok_or(OTHER_FAMILY)
    }
}

impl<F: Family> Kernel for Serving<F> {
    fn run(&self, _: &mut Call<'_, '_>, _: &mut Scope, _: &dyn Executor) -> Result<(), Error> {
        Err(OTHER_FAMILY)
    }

    fn accepts(&self, _: &TensorView<'_>, _: &WeightsRef<'_>) -> Result<(), Error> {
        Err(OTHER_FAMILY)
    }

    fn family(&self) -> (&'static [Operation], Option<&dyn Any>) {
        (F::OPERATIONS, Some(self))
    }
}

impl<F: Family> fmt::Debug for Serving<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Serving({:?})", F::OPERATIONS)
    }
}

/// Plain, batched and indexed products. Their kernels implement [`Kernel`] itself.
#[derive(Clone, Copy, Debug)]
pub struct ProductFamily;

impl Family for ProductFamily {
    const OPERATIONS: &'static [Operation] = Pairing::OPERATIONS;
    type Inputs<'a> = ProductInputs<'a>;
    type Call<'a> = Call<'a, 'a>;

    #[inline]
    fn inputs<'a>(call: &Self::Call<'a>) -> Self::Inputs<'a> {
        ProductInputs { pairing: call.pairing, activations: call.activations, weights: *call.weights() }
    }

    #[inline]
    fn signature(inputs: &ProductInputs<'_>) -> Signature {
        inputs.signature()
    }

    /// Blocks of weights are never decoded whole.
    fn copyable<'a>(inputs: &Self::Inputs<'a>, place: usize) -> Option<TensorView<'a>> {
        match place {
            ProductInputs::ACTIVATIONS => Some(inputs.activations),
            _ => inputs.weights.view().ok().filter(|weights| weights.format().is_dense()),
        }
    }

    fn with_copy<'a>(
        inputs: &'a Self::Inputs<'_>,
        place: usize,
        copy: TensorView<'a>,
    ) -> Result<Self::Inputs<'a>, Error> {
        copy.refuse_scale("copy's values")?;
        if place != ProductInputs::ACTIVATIONS {
            check_copy(inputs.weights.shape(), copy.shape())?;
            return Ok(ProductInputs { weights: copy.into(), ..*inputs });
        }
        check_copy(inputs.activations.shape(), copy.shape())?;
        let flat = copy.flatten_rows().filter(|_| inputs.pairing == Pairing::Plain);
        Ok(ProductInputs { activations: flat.unwrap_or(copy), ..*inputs })
    }

    fn with_inputs(
        call: &mut Self::Call<'_>,
        inputs: &Self::Inputs<'_>,
        work: impl FnOnce(&mut Self::Call<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        call.with_inputs(inputs, work)
    }

    #[inline]
    fn accepts(kernel: &dyn Kernel, inputs: &ProductInputs<'_>) -> Result<(), Error> {
        kernel.accepts(&inputs.activations, &inputs.weights)
    }

    #[inline]
    fn run(
        kernel: &dyn Kernel,
        call: &mut Self::Call<'_>,
        scope: &mut Scope,
        executor: &dyn Executor,
    ) -> Result<(), Error> {
        kernel.run(call, scope, executor)
    }
}
