//! Attention's bits do not depend on where a program keeps each key.

use std::ops::Range;

use kernel_dispatch::Format;

use crate::ggml::{Backend, Backends, Pointer};
use crate::graph::{Graph, data, distance};
use crate::process::both_ways;

const LENGTH: i64 = 64;
const TOKENS: i64 = 300;
const ROWS: i64 = 1024;

/// A text, and a position in it.
type Token = (i64, i64);

/// Whether a token at one position sees a key of its text at another.
type Sees = fn(i64, i64) -> bool;

const CAUSAL: Sees = |token, key| key <= token;
const WINDOW: Sees = |token, key| (token - 140..=token).contains(&key);

/// `[LENGTH, tokens]`, which depends on the token and the operand alone.
fn projected(g: &Graph, tokens: &[Token], operand: i64) -> Pointer {
    let row = |&(text, position): &Token| {
        kernel_measure::activations(LENGTH as usize, ((text * 3 + operand) * TOKENS + position) as u64)
    };
    let values: Vec<f32> = tokens.iter().flat_map(row).collect();
    g.values(Format::F32, &[LENGTH, tokens.len() as i64], |index| values[index as usize])
}

fn mask(g: &Graph, tokens: &[Token], keys: &[Option<Token>], sees: Sees) -> Pointer {
    let columns = keys.len() as i64;
    // An old ggml demands a mask whose tokens are padded to 64.
    g.values(Format::F16, &[columns, tokens.len().next_multiple_of(64) as i64], |index| {
        let pair = tokens.get((index / columns) as usize).zip(keys[(index % columns) as usize]);
        if pair.is_some_and(|(token, key)| token.0 == key.0 && sees(token.1, key.1)) { 0.0 } else { f32::NEG_INFINITY }
    })
}

fn attend(g: &Graph, tokens: &[Token], [keys, values]: [Pointer; 2], mask: Pointer) -> Pointer {
    call!(ggml_flash_attn_ext(g.context, projected(g, tokens, 0), keys, values, mask, 0.2f32, 0f32, 0f32) -> Pointer)
}

/// One layer's cache, kept as llama.cpp keeps it.
struct Cache {
    _memory: Graph,
    rows: [Pointer; 2],
    holds: Vec<Option<Token>>,
    sees: Sees,
    /// Whether an indexer then hides two in three of the keys, among them the token's latest.
    is_narrowed: bool,
    /// Those of text 0.
    results: Vec<f32>,
}

impl Cache {
    fn new(sees: Sees, is_narrowed: bool, unused: f32) -> Self {
        let memory = Graph::new();
        let rows = [(); 2].map(|()| memory.values(Format::F16, &[LENGTH, ROWS], |_| unused));
        Self { _memory: memory, rows, holds: vec![None; ROWS as usize], sees, is_narrowed, results: Vec::new() }
    }

    fn decode(&mut self, backend: Backend, tokens: &[Token], place: impl Fn(Token) -> i64) {
        let (g, places) = (Graph::new(), Vec::from_iter(tokens.iter().map(|&token| place(token))));
        places.iter().zip(tokens).for_each(|(&place, &token)| self.holds[place as usize] = Some(token));
        let store = |operand: usize| {
            let (new, places) = (projected(&g, tokens, 1 + operand as i64), g.wide_indices(&places));
            call!(ggml_set_rows(g.context, self.rows[operand], new, places) -> Pointer)
        };
        let mut mask = self::mask(&g, tokens, &self.holds, self.sees);
        if self.is_narrowed {
            let chosen = self::mask(&g, tokens, &self.holds, |token, key| (token - key) % 3 == 0);
            mask = call!(ggml_add(g.context, chosen, mask) -> Pointer);
        }
        let result = g.build(&[store(0), store(1), attend(&g, tokens, self.rows, mask)]).compute(backend);
        let rows = result.chunks(LENGTH as usize).zip(tokens).filter(|(_, token)| token.0 == 0);
        self.results.extend(rows.flat_map(|(row, _)| row));
    }

