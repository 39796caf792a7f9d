//! What happens to a finished sum, whatever its operation and its kernel:
//!
//! ```text
//! scale       sum · factor    if the weights have a scale
//! bias        sum + bias      if the output has one
//! accumulate  sum + old       if the output accumulates
//! narrow      to the output's type, with ties to even
//! ```
//!
//! Each step is in f32, and none is fused with another. A new one, such as an activation, takes a variant of [`Step`]
//! and a place in the list.

use kernel_formats::Format;

/// The most sums that go through the steps at a time, on the stack.
pub(crate) const STAGE: usize = 256;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Step<'a> {
    Scale(f32),
    /// A value for each of the output's columns.
    Bias(&'a [f32]),
    Accumulate,
}

impl Step<'_> {
    const COUNT: usize = 3;

    /// Where it comes in the list.
    const fn place(&self) -> usize {
        match self {
            Self::Scale(_) => 0,
            Self::Bias(_) => 1,
            Self::Accumulate => 2,
        }
    }

    /// `values` are those from `column` on in one row, and `old` is what the output holds there.
    #[inline]
    fn apply(&self, values: &mut [f32], column: usize, old: &[f32]) {
        let mut add = |terms: &[f32]| values.iter_mut().zip(terms).for_each(|(value, term)| *value += term);
        match *self {
            Self::Scale(factor) => values.iter_mut().for_each(|value| *value *= factor),
            Self::Bias(bias) => add(&bias[column..]),
            Self::Accumulate => add(old),
        }
    }
}

/// The steps from a sum to an entry of one output.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Finish<'a> {
    steps: [Option<Step<'a>>; Step::COUNT],
    format: Format,
}

impl<'a> Finish<'a> {
    /// Only narrowing.
    pub(crate) const fn to(format: Format) -> Self {
        Self { steps: [None; _], format }
    }

    /// With one more step, in place of any of its kind.
    #[inline]
    pub(crate) fn with(mut self, step: Step<'a>) -> Self {
        self.steps[step.place()] = Some(step);
        self
    }

    /// With the factor of a matrix of weights, if it has one.
    #[inline]
    pub(crate) fn scaled(self, factor: Option<f32>) -> Self {
        factor.map_or(self, |factor| self.with(Step::Scale(factor)))
    }

    /// The bytes of one entry.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.format.block_bytes()
    }

    #[inline]
    pub(crate) fn accumulates(&self) -> bool {
        self.steps[Step::Accumulate.place()].is_some()
    }

    /// Whether the output is f32, and takes exactly what is stored.
    pub(crate) fn is_plain(&self) -> bool {
        self.is_direct() && !self.accumulates()
    }

    /// Whether the sums go to the output as they are, whether they replace its entries or are added to them.
    #[inline]
    pub(crate) fn is_direct(&self) -> bool {
        self.size() == size_of::<f32>() && self.steps.iter().flatten().all(|step| matches!(step, Step::Accumulate))
    }

    /// The entries for at most a [`STAGE`] of sums, from `column` on in one row. `old` has the output's present
    /// entries there if it accumulates.
    pub(crate) fn entries<'s>(&self, column: usize, sums: &[f32], old: &[u8], stage: &'s mut Stage) -> &'s [u8] {
        let (values, spare) = (&mut stage.values[..sums.len()], &mut stage.spare[..sums.len()]);
        values.copy_from_slice(sums);
        if self.accumulates() {
            self.format.decode(old, spare).expect("the lengths agree");
        }
        self.steps.iter().flatten().for_each(|step| step.apply(values, column, spare));
        if self.size() == size_of::<f32>() {
            return bytemuck::cast_slice(values);
        }
        let narrowed = &mut bytemuck::cast_slice_mut(spare)[..sums.len() * self.size()];
        self.format.encode(values, narrowed).expect("an output's format has an encoder");
        narrowed
    }
}

/// The memory that sums go through the steps in.
pub(crate) struct Stage {
    values: [f32; STAGE],
    /// The old entries as f32, and then the narrowed ones.
    spare: [f32; STAGE],
}

impl Stage {
    pub(crate) const EMPTY: Self = Self { values: [0.0; _], spare: [0.0; _] };
}
