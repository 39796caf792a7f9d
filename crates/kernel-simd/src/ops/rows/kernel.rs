//! The kernel for rows, which lends its tier's routines to the call.

use kernel_api::{Error, Executor, FamilyKernel, Row, RowArithmetic, RowStep, RowsCall, RowsFamily, RowsInputs, Scope};

use super::routines::RowsRoutines;
use crate::cpu::tiers::{Tier, per_lanes};

pub(super) struct SimdRows(&'static RowsRoutines);

impl SimdRows {
    pub(super) fn new(tier: Tier) -> Self {
        Self(per_lanes!(tier, RowsRoutines))
    }
}

impl FamilyKernel<RowsFamily> for SimdRows {
    fn run(&self, call: &mut RowsCall<'_>, scope: &mut Scope, executor: &dyn Executor) -> Result<(), Error> {
        call.run(self, scope, executor)
    }

    fn accepts(&self, _: &RowsInputs<'_>) -> Result<(), Error> {
        Ok(())
    }
}

impl RowArithmetic for SimdRows {
    fn apply(&self, step: RowStep<&[f32]>, row: &mut Row<'_>) {
        (self.0.apply)(step, row);
    }

    fn sum(&self, row: &mut Row<'_>) -> f32 {
        (self.0.sum)(row)
    }
}
