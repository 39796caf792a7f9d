//! Running one case on one kernel of attention.

use kernel_api::{
    Attention, AttentionCall, AttentionFamily, AttentionInputs, Error, Family, Format, Promise, Scope, TensorView,
};
use kernel_measure::Rng;

use super::cases::{Case, Extra};
use super::operands::{Operands, Output, with_options};
use super::pool::Pool;
use super::problem::{Problem, Sizes};
use crate::harness::exam::Subject;
use crate::harness::executors::Threads;
use crate::harness::operand::Order;
use crate::harness::verdict::{Stop, check_warm_call, require};

/// The error that a row may have, relative to its magnitude: in the contract, and in a provider's own precision.
const TOLERANCE: f64 = 1e-5;
const CUSTOM_TOLERANCE: f64 = 5e-2;

pub(super) struct Trial<'a> {
    pub(super) subject: &'a Subject,
    pub(super) case: &'a Case,
}

impl Trial<'_> {
    pub(super) fn run(&self, scope: &mut Scope, rng: &mut Rng) -> Result<(), Stop> {
        let (Subject { key, kernel, promises }, case) = (self.subject, self.case);
        let same_bits = promises.contains(&Promise::SameBits);
        if !same_bits
            && (case.is_extreme() || matches!(case.extra, Some(Extra::TokensAlone | Extra::AsMask | Extra::Listed)))
        {
            return Err(Stop::DoesNotApply);
        }
        let (operands, mut output) = self.operands(rng)?;
        let (queries, attention, problem) = (operands.queries.view()?, operands.attention()?, &operands.problem);
        let mut refusing = Scope::with_limit(0);
        let scope = if case.extra == Some(Extra::NoScratch) { &mut refusing } else { scope };
        if !self.call(queries, &attention, &mut output, scope)? {
            return Ok(());
        }
        let entries = output.entries();
        if same_bits {
            let promised = promised(problem, key.capabilities().contains("fma"), &output);
            compare(&entries, &promised, problem.sizes, "the formula")?;
        } else {
            let tolerance = if self.subject.is_custom() { CUSTOM_TOLERANCE } else { TOLERANCE };
            check_accuracy(problem, &entries, &output.bases(), tolerance)?;
        }
        match case.extra {
            Some(Extra::TokensAlone) => {
                compare(&self.tokens_alone(&operands, scope, rng)?, &entries, case.sizes, "the prompt")
            }
            Some(Extra::AsMask) => {
                compare(&self.as_mask(&operands, scope, rng)?, &entries, case.sizes, "the call with no mask")
            }
            Some(Extra::Listed) => {
                compare(&self.listed(&operands, scope, rng)?, &entries, case.sizes, "the rows in order")
            }
            Some(Extra::Growth) => self.check_growth(&operands, rng),
            Some(Extra::Resources) => {
                let mut call = AttentionCall::new(AttentionInputs::new(queries, &attention)?, output.view()?)?;
                check_warm_call(promises, || AttentionFamily::run(&**kernel, &mut call, scope, &case.threads))
            }
            Some(Extra::NoScratch) | None => Ok(()),
        }
    }

    /// The kernel's output, unjudged.
    pub(super) fn output(&self, scope: &mut Scope, rng: &mut Rng) -> Result<Vec<f32>, Stop> {
        let (operands, mut output) = self.operands(rng)?;
        self.call(operands.queries.view()?, &operands.attention()?, &mut output, scope)?;
        Ok(output.entries())
    }

    pub(super) fn operands(&self, rng: &mut Rng) -> Result<(Operands, Output), Stop> {
        let Case { sizes, order, accumulate, .. } = *self.case;
        Ok((Operands::new(self.case, &self.subject.key, rng)?, Output::new(sizes.output(), order, accumulate, rng)))
    }

    /// Says whether the kernel stored a result, which it need not if the case denies it scratch.
    fn call(
        &self,
        queries: TensorView<'_>,
        attention: &Attention<'_>,
        output: &mut Output,
        scope: &mut Scope,
    ) -> Result<bool, Stop> {
        let (kernel, inputs) = (&*self.subject.kernel, AttentionInputs::new(queries, attention)?);
        let accepted = AttentionFamily::accepts(kernel, &inputs).is_ok();
        let result =
            AttentionFamily::run(kernel, &mut AttentionCall::new(inputs, output.view()?)?, scope, &self.case.threads);
        let Err(error) = result else {
            return require(accepted, "`accepts` refused inputs that `run` served").map(|()| true);
        };
        require(output.is_untouched(), &format!("wrote to the output, then failed with: {error}"))?;
        match error {
            Error::ScratchLimit { .. } if self.case.extra == Some(Extra::NoScratch) => Ok(false),
            Error::Declined { .. } if accepted => Err(Stop::Failed(format!("`accepts` agreed, but {error}"))),
            Error::Declined { .. } => Err(Stop::Declined),
            error => Err(error.into()),
        }
    }

    /// The result of a call that is derived from the case's.
    fn result(
        &self,
        queries: TensorView<'_>,
        attention: &Attention<'_>,
        scope: &mut Scope,
        rng: &mut Rng,
    ) -> Result<Vec<f32>, Stop> {
        let shape = [queries.shape()[0], queries.shape()[1], self.case.sizes.value_length];
        let mut output = Output::new(shape, Order::Packed, false, rng);
        self.call(queries, attention, &mut output, scope)?;
        Ok(output.entries())
    }

    /// Each token over the positions up to its own.
    fn tokens_alone(&self, operands: &Operands, scope: &mut Scope, rng: &mut Rng) -> Result<Vec<f32>, Stop> {
        let (Sizes { tokens, positions, .. }, mut all) = (self.case.sizes, Vec::new());
        for token in 0..tokens {
            let past = 0..positions - tokens + token + 1;
            let attention =
                Attention::new(operands.keys.view()?.slice(0, past.clone())?, operands.values.view()?.slice(0, past)?);
            let query = operands.queries.view()?.slice(0, token..token + 1)?;
            all.extend(self.result(query, &with_options(attention, &operands.problem), scope, rng)?);
        }
        Ok(all)
    }

    fn as_mask(&self, operands: &Operands, scope: &mut Scope, rng: &mut Rng) -> Result<Vec<f32>, Stop> {
        let Sizes { tokens, positions, .. } = self.case.sizes;
        let entry =
            |index| if operands.problem.sees(index / positions, index % positions) { 0.0 } else { f32::NEG_INFINITY };
        let mask: Vec<f32> = (0..tokens * positions).map(entry).collect();
        let attention = Attention::new(operands.keys.view()?, operands.values.view()?);
        self.result(
            operands.queries.view()?,
            &attention.mask(TensorView::from_slice(&mask, &[tokens, positions])?),
            scope,
            rng,
        )
    }

    /// A kernel need not take lists.
    fn listed(&self, operands: &Operands, scope: &mut Scope, rng: &mut Rng) -> Result<Vec<f32>, Stop> {
        let (problem, positions) = (&operands.problem, self.case.sizes.positions);
        let is_seen = |position| (0..problem.sizes.tokens).any(|token| problem.sees(token, position));
        let first = (0..positions).position(is_seen).unwrap_or(0);
        let pool = Pool::new([operands.keys.view()?, operands.values.view()?], first, rng)?;
        let mask = operands.mask.as_ref().map(|mask| mask.view()?.slice(1, first..positions)).transpose()?;
        let attention = with_options(mask.into_iter().fold(pool.attention()?, Attention::mask), problem);
        match self.result(operands.queries.view()?, &attention, scope, rng) {
            Err(Stop::Declined) => Err(Stop::DoesNotApply),
            result => result,
        }
    }

    /// Doubling both the tokens and the positions must cost no more scratch than doubling each does, in sum. The case's
    /// one position is repeated and hidden, so a kernel that skips what is hidden has little to do.
    fn check_growth(&self, operands: &Operands, rng: &mut Rng) -> Result<(), Stop> {
        const TOKENS: usize = 256;
        const POSITIONS: usize = 512;
        fn repeated(view: TensorView<'_>, times: usize) -> Result<TensorView<'_>, Error> {
            TensorView::strided(view.format(), view.bytes(), &[times, 1, view.shape()[2]], &[0, 0, view.strides()[2]])
        }
        let trial = Trial { case: &Case { threads: Threads::ReversesTasks, ..*self.case }, ..*self };
        let hidden = [f32::NEG_INFINITY; 2 * POSITIONS];
        let mut scratch = |tokens, positions| {
            let mask = TensorView::strided(Format::F32, bytemuck::cast_slice(&hidden), &[tokens, positions], &[0, 4])?;
            let attention = Attention::new(
                repeated(operands.keys.view()?, positions)?,
                repeated(operands.values.view()?, positions)?,
            );
            // A scope with a limit keeps exactly what was asked for.
            let mut scope = Scope::with_limit(usize::MAX - 1);
            trial.result(repeated(operands.queries.view()?, tokens)?, &attention.mask(mask), &mut scope, rng)?;
            Ok::<_, Stop>(scope.capacity())
        };
        let apart = scratch(2 * TOKENS, POSITIONS)? + scratch(TOKENS, 2 * POSITIONS)?;
        let excess = (scratch(2 * TOKENS, 2 * POSITIONS)? + scratch(TOKENS, POSITIONS)?).saturating_sub(apart);
        let fault = format!("scratch grows as tokens × positions, by {excess} bytes for {TOKENS} × {POSITIONS}");
        // This leaves room for the rounding of sizes.
        require(excess <= 1024, &fault)
    }
}

