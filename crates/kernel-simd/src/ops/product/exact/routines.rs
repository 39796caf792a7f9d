//! What a tier's exact tile supplies to the driver.

use kernel_api::Format;

use super::bf16::{InF64, Pairs};
use super::direct::{self, DirectRoutine};
use super::lookahead::Lookahead;
use super::pack;
use super::slab::{self, CopyRoutine};
use super::stored::{self, StoredRoutine};
use super::tile::{MultiplyAdd, Step, TileRoutine, tile};
use crate::blocking::sums::BLOCK_COLUMNS;
use crate::isa::lanes::Lanes;
use crate::isa::pair_dot::PairDot;
use crate::isa::rows::StoredRows;
use crate::weights::dense::DenseFormat;
use crate::weights::element::{Bf16, Element, F8, F16, F32, TransposedRows};
use crate::weights::prepared::PanelShape;
use crate::weights::quantized::QuantizedFormat;

pub(crate) const DENSE_FORMATS: [Format; 4] = [F32::FORMAT, F16::FORMAT, Bf16::FORMAT, F8::FORMAT];

const MOST_TILE_ROWS: usize = 12;

/// Up to this many rows have too few sums to hide the latency of a step, unless they take two panels at once.
const WIDE_ROWS: usize = 3;

/// The tiles of one [`Step`], by their height. Only those that end up in a tier are compiled.
pub(super) struct Tiles {
    narrow: [Option<TileRoutine>; MOST_TILE_ROWS],
    wide: [Option<TileRoutine>; WIDE_ROWS],
    stored: [Option<StoredRoutine>; MOST_TILE_ROWS],
}

impl Tiles {
    const fn of<S: Step, const ROWS: usize, const STRIPS: usize>() -> Self {
        assert!(ROWS <= MOST_TILE_ROWS);
        macro_rules! up_to {
            ($most:expr, $height:ident in $($value:literal)*, $routine:expr) => {
                [$(if $value <= $most { const $height: usize = $value; Some($routine) } else { None }),*]
            };
        }
        let stored_rows = if S::Lanes::LANES == stored::LINE_WORDS { ROWS } else { 0 };
        Self {
            narrow: up_to!(ROWS, M in 1 2 3 4 5 6 7 8 9 10 11 12, tile::<S, M, STRIPS, 1>),
            wide: up_to!((ROWS - 1) / 2, M in 1 2 3, tile::<S, M, STRIPS, 2>),
            stored: up_to!(stored_rows, M in 1 2 3 4 5 6 7 8 9 10 11 12, stored::one_strip::<S, M>),
        }
    }

    const fn converting<L: Lanes, E: Element, const ROWS: usize, const STRIPS: usize>() -> Self {
        let mut tiles = Self::of::<MultiplyAdd<L, E>, ROWS, STRIPS>();
        if L::LANES < stored::LINE_WORDS {
            let [one, two, three, ..] = &mut tiles.stored;
            *one = Some(stored::two_strips::<L, E, 1>);
            *two = Some(stored::two_strips::<L, E, 2>);
            *three = Some(stored::two_strips::<L, E, 3>);
        }
        tiles
    }

    const fn without_stored(self) -> Self {
        Self { stored: [None; _], ..self }
    }

    pub(super) fn stored(&self, rows: usize) -> Option<StoredRoutine> {
        *self.stored.get(rows - 1)?
    }

    pub(super) fn get(&self, rows: usize, panels: usize) -> Option<TileRoutine> {
        *if panels == 1 { self.narrow.get(rows - 1) } else { self.wide.get(rows - 1) }?
    }
}

/// Converts this many turns of narrow weights to f32, in the scratch that it is given.
pub(super) type Widen = for<'a> fn(&[u8], usize, &'a mut [u8]) -> &'a [u8];

