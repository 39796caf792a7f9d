//! The cases of attention, and how they are shared out among keys. The digests depend on this file.

use kernel_api::{Format, KernelKey, KvCache};
use kernel_measure::Rng;

use super::problem::Sizes;
use crate::harness::executors::Threads;
use crate::harness::operand::Order;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Mask {
    /// Random numbers, with a quarter of the positions hidden.
    Bias,
    /// Each token has whole segments hidden, and the second has everything hidden.
    Holes,
    /// Zeros, with the last third of the positions hidden from all.
    Padding,
    /// The format's least number and −10⁹, which do not hide. Two tokens have nothing else.
    Huge,
}

/// Where keys and values hold NaN or an infinity.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Poison {
    /// At every position that no token sees.
    Unseen,
    /// In the keys, at two positions that some tokens see and others do not.
    Keys(f32),
    /// Likewise, in the values.
    Values(f32),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Extra {
    /// Each token alone must give the same bits.
    TokensAlone,
    /// A mask in place of causal masking and the window must give the same bits.
    AsMask,
    /// The same rows, scattered over a pool of NaNs and listed, must give the same bits. The list leaves out the first
    /// positions, as far as no token sees them.
    Listed,
    /// A warm call keeps the promises about resources.
    Resources,
    /// The scope refuses all scratch.
    NoScratch,
    /// Scratch must not grow as tokens × positions.
    Growth,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Case {
    pub(super) name: &'static str,
    pub(super) sizes: Sizes,
    /// `None` for the keys' own.
    pub(super) value_format: Option<Format>,
    pub(super) causal: bool,
    pub(super) window: Option<usize>,
    pub(super) scale: Option<f32>,
    pub(super) soft_cap: Option<f32>,
    pub(super) mask: Option<(Mask, Format)>,
    pub(super) mask_factors: bool,
    pub(super) alibi: bool,
    pub(super) sinks: bool,
    pub(super) poison: Option<Poison>,
    /// Of the keys, the values and the mask, and as far as they allow of the queries and the output.
    pub(super) order: Order,
    /// Bytes from a guard page to each input, which otherwise ends at one.
    pub(super) offset: Option<usize>,
    pub(super) paged: bool,
    pub(super) accumulate: bool,
    pub(super) threads: Threads,
    pub(super) extra: Option<Extra>,
}

/// A causal case of `[tokens, positions, key heads, group]`.
fn case(name: &'static str, [tokens, positions, key_heads, group]: [usize; 4], length: usize) -> Case {
    Case {
        name,
        sizes: Sizes { tokens, positions, key_heads, group, length, value_length: length },
        value_format: None,
        causal: true,
        window: None,
        scale: None,
        soft_cap: None,
        mask: None,
        mask_factors: false,
        alibi: false,
        sinks: false,
        poison: None,
        order: Order::Packed,
        offset: None,
        paged: false,
        accumulate: false,
        threads: Threads::One,
        extra: None,
    }
}

impl Case {
    fn with_values_of(self, value_length: usize) -> Self {
        Self { sizes: Sizes { value_length, ..self.sizes }, ..self }
    }

    /// Whether f32 and f64 may rightly disagree, so that only the formula can judge.
    pub(super) fn is_extreme(&self) -> bool {
        matches!(self.mask, Some((Mask::Huge, _))) || self.scale.is_some_and(|scale| scale > 1.0)
    }

    /// With values in the `turn`-th of the formats that suit their length.
    fn mixed(self, keys: Format, turn: usize) -> Self {
        let suits = |format: &&Format| self.sizes.value_length.is_multiple_of(format.block_len());
        let format = KvCache::FORMATS.iter().filter(suits).cycle().nth(turn).copied();
        Self { value_format: format.filter(|&format| format != keys), ..self }
    }
}

/// Kernels tend to have one path for a few queries and one for many. Both cross the edge of a segment.
const PATHS: [[usize; 4]; 2] = [[3, 258, 1, 3], [7, 131, 1, 3]];
/// The same with two key heads, for what tells heads apart.
const HEADED_PATHS: [[usize; 4]; 2] = [[2, 129, 2, 3], [5, 37, 2, 4]];

fn shapes() -> Vec<Case> {
    let lengths = [
        ([2, 127, 1, 3], [96, 96]),
        ([17, 33, 1, 1], [96, 96]),
        ([1, 257, 1, 4], [128, 128]),
        ([2, 130, 1, 7], [128, 128]),
        ([1, 65, 2, 1], [256, 256]),
        ([13, 17, 1, 1], [256, 256]),
        ([1, 33, 1, 4], [576, 512]),
        ([2, 18, 1, 7], [576, 512]),
        ([4, 31, 1, 4], [32, 160]),
    ];
    let queries = [
        [1, 1, 1, 1],
        [1, 128, 3, 1],
        [2, 256, 1, 1],
        [1, 255, 1, 3],
        [1, 385, 1, 4],
        [5, 15, 2, 1],
        [1, 143, 2, 7],
        [2, 16, 1, 4],
        [11, 145, 1, 1],
        [3, 129, 1, 4],
        [13, 128, 1, 1],
        [5, 17, 3, 3],
        [16, 16, 2, 1],
        [17, 144, 1, 1],
        [31, 47, 1, 1],
        [8, 127, 1, 4],
        [11, 49, 1, 3],
        [16, 48, 1, 3],
        [7, 32, 1, 7],
        [9, 15, 1, 7],
        [64, 64, 1, 1],
        [65, 65, 1, 1],
        [10, 132, 1, 7],
    ];
    let lengths = lengths.map(|(shape, [length, values])| case("head lengths", shape, length).with_values_of(values));
    lengths.into_iter().chain(queries.map(|shape| case("query counts", shape, 32))).collect()
}

/// Lengths that are no whole blocks, for dense keys.
fn odd_lengths() -> Vec<Case> {
    let lengths = [[80, 80], [1, 1], [7, 7], [20, 20], [100, 100], [7, 32], [64, 17]];
    let both = |[length, values]: [usize; 2]| {
        [[1, 131, 1, 3], [6, 19, 2, 3]].map(|shape| case("odd lengths", shape, length).with_values_of(values))
    };
    lengths.into_iter().flat_map(both).collect()
}

fn options(shape: [usize; 4], headed: [usize; 4]) -> Vec<Case> {
    let (plain, headed) = (case("options", shape, 32), case("options", headed, 32));
    let masked = |mask, format| Case { name: "masks", causal: false, mask: Some((mask, format)), ..plain };
    let factors = Case { mask: Some((Mask::Bias, Format::F16)), mask_factors: true, ..headed };
    vec![
        Case { causal: false, ..plain },
        Case { window: Some(1), ..plain },
        Case { window: Some(126), ..plain },
        Case { causal: false, window: Some(2), alibi: true, ..plain },
        Case { scale: Some(-0.11), soft_cap: Some(3.0), ..plain },
        // Weights that underflow, and maximums that leap from one segment to the next.
        Case { scale: Some(8.0), ..plain },
        Case { sinks: true, ..headed },
        Case { alibi: true, ..headed },
        factors,
        Case { window: Some(30), soft_cap: Some(50.0), alibi: true, sinks: true, ..factors },
        masked(Mask::Bias, Format::F32),
        masked(Mask::Holes, Format::F16),
        Case { causal: true, sinks: true, ..masked(Mask::Holes, Format::F32) },
        masked(Mask::Huge, Format::F32),
    ]
}

fn poisons(shape: [usize; 4]) -> Vec<Case> {
    let poisoned = |poison| Case { poison: Some(poison), ..case("NaN and infinity", shape, 32) };
    let bias = |format| Some((Mask::Bias, format));
    vec![
        Case { causal: false, mask: Some((Mask::Padding, Format::F16)), ..poisoned(Poison::Unseen) },
        Case { window: Some(20), mask: bias(Format::F32), soft_cap: Some(3.0), ..poisoned(Poison::Unseen) },
        poisoned(Poison::Keys(f32::NAN)),
        poisoned(Poison::Values(f32::NAN)),
        Case { window: Some(40), ..poisoned(Poison::Keys(f32::NEG_INFINITY)) },
        Case { window: Some(40), ..poisoned(Poison::Values(f32::INFINITY)) },
        Case { causal: false, mask: bias(Format::F16), ..poisoned(Poison::Values(f32::NAN)) },
    ]
}

fn layouts(shape: [usize; 4]) -> Vec<Case> {
    let plain = Case { mask: Some((Mask::Bias, Format::F32)), ..case("layouts", shape, 32) };
    let halves = Case { mask: Some((Mask::Bias, Format::F16)), ..plain };
    vec![
        Case { order: Order::Gaps, offset: Some(0), ..plain },
        Case { order: Order::Askew, ..halves },
        Case { order: Order::Askew, accumulate: true, ..plain },
        Case { order: Order::Interleaved, offset: Some(1), ..halves },
        Case { order: Order::Repeated, offset: Some(35), ..plain },
        Case { order: Order::SameMatrix, ..plain },
    ]
}

/// What the digests share out among the keys.
fn arithmetic() -> Vec<Case> {
    let paths = PATHS.into_iter().zip(HEADED_PATHS);
    let varied = paths.flat_map(|(shape, headed)| [options(shape, headed), poisons(shape), layouts(headed)].concat());
    // More queries than a block holds, with a window whose start crosses the edge of a segment.
    let wide = Case { window: Some(120), ..case("several blocks", [23, 260, 1, 3], 32) };
    let holes = Case { mask: Some((Mask::Holes, Format::F16)), window: None, alibi: true, ..wide };
    shapes().into_iter().chain(varied).chain(poisons([10, 134, 1, 4])).chain([wide, holes]).collect()
}

/// What every key runs at every size of the suite.
fn essentials() -> [Case; 2] {
    [case("one token", [1, 145, 2, 3], 64), case("a prompt", [5, 130, 1, 4], 64)]
}

fn long_context(threads: Threads) -> Case {
    Case { threads, ..case("one token on several threads", [1, 1700, 1, 4], 64) }
}

fn pages() -> [Case; 2] {
    [[2, 257, 2, 1], [5, 259, 2, 3]].map(|shape| Case { paged: true, ..case("the paged cache", shape, 32) })
}

/// What the digests leave out.
fn behaviour() -> Vec<Case> {
    let mut cases = Vec::new();
    for threads in Threads::MISBEHAVING.into_iter().chain([Threads::Three]) {
        cases.push(Case { accumulate: true, ..long_context(threads) });
        cases.push(Case { threads, accumulate: true, ..case("a prompt on several threads", [23, 40, 2, 3], 32) });
    }
    let holes = Some((Mask::Holes, Format::F16));
    cases.push(Case { mask: holes, sinks: true, poison: Some(Poison::Unseen), ..long_context(Threads::Three) });
    cases.push(Case { window: Some(1100), alibi: true, paged: true, ..long_context(Threads::Three) });
    for shape in PATHS {
        let with = |name, extra| Case { extra: Some(extra), ..case(name, shape, 32) };
        cases.push(Case { alibi: true, ..with("a prompt against its tokens", Extra::TokensAlone) });
        cases.push(with("causal masking against a mask", Extra::AsMask));
        cases.push(Case { window: Some(100), ..with("a window against a mask", Extra::AsMask) });
        cases.push(Case { window: Some(usize::MAX), ..with("an endless window against a mask", Extra::AsMask) });
        cases.push(with("no scratch", Extra::NoScratch));
    }
    cases.extend(listed());
    cases.push(Case { causal: false, ..case("more tokens than positions", [20, 3, 1, 1], 32) });
    cases.push(Case { extra: Some(Extra::Growth), ..case("growth of scratch", [1, 1, 1, 1], 32) });
    cases
}

fn listed() -> Vec<Case> {
    let listed = |shape, length| Case { extra: Some(Extra::Listed), ..case("listed rows", shape, length) };
    let on_each_path = |shape| {
        let bias = Some((Mask::Bias, Format::F16));
        [
            Case { window: Some(70), alibi: true, sinks: true, ..listed(shape, 32) },
            Case { window: Some(90), mask: bias, poison: Some(Poison::Values(f32::NAN)), ..listed(shape, 64) },
            Case { causal: false, mask: bias, ..listed(shape, 32) },
        ]
    };
    let long = Case { window: Some(1500), extra: Some(Extra::Listed), ..long_context(Threads::Three) };
    [[2, 300, 2, 3], [9, 170, 2, 4]].into_iter().flat_map(on_each_path).chain([long]).collect()
}

/// What every key runs, but for the digests.
fn basics() -> Vec<Case> {
    let empty = [[0, 5, 1, 2], [2, 0, 1, 2], [20, 0, 1, 2], [2, 5, 0, 0], [2, 5, 2, 0]];
    let mut cases = empty.map(|shape| Case { causal: false, sinks: true, ..case("empty", shape, 32) }).to_vec();
    for shape in [[2, 5, 2, 2], [9, 9, 1, 2]] {
        cases.extend([case("empty", shape, 0).with_values_of(32), case("empty", shape, 32).with_values_of(0)]);
    }
    cases.extend(HEADED_PATHS.map(|shape| Case { extra: Some(Extra::Resources), ..case("a warm call", shape, 32) }));
    cases.extend(pages());
    cases.push(Case { window: Some(140), extra: Some(Extra::Listed), ..case("listed rows", [1, 160, 2, 2], 64) });
    cases
}

fn random(keys: Format, rng: &mut Rng) -> Case {
    let (tokens, group) = (1 + rng.below(10), rng.pick(&[1, 3, 4, 7]));
    let shape = [tokens, tokens + rng.below(6000 / (tokens * group + 12)), 1 + rng.below(2), group];
    let mask = (rng.pick(&[Mask::Bias, Mask::Holes, Mask::Padding]), rng.pick(&[Format::F32, Format::F16]));
    let mut sometimes = || rng.below(3) == 0;
    let [whole, windowed, capped, masked, alibi, sinks, poisoned, accumulate] = std::array::from_fn(|_| sometimes());
    let length = if keys.is_dense() { 1 + rng.below(70) } else { rng.pick(&[32, 64]) };
    let options = Case {
        causal: !whole,
        window: windowed.then(|| 1 + rng.below(200)),
        soft_cap: capped.then_some(5.0),
        mask: masked.then_some(mask),
        alibi,
        sinks,
        poison: poisoned.then_some(Poison::Unseen),
        order: rng.pick(&[Order::Packed, Order::Askew, Order::Interleaved]),
        accumulate,
        threads: rng.pick(&[Threads::One, Threads::Three]),
        ..case("random", shape, length)
    };
    options.mixed(keys, rng.below(KvCache::FORMATS.len()))
}

/// The place of a key's format among those of caches, which decides its share of the cases.
fn turn(key: &KernelKey) -> usize {
    KvCache::FORMATS.iter().position(|&format| format == key.format()).unwrap_or(0)
}

/// One in `parts` of the cases, so that neighbouring formats run them all. Every other one has values in another format.
fn share(cases: Vec<Case>, key: &KernelKey, parts: usize) -> impl Iterator<Item = Case> {
    let (keys, turn) = (key.format(), turn(key));
    let chosen = cases.into_iter().skip(turn % parts).step_by(parts).enumerate();
    chosen.map(move |(index, case)| if (index + turn) % 2 == 0 { case } else { case.mixed(keys, turn + 1 + index / 2) })
}

/// Rounds the lengths up to whole blocks.
fn fit(mut case: Case, key: &KernelKey) -> Case {
    let (keys, sizes) = (key.format(), &mut case.sizes);
    sizes.length = sizes.length.next_multiple_of(keys.block_len().max(key.operands()[0].format().block_len()));
    sizes.value_length = sizes.value_length.next_multiple_of(case.value_format.unwrap_or(keys).block_len());
    case
}

pub(super) fn value_format(key: &KernelKey) -> Format {
    key.operands()[2].format()
}

/// The cases whose format of values the key `takes`, each with the key's own values.
pub(super) fn for_key(key: &KernelKey, takes: impl Fn(Format) -> bool, full: bool, rng: &mut Rng) -> Vec<Case> {
    let (keys, parts) = (key.format(), if full { 1 } else { 3 });
    let mut cases: Vec<_> = essentials().into_iter().chain(basics()).collect();
    cases.extend(share(arithmetic(), key, parts).chain(share(behaviour(), key, parts)));
    if keys.is_dense() {
        cases.extend(share(odd_lengths(), key, 1));
    }
    for turn in 0..KvCache::FORMATS.len() {
        cases.extend([[1, 17, 1, 3], [5, 17, 1, 3]].map(|shape| case("value formats", shape, 32).mixed(keys, turn)));
    }
    cases.extend((0..if full { 40 } else { 3 }).map(|_| random(keys, rng)));
    let value_format = Some(value_format(key)).filter(|&values| values != keys);
    let taken = cases.into_iter().filter(|case| takes(case.value_format.unwrap_or(keys)));
    taken.map(|case| fit(Case { value_format, ..case }, key)).collect()
}

pub(super) fn for_digest(key: &KernelKey) -> Vec<Case> {
    let mut cases = essentials().to_vec();
    cases.extend(share(arithmetic(), key, KvCache::FORMATS.len()));
    // Dense formats alone are paged here: a quantised cache's bytes depend on its encoder, which may improve.
    if key.format().is_dense() {
        cases.extend(share(odd_lengths(), key, 3));
        cases.push([pages()[0], long_context(Threads::Three), pages()[1]][turn(key)]);
    }
    cases.into_iter().map(|case| fit(case, key)).collect()
}
