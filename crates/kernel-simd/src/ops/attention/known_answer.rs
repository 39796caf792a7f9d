//! Attention's known answer: small calls that between them run every routine of a tier, on both paths.

use kernel_api::{
    Attention, AttentionCall, AttentionFamily, AttentionInputs, Error, Family, Format, Kernel, KvCache, Scope, Serial,
    Serving, TensorView, TensorViewMut,
};

use super::kernel::SimdAttention;
use crate::cpu::tiers::Tier;
use crate::ops::known_answer::{Seeded, add_to_digest};

/// The digest of the formula, with fused multiply-adds. A test holds it to the scalar provider's.
const EXPECTED: u64 = 17_845_897_850_995_265_479;

/// One causal call with one head, whose queries are therefore its tokens.
struct Case {
    format: Format,
    tokens: usize,
    positions: usize,
    length: usize,
}

fn cases() -> impl Iterator<Item = Case> {
    // The formats that few queries read in place, in each height of microkernel, over two segments.
    let few = [Format::F16, Format::F32]
        .into_iter()
        .flat_map(|format| [1, 2, 3, 4].map(|tokens| Case { format, tokens, positions: 136, length: 64 }));
    // One, two and three strips of queries, on lanes of any width.
    let many = [7, 14, 30, 44].map(|tokens| Case { format: Format::F16, tokens, positions: 136, length: 32 });
    let decoded = KvCache::FORMATS.iter().map(|&format| Case { format, tokens: 2, positions: 9, length: 32 });
    few.chain(many).chain(decoded)
}

pub(crate) fn passes(tier: Tier) -> bool {
    digest(&Serving::new(SimdAttention::new(tier))) == Ok(EXPECTED)
}

fn digest(kernel: &dyn Kernel) -> Result<u64, Error> {
    let (mut scope, floats) = (Scope::new(), Seeded::new().floats(137 * 64));
    cases().try_fold(0, |digest, Case { format, tokens, positions, length }| {
        // The values are the keys, one row further on.
        let row_bytes = length / format.block_len() * format.block_bytes();
        let mut rows = vec![0; (positions + 1) * row_bytes];
        format.encode(&floats[..(positions + 1) * length], &mut rows)?;
        let view = |first: usize| {
            TensorView::new(format, &rows[first * row_bytes..][..positions * row_bytes], &[positions, 1, length])
        };
        let attention = Attention::new(view(0)?, view(1)?).causal().scale(0.05);
        let attention = if tokens % 2 == 0 { attention } else { attention.soft_cap(2.0) };

        let (shape, mut out) = ([tokens, 1, length], vec![0.0; tokens * length]);
        let inputs = AttentionInputs::new(TensorView::from_slice(&floats[1..=out.len()], &shape)?, &attention)?;
        AttentionFamily::run(
            kernel,
            &mut AttentionCall::new(inputs, TensorViewMut::from_slice(&mut out, &shape)?)?,
            &mut scope,
            &Serial,
        )?;
        Ok(add_to_digest(digest, &out))
    })
}

#[cfg(test)]
mod tests {
    use kernel_api::{Capabilities, KernelKey, OperandKey, Operation, Provider};

    use super::*;
    use crate::cpu::tiers::ModelTier;
    use crate::ops::attention::routines::AttentionRoutines;
    use crate::ops::attention::tiers::routines;

    #[test]
    fn the_known_answer_is_what_the_formula_gives() {
        let key = KernelKey::new(Operation::Attention, OperandKey::F32, OperandKey::stored(Format::F16));
        let fused = kernel_scalar::Scalar.kernel(&key.with_capabilities(Capabilities::new(&["fma"])));
        assert_eq!(digest(&*fused.unwrap()), Ok(EXPECTED));
    }

    #[test]
    fn a_fault_in_any_one_routine_of_either_path_changes_the_answer() {
        type Fault = fn(&mut AttentionRoutines);
        let faults: [(&str, Fault); 14] = [
            ("the first decoder", |tier| tier.decoders[0].1 = |_, _, _| {}),
            ("the last decoder", |tier| tier.decoders[KvCache::FORMATS.len() - 1].1 = |_, _, _| {}),
            ("scale", |tier| tier.scale = |_, _, _| {}),
            ("soft_cap", |tier| tier.soft_cap = |_, _| {}),
            ("merge", |tier| tier.merge = |_, _, _| {}),
            ("normalize", |tier| tier.normalize = |_| {}),
            ("few_f32.score", |tier| tier.few_f32.score = |_, _, _, _, _| {}),
            ("few_f32.mix", |tier| tier.few_f32.mix = |_, _, _, _, _| {}),
            ("few_f16.score", |tier| tier.few_f16.score = |_, _, _, _, _| {}),
            ("few_f16.mix", |tier| tier.few_f16.mix = |_, _, _, _, _| {}),
            ("weigh_few", |tier| tier.weigh_few = |_| 0.0),
            ("transpose", |tier| tier.transpose = |_, _, _| {}),
            ("score_many", |tier| tier.score_many = |_, _, _, _| {}),
            ("mix_many", |tier| tier.mix_many = |_, _, _, _| {}),
        ];
        let right = Tier::Model(ModelTier::Avx512);
        assert!(passes(right));
        for (name, fault) in faults {
            let broken = Box::leak(Box::new(*routines(right)));
            fault(broken);
            assert!(digest(&Serving::new(SimdAttention(broken))).unwrap() != EXPECTED, "a fault in {name} goes unseen");
        }
    }
}