/// One tier's routines for one dense format.
pub(super) struct DenseRoutines {
    pub(super) format: DenseFormat,
    pub(super) pack_stored: fn(StoredRows<'_>, &mut [u8], &mut Lookahead),
    pub(super) pack_transposed: fn(TransposedRows<'_>, &mut [u8]),
    pub(super) widen: Option<Widen>,
    /// Tiles that convert the weights themselves.
    pub(super) tiles: Option<Tiles>,
    pub(super) direct: Option<DirectRoutine>,
}

impl DenseRoutines {
    const fn of<L: Lanes, E: Element, const ROWS: usize, const STRIPS: usize, const DIRECT: usize>() -> Self {
        Self {
            format: DenseFormat::of::<E>(),
            pack_stored: pack::stored::<L, E, STRIPS>,
            pack_transposed: pack::transposed::<L, E, STRIPS>,
            widen: if E::BYTES < 4 { Some(pack::widen::<L, E, STRIPS>) } else { None },
            tiles: if E::BYTES > 1 { Some(Tiles::converting::<L, E, ROWS, STRIPS>()) } else { None },
            direct: Some(direct::transposed::<L, E, DIRECT>),
        }
    }
}

/// For a CPU that multiplies pairs of bf16.
struct PairRoutines {
    available: fn() -> bool,
    tiles: Tiles,
}

type PackDecoded = fn(&QuantizedFormat, (&[u8], usize), (&mut [u8], usize));

/// One tier's exact routines.
pub(crate) struct ExactRoutines {
    pub(super) tile_rows: usize,
    /// The register tile's panel, in which dense weights are prepared.
    pub(crate) panel: PanelShape,
    pub(super) direct_columns: usize,
    pub(super) copy: CopyRoutine,
    /// For weights in f32.
    pub(super) tiles: Tiles,
    /// For the bf16 precision, if those do not fuse their steps.
    pub(super) in_f64: Option<Tiles>,
    pairs: Option<PairRoutines>,
    pub(super) pack_decoded: PackDecoded,
    dense: [DenseRoutines; DENSE_FORMATS.len()],
}

impl ExactRoutines {
    /// For a tile of `ROWS` rows of activations by `STRIPS` strips. `DIRECT` strips of a transposed view are read in
    /// place at once.
    #[allow(dead_code, reason = "some architectures have no tier")]
    pub(crate) const fn of<L: Lanes, const ROWS: usize, const STRIPS: usize, const DIRECT: usize>() -> Self {
        assert!(2 * STRIPS * L::LANES <= BLOCK_COLUMNS && DIRECT * L::LANES <= BLOCK_COLUMNS);
        Self {
            tile_rows: ROWS,
            panel: PanelShape::new(L::LANES, STRIPS),
            direct_columns: DIRECT * L::LANES,
            copy: slab::copy::<L>,
            tiles: Tiles::of::<MultiplyAdd<L, F32>, ROWS, STRIPS>().without_stored(),
            in_f64: if L::FUSED { None } else { Some(Tiles::of::<InF64<L>, ROWS, STRIPS>().without_stored()) },
            pairs: None,
            pack_decoded: pack::decoded::<L, STRIPS>,
            dense: [
                DenseRoutines::of::<L, F32, ROWS, STRIPS, DIRECT>(),
                DenseRoutines::of::<L, F16, ROWS, STRIPS, DIRECT>(),
                DenseRoutines::of::<L, Bf16, ROWS, STRIPS, DIRECT>(),
                DenseRoutines::of::<L, F8, ROWS, STRIPS, DIRECT>(),
            ],
        }
    }

    /// Converts the weights to f32 for any number of rows, which leaves most of the code out of the build.
    #[allow(dead_code, reason = "only the oldest tiers of x86 do without")]
    pub(crate) const fn without_direct(mut self) -> Self {
        let mut rest = self.dense.as_mut_slice();
        while let [dense, later @ ..] = rest {
            (dense.direct, dense.tiles, rest) = (None, None, later);
        }
        self
    }

    /// Lets the bf16 precision use `D`, on a CPU that has it.
    #[allow(dead_code, reason = "only x86 has such an instruction")]
    pub(crate) const fn with_pair_dot<D: PairDot, const ROWS: usize, const STRIPS: usize>(mut self) -> Self {
        assert!(ROWS == self.tile_rows && STRIPS == self.panel.strips && D::Lanes::LANES == self.panel.lanes);
        self.pairs =
            Some(PairRoutines { available: || D::detect().is_some(), tiles: Tiles::of::<Pairs<D>, ROWS, STRIPS>() });
        self
    }

    pub(super) fn pairs(&self) -> Option<&Tiles> {
        self.pairs.as_ref().filter(|pairs| (pairs.available)()).map(|pairs| &pairs.tiles)
    }

    pub(super) fn dense(&self, format: Format) -> Option<&DenseRoutines> {
        self.dense.iter().find(|dense| dense.format.format == format)
    }

    pub(crate) fn dense_format(&self, format: Format) -> Option<DenseFormat> {
        Some(self.dense(format)?.format)
    }
}
