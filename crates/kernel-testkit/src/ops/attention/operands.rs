//! A case's operands: in guarded memory for the kernel, and as plain arrays for the judge.

use kernel_api::{Attention, Error, Format, KernelKey, KvCache, OperandKey, TensorView, TensorViewMut};
use kernel_measure::{Rng, weights};

use super::cases::{Case, Mask, Poison};
use super::problem::{Problem, Sizes};
use crate::guarded::Guarded;
use crate::harness::operand::{Operand, Order, guard, row_offsets};
use crate::harness::verdict::Stop;

const HIDDEN: f32 = f32::NEG_INFINITY;

pub(super) struct Operands {
    pub(super) problem: Problem,
    pub(super) queries: Operand,
    pub(super) keys: Operand,
    pub(super) values: Operand,
    pub(super) mask: Option<Operand>,
    /// It holds the same as `keys` and `values`.
    cache: Option<KvCache>,
}

impl Operands {
    pub(super) fn new(case: &Case, key: &KernelKey, rng: &mut Rng) -> Result<Self, Stop> {
        let Sizes { tokens, positions, key_heads, length, value_length, .. } = case.sizes;
        let (mut problem, placing) = (options(case, rng), (case.order, case.offset));
        let mask = case.mask.map(|(kind, format)| {
            let rows = (0..tokens).map(|token| encode(format, &mask_row(kind, format, token, positions, rng)));
            let rows = rows.collect::<Result<_, _>>()?;
            Ok::<_, Error>(Operand::new(OperandKey::stored(format), vec![tokens, positions], placing, rows, rng))
        });
        let mask = mask.transpose()?;
        problem.mask = mask.as_ref().map(decode).transpose()?;

        let &[query_key, keys_key, values_key] = key.operands() else { return Err(Stop::DoesNotApply) };
        let mut keys = Rows::new(keys_key.format(), [positions, key_heads, length], rng);
        let mut values = Rows::new(values_key.format(), [positions, key_heads, value_length], rng);
        let queries = queries(case, query_key, keys.spread()?, rng)?;
        if let Some(poison) = case.poison {
            spoil(poison, &problem, &mut keys, &mut values, rng)?;
        }
        let cache = case.paged.then(|| fill_cache(&mut keys, &mut values)).transpose()?;
        let keys = keys.place(keys_key, placing, rng);
        let values = values.place(values_key, placing, rng);
        (problem.queries, problem.keys, problem.values) = (decode(&queries)?, decode(&keys)?, decode(&values)?);
        let operands = Self { problem, queries, keys, values, mask, cache };
        if operands.attention()?.signature(&operands.queries.view()?) != *key.signature() {
            return Err(Stop::DoesNotApply);
        }
        Ok(operands)
    }

    pub(super) fn attention(&self) -> Result<Attention<'_>, Error> {
        let attention = match &self.cache {
            Some(cache) => Attention::cached(cache),
            None => Attention::new(self.keys.view()?, self.values.view()?),
        };
        let mask = self.mask.as_ref().map(Operand::view).transpose()?;
        Ok(with_options(mask.into_iter().fold(attention, Attention::mask), &self.problem))
    }
}

/// Sets all of a problem's options but its mask.
pub(super) fn with_options<'a>(attention: Attention<'a>, problem: &'a Problem) -> Attention<'a> {
    let attention = if problem.causal { attention.causal() } else { attention };
    let attention = problem.window.into_iter().fold(attention, Attention::window);
    let attention = problem.scale.into_iter().fold(attention, Attention::scale);
    let attention = problem.soft_cap.into_iter().fold(attention, Attention::soft_cap);
    let attention = problem.mask_factors.as_deref().into_iter().fold(attention, Attention::mask_factors);
    let attention = problem.slopes.as_deref().into_iter().fold(attention, Attention::alibi);
    problem.sinks.as_deref().into_iter().fold(attention, Attention::sinks)
}

/// A problem with no arrays yet but those of the heads.
fn options(case: &Case, rng: &mut Rng) -> Problem {
    let Case { sizes, causal, window, scale, soft_cap, .. } = *case;
    let mut for_heads = |wanted: bool, odd: [f32; 2], size: f32| {
        // The last heads but one get the values at the edge of the range.
        let value = |head: usize| odd.get(head.wrapping_sub(1)).copied().unwrap_or_else(|| size * rng.uniform());
        wanted.then(|| (0..sizes.heads()).rev().map(value).collect())
    };
    let mask_factors = for_heads(case.mask_factors, [0.0, -0.5], 1.0);
    let slopes = for_heads(case.alibi, [0.0, 0.5], 0.1);
    let sinks = for_heads(case.sinks, [HIDDEN, 200.0], 8.0);
    Problem { sizes, causal, window, scale, soft_cap, mask_factors, slopes, sinks, ..Problem::default() }
}

