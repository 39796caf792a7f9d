//! A *stage*: some depths of a few rows of weights, multiplied by every tile while the next stage is prefetched.

use std::ops::Range;

use super::lookahead::Lookahead;
use super::routines::{ExactRoutines, Tiles, Widen};
use super::slab::{Form, Slab};
use super::source::Source;
use super::tile::{Operands, Turn, turn_work};
use super::{bf16, pack, stored};
use crate::blocking::pieces;
use crate::blocking::prefetch::PrefetchPlan;
use crate::blocking::stream::{Fetch, is_zen_3_or_4};
use crate::blocking::sums::{BLOCK_COLUMNS, Sums};
use crate::decode::shape::CHUNK;
use crate::isa::memory::CACHE_LINE;
use crate::isa::rows::MAX_LANES;
use crate::weights::dense::DenseOrder;

/// The most bytes of each row of weights in a piece, and in a stage that is prefetched as a whole.
pub(super) const PIECE_BYTES: usize = CHUNK * size_of::<f32>();

/// Up to this many rows, each tile converts 16-bit weights for itself.
const CONVERTING_ROWS: usize = 36;

/// Up to this many rows, each tile transposes F32 weights in file order for itself, if it can. That costs half as much
/// for 16-bit weights, so they get twice as many.
const TRANSPOSING_ROWS: usize = 24;

/// Up to this many steps for each word of prepared weights, memory is the limit, and the weights are read as a stream.
const STREAMING_STEPS: usize = 4;

/// How one block is multiplied.
pub(super) struct Method {
    pub(super) form: Form,
    /// The most rows of weights in a stage, and the most depths.
    pub(super) columns: usize,
    pub(super) depths: usize,
    way: Way,
}

enum Way {
    Stored(&'static Tiles),
    Panels(Panels),
}

struct Panels {
    tiles: &'static Tiles,
    /// If 16-bit weights are converted once for all tiles.
    widen: Option<Widen>,
    /// The most depths that are packed at a time.
    piece: usize,
    /// If the weights are read as a stream, and not a stage ahead.
    stream: Option<Fetch>,
}

/// A block's weights, and the scratch that they are packed into.
pub(super) struct Stages<'a> {
    pub(super) routines: &'static ExactRoutines,
    pub(super) source: Source<'a>,
    /// Each has room for a piece of a panel.
    pub(super) scratch: [&'a mut [u8]; 2],
}

impl Stages<'_> {
    /// For rows of `k` values. `None` if the tier or the weights do not allow activations in this form.
    pub(super) fn method(&self, slab: &Slab<'_>, form: Form, k: usize) -> Option<Method> {
        let (routines, order, kept) = (self.routines, self.source.order(), self.source.kept_format());
        let (bytes, widen) = kept.map_or((size_of::<f32>(), None), |(dense, bytes)| (bytes, dense.widen));
        let own = kept.and_then(|(dense, _)| dense.tiles.as_ref()).filter(|_| slab.rows <= CONVERTING_ROWS);
        let (tiles, widen) = match (form, &routines.in_f64, own) {
            (Form::Pairs, ..) => (kept.and(routines.pairs())?, None),
            (Form::Rounded, Some(in_f64), _) => (in_f64, widen),
            (_, _, Some(own)) => (own, None),
            _ => (&routines.tiles, widen),
        };
        let whole_lines = matches!(order, Some(DenseOrder::Rows(_))) && (k * bytes).is_multiple_of(CACHE_LINE);
        let few = slab.rows * bytes <= TRANSPOSING_ROWS * size_of::<f32>();
        if whole_lines && few && slab.bands().all(|band| tiles.stored(band.len()).is_some()) {
            return Some(Method { form, columns: BLOCK_COLUMNS, depths: usize::MAX, way: Way::Stored(tiles) });
        }
        let in_place = matches!(order, Some(DenseOrder::Prepared(_))) && widen.is_none();
        let wide = in_place && tiles.get(slab.rows, 2).is_some();
        let streams = wide && slab.rows * size_of::<Turn>() / (bytes * form.turn()) <= STREAMING_STEPS;
        let depths = if streams && k.is_multiple_of(form.turn()) { usize::MAX } else { PIECE_BYTES / bytes };
        let piece = if widen.is_some() { CHUNK } else { depths };
        let columns = routines.panel.rows() * if wide { 2 } else { 1 };
        let unaided = (routines.panel.lanes == MAX_LANES || slab.rows == 1) && is_zen_3_or_4();
        let stream = streams.then(|| Fetch::for_stream(unaided, true));
        Some(Method { form, columns, depths, way: Way::Panels(Panels { tiles, widen, piece, stream }) })
    }

    /// Resumes the sums of some rows of weights over some depths, and says whether they are right. `next` is the
    /// stage after this.
    pub(super) fn multiply(
        &mut self,
        method: &Method,
        [(columns, depths), next]: [(Range<usize>, Range<usize>); 2],
        slab: &Slab<'_>,
        mut sums: Sums<'_>,
    ) -> bool {
        let Some(safe_exponent) = bf16::safe_exponent(slab.least) else { return false };
        let (routines, panel) = (self.routines, self.routines.panel);
        let &Panels { tiles, widen, piece, stream } = match &method.way {
            Way::Panels(panels) => panels,
            Way::Stored(tiles) => return self.multiply_stored(tiles, (columns, depths), safe_exponent, slab, sums),
        };
        let panels = if columns.len() > panel.rows() { 2 } else { 1 };
        let (streams, stored) = (stream == Some(Fetch::Near), self.source.stored_rows(columns.start, depths.clone()));
        let tile_work: usize = slab.bands().map(|band| turn_work(band.len(), panels)).sum();
        let work =
            slab.turns_of(&depths).len() * tile_work + stored.map_or(0, |rows| pack::stored_work(panel, rows.len));
        let plan = if stream.is_some() { PrefetchPlan::NONE } else { self.source.prefetch_plan(next.0, next.1) };
        let mut lookahead = Lookahead::new(plan, work);
        pieces(&depths, piece).all(|piece| {
            let ([packed, spare], turns) = (&mut self.scratch, slab.turns_of(&piece));
            let mut fetch = |first, scratch| {
                self.source.fetch(routines, (first, piece.clone(), method.form.turn()), scratch, &mut lookahead)
            };
            let first = fetch(columns.start, packed);
            let weights = match widen {
                Some(widen) => [widen(first, turns.len(), spare); 2],
                None if panels == 2 => [first, fetch(columns.start + panel.rows(), spare)],
                None => [first; 2],
            };
            slab.bands().all(|band| {
                let (x, tile) = (slab.get(&band, &turns), tiles.get(band.len(), panels).expect("the method has it"));
                let operands = Operands { panels: weights, x, first: band.start, streams, safe_exponent };
                tile(&operands, sums.from(0), &mut lookahead)
            })
        })
    }

    fn multiply_stored(
        &self,
        tiles: &Tiles,
        (columns, depths): (Range<usize>, Range<usize>),
        safe_exponent: u8,
        slab: &Slab<'_>,
        mut sums: Sums<'_>,
    ) -> bool {
        let turns = slab.turns_of(&depths);
        pieces(&columns, stored::columns(self.routines.panel.lanes)).all(|part| {
            let rows = self.source.stored_rows(part.start, depths.clone()).expect("the method suits them");
            slab.bands().all(|band| {
                let (x, tile) = (slab.get(&band, &turns), tiles.stored(band.len()).expect("the method has it"));
                tile(rows, x, (band.start, safe_exponent), sums.from(part.start - columns.start))
            })
        })
    }
}
