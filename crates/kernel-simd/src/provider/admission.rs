//! Deciding whether a tier may be used on this CPU.

use std::sync::OnceLock;

use crate::cpu::tiers::{Check, DETECTORS, TARGETS, Tier};
use crate::ops::KNOWN_ANSWERS;

/// The tier of the `index`th of [`TARGETS`], or why it cannot be used. It is checked once in a process.
pub(super) fn admitted(index: usize) -> Result<Tier, String> {
    static VERDICTS: [OnceLock<Result<Tier, String>>; TARGETS.len()] = [const { OnceLock::new() }; _];
    let (detect, check) = DETECTORS[index];
    VERDICTS[index].get_or_init(|| admit(TARGETS[index].name(), detect(), check)).clone()
}

fn admit(name: &str, tier: Option<Tier>, check: Check) -> Result<Tier, String> {
    let tier = tier.ok_or_else(|| format!("this CPU or this build has no {name} tier"))?;
    match check == Check::NotNeeded || KNOWN_ANSWERS.iter().all(|passes| passes(tier)) {
        true => Ok(tier),
        false => Err(format!("the {name} tier failed its known-answer check on this CPU")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cpu::tiers::ModelTier;

    #[test]
    fn a_right_tier_is_admitted_and_one_with_broken_attention_is_turned_away() {
        let refusal = |tier| admit("model", Some(Tier::Model(tier)), Check::KnownAnswer).err();
        assert_eq!(refusal(ModelTier::OtherShapes), None);
        let reason = refusal(ModelTier::BrokenAttention);
        assert_eq!(reason.as_deref(), Some("the model tier failed its known-answer check on this CPU"));
    }
}
