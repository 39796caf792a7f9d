//! A model's two speeds, as a snapshot keeps them.

use kernel_snapshot::Rates;

/// From tokens a second of the prompt, and of generation.
pub(super) fn rates(both: [f64; 2]) -> Rates {
    let [prompt_tokens_per_second, generated_tokens_per_second] = both.map(crate::timing::rounded);
    Rates { prompt_tokens_per_second, generated_tokens_per_second }
}
