//! The options of attention, which a cache keeps.

use kernel_dispatch::Attention;

use super::step::Step;

#[derive(Clone, Debug, Default)]
pub(super) struct Options {
    pub(super) scale: Option<f32>,
    pub(super) window: Option<usize>,
    pub(super) soft_cap: Option<f32>,
}

impl Options {
    /// Sets all but the mask itself.
    pub(super) fn apply<'a>(&self, step: Step<'_>, attention: Attention<'a>) -> Attention<'a> {
        let attention = if step.mask.is_none() { attention.causal() } else { attention };
        let attention = self.scale.into_iter().fold(attention, Attention::scale);
        let attention = self.window.into_iter().fold(attention, Attention::window);
        self.soft_cap.into_iter().fold(attention, Attention::soft_cap)
    }
}
