//! Causal attention on seeded data, with a check against f64: what the benchmarks of attention time.

use std::fmt;
use std::hint::black_box;
use std::str::FromStr;

use kernel_api::{AlignedBytes, Error, Format, KvCache, TensorView, Weights};

use crate::data::activations;
use crate::rng::Rng;

/// Each position's keys, or values, are a stretch of one pool of numbers, and start at one of this many places. Drawing
/// every number afresh would take longer than the timing.
const STARTS: usize = 1 << 16;
/// The error to accept in a row of the output, over the size that the row would have if no terms cancelled.
const TOLERANCE: f64 = 1e-5;

/// Why attention could not be seeded, or its result was refused.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AttentionError {
    /// No cache holds this format.
    #[error("a cache cannot be {0}, only one of {formats:?}", formats = KvCache::FORMATS)]
    Format(Format),
    /// The operands do not fit in memory.
    #[error("there is not enough memory for {0}")]
    Memory(AttentionShape),
    /// The result has a NaN or an infinity.
    #[error("some of its values are not finite")]
    NotFinite,
    /// The result is this far from that of f64 arithmetic.
    #[error("its error against f64 is {0:.1e}, over the limit of {TOLERANCE:.0e}")]
    Inaccurate(f64),
    /// The shape does not fit the format, the machine or the result.
    #[error(transparent)]
    Operands(#[from] Error),
}

/// The sizes of one call. Values are as long as keys, and the tokens are the last of the positions.
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(missing_docs, reason = "the names are those of the manual")]
pub struct AttentionShape {
    pub tokens: usize,
    pub positions: usize,
    pub heads: usize,
    pub key_heads: usize,
    pub length: usize,
}

impl AttentionShape {
    /// The shape of the queries, and of the output.
    pub fn queries(self) -> [usize; 3] {
        [self.tokens, self.heads, self.length]
    }

    /// The shape of the keys, and of the values.
    pub fn keys(self) -> [usize; 3] {
        [self.positions, self.key_heads, self.length]
    }

    /// The positions that causal masking leaves to a token.
    pub fn visible(self, token: usize) -> usize {
        self.positions - self.tokens + token + 1
    }

    /// The multiplications and additions of both products, for the positions that each token sees.
    pub fn operations(self) -> f64 {
        let mean_visible = self.positions as f64 - (self.tokens as f64 - 1.0) / 2.0;
        4.0 * self.queries().map(|size| size as f64).iter().product::<f64>() * mean_visible
    }

    /// The bytes of the keys and values together.
    pub fn cache_bytes(self, format: Format) -> Result<usize, Error> {
        if !self.length.is_multiple_of(format.block_len()) {
            return Err(Error::PartialBlock { format, values: self.length });
        }
        let row = format.row_bytes(self.length);
        let bytes =
            row.and_then(|row| [self.positions, self.key_heads, 2].into_iter().try_fold(row, usize::checked_mul));
        bytes.ok_or_else(|| Error::Overflow { shape: self.keys().to_vec() })
    }
}

impl FromStr for AttentionShape {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let sizes: Option<Vec<usize>> =
            text.split(['x', 'X']).map(|size| size.parse().ok().filter(|&size| size > 0)).collect();
        let Some(&[tokens, positions, heads, key_heads, length]) = sizes.as_deref() else {
            return Err("give five positive sizes, such as 512x4096x32x8x128".into());
        };
        if tokens > positions {
            return Err(format!("{tokens} tokens cannot be the last of {positions} positions"));
        }
        if !heads.is_multiple_of(key_heads) {
            return Err(format!("{heads} heads cannot share {key_heads} key heads evenly"));
        }
        Ok(Self { tokens, positions, heads, key_heads, length })
    }
}

impl fmt::Display for AttentionShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}x{}x{}x{}", self.tokens, self.positions, self.heads, self.key_heads, self.length)
    }
}

#[derive(Clone, Copy)]
enum Side {
    Keys,
    Values,
}