    /// Turns the cache back to front, outside any graph.
    fn reverse(&mut self) {
        self.holds.reverse();
        self.rows.iter().for_each(|&rows| data(rows).as_chunks_mut::<{ 2 * LENGTH as usize }>().0.reverse());
    }
}

fn text(text: i64, positions: Range<i64>) -> Vec<Token> {
    positions.map(|position| (text, position)).collect()
}

#[test]
#[ignore = "needs llama.cpp"]
fn a_text_has_the_same_bits_wherever_its_keys_lie() {
    let said = both_ways(|| {
        let backends = Backends::new();
        for (sees, is_narrowed) in [(CAUSAL, false), (WINDOW, false), (CAUSAL, true)] {
            let run = |steps: &dyn Fn(&mut Cache)| {
                let mut cache = Cache::new(sees, is_narrowed, f32::NAN);
                steps(&mut cache);
                cache.results
            };
            let whole =
                |cache: &mut Cache, backend| cache.decode(backend, &text(0, 0..TOKENS), |(_, position)| position);
            // ggml multiplies hidden rows by zero, so its cache can hold no NaN.
            let (ours, mut stock) = (backends.ours, Cache::new(sees, is_narrowed, 0.0));
            whole(&mut stock, backends.stock);
            let expected = run(&|cache| whole(cache, ours));
            assert!(distance(&stock.results, &expected) < 3e-3);

            let ring = if sees(TOKENS, 0) { TOKENS } else { 180 };
            let in_a_ring = run(&|cache| {
                let tokens = text(0, 0..TOKENS);
                tokens.chunks(33).for_each(|tokens| cache.decode(ours, tokens, |(_, position)| (position + 77) % ring));
            });
            let scattered_among_others = run(&|cache| {
                for (step, start) in (0..TOKENS).step_by(20).enumerate() {
                    let tokens =
                        [text(1, step as i64..step as i64 + 1), text(0, start..start + 20), text(2, start..start + 20)];
                    cache.decode(ours, &tokens.concat(), |(text, position)| (text * TOKENS + position) * 389 % ROWS);
                }
            });
            let moved_and_then_token_by_token = run(&|cache| {
                cache.decode(ours, &text(0, 0..TOKENS - 9), |(_, position)| position);
                cache.reverse();
                text(0, TOKENS - 9..TOKENS)
                    .chunks(1)
                    .for_each(|token| cache.decode(ours, token, |(_, position)| position));
            });
            assert_eq!(
                [in_a_ring, scattered_among_others, moved_and_then_token_by_token].map(|each| each == expected),
                [true; 3]
            );
        }
    });
    said.lacks("left FLASH_ATTN_EXT").lacks("ggml computes the rest");
}

#[test]
#[ignore = "needs llama.cpp"]
fn texts_without_a_cache_have_in_a_batch_the_bits_that_they_have_alone() {
    both_ways(|| {
        let backends = Backends::new();
        for sees in [CAUSAL, |_, _| true, |token, key| (token - key).abs() < 50] as [Sees; 3] {
            let embed = |tokens: &[Token]| {
                let (g, keys) = (Graph::new(), Vec::from_iter(tokens.iter().copied().map(Some)));
                let rows = [1, 2].map(|operand| call!(ggml_cast(g.context, call!(ggml_scale(g.context, projected(&g, tokens, operand), 0.5f32) -> Pointer), 1) -> Pointer));
                backends.compare("texts", 3e-3, g.build(&[attend(&g, tokens, rows, mask(&g, tokens, &keys, sees))]))
            };
            let texts = [70, TOKENS, 9, 140, 30, 25, 31].into_iter().zip(0..).map(|(len, index)| text(index, 0..len));
            let texts = Vec::from_iter(texts);
            assert!(embed(&texts.concat()) == texts.iter().flat_map(|text| embed(text)).collect::<Vec<_>>());
            // These are small and many, so that each thread takes whole ones.
            let texts = Vec::from_iter((0..12).map(|index| text(index, 0..20)));
            assert!(embed(&texts.concat()) == texts.iter().flat_map(|text| embed(text)).collect::<Vec<_>>());
        }
    });
}
