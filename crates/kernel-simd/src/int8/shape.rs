//! The few shapes that all quantised formats come in, and how each tier multiplies them.

use crate::lanes::Tier;

/// Two products of whole bytes can overflow 16 bits. These are the ways around that.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Split {
    None,
    /// Each activation is cut into two digits of four bits. Codes stay bytes, so they cost next to nothing to decode.
    Digits,
    /// Codes and activations are widened to 16 bits, for Winograd's inner product: the faster tile, if many rows share
    /// the cost of widening.
    Words,
}

/// What a decoder's bytes mean.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Codes {
    /// From 0 to this.
    Plain(usize),
    /// At most 127, and at most this far from the format's zero point.
    Centred(usize),
    /// Any i8, with the way to multiply them on a tier whose sums have 16 bits.
    Signed(Split),
}

#[derive(Clone, Copy)]
pub(crate) struct Shape {
    /// Values under one activation scale. Spans of 256 have an integer scale for each group and one `d`; spans of 32
    /// have a `d` for each group.
    span: usize,
    group: usize,
    codes: Codes,
}

pub(crate) trait Shaped: 'static {
    const SHAPE: Shape;
    /// The shape to use instead for many rows of activations.
    type Many: Shaped;
}

/// Spans of 32, with codes within 16 of their zero point.
pub(crate) struct SmallCentred<const GROUP: usize>;
/// Spans of 32, with a minimum.
pub(crate) struct SmallOffset<const MAX: usize>;
/// Spans of 256, with a zero point.
pub(crate) struct LargeCentred<const GROUP: usize, const MAX: usize>;
/// Spans of 256, with a minimum for each group.
pub(crate) struct LargeOffset<const GROUP: usize, const MAX: usize>;
/// Codes that need all eight bits.
pub(crate) struct Signed<const SPAN: usize>;
/// The same, for many rows.
pub(crate) struct SignedMany<const SPAN: usize>;

impl<const GROUP: usize> Shaped for SmallCentred<GROUP> {
    const SHAPE: Shape = Shape { span: 32, group: GROUP, codes: Codes::Centred(16) };
    type Many = Self;
}

impl<const MAX: usize> Shaped for SmallOffset<MAX> {
    const SHAPE: Shape = Shape { span: 32, group: 32, codes: Codes::Plain(MAX) };
    type Many = Self;
}

impl<const GROUP: usize, const MAX: usize> Shaped for LargeCentred<GROUP, MAX> {
    const SHAPE: Shape = Shape { span: 256, group: GROUP, codes: Codes::Centred(MAX) };
    type Many = Self;
}

impl<const GROUP: usize, const MAX: usize> Shaped for LargeOffset<GROUP, MAX> {
    const SHAPE: Shape = Shape { span: 256, group: GROUP, codes: Codes::Plain(MAX) };
    type Many = Self;
}

impl<const SPAN: usize> Shaped for Signed<SPAN> {
    const SHAPE: Shape = Shape { span: SPAN, group: 32, codes: Codes::Signed(Split::Digits) };
    type Many = SignedMany<SPAN>;
}

impl<const SPAN: usize> Shaped for SignedMany<SPAN> {
    const SHAPE: Shape = Shape { span: SPAN, group: 32, codes: Codes::Signed(Split::Words) };
    type Many = Self;
}

/// How one tier multiplies one shape.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Method {
    /// Whether a span is 256 values.
    pub(crate) large: bool,
    /// Steps of four values in a group.
    pub(crate) group: usize,
    /// Steps that are added before the sum is widened.
    pub(crate) chain: usize,
    pub(crate) minimums: bool,
    pub(crate) wide_sums: bool,
    /// Whether a chain starts from a word that the activations supply, which takes the zero point out.
    pub(crate) starts: bool,
    /// Whether signed codes get 128 added, for a tier that takes u8.
    pub(crate) flip: bool,
    pub(crate) split: Split,
}

impl Method {
    pub(crate) const fn of<T: Tier, S: Shaped>() -> Self {
        let Shape { span, group, codes } = S::SHAPE;
        let (foreign, group) = (matches!(codes, Codes::Signed(_)) && !T::SIGNED_CODES, group / 4);
        let split = match codes {
            Codes::Signed(split) if foreign && !T::WIDE_SUMS => split,
            _ => Split::None,
        };
        // Each half of a sum gains at most 2 · 127 · max a step, and 2 · 127 · 129 = 32,766 fits an i16. Additions
        // wrap, so with a zero point only the finished chain has to fit.
        let fits = match codes {
            _ if T::WIDE_SUMS => group,
            Codes::Plain(max) | Codes::Centred(max) => 1 << (129 / max).ilog2(),
            Codes::Signed(_) if foreign => group,
            Codes::Signed(_) => 1,
        };
        Self {
            large: span == 256,
            group,
            chain: if fits < group { fits } else { group },
            minimums: matches!(codes, Codes::Plain(_)),
            wide_sums: T::WIDE_SUMS,
            starts: foreign || matches!(codes, Codes::Centred(_)),
            flip: foreign && !matches!(split, Split::Words),
            split,
        }
    }

    pub(crate) const fn digits(self) -> bool {
        matches!(self.split, Split::Digits)
    }

    pub(crate) const fn words(self) -> bool {
        matches!(self.split, Split::Words)
    }
}
