//! All that an attention kernel reads, with its shapes checked.

use std::ops::Range;

use kernel_formats::Format;

use crate::error::Error;
use crate::key::operand::Layout;
use crate::ops::attention::options::Attention;
use crate::ops::attention::rows::{Rows, SEGMENT, decode_row, f32_row};
use crate::tensor::geometry::{check_copy, check_index};
use crate::tensor::view::TensorView;

/// Queries with what they attend to, checked against each other.
///
/// [`query`](Self::query), [`keys`](Self::keys), [`values`](Self::values) and [`mask_row`](Self::mask_row) lend rows
/// where they lie, once [`require_rows`](Self::require_rows) has passed. The `decode` methods read any layout. Methods
/// that return no `Result` may panic on an index out of range.
///
/// A kernel that also reads [lists](Self::list) in place calls [`require_listed_rows`](Self::require_listed_rows) instead.
#[derive(Clone, Copy, Debug)]
pub struct AttentionInputs<'a> {
    pub(super) queries: TensorView<'a>,
    pub(super) attention: &'a Attention<'a>,
    tokens: usize,
    /// The unlisted ones included.
    positions: usize,
    unlisted: usize,
    heads: usize,
    key_heads: usize,
    scale: f32,
}

impl<'a> AttentionInputs<'a> {
    /// The positions that the formula sums before it merges. Segment `i` starts at position `i · SEGMENT`.
    pub const SEGMENT: usize = SEGMENT;

    /// Checks queries `[tokens, heads, length]` against the keys, values and options.
    ///
    /// # Errors
    ///
    /// [`Error::OperandShape`], [`Error::InvalidOption`], or [`Error::OutOfRange`] for a listed row.
    pub fn new(queries: TensorView<'a>, attention: &'a Attention<'a>) -> Result<Self, Error> {
        let [tokens, positions, heads, key_heads] = attention.check_shapes(queries.shape())?;
        attention.check_options(tokens, positions)?;
        attention.refuse_scales(&queries)?;
        let scale = attention.scale.unwrap_or_else(|| 1.0 / (queries.shape()[2].max(1) as f32).sqrt());
        let unlisted = if positions == 0 { 0 } else { attention.first_position % SEGMENT };
        Ok(Self { queries, attention, tokens, positions: unlisted + positions, unlisted, heads, key_heads, scale })
    }

    /// The same inputs with a copy of the queries.
    pub(super) fn with_queries(self, queries: TensorView<'a>) -> Result<Self, Error> {
        queries.refuse_scale("queries")?;
        check_copy(self.queries.shape(), queries.shape()).map(|()| Self { queries, ..self })
    }

    /// Declines a list, and all that [`require_listed_rows`](Self::require_listed_rows) does.
    pub fn require_rows(&self) -> Result<(), Error> {
        match self.list() {
            Some(_) => Err(Error::Declined { reason: "the rows are given by a list" }),
            None => self.require_listed_rows(),
        }
    }

    /// Declines unless each query is an aligned run of f32, and each key, value and row of the mask has no gaps.
    pub fn require_listed_rows(&self) -> Result<(), Error> {
        let Attention { keys, values, mask, .. } = self.attention;
        let reason = if !self.queries.is_aligned_f32() {
            "the queries are not aligned rows of f32"
        } else if keys.key().layout() == Layout::Strided {
            "a key's elements are not side by side"
        } else if values.key().layout() == Layout::Strided {
            "a value's elements are not side by side"
        } else if mask.as_ref().is_some_and(|mask| mask.layout() == Layout::Strided) {
            "the mask's positions are not side by side"
        } else {
            return Ok(());
        };
        Err(Error::Declined { reason })
    }

    /// The number of tokens.
    #[inline]
    pub fn tokens(&self) -> usize {
        self.tokens
    }

    /// The number of positions, hidden ones included.
    #[inline]
    pub fn positions(&self) -> usize {
        self.positions
    }

    /// The first positions, which have no row and which no token sees. They are fewer than a segment, and put a list that
    /// has a [first position](Attention::first_position) in its place there.
    #[inline]
    pub fn unlisted(&self) -> usize {
        self.unlisted
    }

