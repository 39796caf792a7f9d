//! `FLASH_ATTN_EXT`, beside ggml's own results.

use kernel_dispatch::Format;

use crate::ggml::{Backends, NULL, Pointer};
use crate::graph::{Graph, ROUNDED};
use crate::process::both_ways;

/// ggml rounds the queries to f16, and sums F16 values in f16.
const HALF: f64 = 3e-3;

const POSITIONS: i64 = 150;
const HEADS: i64 = 6;

#[derive(Clone, Copy)]
struct Attention {
    formats: [Format; 2],
    lengths: [i64; 2],
    tokens: i64,
    streams: i64,
    /// The mask's heads and streams.
    masks: Option<[i64; 2]>,
    /// Whether the mask only hides later positions.
    causal: bool,
    max_bias: f32,
    soft_cap: f32,
    sinks: bool,
}

const PLAIN: Attention = Attention {
    formats: [Format::F16; 2],
    lengths: [64; 2],
    tokens: 5,
    streams: 1,
    masks: Some([1, 1]),
    causal: false,
    max_bias: 0.0,
    soft_cap: 0.0,
    sinks: false,
};

impl Attention {
    /// The operands lie as llama.cpp's do, with the heads inside the positions.
    fn build(self, g: &Graph) -> Pointer {
        let q = g.permuted(g.normal(Format::F32, &[self.lengths[0], HEADS, self.tokens, self.streams]));
        let [k, v] =
            [0, 1].map(|i| g.permuted(g.normal(self.formats[i], &[self.lengths[i], 2, POSITIONS, self.streams])));
        let bias = |i: i64| match (i % POSITIONS > 125 + i / POSITIONS % 64, self.causal) {
            (false, true) => 0.0,
            (false, false) if i % 7 != 3 => (i % 11) as f32 * -0.5,
            _ => f32::NEG_INFINITY,
        };
        // An old ggml demands a mask whose tokens are padded to 64.
        let mask =
            self.masks.map_or(NULL, |[heads, streams]| g.values(Format::F16, &[POSITIONS, 64, heads, streams], bias));
        let node =
            call!(ggml_flash_attn_ext(g.context, q, k, v, mask, 0.15f32, self.max_bias, self.soft_cap) -> Pointer);
        if self.sinks {
            call!(ggml_flash_attn_ext_add_sinks(node, g.values(Format::F32, &[HEADS], |head| head as f32)));
        }
        node
    }
}

#[test]
#[ignore = "needs llama.cpp"]
fn every_option_is_taken_and_near_ggml() {
    let cases = [
        ("one token", Attention { tokens: 1, ..PLAIN }),
        ("many tokens", Attention { tokens: 20, ..PLAIN }),
        ("no mask", Attention { masks: None, ..PLAIN }),
        ("a causal mask", Attention { causal: true, ..PLAIN }),
        (
            "causal streams with sinks",
            Attention { causal: true, sinks: true, streams: 2, masks: Some([1, 2]), ..PLAIN },
        ),
        ("other lengths", Attention { lengths: [72, 40], ..PLAIN }),
        ("a mask for each stream", Attention { streams: 3, masks: Some([1, 3]), ..PLAIN }),
        ("masks that streams share", Attention { streams: 4, masks: Some([1, 2]), ..PLAIN }),
        ("ALiBi", Attention { max_bias: 8.0, ..PLAIN }),
        ("a soft cap", Attention { soft_cap: 1.5, ..PLAIN }),
        ("sinks", Attention { sinks: true, ..PLAIN }),
        ("a mask for each head", Attention { masks: Some([HEADS, 1]), ..PLAIN }),
        ("masks that heads share", Attention { masks: Some([3, 2]), streams: 2, max_bias: 8.0, sinks: true, ..PLAIN }),
    ];
    let said = both_ways(|| {
        let backends = Backends::new();
        cases.iter().for_each(|(name, attention)| backends.check(name, HALF, |g| attention.build(g)));
        let formats =
            ["BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "IQ4_NL"].map(|name| Format::from_name(name).unwrap());
        for formats in formats.map(|format| [format; 2]).into_iter().chain([[Format::Q8_0, Format::F16]]) {
            backends.check(formats[0].name(), ROUNDED, |g| Attention { formats, ..PLAIN }.build(g));
        }
    });
    said.lacks("left ").has("took FLASH_ATTN_EXT with Q8_0 keys and F16 values");
}

#[test]
#[ignore = "needs llama.cpp with ggml 0.29 or later"]
fn in_a_recent_ggml_lists_of_positions_are_followed_in_order_or_not() {
    const LISTED: i64 = 160;
    let said = both_ways(|| {
        let backends = Backends::new();
        for step in [1, 7] {
            backends.check("listed attention", HALF, |g| {
                let is_padding = |i: i64| i % LISTED >= 140 || (step > 1 && i % LISTED == 9);
                let lists = g.indices(&[LISTED, 2], |i| if is_padding(i) { -1 } else { (i * step + 5) % 330 });
                let mask =
                    g.values(Format::F16, &[LISTED, 3, 1, 2], |i| if is_padding(i) { f32::NEG_INFINITY } else { 0.0 });
                let q = g.normal(Format::F32, &[32, 3, 4, 2]);
                let [k, v] = [32, 16].map(|length| g.permuted(g.normal(Format::F16, &[length, 2, 330])));
                call!(ggml_flash_attn_ext_rows(g.context, q, k, v, mask, lists, 0.2f32, 0f32, 0f32) -> Pointer)
            });
        }
    });
    said.lacks("left ").has("took FLASH_ATTN_EXT");
}
