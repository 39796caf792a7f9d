//! What a decoder takes and gives.
//!
//! It sees one block of a *strip*, which is as many rows as there are lanes: [`Block::word`] `i` holds the `i`-th four
//! bytes of each row's block, not counting a [`Plane`]. It gives the block's codes a run at a time, and its scales.

use std::ops::Range;

use kernel_api::Format;

use super::shape::{CHUNK, MAX_GROUPS, RUN, STEPS_IN_RUN, Shape};
use super::widen::{byte_pair, bytes, signed_bytes};
use crate::isa::code_book::{CodeBook, Indices};
use crate::isa::lanes::Lanes;
use crate::isa::unroll::unroll;

/// The most words in a block of codes that have fewer than eight bits: Q6_K's.
pub(crate) const MOST_WORDS: usize = 52;

/// The scale at one end of a block that is not whole words. Interleaved weights keep it apart from the words.
#[derive(Clone, Copy)]
pub(crate) enum Plane {
    None,
    /// This many bytes come before the words.
    Front(usize),
    /// This many bytes come after the words.
    Back(usize),
}

impl Plane {
    pub(crate) const fn bytes(self) -> usize {
        match self {
            Self::None => 0,
            Self::Front(bytes) | Self::Back(bytes) => bytes,
        }
    }
}

pub(crate) trait Decoder: 'static {
    const FORMAT: Format;
    const PLANE: Plane;
    /// What a code stands for is `code − ZERO`.
    const ZERO: u8 = 0;
    const SHAPE: Shape;

    const BLOCK_BYTES: usize = Self::FORMAT.block_bytes();
    const WORDS: usize = (Self::BLOCK_BYTES - Self::PLANE.bytes()) / 4;
    /// Runs of 32 values in a block.
    const RUNS: usize = Self::FORMAT.block_len() / RUN;
    const BLOCKS_IN_CHUNK: usize = CHUNK / Self::FORMAT.block_len();
    const CHUNK_BYTES: usize = Self::BLOCKS_IN_CHUNK * Self::BLOCK_BYTES;

    /// Runs after which the shifts in [`codes`](Self::codes) repeat. Loops are unrolled this far, to make them
    /// constants.
    const PERIOD: usize = 1;

    /// Whether the runs read a block's words from first to last, after any scales at its front.
    const IN_ORDER: bool = Self::RUNS == 1;

    /// Whether a step takes so few operations and registers that it is best decoded between a microkernel's
    /// multiplications.
    const LIGHT: bool = Self::BOOK.is_none();

    /// The words that hold the codes. Only a format that is repacked or in fours needs to say.
    const CODE_WORDS: Range<usize> = 0..Self::WORDS;
    /// Whether prepared weights are [`Repacked`](super::repacked::Repacked). The codes are then at one end of the words.
    const IS_REPACKED: bool = false;
    /// Whether each four steps are decoded alike from four neighbouring words, in a large span with small codes. One row
    /// of activations can then meet them as they lie in a file.
    const IN_FOURS: bool = false;
    /// Whether it fills in [`Scales::group_bytes`], as a format in fours must.
    const HAS_GROUP_BYTES: bool = Self::IN_FOURS;
    /// Whether this decoder serves both file order and prepared weights.
    const READS_BOTH_ORDERS: bool = !Self::IS_REPACKED;

    /// The format's code book.
    const BOOK: Option<&CodeBook> = None;
    /// Its entries in a run.
    const ENTRIES: usize = 0;

    /// The code book indices of entries `2 · pair` and `2 · pair + 1` of a run, in the two halves of each lane.
    #[inline(always)]
    fn indices<L: Lanes>(l: L, _block: Block<'_, L>, _run: usize, _pair: usize) -> L::V {
        l.zero()
    }

    /// The codes of values `32 · run` onwards, four to a lane in each vector.
    fn codes<L: Lanes>(l: L, block: Block<'_, L>, run: usize) -> [L::V; STEPS_IN_RUN];

    /// Unless overridden, the plane is the only scale, and is an f16.
    #[inline(always)]
    fn scales<L: Lanes>(l: L, block: Block<'_, L>) -> Scales<L::V> {
        Scales::new(l, block.plane())
    }
}

