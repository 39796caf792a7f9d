//! Attention on plain arrays, apart from any kernel and from the types that kernels read.

/// One call's operands, decoded and with no gaps.
#[derive(Clone, Default)]
pub(crate) struct Problem {
    pub(crate) sizes: Sizes,
    /// `[tokens, heads, length]`
    pub(crate) queries: Vec<f32>,
    /// `[positions, key heads, length]`
    pub(crate) keys: Vec<f32>,
    /// `[positions, key heads, value length]`
    pub(crate) values: Vec<f32>,
    /// `[tokens, positions]`
    pub(crate) mask: Option<Vec<f32>>,
    pub(crate) causal: bool,
    pub(crate) window: Option<usize>,
    pub(crate) scale: Option<f32>,
    pub(crate) soft_cap: Option<f32>,
    pub(crate) mask_factors: Option<Vec<f32>>,
    pub(crate) slopes: Option<Vec<f32>>,
    pub(crate) sinks: Option<Vec<f32>>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sizes {
    pub(crate) tokens: usize,
    pub(crate) positions: usize,
    pub(crate) key_heads: usize,
    /// The heads that share a key head.
    pub(crate) group: usize,
    pub(crate) length: usize,
    pub(crate) value_length: usize,
}

impl Sizes {
    pub(crate) fn heads(&self) -> usize {
        self.key_heads * self.group
    }

    pub(crate) fn output(&self) -> [usize; 3] {
        [self.tokens, self.heads(), self.value_length]
    }
}

/// One position that a query sees.
pub(super) struct Seen<'a> {
    pub(super) position: usize,
    pub(super) key: &'a [f32],
    pub(super) value: &'a [f32],
    /// The mask's factor, and the mask.
    pub(super) mask: Option<(f32, f32)>,
    /// The slope, and the distance.
    pub(super) alibi: Option<(f32, usize)>,
}

/// One head of one token.
pub(super) struct Query<'a> {
    pub(super) elements: &'a [f32],
    pub(super) seen: Vec<Seen<'a>>,
    pub(super) sink: Option<f32>,
}

impl Problem {
    /// How far a position lies before a token's own, the tokens being the last of the positions.
    fn age(&self, token: usize, position: usize) -> isize {
        (self.sizes.positions + token) as isize - (self.sizes.tokens + position) as isize
    }

    pub(crate) fn sees(&self, token: usize, position: usize) -> bool {
        let age = self.age(token, position);
        (age >= 0 || !self.causal)
            && self.window.is_none_or(|window| age.unsigned_abs() < window)
            && self.mask_at(token, position) != Some(f32::NEG_INFINITY)
    }

    pub(crate) fn mask_at(&self, token: usize, position: usize) -> Option<f32> {
        Some(self.mask.as_ref()?[token * self.sizes.positions + position])
    }

    /// Every query, in the order of the output's rows.
    pub(super) fn queries(&self) -> impl Iterator<Item = Query<'_>> {
        let Sizes { tokens, positions, key_heads, group, length, value_length } = self.sizes;
        let heads = self.sizes.heads();
        (0..tokens * heads).map(move |row| {
            let (token, head) = (row / heads, row % heads);
            let of_head = |each: &Option<Vec<f32>>| each.as_ref().map(|each| each[head]);
            let seen = (0..positions).filter(|&position| self.sees(token, position)).map(|position| {
                let row = position * key_heads + head / group;
                Seen {
                    position,
                    key: &self.keys[row * length..][..length],
                    value: &self.values[row * value_length..][..value_length],
                    mask: self.mask_at(token, position).map(|mask| (of_head(&self.mask_factors).unwrap_or(1.0), mask)),
                    alibi: of_head(&self.slopes).map(|slope| (slope, self.age(token, position).unsigned_abs())),
                }
            });
            Query {
                elements: &self.queries[row * length..][..length],
                seen: seen.collect(),
                sink: of_head(&self.sinks),
            }
        })
    }
}
