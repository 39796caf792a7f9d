//! Errors in this provider's name.

use kernel_api::Error;

use crate::descriptor::NAME;

pub(crate) fn unavailable(reason: String) -> Error {
    Error::Unavailable { provider: NAME, reason }
}

pub(crate) fn failed(reason: impl Into<String>) -> Error {
    Error::Failed { provider: NAME, reason: reason.into() }
}

/// Declines a call unless `holds`.
pub(crate) fn require(holds: bool, reason: &'static str) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::Declined { reason }) }
}
