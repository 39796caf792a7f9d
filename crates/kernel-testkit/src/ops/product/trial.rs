//! Running one case on one kernel.

use kernel_api::{
    Call, Error, KernelKey, Layout, OperandKey, Operation, Precision, Prepared, Projection, Scope, WeightsRef,
};
use kernel_measure::Rng;

use super::cases::{Case, Extra};
use super::pairing::{Output, Pairing};
use super::values::Values;
use crate::harness::exam::Subject;
use crate::harness::operand::Operand;
use crate::harness::verdict::{Stop, check_warm_call, require};

/// One projection.
struct Part<'a> {
    subject: &'a Subject,
    weights: Operand,
    prepared: Option<Prepared>,
    output: Output,
}

impl Part<'_> {
    fn projection(&mut self) -> Result<Projection<'_>, Error> {
        let weights = self.prepared.as_ref().map_or(self.weights.view()?.into(), WeightsRef::from);
        Ok(Projection::new(weights, self.output.view()?))
    }
}

/// The operands of one call.
struct Operands<'a> {
    pairing: Pairing,
    x: Operand,
    parts: Vec<Part<'a>>,
}

impl Operands<'_> {
    fn with_call<R>(&mut self, work: impl FnOnce(&mut Call<'_, '_>) -> R) -> Result<R, Error> {
        let (x, operation) = (self.x.view()?, self.parts[0].subject.key.operation());
        let mut projections = self.parts.iter_mut().map(Part::projection).collect::<Result<Vec<_>, _>>()?;
        Ok(work(&mut match operation {
            Operation::BatchedMatmul => Call::batched(x, &mut projections[0])?,
            Operation::IndexedMatmul => Call::indexed(x, &self.pairing.ids, &mut projections[0])?,
            _ => Call::matmul(x, &mut projections)?,
        }))
    }
}

pub(super) struct Trial<'a> {
    pub(super) subject: &'a Subject,
    /// Every key of the family on the same target.
    pub(super) peers: &'a [Subject],
    pub(super) case: &'a Case,
}

impl<'a> Trial<'a> {
    pub(super) fn run(&self, scope: &mut Scope, rng: &mut Rng) -> Result<(), Stop> {
        let (Subject { kernel, .. }, case) = (self.subject, self.case);
        let is_custom = self.subject.is_custom();
        if is_custom && case.values != Values::Typical || case.partners > 0 && !kernel.shares_activations() {
            return Err(Stop::DoesNotApply);
        }
        let mut operands = self.operands(rng)?;
        let mut refusing = Scope::with_limit(0);
        let scope = if case.extra == Extra::NoScratch { &mut refusing } else { scope };
        let (accepted, result) = operands.with_call(|call| {
            let accepted = call.all_weights().all(|weights| kernel.accepts(call.activations(), weights).is_ok());
            (accepted, kernel.run(call, scope, &case.threads))
        })?;
        if let Err(error) = result {
            let untouched = operands.parts.iter().all(|part| part.output.is_untouched());
            require(untouched, &format!("wrote to the output, then failed with: {error}"))?;
            return match error {
                Error::ScratchLimit { .. } if case.extra == Extra::NoScratch => Ok(()),
                Error::Declined { .. } if is_custom || !accepted && !case.is_ordinary() => Err(Stop::Declined),
                Error::Declined { .. } if accepted => Err(Stop::Failed(format!("`accepts` agreed, but {error}"))),
                error => Err(error.into()),
            };
        }
        require(accepted, "`accepts` refused operands that `run` served")?;
        for (index, Part { subject, weights, output, .. }) in operands.parts.iter().enumerate() {
            output.judge(subject, &operands.pairing, &operands.x, weights).map_err(|reason| match index {
                0 => Stop::Failed(reason),
                _ => Stop::Failed(format!("in projection {index}, of {}, {reason}", subject.key.weights())),
            })?;
        }
        if case.extra != Extra::Resources {
            return Ok(());
        }
        operands.with_call(|call| check_warm_call(self.subject.promises, || kernel.run(call, scope, &case.threads)))?
    }

