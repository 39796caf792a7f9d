//! Steps on rows. The call brings each row into scratch, and a step is one or two passes over it.

mod kernel;
pub(super) mod known_answer;
pub(super) mod offer;
mod routines;
