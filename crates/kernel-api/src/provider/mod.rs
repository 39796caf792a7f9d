//! What a provider implements, and how it describes itself.

pub(crate) mod descriptor;
pub(crate) mod kernel;