/// Queries, and the numbers from which keys and values are stored.
#[derive(Debug)]
pub struct SeededAttention {
    shape: AttentionShape,
    format: Format,
    queries: Vec<f32>,
    pool: Vec<f32>,
}

impl SeededAttention {
    /// Fails if no cache can hold this shape in this format, or if memory cannot hold a call's operands.
    pub fn new(shape: AttentionShape, format: Format) -> Result<Self, AttentionError> {
        if !KvCache::FORMATS.contains(&format) {
            return Err(AttentionError::Format(format));
        }
        // A cache asks for its pages one by one, and the system grants each until it has to end the process. One
        // request for all that will be written is refused at once. A page holds up to 255 spare positions.
        let cache = AttentionShape { positions: shape.positions.saturating_add(255), ..shape }.cache_bytes(format)?;
        let queries = shape.queries().into_iter().try_fold(size_of::<f32>(), usize::checked_mul);
        let total = queries.and_then(|queries| queries.checked_mul(2)?.checked_add(cache));
        let total = total.ok_or_else(|| Error::Overflow { shape: shape.queries().to_vec() })?;
        black_box(AlignedBytes::zeroed(total).map_err(|_| AttentionError::Memory(shape))?);

        // Scores with a deviation of 2 give a few positions much of the weight, as a model's do.
        let mut queries = activations(shape.queries().iter().product(), 1);
        queries.iter_mut().for_each(|query| *query *= 2.0);
        Ok(Self { shape, format, queries, pool: activations(STARTS + shape.key_heads * shape.length, 2) })
    }

    /// `[tokens, heads, length]`
    pub fn queries(&self) -> &[f32] {
        &self.queries
    }

    /// One position's `[key heads, length]`, before rounding.
    fn numbers(&self, side: Side, position: usize) -> &[f32] {
        let start = Rng::new(2 * position as u64 + side as u64).below(STARTS);
        &self.pool[start..][..self.shape.key_heads * self.shape.length]
    }

    /// The keys and values, as an engine on this library holds them.
    pub fn cache(&self) -> Result<KvCache, Error> {
        let AttentionShape { positions, key_heads, length, .. } = self.shape;
        let mut cache = KvCache::new(self.format, self.format, key_heads, length, length)?;
        for position in 0..positions {
            let view = |side| TensorView::from_slice(self.numbers(side, position), &[1, key_heads, length]);
            cache.append(view(Side::Keys)?, view(Side::Values)?)?;
        }
        Ok(cache)
    }

    /// The keys and the values, each `[positions, key heads, length]`, as llama.cpp holds them.
    pub fn tensors(&self) -> Result<[Weights; 2], Error> {
        let tensor = |side| {
            let mut bytes = AlignedBytes::zeroed(self.shape.cache_bytes(self.format)? / 2)?;
            let stride = bytes.len() / self.shape.positions;
            for (position, bytes) in bytes.chunks_exact_mut(stride).enumerate() {
                self.format.encode(self.numbers(side, position), bytes)?;
            }
            Weights::new(self.format, bytes, &self.shape.keys())
        };
        Ok([tensor(Side::Keys)?, tensor(Side::Values)?])
    }

    /// Checks that the whole output is finite, and three of its rows against f64.
    pub fn check(&self, output: &[f32]) -> Result<(), AttentionError> {
        let error = self.error(output)?;
        if error <= TOLERANCE { Ok(()) } else { Err(AttentionError::Inaccurate(error)) }
    }

    /// The largest error of the first, the middle and the last row of a finite output.
    pub fn error(&self, output: &[f32]) -> Result<f64, AttentionError> {
        let AttentionShape { tokens, heads, length, .. } = self.shape;
        if output.len() != self.queries.len() {
            return Err(
                Error::OutputShape { expected: self.shape.queries().to_vec(), actual: vec![output.len()] }.into()
            );
        }
        if !output.iter().all(|value| value.is_finite()) {
            return Err(AttentionError::NotFinite);
        }
        [(0, 0), (tokens / 2, heads / 2), (tokens - 1, heads - 1)].into_iter().try_fold(0.0, |worst, (token, head)| {
            let row = &output[(token * heads + head) * length..][..length];
            Ok(self.row_error(token, head, row)?.max(worst))
        })
    }