fn mask_row(kind: Mask, format: Format, token: usize, positions: usize, rng: &mut Rng) -> Vec<f32> {
    let huge = if format == Format::F16 { [-65_504.0, -1e4] } else { [f32::MIN, -1e9] };
    let entry = |position: usize| match kind {
        Mask::Bias if rng.below(4) == 0 => HIDDEN,
        Mask::Holes if token == 1 || position / 128 % 4 == 1 || position / 128 % 3 == token % 3 => HIDDEN,
        Mask::Bias | Mask::Holes => rng.normal(),
        Mask::Padding if position >= positions - positions / 3 => HIDDEN,
        Mask::Padding => 0.0,
        Mask::Huge if token < 2 => huge[token],
        Mask::Huge if position < 128 && token.is_multiple_of(2) => huge[0],
        Mask::Huge => rng.pick(&[huge[0], huge[1], HIDDEN, 0.0]),
    };
    (0..positions).map(entry).collect()
}

/// Queries whose scores have a spread of about 2 under the default scale.
fn queries(case: &Case, key: OperandKey, keys_spread: f32, rng: &mut Rng) -> Result<Operand, Stop> {
    let (sizes, format) = (case.sizes, key.format());
    let mut row = || encode(format, &(0..sizes.length).map(|_| 2.0 * rng.normal() / keys_spread).collect::<Vec<_>>());
    let rows =
        (0..sizes.tokens * sizes.heads()).map(|_| row()).collect::<Result<_, _>>().map_err(|_| Stop::DoesNotApply)?;
    // Queries are slices of their own type, so they are aligned to it.
    let offset = case.offset.map(|offset| offset * format.block_bytes() % 64);
    Ok(Operand::new(key, vec![sizes.tokens, sizes.heads(), sizes.length], (aligned(case.order), offset), rows, rng))
}

/// The nearest order whose rows are aligned and apart.
fn aligned(order: Order) -> Order {
    if matches!(order, Order::Packed | Order::Interleaved) { order } else { Order::Gaps }
}

fn encode(format: Format, values: &[f32]) -> Result<Vec<u8>, Error> {
    let mut bytes = vec![0; values.len() / format.block_len() * format.block_bytes()];
    format.encode(values, &mut bytes)?;
    Ok(bytes)
}

fn decode(operand: &Operand) -> Result<Vec<f32>, Error> {
    decode_view(&operand.view()?)
}

fn decode_view(view: &TensorView<'_>) -> Result<Vec<f32>, Error> {
    let mut values = vec![0.0; view.shape().iter().product()];
    view.decode(&mut values)?;
    Ok(values)
}

/// Keys or values, with no gaps.
struct Rows {
    format: Format,
    shape: [usize; 3],
    row_bytes: usize,
    bytes: Vec<u8>,
}

impl Rows {
    fn new(format: Format, shape: [usize; 3], rng: &mut Rng) -> Self {
        let bytes = weights(format, shape[0] * shape[1], shape[2], rng.next_u64());
        Self { format, shape, row_bytes: shape[2] / format.block_len() * format.block_bytes(), bytes }
    }

    fn decode(&self) -> Result<Vec<f32>, Error> {
        decode_view(&TensorView::new(self.format, &self.bytes, &self.shape)?)
    }

    /// The root of the mean square, or 1 for no values.
    fn spread(&self) -> Result<f32, Error> {
        let values = self.decode()?;
        let squares: f64 = values.iter().map(|&value| f64::from(value) * f64::from(value)).sum();
        Ok(if squares > 0.0 { (squares / values.len() as f64).sqrt() as f32 } else { 1.0 })
    }

    /// Puts `value` in one element of each head at a position, or in the step of one block.
    fn spoil(&mut self, position: usize, value: f32, rng: &mut Rng) -> Result<(), Error> {
        let (format, size) = (self.format, self.format.block_bytes());
        let bytes = match format {
            _ if format.is_dense() => encode(format, &[value])?,
            _ if KvCache::FORMATS.contains(&format) => encode(Format::F16, &[value])?,
            _ => vec![0xff; size],
        };
        for row in position * self.shape[1]..(position + 1) * self.shape[1] {
            let start = row * self.row_bytes + rng.below(self.row_bytes / size) * size;
            self.bytes[start..][..bytes.len()].copy_from_slice(&bytes);
        }
        Ok(())
    }

