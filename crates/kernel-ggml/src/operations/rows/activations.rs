//! `UNARY` and `GLU`, whose functions are told apart by ggml's names for them.

use kernel_dispatch::{Activation, RowStep};

use super::arithmetic::trial_rows;
use super::kind::{learned, on_first, term};
use crate::ggml::Sketch;
use crate::operations::link::Link;
use crate::operations::part::Part;
use crate::operations::step::{Learned, require};

const UNKNOWN: &str = "the plug-in has no kernel for it";

pub(crate) fn learn_activations<'s>(sketch: &'s Sketch<'_>) -> Result<Learned<'s>, String> {
    let rows = trial_rows(sketch)?;
    let function = sketch.silu(rows)?.parameters_in_use();
    let all = [
        ("SILU", Activation::Silu, sketch.silu(rows)),
        ("GELU", Activation::Gelu, sketch.gelu(rows)),
        ("GELU_ERF", Activation::GeluErf, sketch.gelu_erf(rows)),
        ("GELU_QUICK", Activation::GeluQuick, sketch.gelu_quick(rows)),
        ("SIGMOID", Activation::Sigmoid, sketch.sigmoid(rows)),
        ("SOFTPLUS", Activation::Softplus, sketch.softplus(rows)),
        ("TANH", Activation::Tanh, sketch.tanh(rows)),
        ("EXP", Activation::Exp, sketch.exp(rows)),
        ("RELU", Activation::Relu, sketch.relu(rows)),
    ];
    let present = all.into_iter().filter_map(|(name, activation, trial)| Some(((name, activation), trial.ok()?)));
    let (tried, trials): (Vec<_>, Vec<_>) = present.unzip();
    Ok(learned(1, function, trials, move |node| {
        let (_, activation) = tried.iter().find(|(name, _)| *name == node.description()).ok_or(UNKNOWN)?;
        on_first(node, [RowStep::Activate(*activation)])
    }))
}

/// The gate and the values that it gates are two operands, or the halves of one's rows.
pub(crate) fn learn_gates<'s>(sketch: &'s Sketch<'_>) -> Result<Learned<'s>, String> {
    let (gate, up, slope, limit) = (trial_rows(sketch)?, trial_rows(sketch)?, 3.0, 0.75);
    let (swapped, clamped) = (sketch.reglu_swapped(gate)?, sketch.swiglu_oai(gate, up, slope, limit)?);
    let places = [
        swapped.parameter_with(1)?,
        clamped.parameter_with(slope.to_bits())?,
        clamped.parameter_with(limit.to_bits())?,
    ];
    let [swaps, slope_place, limit_place] = places;
    let others = [
        sketch.swiglu(gate)?,
        sketch.geglu_split(gate, up)?,
        sketch.geglu_erf_split(gate, up)?,
        sketch.geglu_quick_split(gate, up)?,
    ];
    let trials = [swapped, clamped].into_iter().chain(others).chain(sketch.swiglu_clamp(gate, up, limit).ok());
    Ok(learned(2, others[0].parameters_in_use().chain(places), trials, move |node| {
        let (first, len) = (Part::source(node, 0)?, node.lengths()[0]);
        let [rows, up] = match node.source(1) {
            Some(up) => [first, Part::of(up)?],
            None if node.parameter(swaps) == 0 => [first.clone().slice(0, 0..len), first.slice(0, len..2 * len)],
            None => [first.clone().slice(0, len..2 * len), first.slice(0, 0..len)],
        };
        let (up, limit) = (term(node, up)?, node.float_parameter(limit_place));
        require(limit >= 0.0, "the limit is out of range")?;
        let gated = |activation, up| vec![RowStep::Activate(activation), RowStep::Multiply(up)];
        let steps = match node.description() {
            "SWIGLU" => gated(Activation::Silu, up),
            "REGLU" => gated(Activation::Relu, up),
            "GEGLU" => gated(Activation::Gelu, up),
            "GEGLU_ERF" => gated(Activation::GeluErf, up),
            "GEGLU_QUICK" => gated(Activation::GeluQuick, up),
            "SWIGLU_OAI" => {
                vec![RowStep::ClampedSwiglu { up, slope: node.float_parameter(slope_place), limit, shift: 1.0 }]
            }
            "SWIGLU_CLAMP" => vec![RowStep::ClampedSwiglu { up, slope: 1.0, limit, shift: 0.0 }],
            _ => return Err(UNKNOWN),
        };
        Ok(Link { rows, steps })
    }))
}
