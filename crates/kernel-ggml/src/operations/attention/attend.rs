//! Computing a node: one call of the dispatcher for each group of tokens.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use kernel_dispatch::{Attention, Dispatcher, Error, Format, Scope, TensorView, TensorViewMut, try_for_each_chunk};

use super::groups::{self, Group, Hiding, Rows};
use super::mask::Geometry;
use super::numbering::Cells;
use crate::ggml::Operand;
use crate::operations::step::{Dispatchers, Memory, Work};
use crate::sync::lock;

/// The operands, in the order in which a step reads those that it has.
pub(super) const QUERIES: usize = 0;
pub(super) const KEYS: usize = 1;
pub(super) const VALUES: usize = 2;
pub(super) const MASK: usize = 3;
pub(super) const SINKS: usize = 4;
pub(super) const LISTS: usize = 5;

/// The groups of the nodes that have one mask.
pub(super) struct Grouping {
    pub(super) geometry: Geometry,
    /// Where the rows' positions are. Without any, a row's number is its position.
    pub(super) cells: OnceLock<Cells>,
    /// The first of the nodes cuts the groups, and the last drops them.
    first: usize,
    pub(super) last: AtomicUsize,
    /// For each stream, those of each head of the mask.
    groups: Mutex<Vec<Vec<Group>>>,
}

impl Grouping {
    /// For the node with this index.
    pub(super) fn new(geometry: Geometry, index: usize) -> Self {
        Self { geometry, cells: OnceLock::new(), first: index, last: index.into(), groups: Mutex::default() }
    }

    fn cut(&self, inputs: (&[u8], &[u8])) -> Result<Vec<Vec<Group>>, Error> {
        let (geometry, cells) = (&self.geometry, self.cells.get().map(|cells| (cells, lock(&cells.record))));
        let of_sight = |index: usize| {
            let stream = index / geometry.mask_heads();
            let known = cells.as_ref().and_then(|(cells, record)| record.cells.get(cells.start_of(stream)..));
            let position = |row: usize| known.and_then(|known| known.get(row)?.position).unwrap_or(row as u32);
            groups::cut(&geometry.sight(inputs, stream, index % geometry.mask_heads())?, geometry.tokens, position)
        };
        (0..geometry.streams * geometry.mask_heads()).map(of_sight).collect()
    }
}

pub(super) struct Attend {
    /// The node's.
    pub(super) index: usize,
    pub(super) operands: [Option<Operand>; 6],
    /// One stream's result: tokens, heads and the values' length.
    pub(super) shape: [usize; 3],
    pub(super) scale: f32,
    /// 0 means none.
    pub(super) soft_cap: f32,
    /// ALiBi's, for each head, or none.
    pub(super) factors: Vec<f32>,
    /// If there is a mask.
    pub(super) grouping: Option<Arc<Grouping>>,
}

/// The bytes of a node's operands, which are empty where it has none, and its sinks.
struct Inputs<'a> {
    bytes: [&'a [u8]; 6],
    sinks: Option<&'a [f32]>,
}

/// One call.
struct Piece<'a> {
    stream: usize,
    group: &'a Group,
    heads: Range<usize>,
    /// From its first token's first head on.
    output: &'a mut [f32],
}

impl Work for Attend {
    fn summaries(&self) -> Vec<String> {
        let name = |operand: usize| self.operands[operand].and_then(|each| each.format).map_or("", Format::name);
        vec![format!("FLASH_ATTN_EXT with {} keys and {} values", name(KEYS), name(VALUES))]
    }

    fn run(&self, mut memory: Memory<'_>, dispatchers: &Dispatchers, scope: &mut Scope) -> Result<(), Error> {
        let (dispatcher, mut reads) = (&dispatchers.rounding, memory.reads.iter().copied());
        let bytes = self.operands.map(|operand| operand.and_then(|_| reads.next()).unwrap_or_default());
        scope.with_scratch(self.shape[1], |sinks: &mut [f32], scope| {
            if let Some(operand) = self.operands[SINKS] {
                operand.view(bytes[SINKS], &[0])?.decode(sinks)?;
            }
            let (inputs, output) =
                (&Inputs { bytes, sinks: self.operands[SINKS].map(|_| &*sinks) }, memory.writes.remove(0));
            let Some(grouping) = &self.grouping else {
                let rows = Rows::Neighbours(0..self.operands[KEYS].map_or(0, |keys| keys.lengths[1]));
                let all = [Group { tokens: 0..self.shape[0], rows, first_position: 0, hiding: Hiding::Nothing }];
                return self.attend_streams(inputs, std::iter::repeat(&all[..]), output, dispatcher, scope);
            };
            let mut groups = lock(&grouping.groups);
            if self.index == grouping.first {
                *groups = grouping.cut((bytes[MASK], bytes[LISTS]))?;
            }
            match grouping.geometry.mask_heads() {
                1 => self.attend_streams(inputs, groups.iter().map(Vec::as_slice), output, dispatcher, scope)?,
                heads => self.attend_heads(inputs, groups.chunks(heads), output, dispatcher, scope)?,
            }
            if self.index == grouping.last.load(Relaxed) {
                groups.clear();
            }
            Ok(())
        })
    }
}

