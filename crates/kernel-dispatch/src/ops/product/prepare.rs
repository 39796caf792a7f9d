//! Preparing weights for the kernel that will multiply them.

use std::sync::atomic::Ordering::Relaxed;

use kernel_api::{
    Error, Format, OperandKey, Operation, Packing, Prepared, ProductFamily, ProductInputs, Scope, Signature,
    TensorView, Weights, WeightsRef,
};

use crate::dispatcher::Dispatcher;
use crate::memory::Claim;
use crate::table::KernelInfo;
use crate::trace;

/// Panels that pad a tensor by more than its size over this cost more, in memory and in reading, than they gain.
const PADDING_DIVISOR: usize = 8;

impl Dispatcher {
    /// Copies weights into the order that their kernel reads fastest, on the executor's threads. The products' bits
    /// do not change.
    ///
    /// Weights from a mapped file are [released](Weights::release) as they are copied, so a model is in memory once.
    /// They are shared instead of copied if that gains nothing, as for a matrix of a few rows, and, with a
    /// `PrepareOutOfMemory` warning, if a copy would not leave the program room for its caches and scratch, within
    /// the memory that the machine has available and the limits of the process and its cgroups. Any number of threads
    /// may prepare at once.
    ///
    /// The result is tied to that kernel's prepared layout, which for the simd provider follows the vector width. Any
    /// dispatcher with a kernel that reads the layout can multiply it, and any other gives [`Error::NoKernel`].
    pub fn prepare(&self, weights: &Weights) -> Result<Prepared, Error> {
        let (kernel, copy) = match self.preparer(&weights.view()) {
            Ok(Some(kernel)) => (Some(kernel), self.copy_for(kernel, weights)),
            other => (None, other.map(|_| None)),
        };
        let prepared = match copy {
            Err(Error::OutOfMemory { bytes }) => {
                if !self.table().short_of_memory.swap(true, Relaxed) {
                    trace::prepare_out_of_memory(weights.name(), bytes);
                }
                None
            }
            other => other?,
        };
        let prepared = prepared.unwrap_or_else(|| Prepared::unchanged(weights.clone()));
        trace::weights_prepared(&(&prepared).into(), kernel);
        Ok(prepared)
    }

    /// The bytes that [`prepare_into`](Self::prepare_into) needs for weights of this format and shape: their size in
    /// a file, and an eighth more at most.
    pub fn prepared_size(&self, format: Format, shape: &[usize]) -> Result<usize, Error> {
        match self.packing(format, shape)? {
            Some((_, packing)) => Ok(packing.bytes()),
            None => Packing::file_bytes(format, shape),
        }
    }

    /// Like [`prepare`](Self::prepare), into the start of memory that the caller provides and the result keeps.
    /// Memory that starts on a 64-byte boundary is read fastest.
    ///
    /// The result never refers to `weights`. Where another order gains nothing, or the kernel can prepare only into
    /// memory of its own, they are copied in file order.
    ///
    /// ```
    /// use kernel_dispatch::{AlignedBytes, Dispatcher, Format, TensorView};
    ///
    /// let values: Vec<f32> = (0..128u8).map(f32::from).collect();
    /// let dispatcher = Dispatcher::new();
    /// let memory = AlignedBytes::zeroed(dispatcher.prepared_size(Format::F32, &[64, 2])?)?;
    /// let prepared = dispatcher.prepare_into(TensorView::from_slice(&values, &[64, 2])?, memory)?;
    /// drop(values);
    ///
    /// let mut row = [0.0; 2];
    /// prepared.decode_rows(&[5], &mut row)?;
    /// assert_eq!(row, [10.0, 11.0]);
    /// # Ok::<(), kernel_dispatch::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::BufferSize`] if `memory` is shorter than [`prepared_size`](Self::prepared_size), and
    /// [`Error::Strides`] unless each row's values lie side by side. Nothing has been written then.
    pub fn prepare_into(
        &self,
        weights: TensorView<'_>,
        memory: impl AsRef<[u8]> + AsMut<[u8]> + Send + Sync + 'static,
    ) -> Result<Prepared, Error> {
        Packing::check_rows(&weights)?;
        let (kernel, prepared) = match self.packing(weights.format(), weights.shape())? {
            Some((kernel, packing)) => (Some(kernel), packing.pack_into(&weights, memory, self.executor())?),
            None => (None, Packing::copy_into(&weights, memory)?),
        };
        trace::weights_prepared(&WeightsRef::from(&prepared), kernel);
        Ok(prepared)
    }

    fn copy_for(&self, kernel: &KernelInfo, weights: &Weights) -> Result<Option<Prepared>, Error> {
        if kernel.usable()?.panel_order(weights.format()).is_none() {
            let _claim = Claim::new(weights.view().bytes().len())?;
            // A kernel that decodes the weights to copy them must get the stored values, as its sums are scaled.
            let copy = kernel.usable()?.prepare(&weights.view().stored())?.inspect(|_| weights.release());
            return copy.map(|copy| copy.with_scale(weights.view().scale())).transpose();
        }
        let Some(packing) = worthwhile_packing(kernel, weights.format(), weights.shape())? else { return Ok(None) };
        let _claim = Claim::new(packing.bytes())?;
        packing.pack(weights, self.executor()).map(Some)
    }

    /// The kernel that would multiply one row of f32 by these weights.
    fn preparer(&self, weights: &TensorView<'_>) -> Result<Option<&KernelInfo>, Error> {
        let Some(operation) = operation_for(weights.shape()).filter(|_| !weights.bytes().is_empty()) else {
            return Ok(None);
        };
        let k = weights.shape()[weights.shape().len() - 1];
        Scope::new().with_scratch(k, |row: &mut [f32], _| {
            let inputs = ProductInputs::new(operation, TensorView::from_slice(row, &[1, k])?, weights.into())?;
            self.search().in_place::<ProductFamily>(&inputs)
        })
    }

    /// The panels of the best kernel for such weights. A size is asked before there are bytes to offer a kernel, so
    /// the key alone decides.
    fn packing(&self, format: Format, shape: &[usize]) -> Result<Option<(&KernelInfo, Packing)>, Error> {
        let signature =
            operation_for(shape).map(|each| Signature::new(each, OperandKey::F32, OperandKey::stored(format)));
        let Some(kernel) = signature.and_then(|signature| self.table().matches(signature, self.precision()).next())
        else {
            return Ok(None);
        };
        Ok(worthwhile_packing(kernel, format, shape)?.map(|packing| (kernel, packing)))
    }
}

/// What weights of this shape are taken to be for: one matrix, experts or a batch.
fn operation_for(shape: &[usize]) -> Option<Operation> {
    match shape.len() {
        0 | 1 => None,
        2 => Some(Operation::Matmul),
        3 => Some(Operation::IndexedMatmul),
        _ => Some(Operation::BatchedMatmul),
    }
}

fn worthwhile_packing(kernel: &KernelInfo, format: Format, shape: &[usize]) -> Result<Option<Packing>, Error> {
    let Some(order) = kernel.usable()?.panel_order(format) else { return Ok(None) };
    let stored = Packing::file_bytes(format, shape)?;
    Ok(Packing::new(order, format, shape)?.filter(|packing| packing.bytes() - stored <= stored / PADDING_DIVISOR))
}
