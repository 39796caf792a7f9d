//! The descriptors, arranged for the pages.

use std::cmp::Reverse;

use anyhow::{Result, ensure};
use kernel_api::{Capabilities, Format, KernelDescriptor, KernelKey, OperandKey, Operation, ProviderDescriptor};
use serde_json::{Value, json};

use super::{adoc, links};

/// An operation on a format of weights, or of keys: a row of the matrix.
#[derive(Clone, Copy, PartialEq)]
pub struct Kernel {
    pub operation: Operation,
    pub format: Format,
}

impl Kernel {
    pub fn of(descriptor: &KernelDescriptor) -> Self {
        Self { operation: descriptor.operation(), format: descriptor.format() }
    }

    /// The name of its partial and its anchor.
    pub fn slug(self) -> String {
        adoc::slug(&format!("{}-{}", self.operation, self.format))
    }

    /// What `provider` has for it.
    pub fn descriptors(self, provider: &ProviderDescriptor) -> impl Iterator<Item = &'static KernelDescriptor> + use<> {
        provider.all_kernels().filter(move |descriptor| Self::of(descriptor) == self)
    }
}

pub struct Catalogue {
    /// Highest priority first.
    pub providers: Vec<ProviderDescriptor>,
    /// The built-in formats, then any others that a provider serves.
    pub formats: Vec<Format>,
}

impl Catalogue {
    pub fn new(mut providers: Vec<ProviderDescriptor>) -> Result<Self> {
        providers.sort_by_key(|provider| (Reverse(provider.priority()), provider.name()));
        let mut formats = Format::ALL.to_vec();
        for provider in &providers {
            let name = provider.name();
            ensure!(!provider.targets().is_empty(), "the {name} provider has no targets");
            let optional = [provider.source(), provider.explanation()].into_iter().filter(|path| !path.is_empty());
            for path in optional.chain(provider.all_kernels().map(KernelDescriptor::source)) {
                ensure!(
                    links::is_plain_path(path),
                    "the {name} provider names `{path}`, which is no plain relative path"
                );
            }
            for kernel in provider.all_kernels() {
                if !formats.contains(&kernel.format()) {
                    formats.push(kernel.format());
                }
            }
        }
        Ok(Self { providers, formats })
    }

    /// The kernels of one operation that some provider has.
    pub fn kernels(&self, operation: Operation) -> impl Iterator<Item = Kernel> {
        let kernels = self.formats.iter().map(move |&format| Kernel { operation, format });
        kernels.filter(|kernel| self.providers.iter().any(|provider| kernel.descriptors(provider).next().is_some()))
    }

    /// The whole catalogue, with one record to a line so that a change gives a short diff.
    pub fn json(&self) -> String {
        let providers = self.providers.iter().map(|provider| {
            json!({
                "name": provider.name(), "priority": provider.priority(), "availability": provider.availability(),
                "source": provider.source(), "explanation": provider.explanation(),
            })
        });
        let targets = self.providers.iter().flat_map(|provider| {
            provider.targets().iter().map(|target| {
                json!({
                    "provider": provider.name(), "name": target.name(), "architecture": target.architecture(),
                    "placement": target.placement().name(), "tier": target.tier(), "has_run": target.has_run(),
                    "capabilities": target.capabilities().iter().collect::<Vec<_>>(),
                    "verification": target.verification(),
                })
            })
        });
        let kernels = self.providers.iter().flat_map(|provider| {
            provider.all_kernels().map(|kernel| {
                json!({
                    "provider": provider.name(), "operation": kernel.operation().name(),
                    "format": kernel.format().name(), "variants": variants(provider, kernel),
                    "complexity": kernel.complexity(), "source": kernel.source(),
                    "promises": kernel.promises().iter().map(|promise| format!("{promise:?}")).collect::<Vec<_>>(),
                })
            })
        });
        let formats = self.formats.iter().map(|format| {
            json!({
                "name": format.name(), "gguf_type": format.gguf_type(),
                "block_values": format.block_len(), "block_bytes": format.block_bytes(),
            })
        });
        let arrays = [
            array("providers", providers),
            array("targets", targets),
            array("formats", formats),
            array("kernels", kernels),
        ];
        format!("{{\n{}\n}}\n", arrays.join(",\n"))
    }
}

fn array(name: &str, records: impl Iterator<Item = Value>) -> String {
    // Sorted, since the order of a record's fields would otherwise follow serde_json's features.
    let line = |mut record: Value| {
        record.sort_all_objects();
        format!("  {record}")
    };
    format!("\"{name}\": [\n{}\n]", records.map(line).collect::<Vec<_>>().join(",\n"))
}

/// The operations that these providers have: the products in their usual order, then the others.
pub fn operations(providers: &[ProviderDescriptor]) -> Vec<Operation> {
    let mut operations = Vec::new();
    for kernel in providers.iter().flat_map(ProviderDescriptor::all_kernels) {
        if !operations.contains(&kernel.operation()) {
            operations.push(kernel.operation());
        }
    }
    operations.sort_by_key(|operation| Operation::ALL.iter().position(|each| each == operation).unwrap_or(usize::MAX));
    operations
}

/// The operand whose format tells an operation's kernels apart, as a heading.
pub fn stored_operand(operation: Operation) -> &'static str {
    if operation == Operation::Attention { "Keys" } else { "Weights" }
}

/// The kernel's keys on the provider's first target, without the capabilities if other targets require others.
pub fn keys(provider: &ProviderDescriptor, kernel: &KernelDescriptor) -> impl Iterator<Item = KernelKey> + use<> {
    let first = &provider.targets()[0];
    let shared = provider.targets().iter().all(|target| target.capabilities() == first.capabilities());
    kernel.keys(first).map(move |key| if shared { key } else { key.with_capabilities(Capabilities::NONE) })
}

/// The layouts and precisions that the kernel serves, such as `blocked int8`.
pub fn variants(provider: &ProviderDescriptor, kernel: &KernelDescriptor) -> Vec<String> {
    let describe = |key: KernelKey| {
        let variant = format!("{} {}", key.weights().layout(), key.precision());
        match key.activations() {
            activations if activations == OperandKey::F32 => variant,
            activations => format!("{variant} with {activations} activations"),
        }
    };
    keys(provider, kernel).map(describe).collect()
}