impl Attend {
    /// With many groups, each thread takes whole ones. Otherwise all work on each in turn.
    fn attend_streams<'a>(
        &self,
        inputs: &Inputs<'_>,
        streams: impl Iterator<Item = &'a [Group]>,
        mut output: &mut [f32],
        dispatcher: &Dispatcher,
        scope: &mut Scope,
    ) -> Result<(), Error> {
        thread_local!(static SCOPE: RefCell<Scope> = const { RefCell::new(Scope::new()) });
        let ([tokens, heads, value_length], mut pieces) = (self.shape, Vec::new());
        for (stream, groups) in streams.take(output.len() / (tokens * heads * value_length)).enumerate() {
            for group in groups {
                let output = output.split_off_mut(..group.tokens.len() * heads * value_length).expect("they add up");
                pieces.push(Piece { stream, group, heads: 0..heads, output });
            }
        }
        let costs = pieces.iter().map(|piece| piece.group.tokens.len() * piece.group.len());
        let executor = dispatcher.executor();
        if executor.threads() == 1 || 2 * executor.threads() * costs.clone().max().unwrap_or(0) > costs.sum() {
            return pieces.iter_mut().try_for_each(|piece| self.attend(inputs, piece, dispatcher, scope));
        }
        try_for_each_chunk(executor, &mut pieces, 1, |_, piece| {
            SCOPE.with_borrow_mut(|scope| self.attend(inputs, &mut piece[0], dispatcher, scope))
        })
    }

    /// A call has one mask, so heads with masks of their own take a call each.
    fn attend_heads<'a>(
        &self,
        inputs: &Inputs<'_>,
        streams: impl Iterator<Item = &'a [Vec<Group>]>,
        output: &mut [f32],
        dispatcher: &Dispatcher,
        scope: &mut Scope,
    ) -> Result<(), Error> {
        let [tokens, heads, value_length] = self.shape;
        for (stream, masks) in streams.enumerate() {
            for (head, group) in
                (0..heads).flat_map(|head| masks[head % masks.len()].iter().map(move |group| (head, group)))
            {
                let output = &mut output[((stream * tokens + group.tokens.start) * heads + head) * value_length..];
                self.attend(inputs, &mut Piece { stream, group, heads: head..head + 1, output }, dispatcher, scope)?;
            }
        }
        Ok(())
    }

    fn attend(
        &self,
        inputs: &Inputs<'_>,
        Piece { stream, group, heads, output }: &mut Piece<'_>,
        dispatcher: &Dispatcher,
        scope: &mut Scope,
    ) -> Result<(), Error> {
        let (tokens, [_, all_heads, value_length]) = (group.tokens.clone(), self.shape);
        // As `[tokens or rows, heads, length]`, with only the heads that serve the piece's.
        let of_piece = |place: usize| {
            let operand = self.operands[place].ok_or(Error::Declined { reason: "an operand is missing" })?;
            let bytes = &inputs.bytes[place][*stream % operand.lengths[3] * operand.strides[3]..];
            let served = all_heads / operand.lengths[2];
            operand.view(bytes, &[1, 2, 0])?.slice(1, heads.start / served..heads.end.div_ceil(served))
        };
        let (queries, keys, values) =
            (of_piece(QUERIES)?.slice(0, tokens.clone())?, of_piece(KEYS)?, of_piece(VALUES)?);
        let mut attention = match &group.rows {
            Rows::Neighbours(rows) => Attention::new(keys.slice(0, rows.clone())?, values.slice(0, rows.clone())?),
            Rows::Listed(rows) => Attention::listed(keys, values, rows).first_position(group.first_position),
        };
        let mask = match (&group.hiding, &self.grouping) {
            (Hiding::Columns(columns), Some(grouping)) => {
                let (geometry, bytes) = (&grouping.geometry, (inputs.bytes[MASK], inputs.bytes[LISTS]));
                let sight = geometry.sight(bytes, *stream, heads.start % geometry.mask_heads())?;
                Some(sight.part(tokens.clone(), columns.clone())?)
            }
            (Hiding::Gathered(bytes), _) => Some(TensorView::new(Format::F16, bytes, &[tokens.len(), group.len()])?),
            _ => None,
        };
        attention = match (mask, &group.hiding) {
            (Some(mask), _) if self.factors.is_empty() => attention.mask(mask),
            (Some(mask), _) => attention.mask(mask).mask_factors(&self.factors[heads.clone()]),
            (None, &Hiding::Causal(window)) => attention.causal().window(window),
            (None, _) => attention,
        };
        attention = attention.scale(self.scale);
        if self.soft_cap != 0.0 {
            attention = attention.soft_cap(self.soft_cap);
        }
        attention = inputs.sinks.map_or(attention, |sinks| attention.sinks(&sinks[heads.clone()]));
        let (shape, strides) = ([tokens.len(), heads.len(), value_length], [all_heads * value_length, value_length, 1]);
        dispatcher.attention(queries, &attention, TensorViewMut::from_slice_strided(output, &shape, &strides)?, scope)
    }
}
