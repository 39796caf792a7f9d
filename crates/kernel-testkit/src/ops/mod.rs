//! A folder for each family of operations, with its cases and its digests.

mod attention;
mod product;

use kernel_api::{AttentionFamily, ProductFamily};

use crate::harness::exam::Suite;

pub(crate) const SUITES: &[Suite] =
    &[Suite::of::<ProductFamily>(product::examine), Suite::of::<AttentionFamily>(attention::examine)];
