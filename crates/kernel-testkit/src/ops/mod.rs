//! A folder for each family of operations, with its cases and its digests.

mod attention;
mod convolution;
mod product;
mod recurrence;
mod rows;

use kernel_api::{AttentionFamily, ConvolutionFamily, ProductFamily, RecurrenceFamily, RowsFamily};

use crate::harness::exam::Suite;
use crate::harness::formula_suite::examine;

pub(crate) const SUITES: &[Suite] = &[
    Suite::of::<ProductFamily>(product::examine),
    Suite::of::<AttentionFamily>(attention::examine),
    Suite::of::<RowsFamily>(examine::<rows::Case>),
    Suite::of::<RecurrenceFamily>(examine::<recurrence::Case>),
    Suite::of::<ConvolutionFamily>(examine::<convolution::Case>),
];
