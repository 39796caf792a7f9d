//! Sums, products, scaling, norms and softmax.

use kernel_dispatch::RowStep;

use super::kind::{learned, on_first, term};
use crate::ggml::{Handle, Sketch};
use crate::operations::link::Term;
use crate::operations::part::Part;
use crate::operations::step::{Learned, require};

type Outcome<'s> = Result<Learned<'s>, String>;

/// Large enough to show in the trial of a norm.
const EPSILON: f32 = 8.0;

pub(super) fn trial_rows<'s>(sketch: &'s Sketch<'_>) -> Result<Handle<'s>, String> {
    sketch.floats("F32", &[20, 3, 2])
}

pub(crate) fn learn_add<'s>(sketch: &'s Sketch<'_>) -> Outcome<'s> {
    Ok(binary(sketch.add(trial_rows(sketch)?, sketch.floats("F32", &[20, 1, 2])?)?, RowStep::Add))
}

pub(crate) fn learn_multiply<'s>(sketch: &'s Sketch<'_>) -> Outcome<'s> {
    Ok(binary(sketch.mul(trial_rows(sketch)?, sketch.floats("F32", &[1, 3])?)?, RowStep::Multiply))
}

fn binary(trial: Handle<'_>, step: fn(Term) -> RowStep<Term>) -> Learned<'_> {
    learned(2, [], [trial], move |node| on_first(node, [step(term(node, Part::source(node, 1)?)?)]))
}

pub(crate) fn learn_scale<'s>(sketch: &'s Sketch<'_>) -> Outcome<'s> {
    let (factor, bias) = (3.0, 0.5);
    let trial = sketch.scale_bias(trial_rows(sketch)?, factor, bias)?;
    let places = [trial.parameter_with(factor.to_bits())?, trial.parameter_with(bias.to_bits())?];
    Ok(learned(1, places, [trial], move |node| {
        let [factor, bias] = places.map(|place| node.float_parameter(place));
        on_first(node, [RowStep::Scale { factor, bias }])
    }))
}

pub(crate) fn learn_rms_norm<'s>(sketch: &'s Sketch<'_>) -> Outcome<'s> {
    norm(sketch.rms_norm(trial_rows(sketch)?, EPSILON)?, RowStep::RmsNorm)
}

pub(crate) fn learn_layer_norm<'s>(sketch: &'s Sketch<'_>) -> Outcome<'s> {
    norm(sketch.norm(trial_rows(sketch)?, EPSILON)?, RowStep::LayerNorm)
}

pub(crate) fn learn_l2_norm<'s>(sketch: &'s Sketch<'_>) -> Outcome<'s> {
    // Some of these rows are longer than the epsilon, and some shorter.
    norm(sketch.l2_norm(sketch.floats("F32", &[44, 9])?, EPSILON)?, RowStep::L2Norm)
}

fn norm(trial: Handle<'_>, step: fn(f32) -> RowStep<Term>) -> Outcome<'_> {
    let place = trial.parameter_with(EPSILON.to_bits())?;
    Ok(learned(1, [place], [trial], move |node| {
        let epsilon = node.float_parameter(place);
        require((0.0..=f32::MAX).contains(&epsilon), "the epsilon is out of range")?;
        on_first(node, [step(epsilon)])
    }))
}

/// The mask is `[length, rows or more, heads or 1, streams or 1]`, and there is a sink for each head.
pub(crate) fn learn_softmax<'s>(sketch: &'s Sketch<'_>) -> Outcome<'s> {
    let scale = 0.3;
    let trial = sketch.soft_max_ext(sketch.floats("F32", &[4, 3, 2])?, sketch.floats("F32", &[4, 5])?, scale, 0.0)?;
    sketch.soft_max_add_sinks(trial, sketch.floats("F32", &[2])?)?;
    let place = trial.parameter_with(scale.to_bits())?;
    Ok(learned(3, [place], [trial], move |node| {
        let factor = node.float_parameter(place);
        let operand = |place| node.source(place).map(Part::of).transpose();
        let mask = operand(1)?.map(|mask| term(node, mask.slice(1, 0..node.lengths()[1]))).transpose()?;
        let sinks = operand(2)?.map(|sinks| term(node, sinks.in_rows_of_one().in_rows_of_one())).transpose()?;
        let scale = (factor != 1.0).then_some(RowStep::Scale { factor, bias: 0.0 });
        on_first(node, scale.into_iter().chain(mask.map(RowStep::Add)).chain([RowStep::Softmax(sinks)]))
    }))
}
