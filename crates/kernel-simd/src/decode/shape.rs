//! How a format's codes and scales fit the int8 formula.

/// Values of `k` that are decoded or packed at a time.
pub(crate) const CHUNK: usize = 256;
/// Values that a decoder gives at once.
pub(crate) const RUN: usize = 32;
/// Values that one lane holds as bytes.
pub(crate) const STEP: usize = 4;

pub(crate) const RUNS_IN_CHUNK: usize = CHUNK / RUN;
pub(crate) const STEPS_IN_RUN: usize = RUN / STEP;
pub(crate) const STEPS_IN_CHUNK: usize = CHUNK / STEP;
/// The most groups in a chunk.
pub(crate) const MAX_GROUPS: usize = 16;

/// What a decoder's bytes mean.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Codes {
    /// From 0 to this. Each group has a minimum.
    Plain(usize),
    /// At most 127, and at most this far from the format's zero point.
    Centred(usize),
    /// Any i8.
    Signed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Shape {
    /// Values under one activation scale.
    pub(crate) span: usize,
    /// Values under one weight scale.
    pub(crate) group: usize,
    pub(crate) codes: Codes,
}

impl Shape {
    /// Spans of one run, with a `d` for each group.
    pub(crate) const fn small(group: usize, codes: Codes) -> Self {
        assert!(CHUNK / group <= MAX_GROUPS && RUN.is_multiple_of(group));
        Self { span: RUN, group, codes }
    }

    /// Spans of one chunk, with an integer scale for each group and one `d`.
    pub(crate) const fn large(group: usize, codes: Codes) -> Self {
        Self { span: CHUNK, ..Self::small(group, codes) }
    }

    pub(crate) const fn is_large(self) -> bool {
        self.span == CHUNK
    }

    pub(crate) const fn has_minimums(self) -> bool {
        matches!(self.codes, Codes::Plain(_))
    }
}
