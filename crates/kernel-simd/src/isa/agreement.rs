//! Each lane operation of each instruction set that this CPU has, against the plain-Rust model.

use bytemuck::{Pod, bytes_of, cast_slice};
use kernel_testkit::Rng;

use super::code_book::{CodeBook, Indices};
use super::dot::ByteDot;
use super::lanes::Lanes;
use super::memory::read;
use super::model::Model;
use super::rows::{MAX_LANES, StoredRows};
use super::token::Token;

const TRIALS: u64 = 200;

/// The bytes of four vectors of the widest kind.
type Operands = [[u8; 4 * MAX_LANES]; 4];

/// Random words, with the ends of each type's range mixed in.
fn operands(seed: u64) -> Operands {
    const EDGES: [u32; 10] =
        [0, !0, 0x8000_0000, 0x7fff_ffff, 0x8080_8080, 0x7f7f_7f7f, 0x8000_8000, 0x7f80_0000, 0xff80_0000, 0x7c00_0001];
    let mut rng = Rng::new(seed);
    let words = [(); 4 * MAX_LANES].map(|()| match rng.below(4) {
        0 => EDGES[rng.below(EDGES.len())],
        _ => rng.next_u64() as u32,
    });
    bytemuck::cast(words)
}

/// The results of every operation, by name.
#[derive(Default)]
struct Results(Vec<(&'static str, Vec<u32>)>);

impl Results {
    fn integers(&mut self, name: &'static str, result: impl Pod) {
        self.0.push((name, cast_slice(bytes_of(&result)).to_vec()));
    }

    /// A NaN's sign and payload are not promised.
    fn floats(&mut self, name: &'static str, result: impl Pod) {
        let canonical = |value: &f32| if value.is_nan() { !0 } else { value.to_bits() };
        self.0.push((name, cast_slice(bytes_of(&result)).iter().map(canonical).collect()));
    }
}

fn apply<L: Lanes>(l: L, bytes: &Operands, seed: u64, fused: bool) -> Results {
    let ([a, b, c, d], mut out) = (bytes.map(|bytes| l.load(&bytes)), Results::default());
    let (bits, x, table) = (seed as usize % 32, read::<[f32; 4]>(&bytes[2]), read::<[u8; 16]>(&bytes[3]));
    macro_rules! each {
        ($kind:ident: $($name:ident($($argument:expr),*)),+) => { $(out.$kind(stringify!($name), l.$name($($argument),*));)+ };
    }
    let rows = StoredRows { bytes: &bytes.as_flattened()[1..], stride: 13, count: 1 + bits, len: 16 }.strip(L::LANES);
    let (small, nibbles) = ([a, b, c, d].map(|each| l.mask(each, 0xff)), l.mask(b, 0x0f0f_0f0f));
    each!(integers: splat(x[0].to_bits()), and(a, b), or(a, b), xor(a, b), shl(a, bits), shr(a, bits), sar(a, bits));
    each!(integers: add8(a, b), add16(a, b), add32(a, b), max32(a, b), greater8(a, b), mul16(a, b), mul32(a, b));
    each!(integers: dot16(a, b), narrow(small), split_bytes(a), table(&table), shuffle(a, nibbles), pin(a));
    each!(integers: transpose(rows.part(0, 16)), load_u16(&bytes[0][1..]), pick_bytes(a, [3, 0, 0, 2]));
    each!(integers: dot8(l.mask(a, 0x7f7f_7f7f), b));
    each!(floats: to_f32(a), add(a, b), sub(a, b), mul(a, b), f16_pair(a), load_f16(&bytes[0][1..]));
    each!(floats: div(a, b), max(a, b), splat_f16(&bytes[0][1..]));
    each!(integers: zero_below(a, b, c), load_i8(&bytes[0][1..]), zip(a, b), min8(a, b), zip8(a, b));
    out.floats("madd", if fused { l.madd(a, b, c) } else { l.add(l.mul(a, b), c) });
    let index = bits % 4;
    out.floats("mul_add", if fused { l.mul_add(a, b, &x, index) } else { l.add(a, l.mul(b, l.splat_f32(x[index]))) });
    let mut square = std::array::from_fn(|row| l.load(&bytes.as_flattened()[9 * row..]));
    l.transpose_square(&mut square);
    out.integers("transpose_square", square);
    out.floats("sum_each", l.sum_each(&mut square.map(|words| l.to_f32(words))));
    out
}

/// Every entry of a book of each length and kind, by gathers and by any faster way, against the format's own table.
fn books_agree<L: Lanes>(l: L) {
    use kernel_formats::tables::{IQ1_GRID, IQ2_S_GRID, IQ2_XS_GRID, IQ2_XXS_GRID, IQ3_S_GRID, IQ3_XXS_GRID};

    let eights = [&IQ1_GRID[..], &IQ2_XXS_GRID, &IQ2_XS_GRID, &IQ2_S_GRID].map(|grid| (grid, 2, 8));
    for (grid, width, values) in eights.into_iter().chain([(&IQ3_XXS_GRID[..], 3, 4), (&IQ3_S_GRID, 3, 4)]) {
        let (book, entries) = (CodeBook::spread(grid, width, values), 32 / values);
        for first in (0..grid.len()).step_by(32 * L::LANES) {
            let index = |nth: usize, lane: usize| (first + nth * L::LANES + lane) * 165 % grid.len();
            let level = |run: usize, lane: usize, at: usize| {
                (grid[index(run * entries + at / values, lane)] >> (at % values * width) & ((1 << width) - 1)) as u8
            };
            let mut indices = Indices::new();
            for pair in 0..4 * entries {
                let lanes = (0..L::LANES).flat_map(|lane| [0, 1].map(|half| index(2 * pair + half, lane) as u16));
                indices.set(l, pair, l.load(cast_slice(&lanes.collect::<Vec<_>>())));
            }
            for _ in ["gathered", "looked up"] {
                for run in 0..8 {
                    let byte = |at: usize| {
                        let (value, lane) = (at / (4 * L::LANES) * 8 + at % 4, at / 4 % L::LANES);
                        level(run, lane, value) | level(run, lane, value + 4) << 4
                    };
                    let expected: Vec<u8> = (0..16 * L::LANES).map(byte).collect();
                    assert_eq!(bytes_of(&indices.levels(l, &book, entries, run)), expected, "{} entries", grid.len());
                }
                indices.look_up(l, &book, 8 * entries);
            }
        }
    }
}

/// Whether this CPU has the lanes. `fused` says whether they fuse multiply-adds.
fn lanes_agree<L: Lanes, const N: usize>(fused: bool) -> bool {
    let Some(l) = L::detect() else { return false };
    for seed in 0..TRIALS {
        let (found, expected) =
            (apply(l, &operands(seed), seed, true), apply(Model::<N>, &operands(seed), seed, fused));
        for (found, expected) in found.0.iter().zip(&expected.0) {
            assert_eq!(found, expected, "{} with seed {seed}", std::any::type_name::<L>());
        }
    }
    books_agree(l);
    true
}

/// Whether this CPU has the dot product. Its sums are held to integer arithmetic, with the largest codes that it
/// allows.
fn dot_agrees<D: ByteDot>() -> bool {
    let Some(dot) = D::detect() else { return false };
    let l = dot.lanes();
    for seed in 0..TRIALS {
        let [mut codes, x, scales, _] = operands(seed);
        if !D::WIDE_SUMS && !D::Lanes::SIGNED_CODES {
            codes = codes.map(|code| code % 129);
        }
        let (x, index) = (x.map(|value| (value as i8).max(-127)), seed as usize % 4);
        let (words, start) = (read::<[u32; 4]>(cast_slice(&x)), seed as u32 % 250);
        let code = |byte: u8| if D::Lanes::SIGNED_CODES { i32::from(byte as i8) } else { i32::from(byte) };
        let products = |codes: &[u8]| (0..4).map(|at| code(codes[at]) * i32::from(x[4 * index + at])).sum::<i32>();
        let totals: Vec<i32> =
            codes.chunks(4).take(D::Lanes::LANES).map(|codes| start as i32 + products(codes)).collect();
        let scaled: Vec<i32> =
            totals.iter().zip(scales.chunks(4)).map(|(sum, scale)| sum * i32::from(scale[3] as i8)).collect();

        let mut sums = [dot.start(start); 2];
        let sum = dot.add_step(sums[0], l.load(&codes), &words, index);
        dot.add_steps(&mut sums, [l.zero(), l.load(&codes)], &words, index);
        let scale = l.pick_bytes(l.sar(l.load(&scales), 24), D::SCALE_BYTES);
        let found = [dot.total(sum), dot.total(sums[1]), dot.scaled_total(sum, scale)];
        let name = std::any::type_name::<D>();
        assert_eq!(cast_slice::<_, i32>(&found), [&totals[..], &totals, &scaled].concat(), "{name} with seed {seed}");
        let (a, b) = (l.load(&codes), l.load(&scales));
        let [fused, apart] = [dot.add_dot16(found[0], a, b), l.add32(found[0], l.dot16(a, b))];
        assert_eq!(bytemuck::bytes_of(&fused), bytemuck::bytes_of(&apart), "{name} with seed {seed}");
    }
    true
}

/// Whether this CPU has the product of matrices.
#[cfg(target_arch = "aarch64")]
fn matrices_agree<X: super::matrix::ByteMatrix>() -> bool {
    use super::matrix::ByteMatrix;
    use super::model_matrix::Matrices;

    fn apply<X: ByteMatrix>(x: X, bytes: &Operands) -> Results {
        let ([a, b, c, _], mut out) = (bytes.map(|bytes| x.dot().lanes().load(&bytes)), Results::default());
        out.integers("add_product", x.add_product(a, b, c));
        out.integers("zip_halves", x.zip_halves(a, b));
        out.integers("splat_halves", x.splat_halves(read(&bytes[0]), read(&bytes[1])));
        out
    }
    let Some(x) = X::detect() else { return false };
    for seed in 0..TRIALS {
        assert_eq!(apply(x, &operands(seed)).0, apply(Matrices, &operands(seed)).0, "with seed {seed}");
    }
    true
}

#[cfg(target_arch = "x86_64")]
#[test]
fn every_x86_operation_that_this_cpu_has_agrees_with_the_model() {
    use std::arch::is_x86_feature_detected as has;

    use super::avx2::{Avx2, AvxVnni};
    use super::avx512::{Avx512, Avx512Vnni};
    use super::sse::{Sse41, Sse41Fma, Xmm};

    let (avx2, avx512) = (has!("avx2") && has!("f16c") && has!("fma"), has!("avx512bw"));
    assert_eq!([lanes_agree::<Xmm<Sse41>, 4>(false), dot_agrees::<Xmm<Sse41>>()], [has!("sse4.1"); 2]);
    assert_eq!(lanes_agree::<Xmm<Sse41Fma>, 4>(true), has!("fma"));
    assert_eq!([lanes_agree::<Avx2, 8>(true), dot_agrees::<Avx2>()], [avx2; 2]);
    assert_eq!([lanes_agree::<Avx512, 16>(true), dot_agrees::<Avx512>()], [avx512; 2]);
    assert_eq!([dot_agrees::<AvxVnni>(), dot_agrees::<Avx512Vnni>()], [has!("avxvnni"), has!("avx512vnni")]);
}

#[cfg(target_arch = "x86_64")]
#[test]
fn the_product_of_bf16_pairs_agrees_with_the_model_if_this_cpu_has_it() {
    use std::arch::is_x86_feature_detected as has;

    use super::pair_dot::PairDot;

    /// Exponents are anything, or so close that the order of the steps shows, or such that sums are near subnormal.
    fn apply<D: PairDot>(dot: D, seed: u64) -> Vec<(&'static str, Vec<u32>)> {
        let (l, mut out) = (dot.lanes(), Results::default());
        for (kept, sums, pairs) in [(!0, 0, 0), (0x83ff_83ff, 0x3c00_0000, 0x3c00_3c00), (0x81ff_81ff, 0, 0x1e00_2000)]
        {
            let [sum, a, b, _] = operands(seed).map(|bytes| l.mask(l.load(&bytes), kept));
            let [a, b] = [a, b].map(|each| l.or(each, l.splat(pairs)));
            out.floats("add_pairs", dot.add_pairs(l.or(sum, l.splat(sums)), a, b));
            out.integers("min16", dot.min16(a, b));
        }
        out.0
    }
    let dot = super::avx512::Avx512Bf16::detect();
    assert_eq!(dot.is_some(), has!("avx512bf16") && has!("sse4a"));
    for (dot, seed) in dot.into_iter().cycle().zip(0..TRIALS) {
        assert_eq!(apply(dot, seed), apply(super::model::Wide::<16>, seed), "with seed {seed}");
    }
}

#[cfg(target_arch = "aarch64")]
#[test]
fn every_neon_operation_that_this_cpu_has_agrees_with_the_model() {
    use super::neon::{Dotprod, I8mm, Neon};

    assert!(lanes_agree::<Neon, 4>(true) && dot_agrees::<Neon>());
    assert_eq!(dot_agrees::<Dotprod>(), std::arch::is_aarch64_feature_detected!("dotprod"));
    assert_eq!(matrices_agree::<I8mm>(), std::arch::is_aarch64_feature_detected!("i8mm"));
}

#[test]
fn the_models_dot_products_are_integer_arithmetic() {
    assert!(dot_agrees::<Model<8>>() && dot_agrees::<super::model::Wide<16>>());
}

#[test]
fn every_f16_widens_without_an_instruction_for_it() {
    let l = Model::<8>::detected();
    for bits in 0..=u16::MAX {
        let expected = half::f16::from_bits(bits).to_f32_const();
        for widened in l.f16_pair(l.splat(u32::from(bits) * 0x0001_0001)) {
            assert!(widened[0] == expected.to_bits() || (expected.is_nan() && f32::from_bits(widened[0]).is_nan()));
        }
    }
}
