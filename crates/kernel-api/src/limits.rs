//! The bounds that let views and calls live on the stack.

/// The most dimensions that a view can have. Shapes are stored inline, so that making a view never allocates.
pub const MAX_RANK: usize = 8;

/// The most projections that one call can carry.
pub(crate) const MAX_PROJECTIONS: usize = 8;
