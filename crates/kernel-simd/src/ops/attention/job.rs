//! One accepted call, and the steps that both paths take: finding rows, and finishing a query.

use std::ops::Range;

use kernel_api::{AttentionInputs, Error, QueryBlock};

use super::partial;
use super::routines::AttentionRoutines;
use super::segment::{Operand, SegmentRows};
use super::sheet::{LINE, Line, SHEET};
use super::visibility::SEGMENT;
use crate::blocking::prefetch::prefetch;
use crate::decode::shape::RUN;

/// Sheets in a segment.
pub(super) const SHEETS: usize = SEGMENT / SHEET;

/// Queries between a prefetch and its use.
const QUERIES_AHEAD: usize = 6;

pub(crate) struct Job<'a> {
    pub(super) routines: &'static AttentionRoutines,
    pub(super) inputs: &'a AttentionInputs<'a>,
    pub(super) keys: Operand,
    pub(super) values: Operand,
    pub(super) group: usize,
    /// In one query's partial result.
    pub(super) partial_lines: usize,
}

impl<'a> Job<'a> {
    pub(crate) fn new(routines: &'static AttentionRoutines, inputs: &'a AttentionInputs<'a>) -> Result<Self, Error> {
        inputs.require_listed_rows()?;
        let has_rows = inputs.positions() > 0 && inputs.key_heads() > 0;
        let [key_stride, value_stride] = if has_rows { [inputs.keys(0, 0).1, inputs.values(0, 0).1] } else { [0; 2] };
        let keys = Operand::new(routines, inputs.key_format(), inputs.length(), RUN, key_stride);
        let values = Operand::new(routines, inputs.value_format(), inputs.value_length(), 4 * LINE, value_stride);
        Ok(Self {
            routines,
            inputs,
            keys: keys.ok_or(Error::Declined { reason: "the keys' format is not one of a cache" })?,
            values: values.ok_or(Error::Declined { reason: "the values' format is not one of a cache" })?,
            group: inputs.group(),
            partial_lines: partial::lines(inputs.value_length()),
        })
    }

    /// The queries of each key head.
    pub(super) fn queries(&self) -> usize {
        self.inputs.tokens() * self.group
    }

    /// The elements of a key and a value.
    pub(super) fn row_length(&self) -> usize {
        self.inputs.length().saturating_add(self.inputs.value_length())
    }

    /// The tokens that some queries of a key head belong to.
    pub(super) fn tokens(&self, queries: &Range<usize>) -> Range<usize> {
        queries.start / self.group..queries.end.div_ceil(self.group)
    }

    /// The token and the head of each of those queries.
    pub(super) fn tokens_and_heads(
        &self,
        key_head: usize,
        queries: &Range<usize>,
    ) -> impl Iterator<Item = (usize, usize)> + use<> {
        let heads = key_head * self.group..(key_head + 1) * self.group;
        let all = self.tokens(queries).flat_map(move |token| heads.clone().map(move |head| (token, head)));
        all.skip(queries.start % self.group).take(queries.len())
    }

    /// The segments that causal masking and the window leave to some tokens.
    pub(super) fn segments(&self, tokens: &Range<usize>) -> Range<usize> {
        self.inputs.visible(tokens.start).start / SEGMENT..self.inputs.visible(tokens.end - 1).end.div_ceil(SEGMENT)
    }

    /// Those that they leave to any token.
    pub(super) fn all_segments(&self) -> Range<usize> {
        self.segments(&(0..self.inputs.tokens()))
    }

    /// A segment's keys and its values.
    pub(super) fn rows(&self, key_head: usize, segment: usize) -> [SegmentRows<'_>; 2] {
        let (inputs, start) = (self.inputs, segment * SEGMENT);
        let Some(list) = inputs.list() else {
            let (keys, values) = (inputs.keys(key_head, segment).0, inputs.values(key_head, segment).0);
            return [self.keys.in_order(keys), self.values.in_order(values)];
        };
        let (first, list) = (inputs.unlisted().saturating_sub(start), &list[start.saturating_sub(inputs.unlisted())..]);
        let list = &list[..list.len().min(SEGMENT - first)];
        let (keys, values) = (inputs.keys(key_head, 0).0, inputs.values(key_head, 0).0);
        [self.keys.listed(keys, first, list), self.values.listed(values, first, list)]
    }

    /// Writes some queries times the scale, each with a line for each column of the keys.
    pub(super) fn scale_queries(&self, key_head: usize, queries: &Range<usize>, mut out: &mut [Line]) {
        // A prompt's queries come from memory, in stretches too short for the hardware to prefetch.
        let mut later = self.tokens_and_heads(key_head, &(queries.start..self.queries())).skip(QUERIES_AHEAD);
        for (token, head) in self.tokens_and_heads(key_head, queries) {
            if let Some(query) = later.next().map(|(token, head)| self.inputs.query(token, head)) {
                prefetch(query.as_ptr().cast(), size_of_val(query));
            }
            let out = out.split_off_mut(..self.keys.columns).expect("room for each query");
            (self.routines.scale)(self.inputs.query(token, head), self.inputs.scale(), out);
        }
    }

    /// Stores some queries, from their partial results over all segments. `spare` has room for one more.
    pub(super) fn finish(
        &self,
        block: &mut QueryBlock<'_>,
        queries: Range<usize>,
        mut partials: &mut [Line],
        spare: &mut [Line],
    ) {
        for ((_, head), query) in self.tokens_and_heads(block.key_head(), &queries).zip(queries) {
            let partial = partials.split_off_mut(..self.partial_lines).expect("one for each query");
            if let Some(sink) = self.inputs.sink(head) {
                partial::clear(&mut spare[..self.partial_lines]);
                let totals = partial::parts(spare).0;
                (totals.maximum, totals.weight) = (sink, 1.0);
                (self.routines.merge)(partial, spare, self.partial_lines);
            }
            (self.routines.normalize)(partial);
            block.store(query, &partial::parts(partial).1[..self.inputs.value_length()]);
        }
    }
}
