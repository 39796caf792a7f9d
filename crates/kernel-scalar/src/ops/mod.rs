//! The families of operations. Each has a kernel that follows the formula, and one of last resort.

mod attention;
mod convolution;
pub(crate) mod product;
mod recurrence;
mod rows;

use kernel_api::Offer;

use crate::request::Request;

pub(crate) const OFFERS: &[Offer<Request>] =
    &[product::OFFER, attention::OFFER, rows::OFFER, recurrence::OFFER, convolution::OFFER];
