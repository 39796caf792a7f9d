//! A tier cap, and the kernels that it excludes.

use kernel_api::{Error, Placement, Provider, Target};

/// One provider's target, as a bound on every kernel at that target's placement.
pub(crate) struct TierCap {
    name: &'static str,
    placement: Placement,
    /// What that target uses, with those of its provider and architecture that are no higher.
    capabilities: Vec<&'static str>,
}

impl TierCap {
    /// The cap at the first target with this name, in any case.
    pub(crate) fn named<'a>(name: String, providers: impl Iterator<Item = &'a dyn Provider>) -> Result<Self, Error> {
        let mut known = Vec::new();
        for provider in providers {
            for target in provider.descriptor().targets() {
                if target.name().eq_ignore_ascii_case(&name) {
                    return Ok(Self::at(provider, target));
                } else if !known.contains(&target.name()) {
                    known.push(target.name());
                }
            }
        }
        Err(Error::UnknownTier { name, known })
    }

    fn at(provider: &dyn Provider, ceiling: &Target) -> Self {
        let targets = provider.descriptor().targets().iter();
        let within =
            targets.filter(|each| each.architecture() == ceiling.architecture() && each.tier() <= ceiling.tier());
        let capabilities = within.flat_map(|target| provider.capabilities_in_use(target)).collect();
        Self { name: ceiling.name(), placement: ceiling.placement(), capabilities }
    }

    pub(crate) fn name(&self) -> &'static str {
        self.name
    }

    /// Tiers rank the targets of one provider only, so a provider without the cap's name is judged by capabilities.
    pub(crate) fn excludes_target(&self, provider: &dyn Provider, target: &Target) -> bool {
        match provider.descriptor().targets().iter().find(|own| own.name() == self.name) {
            Some(ceiling) => target.placement() == ceiling.placement() && target.tier() > ceiling.tier(),
            None => self.excludes(target.placement(), provider.capabilities_in_use(target)),
        }
    }

    pub(crate) fn excludes(&self, placement: Placement, used: impl IntoIterator<Item = &'static str>) -> bool {
        placement == self.placement && used.into_iter().any(|name| !self.capabilities.contains(&name))
    }
}