    /// The pool's row for each position after the [`unlisted`](Self::unlisted) ones, if rows are listed. Each is in range.
    #[inline]
    pub fn list(&self) -> Option<&'a [u32]> {
        self.attention.list
    }

    /// The number of query heads.
    #[inline]
    pub fn heads(&self) -> usize {
        self.heads
    }

    /// The number of key heads.
    #[inline]
    pub fn key_heads(&self) -> usize {
        self.key_heads
    }

    /// The heads that share a key head. Its queries are numbered `token · group + head within the group`.
    #[inline]
    pub fn group(&self) -> usize {
        self.heads / self.key_heads.max(1)
    }

    /// The token and the head of one of a key head's queries.
    #[inline]
    pub fn token_and_head(&self, key_head: usize, query: usize) -> (usize, usize) {
        let group = self.group();
        (query / group, key_head * group + query % group)
    }

    /// The length of a query and of a key.
    #[inline]
    pub fn length(&self) -> usize {
        self.queries.shape()[2]
    }

    /// The length of a value and of a row of the output.
    #[inline]
    pub fn value_length(&self) -> usize {
        self.attention.values.shape()[2]
    }

    /// One query, not yet scaled.
    #[inline]
    pub fn query(&self, token: usize, head: usize) -> &'a [f32] {
        assert!(token < self.tokens && head < self.heads, "no such token or head");
        f32_row(&self.queries, token, head)
    }

    /// How the keys are stored.
    #[inline]
    pub fn key_format(&self) -> Format {
        self.attention.keys.format()
    }

    /// How the values are stored.
    #[inline]
    pub fn value_format(&self) -> Format {
        self.attention.values.format()
    }

    /// The bytes from a segment's first key to the end of its last or beyond, and the stride in bytes from one position
    /// to the next. They may start at any address, and the stride may be less than a row.
    ///
    /// With a list, segment 0 gives the whole pool, and the stride from one of its rows to the next.
    #[inline]
    pub fn keys(&self, key_head: usize, segment: usize) -> (&'a [u8], usize) {
        self.attention.keys.starting_at(key_head, segment.saturating_mul(SEGMENT))
    }

    /// As [`keys`](Self::keys), for the values.
    #[inline]
    pub fn values(&self, key_head: usize, segment: usize) -> (&'a [u8], usize) {
        self.attention.values.starting_at(key_head, segment.saturating_mul(SEGMENT))
    }

    /// A token's own position. No option uses it where there are more tokens than positions.
    #[inline]
    pub fn position(&self, token: usize) -> usize {
        self.positions.saturating_sub(self.tokens) + token
    }

    /// The positions that causal masking and the window leave to a token. Neither end decreases with the token.
    #[inline]
    pub fn visible(&self, token: usize) -> Range<usize> {
        let (own, window) = (self.position(token), self.attention.window.unwrap_or(usize::MAX));
        let ahead = if self.attention.causal { 1 } else { window };
        (own + 1).saturating_sub(window).max(self.unlisted)..own.saturating_add(ahead).min(self.positions)
    }

    /// A token's row of the mask: F32 or F16, one value for each position but the unlisted ones, at any address.
    #[inline]
    pub fn mask_row(&self, token: usize) -> Option<(Format, &'a [u8])> {
        let mask = self.attention.mask.as_ref()?;
        Some((mask.format(), mask.row(token).expect("the token exists, and the mask's rows have no gaps")))
    }

    /// What a head multiplies the mask by: 1 unless the caller gave factors.
    #[inline]
    pub fn mask_factor(&self, head: usize) -> f32 {
        self.attention.mask_factors.map_or(1.0, |factors| factors[head])
    }

    /// A head's ALiBi slope.
    #[inline]
    pub fn slope(&self, head: usize) -> Option<f32> {
        self.attention.slopes.map(|slopes| slopes[head])
    }

    /// A head's sink.
    #[inline]
    pub fn sink(&self, head: usize) -> Option<f32> {
        self.attention.sinks.map(|sinks| sinks[head])
    }

    /// What each element of a query is multiplied by.
    #[inline]
    pub fn scale(&self) -> f32 {
        self.scale
    }

    /// The soft cap on the scores.
    #[inline]
    pub fn soft_cap(&self) -> Option<f32> {
        self.attention.soft_cap
    }

    /// Decodes one query into `out`, which must be as long.
    pub fn decode_query(&self, token: usize, head: usize, out: &mut [f32]) -> Result<(), Error> {
        check_index("token", token, self.tokens)?;
        check_index("head", head, self.heads)?;
        decode_row(&self.queries, token, head, out)
    }

    /// Decodes one key into `out`, which must be as long.
    pub fn decode_key(&self, key_head: usize, position: usize, out: &mut [f32]) -> Result<(), Error> {
        self.decode(&self.attention.keys, key_head, position, out)
    }

    /// Decodes one value into `out`, which must be as long.
    pub fn decode_value(&self, key_head: usize, position: usize, out: &mut [f32]) -> Result<(), Error> {
        self.decode(&self.attention.values, key_head, position, out)
    }

    /// An unlisted position gives zeros.
    fn decode(&self, rows: &Rows<'_>, key_head: usize, position: usize, out: &mut [f32]) -> Result<(), Error> {
        check_index("position", position, self.positions)?;
        let Some(nth) = position.checked_sub(self.unlisted) else {
            out.fill(0.0);
            return Ok(());
        };
        rows.decode(key_head, self.list().map_or(nth, |list| list[nth] as usize), out)
    }

    /// Decodes a token's mask from position `first` on, as far as `out` reaches. It says whether there is a mask, and
    /// writes nothing if not.
    pub fn decode_mask(&self, token: usize, first: usize, out: &mut [f32]) -> Result<bool, Error> {
        let Some(mask) = &self.attention.mask else { return Ok(false) };
        check_index("token", token, self.tokens)?;
        let (hidden, out) = out.split_at_mut(self.unlisted.saturating_sub(first).min(out.len()));
        hidden.fill(f32::NEG_INFINITY);
        let first = first.saturating_sub(self.unlisted);
        mask.slice(1, first..first.saturating_add(out.len()))?.decode_each(std::iter::once(token), out)?;
        Ok(true)
    }
}
