//! The formula against f64, the digests against the formula, and the cases against what they must cover.

use std::collections::HashSet;

use kernel_api::{Capabilities, Format, KernelKey, KvCache, OperandKey, Operation, Promise, Signature};
use kernel_measure::Rng;

use super::cases::{self, Case, Poison};
use super::problem::Problem;
use super::suite::{COMMITTED, DIGESTS, digest};
use super::trial::{self, Trial};
use crate::harness::digest::{assert_committed, label};
use crate::harness::exam::Subject;
use crate::harness::verdict::Stop;

/// The kernel is never run.
fn subject(keys: Format, values: Option<Format>) -> Subject {
    let signature = Signature::new(Operation::Attention, OperandKey::F32, OperandKey::stored(keys));
    let key = KernelKey::of(signature.with_operand(2, OperandKey::stored(values.unwrap_or(keys))));
    Subject { key, kernel: kernel_scalar::reference(Operation::Attention).unwrap(), promises: &[Promise::SameBits] }
}

/// The cases of the digests or of the quick suite, each with its format of keys.
fn problems(digests: bool) -> impl Iterator<Item = (Format, Case, Problem)> {
    KvCache::FORMATS.iter().flat_map(move |&keys| {
        let mut rng = Rng::new(1);
        let quick =
            |&values| cases::for_key(&subject(keys, Some(values)).key, |each| each == values, false, &mut Rng::new(1));
        let cases = match digests {
            true => cases::for_digest(&subject(keys, None).key),
            false => KvCache::FORMATS.iter().flat_map(quick).collect(),
        };
        cases.into_iter().map(move |case| {
            let trial = Trial { subject: &subject(keys, case.value_format), case: &case };
            let Ok((operands, _)) = trial.operands(&mut rng) else { panic!("{case:?}") };
            (keys, case, operands.problem)
        })
    })
}

#[test]
fn the_committed_digests_are_those_of_the_formula() {
    let mut text = String::new();
    for (capabilities, fused) in [(Capabilities::NONE, false), (Capabilities::new(&["fma"]), true)] {
        for (&keys, (name, mixed)) in KvCache::FORMATS.iter().flat_map(|keys| DIGESTS.map(|each| (keys, each))) {
            let key = subject(keys, None).key.with_capabilities(capabilities);
            let digest = digest(&key, mixed, |case, rng| {
                let (operands, output) = Trial { subject: &subject(keys, case.value_format), case }.operands(rng)?;
                Ok(trial::promised(&operands.problem, fused, &output))
            });
            let Ok((digest, 1..)) = digest else { panic!("{key} has no {name} digest") };
            text += &format!("{}{name} {digest}\n", label(&key));
        }
    }
    assert_committed(&text, COMMITTED, "attention");
}

#[test]
fn the_formula_is_within_1e_5_of_f64() {
    for (format, case, problem) in problems(false).filter(|(_, case, _)| !case.is_extreme()) {
        let truth: Vec<f64> = problem.truth().flatten().map(|truth| truth.value).collect();
        for fused in [false, true] {
            let result = problem.formula(fused);
            if let Err(Stop::Failed(reason)) = trial::check_accuracy(&problem, &result, &vec![0.0; result.len()], 1e-5)
            {
                panic!("{format}: {reason}, in {case:?}");
            }
            // Over the whole call, the error is relative to the result itself.
            let finite = result.iter().zip(&truth).filter(|(_, truth)| truth.is_finite());
            let (error, norm) = finite.fold((0.0, 0.0), |(error, norm), (&result, truth)| {
                (error + (f64::from(result) - truth).powi(2), norm + truth * truth)
            });
            assert!(error.sqrt() <= 1e-5 * norm.sqrt(), "{format}: {:e} in {case:?}", (error / norm).sqrt());
        }
    }
}

#[test]
fn poison_reaches_the_tokens_that_see_it_and_no_others() {
    let mut spoiled = 0;
    for (format, case, problem) in problems(false).filter(|(_, case, _)| case.poison.is_some()) {
        let finite = |values: &[f32]| values.iter().all(|value| value.is_finite());
        let result = problem.formula(false);
        let clean = result.chunks(result.len() / case.sizes.tokens).filter(|token| finite(token)).count();
        if case.poison == Some(Poison::Unseen) {
            assert_eq!(clean, case.sizes.tokens, "{format} {case:?}");
            spoiled += usize::from(!finite(&problem.keys) && !finite(&problem.values));
        } else {
            assert!((1..case.sizes.tokens).contains(&clean), "{format}: {clean} clean tokens in {case:?}");
        }
    }
    assert!(spoiled >= 12, "only {spoiled} cases hide poison from every token");
}

#[test]
fn the_digests_and_the_quick_suite_suit_slow_emulators() {
    let multiply_adds = |(_, Case { sizes, .. }, problem): (Format, Case, Problem)| {
        let seen = (0..sizes.tokens).map(|token| (0..sizes.positions).filter(|&at| problem.sees(token, at)).count());
        seen.sum::<usize>() * sizes.heads() * (sizes.length + sizes.value_length)
    };
    let [digests, quick] = [true, false].map(|digests| problems(digests).map(multiply_adds).sum::<usize>());
    println!("{digests} and {quick} multiply-adds");
    assert!(digests < 21_000_000 && quick < 105_000_000);
}

#[test]
fn the_digests_mix_every_format_of_values_and_the_quick_suite_every_pair() {
    let mixed = |digests| problems(digests).filter_map(|(keys, case, _)| Some((keys, case.value_format?)));
    assert_eq!(mixed(true).map(|(_, values)| values).collect::<HashSet<_>>().len(), 9);
    assert_eq!(mixed(false).collect::<HashSet<_>>().len(), 9 * 8);
}
