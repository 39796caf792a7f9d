//! Preparing weights for the kernel that will multiply them.

use kernel_api::{Error, Operation, Prepared, Scope, TensorView, Weights};

use crate::dispatcher::Dispatcher;
use crate::product::operands::{Factors, Product};
use crate::table::KernelInfo;
use crate::trace;

impl Dispatcher {
    /// Copies weights into the order that their kernel reads fastest, or shares them if that gains nothing. The
    /// products' bits do not change.
    ///
    /// The result is tied to that kernel's prepared layout, which for the simd provider follows the vector width. Any
    /// dispatcher with a kernel that reads the layout can multiply it, and any other gives [`Error::NoKernel`].
    pub fn prepare(&self, weights: &Weights) -> Result<Prepared, Error> {
        let view = weights.view();
        let kernel = self.preparer(&view)?;
        let prepared = kernel.map_or(Ok(None), |kernel| kernel.product_kernel()?.prepare(&view))?;
        trace::weights_prepared(weights, kernel, prepared.is_some());
        Ok(prepared.unwrap_or_else(|| Prepared::unchanged(weights.clone())))
    }

    /// The kernel that would multiply one row of f32 by these weights: as a matrix, as experts or as a batch.
    fn preparer(&self, weights: &TensorView<'_>) -> Result<Option<&KernelInfo>, Error> {
        let (operation, k) = match *weights.shape() {
            _ if weights.bytes().is_empty() => return Ok(None),
            [_, k] => (Operation::Matmul, k),
            [_, _, k] => (Operation::IndexedMatmul, k),
            [.., _, k] => (Operation::BatchedMatmul, k),
            _ => return Ok(None),
        };
        Scope::new().with_scratch(k, |row: &mut [f32], _| {
            let factors = Factors::new(operation, TensorView::from_slice(row, &[1, k])?, weights.into())?;
            self.search().in_place::<Product>(&factors)
        })
    }
}
