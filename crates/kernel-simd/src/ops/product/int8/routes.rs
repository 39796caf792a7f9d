//! The int8 kernel's routes, and the rows and the weights that each is for.

use super::along_rows;
use super::decoding_microkernel::{self, DecodingRoutine};
use super::gemv::{self, Gemv};
use super::microkernel::accumulators::ByteMethod;
use super::row_by_row::{self, RowByRowRoutine};
use crate::cpu::fetch::reads_two_streams;
use crate::cpu::thresholds::{
    decodes_in_microkernel, decoding_microkernel_rows, multiplies_along_rows, row_by_row_rows,
};
use crate::decode::decoder::Decoder;
use crate::decode::repacked::Repacked;
use crate::ops::product::route::{Routes, Weights};

#[derive(Clone, Copy)]
pub(super) enum Route {
    /// One row meets each strip as it is decoded: along its rows, or else transposed.
    GemvInFileOrder(Gemv),
    /// One row meets both halves of the weights at once.
    TwoStreams(Gemv),
    /// One or two rows meet the codes as they are decoded.
    GemvPrepared(Gemv),
    /// The first microkernel, of this height, decodes the codes and stores them for the others.
    DecodingMicrokernel(DecodingRoutine, usize),
    /// A run's codes stay in registers while each row meets them.
    RowByRow(RowByRowRoutine),
    /// Each chunk is decoded into L1, and microkernels sweep the rows over it.
    DecodedChunks,
}

/// A format's routes, and what the driver must know before it chooses one.
#[derive(Clone, Copy)]
pub(super) struct FormatRoutes {
    /// All but the general one read the records of the method for few rows.
    pub(super) table: Routes<Route>,
    /// The most rows that take [`Route::RowByRow`].
    pub(super) row_by_row_rows: usize,
    /// The number of rows, if any, that a microkernel fills up by reading one record too many.
    pub(super) filled_up_rows: Option<usize>,
}

impl FormatRoutes {
    pub(super) const GENERAL_ONLY: Self =
        Self { table: Routes::new(Route::DecodedChunks), row_by_row_rows: 0, filled_up_rows: None };

    pub(super) const fn of<M: ByteMethod, F: Decoder, const STRIPS: usize>() -> Self {
        let stored = match multiplies_along_rows::<M::Dot, F>() {
            true => along_rows::multiply::<M, F>,
            false => gemv::for_file_order::<M, F, STRIPS>(),
        };
        if F::IS_REPACKED { Self::with::<M, Repacked<F>, STRIPS>(stored) } else { Self::with::<M, F, STRIPS>(stored) }
    }

    /// For prepared weights that `F` decodes.
    const fn with<M: ByteMethod, F: Decoder, const STRIPS: usize>(stored: Gemv) -> Self {
        let prepared = gemv::for_prepared::<M, F, STRIPS>();
        // Formats with longer blocks gain nothing from a gemv for two rows.
        let (has_pair, pair) = (F::RUNS == 1, gemv::by_panels::<M, F, 2, STRIPS>);
        let (decodes, (decoding, height)) =
            (decodes_in_microkernel::<M::Dot, F>(), decoding_microkernel::routine::<M, F, STRIPS>());
        let decoding_rows = decoding_microkernel_rows::<F>(height);
        assert!(decoding_rows + 1 >= height, "a microkernel is filled up with one row at most");
        let row_by_row_rows = if has_pair && decodes { 0 } else { row_by_row_rows::<M::Dot, F>() };

        let table = Routes::new(Route::DecodedChunks)
            .with(Weights::InFileOrder, 1..=1, Route::GemvInFileOrder(stored))
            .with(Weights::TwoStreamsLong(reads_two_streams::<M::Dot, F>), 1..=1, Route::TwoStreams(prepared))
            .with(Weights::Prepared, 1..=1, Route::GemvPrepared(prepared))
            .with_if(has_pair, Weights::Prepared, 2..=2, Route::GemvPrepared(pair))
            .with_if(
                decodes,
                Weights::Prepared,
                decoding_rows..=usize::MAX,
                Route::DecodingMicrokernel(decoding, height),
            )
            .with(Weights::Prepared, 2..=row_by_row_rows, Route::RowByRow(row_by_row::routine::<M, F, STRIPS>()));
        let filled_up_rows = if decodes && decoding_rows < height { Some(decoding_rows) } else { None };
        Self { table, row_by_row_rows, filled_up_rows }
    }
}
