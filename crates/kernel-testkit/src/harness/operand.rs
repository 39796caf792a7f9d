//! Laying rows out in memory.

use std::collections::BTreeMap;

use kernel_api::{Error, Format, Layout, OperandKey, TensorView};
use kernel_measure::Rng;

use crate::guarded::Guarded;

/// How an operand's rows lie.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Order {
    /// No gaps. For a strided key, this is the transposed view of a buffer with no gaps.
    Packed,
    /// Gaps after every row and matrix.
    Gaps,
    /// The same with gaps of an odd number of bytes, so that rows lie at every alignment.
    Askew,
    /// A row stride of 0.
    Repeated,
    /// A stride of 0 from one matrix to the next.
    SameMatrix,
    /// Row `i` of each matrix, then row `i + 1` of each, as in a KV cache.
    Interleaved,
    /// Gaps between the values of a row.
    Spread,
    Transposed,
}

impl Order {
    /// Strides in bytes, and the bytes that they reach.
    pub(crate) fn strides(self, key: OperandKey, shape: &[usize]) -> (Vec<usize>, usize) {
        let (format, last) = (key.format(), shape.len() - 1);
        let strided = key.layout() == Layout::Strided || self == Self::Transposed;
        let mut steps = shape.to_vec();
        steps[last] /= format.block_len();
        let mut axes: Vec<usize> = (0..=last).collect();
        if strided && self != Self::Spread {
            axes.swap(last - 1, last);
        }
        if self == Self::Interleaved && last >= 2 {
            axes.swap(last - 2, last - 1);
        }
        let gap = if format.is_dense() && self != Self::Askew { 3 * format.block_bytes() } else { 5 };
        let mut strides = vec![0; shape.len()];
        let mut stride = format.block_bytes() * if self == Self::Spread { 2 } else { 1 };
        for axis in axes.into_iter().rev() {
            if !(self == Self::Repeated && axis + 1 == last || self == Self::SameMatrix && axis + 1 < last) {
                strides[axis] = stride;
                stride = stride * steps[axis].max(1)
                    + if matches!(self, Self::Gaps | Self::Askew | Self::Spread) { gap } else { 0 };
            }
        }
        let reach = || steps.iter().zip(&strides).map(|(steps, stride)| (steps - 1) * stride).sum::<usize>();
        let extent = if shape.contains(&0) { 0 } else { reach() + format.block_bytes() };
        (strides, extent)
    }
}

/// The byte offset of each row, counting through all leading dimensions.
pub(crate) fn row_offsets(shape: &[usize], strides: &[usize]) -> Vec<usize> {
    shape[..shape.len() - 1].iter().zip(strides).fold(vec![0], |offsets, (&len, &stride)| {
        offsets.iter().flat_map(|offset| (0..len).map(move |index| offset + index * stride)).collect()
    })
}

pub(crate) fn guard<T: bytemuck::Pod>(values: &[T], offset: Option<usize>) -> Guarded<T> {
    offset.map_or_else(|| Guarded::at_end(values), |offset| Guarded::at_start(values, offset))
}

/// An input in memory, made of a few distinct rows.
pub(crate) struct Operand {
    format: Format,
    shape: Vec<usize>,
    strides: Vec<usize>,
    bytes: Guarded<u8>,
    distinct: Vec<Vec<u8>>,
    /// Which of `distinct` each row is.
    pub(crate) rows: Vec<usize>,
}

impl Operand {
    /// The gaps hold 0xff, which is a NaN in every dense format.
    pub(crate) fn new(
        key: OperandKey,
        shape: Vec<usize>,
        (order, offset): (Order, Option<usize>),
        distinct: Vec<Vec<u8>>,
        rng: &mut Rng,
    ) -> Self {
        let (format, (strides, extent)) = (key.format(), order.strides(key, &shape));
        let (size, stride) = (format.block_bytes(), strides[shape.len() - 1]);
        let (mut bytes, mut placed) = (vec![0xff; extent], BTreeMap::new());
        let rows = row_offsets(&shape, &strides).into_iter().map(|start| {
            let next = if placed.len() < distinct.len() { placed.len() } else { rng.below(distinct.len()) };
            *placed.entry(start).or_insert(next)
        });
        let rows = rows.collect();
        for (start, row) in placed {
            let run = if stride == size { distinct[row].len().max(1) } else { size };
            for (index, blocks) in distinct[row].chunks_exact(run).enumerate() {
                bytes[start + index * stride..][..run].copy_from_slice(blocks);
            }
        }
        Self { format, shape, strides, bytes: guard(&bytes, offset), distinct, rows }
    }

    pub(crate) fn view(&self) -> Result<TensorView<'_>, Error> {
        TensorView::strided(self.format, &self.bytes, &self.shape, &self.strides)
    }

    /// Each distinct row, with the shape `[1, k]`.
    pub(crate) fn distinct(&self) -> impl Iterator<Item = Result<TensorView<'_>, Error>> {
        self.distinct.iter().map(|row| TensorView::new(self.format, row, &[1, self.shape[self.shape.len() - 1]]))
    }
}
