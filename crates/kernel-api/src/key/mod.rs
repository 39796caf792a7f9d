//! What a kernel declares that it accepts and requires.

pub(crate) mod hardware;
pub(crate) mod kernel_key;
