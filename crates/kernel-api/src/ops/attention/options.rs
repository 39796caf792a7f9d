//! What queries attend to, and how.

use kernel_formats::Format;

use crate::error::Error;
use crate::key::operation::Operation;
use crate::key::signature::Signature;
use crate::ops::attention::cache::KvCache;
use crate::ops::attention::rows::{Rows, shape_error};
use crate::tensor::geometry::check_index;
use crate::tensor::view::TensorView;

/// Places among the operands of a key.
pub(super) const QUERIES: usize = 0;
pub(super) const VALUES: usize = 2;

/// The keys, values and options of `softmax(scale · q·kᵀ + mask) · v`. The call that takes it checks them.
///
/// Queries are `[tokens, heads, length]`, and the tokens are the last of the positions. Each key head serves
/// `heads / key heads` neighbouring heads. A position that is hidden from a token changes nothing for it, even if it
/// holds NaN, and a token that sees nothing gives zeros.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Attention<'a> {
    pub(crate) keys: Rows<'a>,
    pub(crate) values: Rows<'a>,
    pub(crate) list: Option<&'a [u32]>,
    pub(crate) first_position: usize,
    end: usize,
    pub(crate) scale: Option<f32>,
    pub(crate) causal: bool,
    pub(crate) window: Option<usize>,
    pub(crate) mask: Option<TensorView<'a>>,
    pub(crate) mask_factors: Option<&'a [f32]>,
    pub(crate) soft_cap: Option<f32>,
    pub(crate) sinks: Option<&'a [f32]>,
    pub(crate) slopes: Option<&'a [f32]>,
}

impl<'a> Attention<'a> {
    /// Keys `[positions, key heads, length]` and values `[positions, key heads, value length]`, which every token sees.
    /// They are read in place, at any address and with any strides between positions and between heads.
    pub fn new(keys: impl Into<TensorView<'a>>, values: impl Into<TensorView<'a>>) -> Self {
        Self::over(Rows::View(keys.into()), Rows::View(values.into()))
    }

    /// Some rows of a pool of keys and values, which are shaped as for [`new`](Self::new). Position `i` is row `rows[i]`.
    ///
    /// The result has the bits that the same rows give when they lie in order. No other row is read, so many sequences
    /// can share one pool, and any rows of it.
    pub fn listed(keys: impl Into<TensorView<'a>>, values: impl Into<TensorView<'a>>, rows: &'a [u32]) -> Self {
        Self { list: Some(rows), ..Self::new(keys, values) }
    }

    /// All the positions of a cache, which every token sees. Append the tokens' own keys and values first.
    pub fn cached(cache: &'a KvCache) -> Self {
        Self::over(Rows::Paged(&cache.keys), Rows::Paged(&cache.values))
    }

    fn over(keys: Rows<'a>, values: Rows<'a>) -> Self {
        Self {
            keys,
            values,
            list: None,
            first_position: 0,
            end: usize::MAX,
            scale: None,
            causal: false,
            window: None,
            mask: None,
            mask_factors: None,
            soft_cap: None,
            sinks: None,
            slopes: None,
        }
    }

    /// Says that a [list](Self::listed) leaves out this many positions before its first, as a window's ring does. The
    /// result then has the bits of a cache that still holds them, and hides them.
    pub fn first_position(self, position: usize) -> Self {
        Self { first_position: position, ..self }
    }

    /// Leaves out all but the first `count` positions, so that the tokens are the last of those. A long prompt that a
    /// cache already holds can then be attended in parts.
    pub fn up_to(self, count: usize) -> Self {
        Self { end: count, list: self.list.map(|list| &list[..count.min(list.len())]), ..self }
    }

    /// Multiplies the queries by this finite number, rather than by `1 / √length`.
    pub fn scale(self, scale: f32) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// Hides from each token the positions after its own.
    pub fn causal(self) -> Self {
        Self { causal: true, ..self }
    }

    /// Hides the positions that are `size` or more from a token's own, on either side. The size is at least 1.
    pub fn window(self, size: usize) -> Self {
        Self { window: Some(size), ..self }
    }

    /// Adds F32 or F16 `[tokens, positions]` to the scores of every head, after any soft cap. −∞ hides a position.
    pub fn mask(self, mask: impl Into<TensorView<'a>>) -> Self {
        Self { mask: Some(mask.into()), ..self }
    }

    /// Multiplies the mask by a factor for each head, which is ggml's form of ALiBi. −∞ hides under any factor.
    pub fn mask_factors(self, factors: &'a [f32]) -> Self {
        Self { mask_factors: Some(factors), ..self }
    }

    /// Replaces each scaled score `s` with `cap · tanh(s / cap)`. The cap is positive and finite.
    pub fn soft_cap(self, cap: f32) -> Self {
        Self { soft_cap: Some(cap), ..self }
    }

