//! candle's tensors as operands and as results.

use candle_core::{CpuStorage, DType, Device, Error, Layout, Result, Storage, StorageRef, Tensor, WithDType, bail};
use kernel_dispatch::{Element, OutputVec, TensorView, TensorViewMut, bf16, f16};

/// Whether the kernels can read a tensor.
pub(crate) fn is_served(tensor: &Tensor) -> bool {
    tensor.device().is_cpu() && matches!(tensor.dtype(), DType::F32 | DType::F16 | DType::BF16)
}

/// A tensor that is locked for reading.
pub(crate) struct Input<'a> {
    name: &'static str,
    tensor: &'a Tensor,
    storage: StorageRef<'a>,
}

impl<'a> Input<'a> {
    pub(crate) fn new(name: &'static str, tensor: &'a Tensor) -> Self {
        Self { name, tensor, storage: tensor.storage_and_layout().0 }
    }

    pub(crate) fn view(&self) -> Result<TensorView<'_>> {
        let (name, layout) = (self.name, self.tensor.layout());
        match &*self.storage {
            Storage::Cpu(CpuStorage::F32(values)) => view(values, layout),
            Storage::Cpu(CpuStorage::F16(values)) => view(values, layout),
            Storage::Cpu(CpuStorage::BF16(values)) => view(values, layout),
            Storage::Cpu(_) => bail!("the {name} must be f32, f16 or bf16, not {}", self.tensor.dtype().as_str()),
            _ => bail!("the {name} must be on the CPU, not on {:?}", self.tensor.device().location()),
        }
    }
}

fn view<'a, T: Element>(values: &'a [T], layout: &Layout) -> Result<TensorView<'a>> {
    // An empty tensor may start past the end of its storage.
    let values = values.get(layout.start_offset()..).unwrap_or_default();
    TensorView::from_slice_strided(values, layout.dims(), layout.stride()).map_err(Error::wrap)
}

/// A result that is yet to be written.
pub(crate) enum Output {
    F32(OutputVec<f32>),
    F16(OutputVec<f16>),
    Bf16(OutputVec<bf16>),
}

impl Output {
    /// Has the type of `input`, which an [`Input`] has accepted.
    pub(crate) fn like(input: &Tensor, shape: &[usize]) -> Result<Self> {
        let output = match input.dtype() {
            DType::F16 => OutputVec::new(shape).map(Self::F16),
            DType::BF16 => OutputVec::new(shape).map(Self::Bf16),
            _ => OutputVec::new(shape).map(Self::F32),
        };
        output.map_err(Error::wrap)
    }

    pub(crate) fn view(&mut self) -> TensorViewMut<'_> {
        match self {
            Self::F32(values) => values.into(),
            Self::F16(values) => values.into(),
            Self::Bf16(values) => values.into(),
        }
    }

    pub(crate) fn into_tensor(mut self) -> Result<Tensor> {
        fn tensor<T: Element + WithDType>(values: OutputVec<T>, shape: Vec<usize>) -> Result<Tensor> {
            Tensor::from_vec(values.into_vec(), shape, &Device::Cpu)
        }
        let shape = self.view().shape().to_vec();
        match self {
            Self::F32(values) => tensor(values, shape),
            Self::F16(values) => tensor(values, shape),
            Self::Bf16(values) => tensor(values, shape),
        }
    }
}

/// A tensor of f32 that `decode` fills.
pub(crate) fn decoded(
    shape: &[usize],
    decode: impl FnOnce(&mut [f32]) -> std::result::Result<(), kernel_dispatch::Error>,
) -> Result<Tensor> {
    let len = shape.iter().fold(1, |len: usize, &axis| len.saturating_mul(axis));
    let mut values = OutputVec::new(&[len]).map_err(Error::wrap)?.into_vec();
    decode(&mut values).map_err(Error::wrap)?;
    Tensor::from_vec(values, shape, &Device::Cpu)
}

/// Ids of any type, last axis fastest. candle's own conversion would turn −1.0 into 0, and 2³² + 1 into 1.
pub(crate) fn indices(ids: &Tensor) -> Result<Vec<u32>> {
    let ids = ids.flatten_all()?;
    if ids.dtype() == DType::U32 {
        return ids.to_vec1();
    }
    let index = |id: f64| match id as u32 {
        index if f64::from(index) == id => Ok(index),
        _ => bail!("the id {id} is no whole number from 0 to {}", u32::MAX),
    };
    ids.to_device(&Device::Cpu)?.to_dtype(DType::F64)?.to_vec1()?.into_iter().map(index).collect()
}
