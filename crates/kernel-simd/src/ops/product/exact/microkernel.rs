//! The microkernel: some rows of activations by one or two panels of weights, as [`Element::arrange`] leaves them.
//!
//! ```text
//! for each turn                      the next weights are prefetched
//!   for each of its four words
//!     load a vector for each strip   16-bit weights are converted here
//!     for each row of activations    its word is broadcast, and multiplied by those vectors
//! ```

use std::marker::PhantomData;

use super::burst_prefetcher::BurstPrefetcher;
use crate::blocking::prefetch::prefetch;
use crate::blocking::sums::Sums;
use crate::cpu::fetch::PANEL_DISTANCE;
use crate::isa::lanes::Lanes;
use crate::isa::token::Token;
use crate::isa::unroll::unroll;
use crate::weights::element::Element;

/// Words of each row of activations in one pass of a microkernel's loop. NEON loads so many at once.
pub(super) const TURN: usize = 4;

pub(super) type Turn = [f32; TURN];

/// A way to add one word of activations, times the weights that go with it, to a sum.
pub(super) trait Arithmetic: 'static {
    type Token: Token;
    type Lanes: Lanes;
    /// Of the weights.
    type Element: Element;
    /// Words of activations that go with one word of weights.
    const SHARED_BY: usize;

    fn lanes(token: Self::Token) -> Self::Lanes;
    /// The weights for the `nth` of the words that share the vector which `bytes` starts with.
    fn weights(l: Self::Lanes, bytes: &[u8], nth: usize) -> Vector<Self>;
    fn add(token: Self::Token, sum: Vector<Self>, w: Vector<Self>, x: &Turn, index: usize) -> Vector<Self>;

    /// For a step that is wrong for tiny weights: keeps a note of the least so far, which starts as all ones.
    #[inline(always)]
    fn note(_: Self::Token, least: Vector<Self>, _weights: Vector<Self>) -> Vector<Self> {
        least
    }

    /// Whether the steps were right, if only weights with at least this exponent field are safe.
    #[inline(always)]
    fn is_safe(_least: Vector<Self>, _exponent: u8) -> bool {
        true
    }
}

pub(super) type Vector<A> = <<A as Arithmetic>::Lanes as Lanes>::V;

/// The lanes' own multiply-add, on weights of type `E`.
pub(super) struct MultiplyAdd<L, E>(PhantomData<(L, E)>);

impl<L: Lanes, E: Element> Arithmetic for MultiplyAdd<L, E> {
    type Token = L;
    type Lanes = L;
    type Element = E;
    const SHARED_BY: usize = 4 / E::BYTES;

    #[inline(always)]
    fn lanes(l: L) -> L {
        l
    }

    #[inline(always)]
    fn weights(l: L, bytes: &[u8], nth: usize) -> L::V {
        let w = E::load_arranged(l, bytes, nth);
        if const { E::BYTES < 4 } { l.pin(w) } else { w }
    }

    #[inline(always)]
    fn add(l: L, sum: L::V, w: L::V, x: &Turn, index: usize) -> L::V {
        let sum = l.mul_add(sum, w, x, index);
        // Left alone, the compiler converts a whole turn's weights first, and runs out of registers.
        if const { E::BYTES < 4 } { l.pin(sum) } else { sum }
    }
}

/// What a microkernel multiplies.
pub(super) struct Operands<'a> {
    /// For each panel, a vector for each strip at each word. A microkernel of one panel reads the first.
    pub(super) panels: [&'a [u8]; 2],
    /// Each row's first turn, then each row's second, and so on.
    pub(super) x: &'a [Turn],
    /// The first row's number among the sums.
    pub(super) first: usize,
    /// Whether a microkernel of two panels prefetches along them, into L1.
    pub(super) streams: bool,
    /// For [`Arithmetic::is_safe`].
    pub(super) safe_exponent: u8,
}

/// Resumes some sums, and says whether they are right.
pub(super) type Microkernel = fn(&Operands<'_>, Sums<'_>, &mut BurstPrefetcher) -> bool;

/// The work that a microkernel reports for each turn. Under four rows, it waits for the latency of its steps.
pub(super) const fn turn_work(rows: usize, panels: usize) -> usize {
    if rows * panels > 4 { rows * panels } else { 4 }
}

pub(super) fn microkernel<A: Arithmetic, const ROWS: usize, const STRIPS: usize, const PANELS: usize>(
    operands: &Operands<'_>,
    mut sums: Sums<'_>,
    shared: &mut BurstPrefetcher,
) -> bool {
    let token = A::Token::detected();
    token.enter(
        #[inline(always)]
        move || {
            let (l, vector, mut prefetcher) = (A::lanes(token), size_of::<Vector<A>>(), *shared);
            let (columns, turn_bytes) = (STRIPS * A::Lanes::LANES, TURN / A::SHARED_BY * STRIPS * vector);
            let (mut acc, mut least, mut panels) = ([[[l.zero(); STRIPS]; ROWS]; PANELS], l.splat(!0), operands.panels);
            unroll!(panel < PANELS, acc[panel] = sums.from(panel * columns).load(operands.first));
            for x in operands.x.as_chunks::<ROWS>().0 {
                prefetcher.advance(turn_work(ROWS, PANELS));
                unroll!(panel < PANELS, {
                    let words = panels[panel].split_off(..turn_bytes).expect("a panel has every turn");
                    if const { PANELS > 1 } && operands.streams {
                        prefetch(words.as_ptr().wrapping_add(PANEL_DISTANCE), turn_bytes);
                    }
                    add_turn::<A, ROWS, STRIPS>(token, &mut acc[panel], &mut least, words, x);
                });
            }
            unroll!(panel < PANELS, sums.from(panel * columns).store(operands.first, acc[panel]));
            *shared = prefetcher;
            A::is_safe(least, operands.safe_exponent)
        },
    )
}

/// Adds one turn to every sum. `least` is for [`Arithmetic::note`].
#[inline(always)]
pub(super) fn add_turn<A: Arithmetic, const ROWS: usize, const STRIPS: usize>(
    token: A::Token,
    sums: &mut [[Vector<A>; STRIPS]; ROWS],
    least: &mut Vector<A>,
    words: &[u8],
    x: &[Turn; ROWS],
) {
    let l = A::lanes(token);
    unroll!(index < TURN, {
        let mut w = [l.zero(); STRIPS];
        for strip in 0..STRIPS {
            let at = (index / A::SHARED_BY * STRIPS + strip) * size_of::<Vector<A>>();
            w[strip] = A::weights(l, &words[at..], index % A::SHARED_BY);
            *least = A::note(token, *least, w[strip]);
        }
        for row in 0..ROWS {
            for strip in 0..STRIPS {
                sums[row][strip] = A::add(token, sums[row][strip], w[strip], &x[row], index);
            }
        }
    });
}
