//! The families of operations. Each folder has a kernel that follows the formula, and a reference kernel.

mod attention;
pub(crate) mod product;

use kernel_api::Offer;

use crate::request::Request;

pub(crate) const OFFERS: &[Offer<Request>] = &[product::OFFER, attention::OFFER];
