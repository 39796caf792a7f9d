//! One decoder for each quantised format, over lane operations. `kernel-formats` gives each format's byte layout.
//!
//! A decoder sees one block of as many rows as there are lanes: [`Block::word`] `i` holds the `i`-th four bytes of
//! each row's block, not counting a [`Plane`]. It gives the block's codes 32 at a time, and its scales.

pub(crate) mod bits;
pub(crate) mod codebook;
pub(crate) mod iq1;
pub(crate) mod iq2;
pub(crate) mod iq3;
pub(crate) mod k_high;
pub(crate) mod k_low;
pub(crate) mod nonlinear;
pub(crate) mod small;
pub(crate) mod ternary;

use kernel_api::Format;

use crate::book::{Book, Indices};
use crate::int8::shape::Shaped;
use crate::interleave::transpose_block;
use crate::lanes::{Lanes, unroll};
use crate::rows::Half;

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
    /// Formats of one shape share their tiles.
    type Shape: Shaped;

    const BLOCK_BYTES: usize = Self::FORMAT.block_bytes();
    const WORDS: usize = (Self::BLOCK_BYTES - Self::PLANE.bytes()) / 4;
    /// Runs of 32 values in a block.
    const RUNS: usize = Self::FORMAT.block_len() / 32;

    /// Runs after which the shifts in [`codes`](Self::codes) repeat. Loops are unrolled this far, to make them constants.
    const PERIOD: usize = 1;

    /// Code book entries in a run.
    const ENTRIES: usize = 0;

    /// The code book index of one entry of a run, for [`Block::gather`].
    #[inline(always)]
    fn index<L: Lanes>(l: L, _block: Block<'_, L>, _run: usize, _entry: usize) -> L::V {
        l.zero()
    }

    /// The codes of values `32 · run` onwards, four to a lane in each vector.
    fn codes<L: Lanes>(l: L, block: Block<'_, L>, run: usize) -> [L::V; 8];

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
    pub(crate) groups: [V; 16],
    pub(crate) minimums: [V; 16],
}

impl<V: Copy> Scales<V> {
    #[inline(always)]
    pub(crate) fn new<L: Lanes<V = V>>(l: L, d: V) -> Self {
        Self { d: [d; 4], dmin: l.zero(), groups: [l.splat(1); 16], minimums: [l.zero(); 16] }
    }

    /// From a word that holds `d` and `dmin` as f16.
    #[inline(always)]
    pub(crate) fn with_minimum<L: Lanes<V = V>>(l: L, word: V) -> Self {
        let [d, dmin] = l.f16_pair(word);
        Self { dmin, ..Self::new(l, d) }
    }
}

/// The most words in a block, which Q6_K has.
pub(crate) const MAX_WORDS: usize = 52;

/// One block of `LANES` rows.
#[derive(Clone, Copy)]
pub(crate) struct Block<'a, L: Lanes> {
    l: L,
    words: &'a [u8],
    plane: L::V,
    indices: Option<&'a Indices<L>>,
}

impl<'a, L: Lanes> Block<'a, L> {
    /// One half of an interleaved block: see [`crate::interleave`].
    #[inline(always)]
    pub(crate) fn interleaved<F: Decoder>(l: L, bytes: &'a [u8], half: usize) -> Self {
        let (words, len) = (F::WORDS * 4 * L::LANES, F::PLANE.bytes() * L::LANES);
        let (source, mut plane) = (&bytes[2 * words + half * len..][..len], l.zero());
        if F::PLANE.bytes() == 2 {
            plane = l.load_f16(source);
        } else {
            let lanes = bytemuck::cast_slice_mut::<L::V, u32>(std::slice::from_mut(&mut plane));
            lanes.iter_mut().zip(source).for_each(|(lane, &byte)| *lane = byte.into());
        }
        Self { l, words: &bytes[half * words..][..words], plane, indices: None }
    }

    /// One block of each row in file order. A small block never leaves the registers.
    #[inline(always)]
    pub(crate) fn stored<F: Decoder>(l: L, rows: &Half<'_>, words: &'a mut [L::V; MAX_WORDS]) -> Self {
        transpose_block::<L, F>(
            l,
            rows,
            #[inline(always)]
            |index, word| words[index] = word,
        );
        let plane = match F::PLANE {
            Plane::None => l.zero(),
            Plane::Front(1) => l.mask(rows.four_words(l, 0)[0], 0xff),
            Plane::Front(_) => l.f16_pair(rows.four_words(l, 0)[0])[0],
            Plane::Back(_) => l.f16_pair(rows.four_words(l, F::BLOCK_BYTES - 16)[3])[1],
        };
        Self { l, words: bytemuck::cast_slice(&words[..F::WORDS]), plane, indices: None }
    }

    /// Works out the block's code book indices, if its format has any.
    #[inline(always)]
    pub(crate) fn indexed<F: Decoder>(self, indices: &'a mut Indices<L>) -> Self {
        for run in 0..if F::ENTRIES > 0 { F::RUNS } else { 0 } {
            for entry in 0..F::ENTRIES {
                indices.set(self.l, run * F::ENTRIES + entry, F::index(self.l, self, run, entry));
            }
        }
        Self { indices: Some(indices), ..self }
    }

    /// The `K` code book entries of one run.
    #[inline(always)]
    pub(crate) fn gather<const K: usize>(self, book: &Book, run: usize) -> [L::V; K] {
        let (mut entries, indices) =
            ([self.l.zero(); K], self.indices.expect("a block is indexed before it is decoded"));
        unroll!(entry < K, entries[entry] = self.l.gather(book, indices, run * K + entry));
        entries
    }

    #[inline(always)]
    pub(crate) fn word(self, index: usize) -> L::V {
        self.l.load(&self.words[index * size_of::<L::V>()..])
    }

    /// A plane of two bytes as f32, or a plane of one as an integer.
    #[inline(always)]
    pub(crate) fn plane(self) -> L::V {
        self.plane
    }
}
