//! The recurrences' known answer: three tokens through each, which run every kind of sweep.

use kernel_api::{
    Error, Family, Kernel, Recurrence, RecurrenceCall, RecurrenceFamily, Scope, Serial, Serving, State, TensorView,
    TensorViewMut,
};

use super::kernel::SimdRecurrence;
use crate::cpu::tiers::Tier;
use crate::ops::known_answer::{Seeded, add_to_digest};

/// The digest of the formulas, with fused multiply-adds. A test holds it to the scalar provider's.
const EXPECTED: u64 = 0x2c11_3863_09e2_2bae;

pub(crate) fn passes(tier: Tier) -> bool {
    digest(&Serving::new(SimdRecurrence::new(tier))) == Ok(EXPECTED)
}

fn digest(kernel: &dyn Kernel) -> Result<u64, Error> {
    const TOKENS: usize = 3;
    const ROWS: usize = 19;
    const LEN: usize = 32;
    let (mut scope, floats) = (Scope::new(), Seeded::new().floats(ROWS * LEN));
    let view = |first: usize, len: usize| TensorView::from_slice(&floats[first..][..TOKENS * len], &[TOKENS, 1, len]);
    let (queries, keys, values, gates, rates) =
        (view(0, LEN)?, view(100, LEN)?, view(200, ROWS)?, view(300, LEN)?, view(400, 1)?);
    let delta = Recurrence::delta_rule(queries, keys, values, gates, rates)?;
    let scan = Recurrence::selective_scan(values, rates, (&[-0.7f32]).into(), keys, queries)?;
    [delta, scan].into_iter().try_fold(0, |digest, inputs| {
        let (mut state, mut out) = (floats.clone(), [0.0; TOKENS * ROWS]);
        let in_place = State::in_place(TensorViewMut::from_slice(&mut state, &[ROWS, LEN])?);
        let call =
            &mut RecurrenceCall::new(inputs, in_place, TensorViewMut::from_slice(&mut out, &[TOKENS, 1, ROWS])?)?;
        RecurrenceFamily::run(kernel, call, &mut scope, &Serial)?;
        Ok(add_to_digest(add_to_digest(digest, &out), &state))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_known_answer_is_what_the_formulas_give() {
        assert_eq!(digest(&*crate::ops::known_answer::fused_formula::<RecurrenceFamily>()), Ok(EXPECTED));
    }
}