/// What the formula leaves in the output.
pub(super) fn promised(problem: &Problem, fused: bool, output: &Output) -> Vec<f32> {
    problem.formula(fused).into_iter().zip(output.bases()).map(|(result, base)| base + result).collect()
}

fn place(row: usize, sizes: Sizes) -> String {
    format!("token {}, head {}", row / sizes.heads(), row % sizes.heads())
}

fn compare(actual: &[f32], expected: &[f32], sizes: Sizes, source: &str) -> Result<(), Stop> {
    let differ = |(a, b): (&f32, &f32)| a.to_bits() != b.to_bits() && !(a.is_nan() && b.is_nan());
    let Some(index) = actual.iter().zip(expected).position(differ) else { return Ok(()) };
    let (place, element) = (place(index / sizes.value_length, sizes), index % sizes.value_length);
    let (actual, expected) = (actual[index], expected[index]);
    Err(Stop::Failed(format!(
        "promises SameBits, but {place}, element {element} is {actual:e} where {source} gives {expected:e}"
    )))
}

/// A row must be finite exactly if the truth is, and then near it.
pub(super) fn check_accuracy(problem: &Problem, actual: &[f32], bases: &[f32], tolerance: f64) -> Result<(), Stop> {
    let len = problem.sizes.value_length;
    for (row, truth) in problem.truth().enumerate() {
        let (mut error, mut magnitude) = (0.0, 0.0);
        for ((truth, &actual), &base) in truth.iter().zip(&actual[row * len..]).zip(&bases[row * len..]) {
            error += (f64::from(actual) - f64::from(base) - truth.value).powi(2);
            magnitude += (truth.magnitude + f64::from(base.abs())).powi(2);
        }
        // A weight under e⁻⁶⁴ may count as 0.
        let near = error.sqrt() <= tolerance * magnitude.sqrt() + 1e-24;
        let finite = actual[row * len..][..len].iter().all(|value| value.is_finite());
        if !(if magnitude.is_finite() { near } else { !finite }) {
            let (place, error) = (place(row, problem.sizes), (error / magnitude).sqrt());
            return Err(Stop::Failed(format!("{place} has an error of {error:.1e} against f64, over {tolerance:e}")));
        }
    }
    Ok(())
}
