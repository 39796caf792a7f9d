//! What a kernel declares that it accepts and requires.

pub(crate) mod descriptor;
pub(crate) mod hardware;
pub(crate) mod kernel_key;
pub(crate) mod operand;
pub(crate) mod operation;
pub(crate) mod precision;
pub(crate) mod signature;
