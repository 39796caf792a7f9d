//! The format that each matrix is asked to have: by its name, by the target, or by its place in a mix.

use std::collections::HashMap;

use kernel_formats::Format;
use kernel_gguf::TensorInfo;

use super::facts::{Facts, Kind};
use super::mix::Place;
use super::options::{Options, Target};
use super::pieces;
use super::roles::{self, Role};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Choice {
    /// It is no matrix, or is to be left alone.
    Copy,
    /// It is a matrix whose role is not known, in an architecture that is not.
    Unfamiliar,
    /// An option names it.
    Named(Format),
    /// The target gives it this format.
    General(Format),
}

/// A choice for each tensor of the new model, in their order.
pub(super) fn choose(tensors: &[&TensorInfo], facts: &Facts, options: &Options, is_weighted: bool) -> Vec<Choice> {
    let is_value = |name| Role::all(&facts.architecture, name).any(|role| role == Role::Value);
    let mut chooser = Chooser {
        facts,
        options,
        is_weighted,
        is_tied: !tensors.iter().any(|tensor| facts.role(tensor.name()) == Role::Output),
        values: tensors.iter().filter(|tensor| is_value(tensor.name())).count(),
        seen: HashMap::new(),
    };
    // A mix counts its way through the layers, whatever their order in the file.
    let mut in_order: Vec<usize> = (0..tensors.len()).filter(|&at| facts.is_matrix(tensors[at])).collect();
    in_order.sort_by_key(|&at| (roles::layer_of(tensors[at].name()), tensors[at].name()));
    let mut choices = vec![Choice::Copy; tensors.len()];
    for at in in_order {
        choices[at] = chooser.next(tensors[at]);
    }
    choices
}

struct Chooser<'a> {
    facts: &'a Facts,
    options: &'a Options,
    is_weighted: bool,
    /// Whether the embeddings serve as the output matrix.
    is_tied: bool,
    /// The tensors in the role of values. Not every layer need have one.
    values: usize,
    /// The matrices that have been counted in each role.
    seen: HashMap<Role, usize>,
}

impl<'a> Chooser<'a> {
    fn next(&mut self, tensor: &TensorInfo) -> Choice {
        let (options, name) = (self.options, tensor.name());
        let role = self.facts.role(name);
        let rule = options.overrides.iter().find(|rule| rule.pattern.is_match(name));
        let is_unfamiliar = self.facts.kind == Kind::Unknown && !roles::is_familiar(name);
        let place = self.place(tensor, role);
        if !is_unfamiliar && !rule.is_some_and(|rule| rule.is_llama_cpps) {
            *self.seen.entry(place.role).or_default() += 1;
        }
        let by_role = match role {
            Role::Output => options.output_format,
            Role::Embedding if rule.is_none() || name == "token_embd.weight" => options.embedding_format,
            _ => None,
        };
        match (options.target, by_role.or(rule.map(|rule| rule.format))) {
            (Target::Copy, _) => Choice::Copy,
            _ if role == Role::Output && options.leave_output => Choice::Copy,
            (_, Some(format)) => Choice::Named(format),
            _ if is_unfamiliar => Choice::Unfamiliar,
            (Target::Format(format), None) => Choice::General(format),
            (Target::Pure(mix), None) => Choice::General(mix.base()),
            (Target::Mix(mix), None) if mix.base().is_dense() => Choice::General(mix.base()),
            (Target::Mix(mix), None) => match options.output_format {
                Some(format) if place.role == Role::Output => Choice::Named(format),
                _ => Choice::General(mix.choose(&place)),
            },
        }
    }

    fn place(&self, tensor: &TensorInfo, role: Role) -> Place<'a> {
        let Self { facts: model, is_weighted, .. } = *self;
        let role = if role == Role::Embedding && self.is_tied { Role::Output } else { role };
        let ordinal = self.seen.get(&role).copied().unwrap_or(0);
        let (depth, depths) = match roles::layer_of(tensor.name()) {
            _ if role == Role::Value => (ordinal, self.values),
            Some(layer) if model.experts > 1 => (layer, model.layers),
            _ => (ordinal, model.layers),
        };
        let (row_len, is_experts) = (pieces::row_len(tensor), roles::is_experts(tensor.name()));
        Place { role, row_len, is_experts, ordinal, depth, depths, is_weighted, model }
    }
}

/// `wanted` if its blocks divide the row, else a format in blocks of 32 that is no coarser, else F16.
pub(super) fn fitting(wanted: Format, row_len: usize) -> Format {
    use Format as F;
    const SUBSTITUTES: [(&[Format], Format); 4] = [
        (&[F::Q6_K], F::Q8_0),
        (&[F::Q5_K], F::Q5_1),
        (&[F::Q4_K], F::Q5_0),
        (&[F::IQ1_S, F::IQ1_M, F::IQ2_XXS, F::IQ2_XS, F::IQ2_S, F::IQ3_XXS, F::IQ3_S, F::IQ4_XS], F::IQ4_NL),
    ];
    let substitute = SUBSTITUTES.iter().find(|(formats, _)| formats.contains(&wanted)).map_or(F::Q4_0, |it| it.1);
    [wanted, substitute].into_iter().find(|format| row_len.is_multiple_of(format.block_len())).unwrap_or(F::F16)
}