    fn place(self, key: OperandKey, placing: (Order, Option<usize>), rng: &mut Rng) -> Operand {
        let rows =
            (0..self.shape[0] * self.shape[1]).map(|row| self.bytes[row * self.row_bytes..][..self.row_bytes].to_vec());
        Operand::new(key, self.shape.to_vec(), placing, rows.collect(), rng)
    }
}

fn spoil(poison: Poison, problem: &Problem, keys: &mut Rows, values: &mut Rows, rng: &mut Rng) -> Result<(), Error> {
    let Sizes { tokens, positions, .. } = problem.sizes;
    let watchers = |position| (0..tokens).filter(|&token| problem.sees(token, position)).count();
    let (rows, value) = match poison {
        Poison::Keys(value) => (keys, value),
        Poison::Values(value) => (values, value),
        Poison::Unseen => {
            return (0..positions).filter(|&position| watchers(position) == 0).try_for_each(|position| {
                let value = rng.pick(&[f32::NAN, f32::INFINITY]);
                keys.spoil(position, value, rng).and_then(|()| values.spoil(position, value, rng))
            });
        }
    };
    // The least watched leave the most tokens with numbers to compare.
    let mut contested: Vec<_> = (0..positions).filter(|&position| (1..tokens).contains(&watchers(position))).collect();
    contested.sort_by_key(|&position| watchers(position));
    contested.into_iter().take(2).try_for_each(|position| rows.spoil(position, value, rng))
}

/// Appends the rows in two parts, over NaNs that are truncated away, and leaves in them the bytes that a cache holds.
fn fill_cache(keys: &mut Rows, values: &mut Rows) -> Result<KvCache, Stop> {
    let [positions, key_heads, length] = keys.shape;
    let mut cache =
        KvCache::new(keys.format, values.format, key_heads, length, values.shape[2]).map_err(|_| Stop::DoesNotApply)?;
    let nans =
        |rows: &Rows| TensorView::from_slice_strided(&[f32::NAN], &[positions + 40, key_heads, rows.shape[2]], &[0; 3]);
    cache.append(nans(keys)?, nans(values)?)?;
    cache.truncate(0);
    let (plain_keys, plain_values) = (keys.decode()?, values.decode()?);
    let views =
        [TensorView::from_slice(&plain_keys, &keys.shape)?, TensorView::from_slice(&plain_values, &values.shape)?];
    for part in [0..positions / 3, positions / 3..positions] {
        cache.append(views[0].slice(0, part.clone())?, views[1].slice(0, part)?)?;
    }
    (keys.bytes, values.bytes) = (encode(keys.format, &plain_keys)?, encode(values.format, &plain_values)?);
    Ok(cache)
}

/// An output beside a guard page, which remembers what it held.
pub(super) struct Output {
    shape: [usize; 3],
    /// In values.
    strides: Vec<usize>,
    accumulate: bool,
    before: Vec<f32>,
    values: Guarded<f32>,
}

impl Output {
    /// It holds NaN unless it accumulates.
    pub(super) fn new(shape: [usize; 3], order: Order, accumulate: bool, rng: &mut Rng) -> Self {
        let (strides, extent) = aligned(order).strides(OperandKey::F32, &shape);
        let before: Vec<f32> =
            (0..extent / 4).map(|_| if accumulate { 0.01 * rng.normal() } else { f32::NAN }).collect();
        let strides = strides.iter().map(|stride| stride / 4).collect();
        Self { shape, strides, accumulate, values: guard(&before, None), before }
    }

    pub(super) fn view(&mut self) -> Result<TensorViewMut<'_>, Error> {
        let view = TensorViewMut::from_slice_strided(&mut self.values, &self.shape, &self.strides)?;
        Ok(if self.accumulate { view.accumulating() } else { view })
    }

    fn places(&self) -> impl Iterator<Item = usize> {
        row_offsets(&self.shape, &self.strides).into_iter().flat_map(|start| start..start + self.shape[2])
    }

    /// The entries, with no gaps.
    pub(super) fn entries(&self) -> Vec<f32> {
        self.places().map(|place| self.values[place]).collect()
    }

    /// What each result is added to.
    pub(super) fn bases(&self) -> Vec<f32> {
        self.places().map(|place| if self.accumulate { self.before[place] } else { 0.0 }).collect()
    }

    pub(super) fn is_untouched(&self) -> bool {
        bytemuck::cast_slice::<f32, u32>(&self.values) == bytemuck::cast_slice::<f32, u32>(&self.before)
    }
}