    fn row_error(&self, token: usize, head: usize, row: &[f32]) -> Result<f64, Error> {
        let AttentionShape { heads, key_heads, length, .. } = self.shape;
        let (query, first) = (&self.queries[(token * heads + head) * length..], head / (heads / key_heads) * length);
        let mut bytes = vec![0; self.format.row_bytes(length).expect("`new` checked that a row is whole blocks")];
        let (mut key, mut value) = (vec![0.0; length], vec![0.0; length]);
        let (mut total, mut sums, mut sizes) = (0.0, vec![0.0; length], vec![0.0; length]);
        for position in 0..self.shape.visible(token) {
            for (side, rounded) in [(Side::Keys, &mut key), (Side::Values, &mut value)] {
                self.format.encode(&self.numbers(side, position)[first..][..length], &mut bytes)?;
                self.format.decode(&bytes, rounded)?;
            }
            // Seeded scores are small, so nothing need be subtracted from them.
            let score: f64 = key.iter().zip(query).map(|(&key, &query)| f64::from(key) * f64::from(query)).sum();
            let weight = (score / (length as f64).sqrt()).exp();
            total += weight;
            for ((sum, size), &value) in sums.iter_mut().zip(&mut sizes).zip(&value) {
                *sum += weight * f64::from(value);
                *size += weight * f64::from(value.abs());
            }
        }
        let error: f64 = sums.iter().zip(row).map(|(sum, &actual)| (sum - total * f64::from(actual)).abs()).sum();
        Ok(error / sizes.iter().sum::<f64>())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use kernel_dispatch::{Attention, Dispatcher, Scope, TensorViewMut};

    use super::*;

    fn seeded() -> SeededAttention {
        SeededAttention::new("3x300x4x2x32".parse().unwrap(), Format::Q8_0).unwrap()
    }

    fn output(seeded: &SeededAttention, attention: Attention<'_>) -> Vec<f32> {
        let (shape, mut output) = (seeded.shape.queries(), vec![0.0; seeded.queries.len()]);
        let queries = TensorView::from_slice(&seeded.queries, &shape).unwrap();
        let (reference, view) =
            (Dispatcher::builder().build().unwrap(), TensorViewMut::from_slice(&mut output, &shape));
        reference.attention(queries, &attention, view.unwrap(), &mut Scope::new()).unwrap();
        output
    }

    #[test]
    fn the_check_passes_causal_attention_from_either_store_and_nothing_else() {
        let seeded = seeded();
        let (cache, [keys, values]) = (seeded.cache().unwrap(), seeded.tensors().unwrap());
        let cached = Attention::cached(&cache);
        let mut right = output(&seeded, cached.causal());
        assert_eq!(right, output(&seeded, Attention::new(keys.view(), values.view()).causal()));
        seeded.check(&right).unwrap();
        for wrong in [cached, cached.causal().window(290), Attention::new(values.view(), keys.view()).causal()] {
            assert!(seeded.check(&output(&seeded, wrong)).is_err(), "{wrong:?}");
        }
        right[40] = f32::NAN;
        assert!(seeded.check(&right).is_err());
    }

    #[test]
    fn positions_have_memory_and_numbers_of_their_own() {
        let tensors = seeded().tensors().unwrap();
        let rows: HashSet<_> = tensors.iter().flat_map(|tensor| tensor.view().bytes().chunks(2 * 34)).collect();
        // Of 600 draws among 65,536 starts, about three pairs coincide.
        assert!((590..=600).contains(&rows.len()), "{}", rows.len());
    }

    #[test]
    fn operations_count_only_the_positions_that_a_token_sees() {
        assert_eq!(seeded().shape.operations(), f64::from(4 * 4 * 32 * (298 + 299 + 300)));
    }
}
