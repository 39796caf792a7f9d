//! The convolution's known answer: one call whose inputs are transposed, with a bias and an activation.

use kernel_api::{
    Activation, Convolution, ConvolutionCall, ConvolutionFamily, Error, Family, Kernel, Scope, Serial, Serving, State,
    TensorView, TensorViewMut,
};

use super::kernel::SimdConvolution;
use crate::cpu::tiers::Tier;
use crate::ops::known_answer::{Seeded, add_to_digest};

/// The digest of the formulas, with fused multiply-adds. A test holds it to the scalar provider's.
const EXPECTED: u64 = 0x5662_6be0_fd51_97fd;

pub(crate) fn passes(tier: Tier) -> bool {
    digest(&Serving::new(SimdConvolution::new(tier))) == Ok(EXPECTED)
}

fn digest(kernel: &dyn Kernel) -> Result<u64, Error> {
    const TOKENS: usize = 6;
    const CHANNELS: usize = 37;
    let floats = Seeded::new().floats(TOKENS * CHANNELS);
    let inputs = TensorView::from_slice(&floats, &[CHANNELS, TOKENS])?.transpose(0, 1)?;
    let inputs = Convolution::new(inputs, TensorView::from_slice(&floats[1..=4 * CHANNELS], &[CHANNELS, 4])?)?;
    let (mut state, mut out) = (floats[2..][..3 * CHANNELS].to_vec(), [0.0; TOKENS * CHANNELS]);
    let call = &mut ConvolutionCall::new(
        inputs.bias(&floats[..CHANNELS])?.then(Activation::Silu),
        State::in_place(TensorViewMut::from_slice(&mut state, &[CHANNELS, 3])?),
        TensorViewMut::from_slice(&mut out, &[TOKENS, CHANNELS])?,
    )?;
    ConvolutionFamily::run(kernel, call, &mut Scope::new(), &Serial)?;
    Ok(add_to_digest(add_to_digest(0, &out), &state))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_known_answer_is_what_the_formulas_give() {
        assert_eq!(digest(&*crate::ops::known_answer::fused_formula::<ConvolutionFamily>()), Ok(EXPECTED));
    }
}
