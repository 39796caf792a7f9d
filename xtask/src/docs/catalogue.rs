//! The descriptors, arranged for the pages.

use std::cmp::Reverse;

use anyhow::{Result, ensure};
use kernel_api::{Capabilities, Format, KernelDescriptor, KernelKey, OperandKey, Operation, ProviderDescriptor};
use serde_json::{Value, json};

use super::{adoc, links};

/// An operation on a format of its stored operand: a row of the matrix.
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
        provider.kernels().iter().filter(move |descriptor| Self::of(descriptor) == self)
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
            for path in optional.chain(provider.kernels().iter().map(KernelDescriptor::source)) {
                ensure!(
                    links::is_plain_path(path),
                    "the {name} provider names `{path}`, which is no plain relative path"
                );
            }
            for kernel in provider.kernels().iter() {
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
            provider.kernels().iter().map(|kernel| {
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

/// The operations that these providers have.
pub fn operations(providers: &[ProviderDescriptor]) -> Vec<Operation> {
    let served: Vec<_> =
        providers.iter().flat_map(ProviderDescriptor::kernels).map(KernelDescriptor::operation).collect();
    Operation::ALL.iter().copied().filter(|operation| served.contains(operation)).collect()
}

/// The operand whose format tells an operation's kernels apart, as a heading.
pub fn stored_operand(operation: Operation) -> String {
    let (initial, rest) = operation.operands()[operation.stored_operand()].split_at(1);
    initial.to_uppercase() + rest
}

/// The kernel's keys on the provider's first target, without the capabilities if other targets require others.
pub fn keys(provider: &ProviderDescriptor, kernel: &KernelDescriptor) -> impl Iterator<Item = KernelKey> + use<> {
    let first = &provider.targets()[0];
    let shared = provider.targets().iter().all(|target| target.capabilities() == first.capabilities());
    kernel.keys(first).map(move |key| if shared { key } else { key.with_capabilities(Capabilities::NONE) })
}

/// The layouts and precisions that the kernel serves, such as `blocked int8`, each with the formats that its other
/// operands may have, unless those are rows of f32 alone.
pub fn variants(provider: &ProviderDescriptor, kernel: &KernelDescriptor) -> Vec<String> {
    let (names, stored) = (kernel.operation().operands(), kernel.operation().stored_operand());
    let keys: Vec<_> = keys(provider, kernel).collect();
    let variant = |key: &KernelKey| (key.operands()[stored].layout(), key.precision());
    let describe = |(layout, precision)| {
        let others = (0..names.len()).filter(|&place| place != stored).filter_map(|place| {
            let alike = keys.iter().filter(|key| variant(key) == (layout, precision));
            let operands = unique(alike.map(|key| key.operands()[place]));
            let spelled: Vec<_> = operands.iter().map(spell).collect();
            (operands != [OperandKey::F32]).then(|| format!(" with {} in {}", names[place], spelled.join(" / ")))
        });
        format!("{layout} {precision}{}", others.collect::<String>())
    };
    unique(keys.iter().map(variant)).into_iter().map(describe).collect()
}

/// The format, with the layout unless it is that of a file.
fn spell(operand: &OperandKey) -> String {
    let (format, layout) = (operand.format(), operand.layout());
    if *operand == OperandKey::stored(format) { format.to_string() } else { format!("{layout} {format}") }
}

pub fn unique<T: PartialEq>(values: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut seen = Vec::new();
    for value in values {
        if !seen.contains(&value) {
            seen.push(value);
        }
    }
    seen
}