    /// Gives each head one more score, which takes its share of the softmax and has no value.
    pub fn sinks(self, sinks: &'a [f32]) -> Self {
        Self { sinks: Some(sinks), ..self }
    }

    /// Subtracts from each score its head's slope times the distance between the token and the position.
    pub fn alibi(self, slopes: &'a [f32]) -> Self {
        Self { slopes: Some(slopes), ..self }
    }

    /// The operation and the operands' keys, for a call with these queries.
    #[inline]
    pub fn signature(&self, queries: &TensorView<'_>) -> Signature {
        Signature::new(Operation::Attention, queries.key(), self.keys.key()).with_operand(VALUES, self.values.key())
    }

    /// Checks the operands against queries of this shape, and gives `[tokens, positions, heads, key heads]`.
    pub(crate) fn check_shapes(&self, queries: &[usize]) -> Result<[usize; 4], Error> {
        let mismatch = |operand, actual: &[usize], expected| Err(shape_error(operand, actual, expected));
        let (keys, values) = (self.keys.shape(), self.values.shape());
        let &[rows, key_heads, length] = keys else {
            return mismatch("keys", keys, "[positions, key heads, length]".to_owned());
        };
        if values.len() != 3 || values[..2] != keys[..2] {
            return mismatch(
                "values",
                values,
                format!("[{rows}, {key_heads}, value length], as the keys are {keys:?}"),
            );
        }
        let (tokens, heads) = match *queries {
            [tokens, heads, len] if len == length && heads.is_multiple_of(key_heads) => (tokens, heads),
            _ => {
                let expected = format!("[tokens, a multiple of {key_heads} heads, {length}], as the keys are {keys:?}");
                return mismatch("queries", queries, expected);
            }
        };
        let positions = self.list.map_or(Ok(rows.min(self.end)), |list| check_list(list, rows))?;
        if let Some(mask) = self.mask.as_ref().filter(|mask| mask.shape() != [tokens, positions]) {
            return mismatch("mask", mask.shape(), format!("[tokens, positions] = [{tokens}, {positions}]"));
        }
        for (operand, each) in [("mask factors", self.mask_factors), ("sinks", self.sinks), ("slopes", self.slopes)] {
            if let Some(each) = each.filter(|each| each.len() != heads) {
                return mismatch(operand, &[each.len()], format!("[heads] = [{heads}]"));
            }
        }
        Ok([tokens, positions, heads, key_heads])
    }

    pub(crate) fn refuse_scales(&self, queries: &TensorView<'_>) -> Result<(), Error> {
        queries.refuse_scale("queries")?;
        for (operand, rows) in [("keys", &self.keys), ("values", &self.values)] {
            if let Rows::View(view) = rows {
                view.refuse_scale(operand)?;
            }
        }
        self.mask.iter().try_for_each(|mask| mask.refuse_scale("mask's values"))
    }

    pub(crate) fn check_options(&self, tokens: usize, positions: usize) -> Result<(), Error> {
        let placed =
            [("causal masking", self.causal), ("window", self.window.is_some()), ("ALiBi", self.slopes.is_some())];
        let mask_format = self.mask.as_ref().map(TensorView::format);
        let (option, reason) = if let Some(scale) = self.scale.filter(|scale| !scale.is_finite()) {
            ("scale", format!("it must be finite, not {scale}"))
        } else if let Some(cap) = self.soft_cap.filter(|cap| !(f32::MIN_POSITIVE..=f32::MAX).contains(cap)) {
            ("soft cap", format!("it must be positive, finite and not denormal, but is {cap:?}; for no cap, set none"))
        } else if self.window == Some(0) {
            ("window", "its size must be at least 1, not 0; for no window, set none".to_owned())
        } else if let Some(format) = mask_format.filter(|format| ![Format::F32, Format::F16].contains(format)) {
            ("mask", format!("it must be F32 or F16, not {format}"))
        } else if self.mask_factors.is_some() && self.mask.is_none() {
            ("mask factors", "there is no mask for them to multiply".to_owned())
        } else if self.first_position != 0 && self.list.is_none() {
            ("first position", "there is no list of rows for it to number".to_owned())
        } else if let Some((option, _)) = placed.into_iter().find(|&(_, set)| set && tokens > positions) {
            let advice = "add the tokens' own keys and values first";
            (option, format!("{tokens} tokens cannot be the last of {positions} positions; {advice}"))
        } else {
            return Ok(());
        };
        Err(Error::InvalidOption { operation: Operation::Attention, option, reason })
    }
}

/// Gives the length of a list whose rows all lie in a pool of this many.
fn check_list(list: &[u32], rows: usize) -> Result<usize, Error> {
    let last = list.iter().copied().max();
    last.map_or(Ok(()), |last| check_index("listed row", last as usize, rows)).map(|()| list.len())
}