    /// The kernel's output, unjudged.
    pub(super) fn output(&self, scope: &mut Scope, rng: &mut Rng) -> Result<Vec<f32>, Stop> {
        let mut operands = self.operands(rng)?;
        operands.with_call(|call| self.subject.kernel.run(call, scope, &self.case.threads))??;
        Ok(operands.parts[0].output.values.to_vec())
    }

    /// What [`output`](Self::output) must give, by the formula.
    #[cfg(test)]
    pub(super) fn promised(&self, rng: &mut Rng) -> Result<Vec<f32>, Stop> {
        let Operands { pairing, x, parts } = self.operands(rng)?;
        Ok(pairing.promised(self.subject, &x, &parts[0].weights, self.case.n)?)
    }

    fn operands(&self, rng: &mut Rng) -> Result<Operands<'a>, Stop> {
        let (case, key) = (self.case, self.subject.key);
        let (pairing, format) = (Pairing::new(case.form, rng), key.activations().format());
        let rows = case.values.activations(format, pairing.x.iter().product(), case.k, rng);
        // Activations are slices of their own type, so they are aligned to it.
        let offset = case.offset.map(|offset| offset * format.block_bytes() % 64);
        let x = Operand::new(key.activations(), [&pairing.x[..], &[case.k]].concat(), (case.x, offset), rows, rng);
        if x.view()?.key() != key.activations() {
            return Err(Stop::DoesNotApply);
        }
        let mut parts = vec![self.part(self.subject, &pairing, case.n, rng)?];
        let partners: Vec<_> = self.peers.iter().filter(|peer| self.can_join(peer)).collect();
        for _ in 0..case.partners {
            let (partner, n) = (rng.pick(&partners), rng.below(2 * case.n));
            match self.part(partner, &pairing, n, rng) {
                Ok(part) => parts.push(part),
                Err(Stop::DoesNotApply | Stop::Declined) => {}
                Err(failure) => return Err(failure),
            }
        }
        Ok(Operands { pairing, x, parts })
    }

    fn can_join(&self, peer: &Subject) -> bool {
        let call = |key: KernelKey| (key.operation(), key.activations(), key.precision());
        call(peer.key) == call(self.subject.key)
            && peer.kernel.shares_activations()
            && self.case.k.is_multiple_of(peer.key.format().block_len())
    }

    fn part(&self, subject: &'a Subject, pairing: &Pairing, n: usize, rng: &mut Rng) -> Result<Part<'a>, Stop> {
        let (case, key) = (self.case, subject.key.weights());
        let rows = case.values.weights(key.format(), n * pairing.w.iter().product::<usize>(), case.k, rng);
        let weights = Operand::new(key, [&pairing.w[..], &[n, case.k]].concat(), (case.w, case.offset), rows, rng);
        let prepared = match weights.view()? {
            view if key.layout() == Layout::Prepared => Some(self.preparer(subject, view.key())?.kernel.prepare(&view)),
            view if view.key() == key => None,
            // With one value in a row, a transposed view is contiguous too.
            _ => return Err(Stop::DoesNotApply),
        };
        let prepared = match prepared {
            None => None,
            Some(Ok(Some(prepared))) if WeightsRef::from(&prepared).key() == key => Some(prepared),
            Some(Ok(_)) => return Err(Stop::DoesNotApply),
            Some(Err(Error::Declined { .. })) => return Err(Stop::Declined),
            Some(Err(error)) => return Err(error.into()),
        };
        Ok(Part { subject, weights, prepared, output: Output::new(case, pairing, n, rng) })
    }

    /// The kernel that is asked to prepare weights for `subject`: the one that would otherwise read them.
    fn preparer(&self, subject: &Subject, stored: OperandKey) -> Result<&'a Subject, Stop> {
        let distance = |key: KernelKey| {
            let differs = |precision: Precision| precision != subject.key.precision();
            (differs(key.precision()), key.operation() != subject.key.operation())
        };
        let readers = self.peers.iter().filter(|peer| peer.key.weights() == stored);
        readers.min_by_key(|peer| distance(peer.key)).ok_or(Stop::DoesNotApply)
    }
}
