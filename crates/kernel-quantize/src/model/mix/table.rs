//! Each mix, with the file type and the choices that llama.cpp 1.0 gives it.

use kernel_formats::Format as F;

use super::place::Place;
use crate::model::roles::Role::{self, AttentionOutput, Down, Embedding, Gate, Key, Other, Output, Query, Up, Value};

/// Matrices in these roles get this format where the condition holds.
type Rule = (&'static [Role], fn(&Place) -> bool, F);

pub(super) struct Recipe {
    pub(super) name: &'static str,
    /// The value of `general.file_type`.
    pub(super) file_type: u32,
    pub(super) base: F,
    /// The first that applies decides.
    pub(super) rules: &'static [Rule],
    pub(super) wants_importance: bool,
}

/// A file in one format has the file type of the first mix with that base, but for these.
pub(super) const FILE_TYPES: [(F, u32); 6] =
    [(F::Q3_K, 12), (F::IQ3_S, 26), (F::IQ2_XS, 20), (F::IQ2_S, 28), (F::NVFP4, 39), (F::F8_E4M3, 42)];

pub(super) const ALIASES: [(&str, &str); 4] =
    [("Q3_K", "Q3_K_M"), ("Q4_K", "Q4_K_M"), ("Q5_K", "Q5_K_M"), ("MXFP4", "MXFP4_MOE")];

#[rustfmt::skip]
pub(super) static MIXES: &[Recipe] = &[
    mix("Q8_0", 7, F::Q8_0, &[]),
    mix("Q6_K", 18, F::Q6_K, &[]),
    mix("Q5_K_M", 17, F::Q5_K, &[(&[Value, Down], ends_and_thirds, F::Q6_K)]),
    mix("Q5_K_S", 16, F::Q5_K, &[]),
    mix("Q5_1", 9, F::Q5_1, &[]),
    mix("Q5_0", 8, F::Q5_0, &[(&[Down], |at| first_eighth(at) && at.is_weighted, F::Q5_1)]),
    mix("Q4_K_M", 15, F::Q4_K, &[
        (&[Down], |at| falcon(at) && !first_sixteenth(at) && ends_and_thirds(at), F::Q5_K),
        (&[Value, Down], ends_and_thirds, F::Q6_K),
        EIGHT_EXPERTS,
    ]),
    mix("Q4_K_S", 14, F::Q4_K, &[
        (&[Value], |at| at.depth < 4, F::Q5_K),
        (&[Down], |at| first_eighth(at) && !falcon(at), F::Q5_K),
        EIGHT_EXPERTS,
    ]),
    mix("Q4_1", 3, F::Q4_1, &[]),
    mix("Q4_0", 2, F::Q4_0, &[(&[Down], |at| first_eighth(at) && at.is_weighted, F::Q4_1)]),
    mix("IQ4_NL", 25, F::IQ4_NL, IQ4),
    mix("IQ4_XS", 30, F::IQ4_XS, IQ4),
    mix("MXFP4_MOE", 38, F::MXFP4, &[
        (&[Output, Embedding, Query, Key, Value, AttentionOutput, Gate, Up, Down, Other], |at| !at.is_experts, F::Q8_0),
    ]),
    mix("Q3_K_L", 13, F::Q3_K, &[
        (&[AttentionOutput, Down], falcon, F::Q4_K),
        (&[Value, Down], always, F::Q5_K),
        (&[AttentionOutput], |at| !eight_experts(at), F::Q5_K),
    ]),
    mix("Q3_K_M", 12, F::Q3_K, &[
        (&[Value], |at| at.depth < 2, F::Q5_K),
        (&[Down], first_sixteenth, F::Q5_K),
        EIGHT_EXPERTS,
        (&[Value], always, F::Q4_K),
        (&[Down], ends_and_thirds, F::Q4_K),
        (&[AttentionOutput, Down], not_falcon, F::Q4_K),
    ]),
    mix("Q3_K_S", 11, F::Q3_K, &[EIGHT_EXPERTS]),
    mix("IQ3_M", 27, F::IQ3_S, &[
        (&[Value], always, F::Q4_K),
        (&[Down], |at| first_eighth(at) || (eight_experts(at) && ends_and_thirds(at)), F::Q4_K),
        EIGHT_EXPERTS,
        (&[AttentionOutput], not_falcon, F::Q4_K),
    ]),
    mix("IQ3_S", 26, F::IQ3_S, &[GROUPED_VALUES, EIGHT_EXPERTS]),
    weighted_mix("IQ3_XS", 22, F::IQ3_S, &[
        GROUPED_VALUES,
        (&[Query, Key], always, F::IQ3_XXS),
        (&[Gate, Up], |at| !first_eighth(at) && !last_eighth(at), F::IQ3_XXS),
        EIGHT_EXPERTS,
    ]),
    weighted_mix("IQ3_XXS", 23, F::IQ3_XXS, &[
        (&[Output], always, F::Q5_K),
        (&[Embedding], always, F::IQ3_S),
        (&[Query, Key], always, F::IQ2_S),
        GROUPED_VALUES,
        (&[Value], unweighted, F::IQ3_S),
        (&[Down], |at| first_eighth(at) && unweighted(at), F::Q4_K),
        (&[Down], unweighted, F::Q3_K),
        EIGHT_EXPERTS,
        (&[AttentionOutput], not_falcon, F::IQ3_S),
    ]),
    mix("Q2_K", 10, F::Q2_K, &[
        GROUPED_VALUES,
        (&[Value, Down], always, F::Q3_K),
        EIGHT_EXPERTS,
        (&[AttentionOutput], not_falcon, F::Q3_K),
    ]),
    weighted_mix("Q2_K_S", 21, F::Q2_K, &[GROUPED_VALUES, (&[Down], first_eighth, F::Q4_K)]),
    weighted_mix("IQ2_M", 29, F::IQ2_S, &under_three_bits(F::IQ3_S, F::IQ3_S)),
    weighted_mix("IQ2_S", 28, F::IQ2_XS, &under_three_bits(F::IQ3_S, F::IQ3_S)),
    weighted_mix("IQ2_XS", 20, F::IQ2_XS, &under_three_bits(F::Q2_K, F::IQ2_XS)),
    weighted_mix("IQ2_XXS", 19, F::IQ2_XXS, &under_three_bits(F::Q2_K, F::IQ2_XXS)),
    weighted_mix("IQ1_M", 31, F::IQ1_M, &under_three_bits(F::Q2_K, F::IQ2_XXS)),
    weighted_mix("IQ1_S", 24, F::IQ1_S, &under_three_bits(F::Q2_K, F::IQ2_XXS)),
    mix("Q2_0", 41, F::Q2_0, TERNARY),
    mix("TQ2_0", 37, F::TQ2_0, TERNARY),
    mix("TQ1_0", 36, F::TQ1_0, TERNARY),
    mix("Q1_0", 40, F::Q1_0, &[]),
    mix("F16", 1, F::F16, &[]),
    mix("BF16", 32, F::BF16, &[]),
    mix("F32", 0, F::F32, &[]),
];

const EIGHT_EXPERTS: Rule = (&[AttentionOutput], eight_experts, F::Q5_K);
const GROUPED_VALUES: Rule = (&[Value], |at| at.model.is_grouped, F::Q4_K);
const TERNARY: &[Rule] = &[(&[Embedding], always, F::Q4_K)];
const IQ4: &[Rule] = &[
    (&[Value], |at| at.model.is_grouped, F::Q5_K),
    (&[Down], |at| first_eighth(at) && unweighted(at), F::Q5_K),
    EIGHT_EXPERTS,
];

const fn mix(name: &'static str, file_type: u32, base: F, rules: &'static [Rule]) -> Recipe {
    Recipe { name, file_type, base, rules, wants_importance: false }
}

/// A mix that llama.cpp makes only with importance.
const fn weighted_mix(name: &'static str, file_type: u32, base: F, rules: &'static [Rule]) -> Recipe {
    Recipe { wants_importance: true, ..mix(name, file_type, base, rules) }
}

const fn under_three_bits(finer: F, attention_output: F) -> [Rule; 7] {
    [
        (&[Output], always, F::Q5_K),
        (&[Value], |at| at.model.is_grouped || at.model.experts >= 4, F::Q4_K),
        (&[Embedding, Value], always, finer),
        (&[Key], eight_experts, F::Q4_K),
        (&[Down], |at| at.ordinal < at.depths / 8, finer),
        EIGHT_EXPERTS,
        (&[AttentionOutput], always, attention_output),
    ]
}

fn always(_: &Place) -> bool {
    true
}

fn first_sixteenth(at: &Place) -> bool {
    at.depth < at.depths / 16
}

fn first_eighth(at: &Place) -> bool {
    at.depth < at.depths / 8
}

fn last_eighth(at: &Place) -> bool {
    at.depth >= at.depths - at.depths.div_ceil(8)
}

/// The first and last eighths, and every third between them.
fn ends_and_thirds(at: &Place) -> bool {
    first_eighth(at) || last_eighth(at) || (at.depth - at.depths / 8) % 3 == 2
}

fn eight_experts(at: &Place) -> bool {
    at.model.experts == 8
}

fn falcon(at: &Place) -> bool {
    at.is_falcon()
}

fn not_falcon(at: &Place) -> bool {
    !at.is_falcon()
}

fn unweighted(at: &Place) -> bool {
    !at.is_weighted
}
