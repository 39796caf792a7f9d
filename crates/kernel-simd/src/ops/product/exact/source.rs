//! Bringing a piece of one panel into the order that the microkernels read, wherever its weights come from.

use std::ops::Range;

use super::burst_prefetcher::BurstPrefetcher;
use super::routines::{DenseRoutines, ExactRoutines};
use crate::blocking::prefetch::{PrefetchPlan, Prefetcher};
use crate::decode::shape::CHUNK;
use crate::isa::dot::WHOLE_LANE;
use crate::isa::rows::StoredRows;
use crate::weights::dense::{DenseMatrix, DenseOrder};
use crate::weights::quantized::{PanelChunk, QuantizedMatrix};

/// Weights, with what it takes to pack them: routines, or scratch to decode into.
pub(super) enum Source<'a> {
    Dense(DenseMatrix<'a>, &'static DenseRoutines),
    Quantized(QuantizedMatrix<'a>, &'a mut [u8]),
}

impl<'a> Source<'a> {
    pub(super) fn order(&self) -> Option<DenseOrder> {
        match self {
            Self::Dense(matrix, _) => Some(matrix.order),
            Self::Quantized(..) => None,
        }
    }

    /// The bytes of a value as [`fetch`](Self::fetch) gives it. A transposed view and quantised weights become f32.
    pub(super) fn packed_bytes(&self) -> usize {
        match self {
            Self::Dense(matrix, _) if !matches!(matrix.order, DenseOrder::Transposed(_)) => matrix.element_bytes,
            _ => size_of::<f32>(),
        }
    }

    /// Some depths of the rows from `first` on, if they are dense and in file order.
    pub(super) fn stored_rows(&self, first: usize, depths: Range<usize>) -> Option<StoredRows<'a>> {
        let Self::Dense(matrix, _) = self else { return None };
        let DenseOrder::Rows(stride) = matrix.order else { return None };
        Some(matrix.rows(stride, first, depths))
    }

    /// The bytes of some depths of some panels, which may lie past the last row.
    pub(super) fn prefetch_plan(&self, rows: Range<usize>, depths: Range<usize>) -> PrefetchPlan {
        match self {
            Self::Dense(matrix, _) => matrix.prefetch_plan(rows, depths),
            Self::Quantized(matrix, _) => {
                matrix.prefetch_plan(rows.start - rows.start % matrix.format.panel.rows(), depths.start / CHUNK)
            }
        }
    }

    /// Some depths of the panel that starts at row `first`, filled up with zeros to whole turns of `turn` depths. They
    /// are in place if they were prepared, and otherwise in `scratch`. Quantised weights come a chunk at a time.
    pub(super) fn fetch<'s>(
        &mut self,
        routines: &ExactRoutines,
        (first, depths, turn): (usize, Range<usize>, usize),
        scratch: &'s mut [u8],
        prefetcher: &mut BurstPrefetcher,
    ) -> &'s [u8]
    where
        'a: 's,
    {
        let (rows, padded) = (routines.panel.rows(), depths.len().next_multiple_of(turn));
        match self {
            Self::Dense(matrix, dense) => match matrix.order {
                DenseOrder::Prepared(_) if padded == depths.len() => return matrix.arranged(first, depths),
                DenseOrder::Prepared(_) => {
                    matrix.copy_arranged(first, depths, &mut scratch[..padded * rows * matrix.element_bytes]);
                }
                DenseOrder::Rows(stride) => {
                    (dense.pack_stored)(matrix.rows(stride, first, depths), scratch, prefetcher)
                }
                DenseOrder::Transposed(_) => {
                    let depth_bytes = rows * size_of::<f32>();
                    let (out, padding) = scratch[..padded * depth_bytes].split_at_mut(depths.len() * depth_bytes);
                    (dense.pack_transposed)(matrix.transposed(first, depths.start), out);
                    padding.fill(0);
                }
            },
            Self::Quantized(matrix, decoded) => {
                let out = &mut scratch[..depths.len() * rows * size_of::<f32>()];
                decode(routines, matrix, (first, depths.start / CHUNK), decoded, out);
            }
        }
        scratch
    }
}

/// The decoder's panels may have another number of strips than ours.
fn decode(
    routines: &ExactRoutines,
    matrix: &QuantizedMatrix<'_>,
    (first, chunk): (usize, usize),
    decoded: &mut [u8],
    out: &mut [u8],
) {
    let (panel, format, theirs) = (routines.panel, matrix.format, matrix.format.panel);
    let (mut start, mut from, mut to) = (first - first % theirs.rows(), first % theirs.rows() / panel.lanes, 0);
    while to < panel.strips && start < matrix.n {
        let strips = from..theirs.strips.min(from + panel.strips - to);
        let part = PanelChunk { first: start, strips: strips.clone(), chunk };
        matrix.decode((format.decode_bytes, WHOLE_LANE), part, decoded, &mut Prefetcher::idle());
        for from in strips {
            (routines.pack_decoded)(format, (decoded, from), (out, to));
            to += 1;
        }
        (start, from) = (start + theirs.rows(), 0);
    }
}
