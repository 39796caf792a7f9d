//! The kernel for attention, which checks a call and hands it to the driver.

use kernel_api::{AttentionCall, AttentionFamily, AttentionInputs, Error, Executor, FamilyKernel, Scope};

use super::routines::AttentionRoutines;
use super::{driver, tiers};
use crate::cpu::tiers::Tier;

/// Serves attention in every format of one tier.
pub(crate) struct SimdAttention(pub(super) &'static AttentionRoutines);

impl SimdAttention {
    pub(crate) fn new(tier: Tier) -> Self {
        Self(tiers::routines(tier))
    }
}

impl FamilyKernel<AttentionFamily> for SimdAttention {
    fn run(&self, call: &mut AttentionCall<'_>, scope: &mut Scope, executor: &dyn Executor) -> Result<(), Error> {
        driver::attend(self.0, call, scope, executor)
    }

    fn accepts(&self, inputs: &AttentionInputs<'_>) -> Result<(), Error> {
        inputs.require_listed_rows()
    }
}
