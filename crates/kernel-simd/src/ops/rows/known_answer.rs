//! The known answer on rows: every kind of step, on rows that end inside a vector.

use kernel_api::{
    Activation, Error, Family, Kernel, Pairs, RowInput, RowStep, RowsCall, RowsFamily, Scope, Serial, Serving,
    TensorView, TensorViewMut,
};

use super::kernel::SimdRows;
use crate::cpu::tiers::Tier;
use crate::ops::known_answer::{Seeded, add_to_digest};

/// The digest of the formulas, with fused multiply-adds. A test holds it to the scalar provider's.
const EXPECTED: u64 = 0xf3e8_bb3d_1755_7291;

pub(crate) fn passes(tier: Tier) -> bool {
    digest(&Serving::new(SimdRows::new(tier))) == Ok(EXPECTED)
}

fn digest(kernel: &dyn Kernel) -> Result<u64, Error> {
    const LEN: usize = 76;
    let (mut scope, floats) = (Scope::new(), Seeded::new().floats(3 * LEN));
    let (rows, operand) = (TensorView::from_slice(&floats[..2 * LEN], &[2, LEN])?, RowInput::from(&floats[2 * LEN..]));
    let rotations = [Pairs::Adjacent, Pairs::Halves].map(|pairs| RowStep::Rotate { turns: operand, pairs, first: 3 });
    let others = [
        RowStep::AddProduct(operand, operand),
        RowStep::Multiply(operand),
        RowStep::Scale { factor: 0.3, bias: 0.7 },
        RowStep::ClampedSwiglu { up: operand, slope: 1.7, limit: 2.0, shift: 1.0 },
        RowStep::LayerNorm(0.01),
        RowStep::Softmax(Some((&floats[..1]).into())),
    ];
    Activation::ALL.map(RowStep::Activate).into_iter().chain(rotations).chain(others).try_fold(0, |digest, step| {
        let (steps, mut out) = ([step], [0.0; 2 * LEN]);
        let call = &mut RowsCall::map(rows.into(), &steps, TensorViewMut::from_slice(&mut out, &[2, LEN])?, None)?;
        RowsFamily::run(kernel, call, &mut scope, &Serial)?;
        Ok(add_to_digest(digest, &out))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_known_answer_is_what_the_formulas_give() {
        assert_eq!(digest(&*crate::ops::known_answer::fused_formula::<RowsFamily>()), Ok(EXPECTED));
    }
}
