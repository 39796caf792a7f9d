//! Which positions of a segment each token sees, and what its mask and ALiBi do to their scores.

use std::ops::Range;

use kernel_api::{AttentionInputs, Format, f16};

use crate::blocking::prefetch::prefetch;

/// Tokens between the prefetch of a stretch of the mask and its use. The stretches lie pages apart.
const TOKENS_AHEAD: usize = 6;

pub(super) const SEGMENT: usize = AttentionInputs::SEGMENT;

/// A bit for each position of a segment.
pub(super) type Positions = u128;
const _: () = assert!(Positions::BITS as usize == SEGMENT);

pub(super) fn positions_in(range: Range<usize>) -> Positions {
    let below = |end: usize| if end >= SEGMENT { !0 } else { (1 << end) - 1 };
    below(range.end) & !below(range.start)
}

/// From the first of some positions to the last.
pub(super) fn extent(positions: Positions) -> Range<usize> {
    if positions == 0 {
        0..0
    } else {
        positions.trailing_zeros() as usize..SEGMENT - positions.leading_zeros() as usize
    }
}

/// Each stretch of neighbours among some positions, in order.
pub(super) fn stretches(mut positions: Positions) -> impl Iterator<Item = Range<usize>> {
    std::iter::from_fn(move || {
        let start = (positions != 0).then(|| positions.trailing_zeros() as usize)?;
        let end = start + (positions >> start).trailing_ones() as usize;
        positions &= !positions_in(0..end);
        Some(start..end)
    })
}

/// What some neighbouring tokens see of one segment.
pub(super) struct Visibility<'a> {
    segment: usize,
    first_token: usize,
    seen: &'a [Positions],
    /// Seen by any token.
    pub(super) by_any: Positions,
    /// Seen by some tokens, and hidden from others.
    pub(super) by_some: Positions,
    /// Whether the mask changes any score that it does not hide.
    biased: bool,
}

impl<'a> Visibility<'a> {
    /// `scratch` has room for each token.
    pub(super) fn new(
        inputs: &AttentionInputs<'_>,
        tokens: Range<usize>,
        segment: usize,
        scratch: &'a mut [Positions],
    ) -> Self {
        let (start, seen, unlisted) = (segment * SEGMENT, &mut scratch[..tokens.len()], inputs.unlisted());
        let (mut by_any, mut by_all, mut biased) = (0, !0, false);
        for (token, seen) in tokens.clone().zip(seen.iter_mut()) {
            let later = Some(token + TOKENS_AHEAD).filter(|&later| later < tokens.end);
            if let Some((format, mask)) = later.and_then(|later| inputs.mask_row(later)) {
                let size = format.block_bytes();
                prefetch(mask.as_ptr().wrapping_add(start.saturating_sub(unlisted) * size), SEGMENT * size);
            }
            let visible = inputs.visible(token);
            let [first, end] = [visible.start, visible.end].map(|edge| edge.saturating_sub(start).min(SEGMENT));
            *seen = positions_in(first..end);
            if let Some((format, mask)) = inputs.mask_row(token).filter(|_| first < end) {
                let mask =
                    &mask[(start + first - unlisted) * format.block_bytes()..][..(end - first) * format.block_bytes()];
                let (hidden, bias) = match format {
                    _ if format == Format::F16 => scan(mask, f16::NEG_INFINITY.to_le_bytes()),
                    _ if format == Format::F32 => scan(mask, f32::NEG_INFINITY.to_le_bytes()),
                    _ => unreachable!("a mask in {format} was accepted"),
                };
                (*seen, biased) = (*seen & !(hidden << first), biased | bias);
            }
            (by_any, by_all) = (by_any | *seen, by_all & *seen);
        }
        Self { segment, first_token: tokens.start, seen, by_any, by_some: by_any & !by_all, biased }
    }

    /// What any of some tokens sees.
    pub(super) fn seen_by(&self, tokens: Range<usize>) -> Positions {
        self.seen[tokens.start - self.first_token..tokens.end - self.first_token].iter().fold(0, |any, seen| any | seen)
    }

    /// Whether [`adjust`](Self::adjust) could change a score that the head's tokens see.
    pub(super) fn has_bias(&self, inputs: &AttentionInputs<'_>, head: usize) -> bool {
        self.biased || inputs.slope(head).is_some() || !inputs.mask_factor(head).is_finite()
    }

    /// Adds one query's biases to its scores, which lie `stride` apart, and sets the hidden ones of `among` to −∞.
    pub(super) fn adjust(
        &self,
        inputs: &AttentionInputs<'_>,
        (token, head): (usize, usize),
        among: Positions,
        (scores, stride): (&mut [f32], usize),
    ) {
        let seen = self.seen[token - self.first_token];
        if self.has_bias(inputs, head) {
            let (range, factor, mut mask) = (extent(seen), inputs.mask_factor(head), [0.0; SEGMENT]);
            let start = self.segment * SEGMENT;
            if seen != 0 && inputs.decode_mask(token, start + range.start, &mut mask[range.clone()]) == Ok(true) {
                range.clone().for_each(|at| scores[at * stride] += factor * mask[at]);
            }
            if let (Some(slope), own) = (inputs.slope(head), inputs.position(token)) {
                range.for_each(|at| scores[at * stride] -= slope * own.abs_diff(start + at) as f32);
            }
        }
        stretches(among & !seen).flatten().for_each(|at| scores[at * stride] = f32::NEG_INFINITY);
    }
}

/// The entries of a mask that are `hidden`, and whether any other is not +0. Most stretches are all one or the other.
fn scan<const SIZE: usize>(mask: &[u8], hidden: [u8; SIZE]) -> (Positions, bool) {
    let entries = mask.as_chunks::<SIZE>().0;
    if mask.iter().fold(0, |any, byte| any | byte) == 0 {
        return (0, false);
    } else if entries.iter().fold(true, |all, entry| all & (*entry == hidden)) {
        return (!0, false);
    }
    entries.iter().rev().fold((0, false), |(bits, biased), entry| {
        (bits << 1 | Positions::from(*entry == hidden), biased | (*entry != hidden && *entry != [0; SIZE]))
    })
}