/// The scales of one block. A format fills in those that its shape has.
pub(crate) struct Scales<V> {
    /// f32: the same in all four, unless the shape has one for each group.
    pub(crate) d: [V; 4],
    pub(crate) dmin: V,
    /// i32, one for each group.
    pub(crate) groups: [V; MAX_GROUPS],
    /// The same as i8, four to a lane, if the decoder [has them](Decoder::HAS_GROUP_BYTES).
    pub(crate) group_bytes: [V; MAX_GROUPS / 4],
    /// i16, two groups to a lane.
    pub(crate) minimums: [V; MAX_GROUPS / 2],
}

impl<V: Copy> Scales<V> {
    #[inline(always)]
    pub(crate) fn new<L: Lanes<V = V>>(l: L, d: V) -> Self {
        Self { d: [d; 4], dmin: l.zero(), groups: [l.splat(1); _], group_bytes: [l.zero(); _], minimums: [l.zero(); _] }
    }

    /// Sets the `nth` four groups' scales and minimums, each from the bytes of a word, which are under 128.
    #[inline(always)]
    pub(super) fn set_unsigned<L: Lanes<V = V>>(&mut self, l: L, nth: usize, [scales, minimums]: [V; 2]) {
        (self.groups.as_chunks_mut().0[nth], self.group_bytes[nth]) = (bytes(l, scales), scales);
        self.minimums.as_chunks_mut().0[nth] = [byte_pair(l, minimums, 0), byte_pair(l, minimums, 1)];
    }

    /// Sets the `nth` four groups' scales from the i8 of a word.
    #[inline(always)]
    pub(super) fn set_signed<L: Lanes<V = V>>(&mut self, l: L, nth: usize, scales: V) {
        (self.groups.as_chunks_mut().0[nth], self.group_bytes[nth]) = (signed_bytes(l, scales), scales);
    }

    /// From a word that holds `d` and `dmin` as f16.
    #[inline(always)]
    pub(crate) fn with_minimum<L: Lanes<V = V>>(l: L, word: V) -> Self {
        let [d, dmin] = l.f16_pair(word);
        Self { dmin, ..Self::new(l, d) }
    }
}

/// One block of a strip.
#[derive(Clone, Copy)]
pub(crate) struct Block<'a, L: Lanes> {
    l: L,
    words: &'a [u8],
    /// The number of the word that `words` starts with.
    first: usize,
    plane: L::V,
    indices: Option<&'a Indices<L>>,
}

impl<'a, L: Lanes> Block<'a, L> {
    /// `words` holds a vector for each word.
    #[inline(always)]
    pub(crate) fn new(l: L, words: &'a [u8], plane: L::V) -> Self {
        Self { l, words, first: 0, plane, indices: None }
    }

    /// The same words, numbered from `first`.
    #[inline(always)]
    pub(crate) fn starting_at(self, first: usize) -> Self {
        Self { first, ..self }
    }

    /// Works out the block's code book indices, if its format has any.
    #[inline(always)]
    pub(crate) fn indexed<F: Decoder>(self, indices: &'a mut Indices<L>) -> Self {
        if const { F::BOOK.is_none() } {
            return self;
        }
        index::<L, F>(self.l, self.words, indices);
        Self { indices: Some(indices), ..self }
    }

    /// The level numbers of one run, eight to a word as [`CodeBook::spread`] lays them out.
    #[inline(always)]
    pub(crate) fn levels<F: Decoder>(self, run: usize) -> [L::V; 4] {
        let (book, indices) = (const { F::BOOK.expect("the format has a book") }, self.indices);
        indices.expect("a block is indexed before it is decoded").levels(self.l, book, F::ENTRIES, run)
    }

    #[inline(always)]
    pub(crate) fn word(self, index: usize) -> L::V {
        self.l.load(&self.words[(index - self.first) * size_of::<L::V>()..])
    }

    /// A plane of two bytes as f32, or a plane of one as an integer.
    #[inline(always)]
    pub(crate) fn plane(self) -> L::V {
        self.plane
    }
}

/// Every routine of a format shares one copy of this.
#[inline(never)]
fn index<L: Lanes, F: Decoder>(l: L, words: &[u8], out: &mut Indices<L>) {
    let Some(book) = F::BOOK else { return };
    l.enter(
        #[inline(always)]
        move || {
            let block = Block::new(l, &words[..F::WORDS * size_of::<L::V>()], l.zero());
            unroll!(run < F::RUNS, {
                for pair in 0..F::ENTRIES / 2 {
                    out.set(l, run * F::ENTRIES / 2 + pair, F::indices(l, block, run, pair));
                }
            });
            out.look_up(l, book, F::RUNS * F::ENTRIES);
        },
    );
}
