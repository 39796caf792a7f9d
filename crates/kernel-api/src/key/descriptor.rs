//! `const` descriptions of providers and kernels. They exist on every target, built or not, and are the only source
//! for dispatch, the manual, the conformance tests and the benchmarks.

use kernel_formats::Format;

use crate::key::hardware::{Capabilities, Placement};
use crate::key::kernel_key::KernelKey;
use crate::key::operand::{Layout, OperandKey};
use crate::key::operation::{MAX_OPERANDS, Operation};
use crate::key::precision::Precision;
use crate::key::signature::Signature;

/// Something that a kernel guarantees, and that the test kit holds it to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Promise {
    /// An output's bits are those of its precision's formula: they depend on its row of activations, its row of
    /// weights and nothing else.
    SameBits,
    /// A warm call allocates nothing.
    NoAllocation,
    /// All work runs on the caller's thread or the caller's executor.
    NoThreads,
}

impl Promise {
    /// The promises of the scalar and simd providers.
    pub const STANDARD: &'static [Self] = &[Self::SameBits, Self::NoAllocation, Self::NoThreads];
}

/// Hardware that a provider has code for: one tier of one architecture.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    name: &'static str,
    architecture: &'static str,
    placement: Placement,
    capabilities: Capabilities,
    tier: u8,
    verification: &'static str,
    has_run: bool,
}

impl Target {
    /// A target of tier 0 on the host. `architecture` is a word for readers, such as `"x86_64"` or `"any"`.
    pub const fn new(name: &'static str, architecture: &'static str, capabilities: Capabilities) -> Self {
        Self { name, architecture, placement: Placement::HOST, capabilities, tier: 0, verification: "", has_run: true }
    }

    /// The same target at another placement.
    #[must_use]
    pub const fn with_placement(self, placement: Placement) -> Self {
        Self { placement, ..self }
    }

    /// Ranks the target. At equal priority the higher tier wins, then the one that requires more capabilities.
    #[must_use]
    pub const fn with_tier(self, tier: u8) -> Self {
        Self { tier, ..self }
    }

    /// Says how the target's real instructions have been tested.
    #[must_use]
    pub const fn verified_by(self, verification: &'static str) -> Self {
        Self { verification, has_run: true, ..self }
    }

    /// Says that the target's real instructions have never run in a test, and what has been tested instead.
    #[must_use]
    pub const fn modelled_by(self, verification: &'static str) -> Self {
        Self { verification, has_run: false, ..self }
    }

    /// A short name, such as `"avx2"`.
    pub const fn name(&self) -> &'static str {
        self.name
    }

    /// The processor family.
    pub const fn architecture(&self) -> &'static str {
        self.architecture
    }

    /// Where its kernels run.
    pub const fn placement(&self) -> Placement {
        self.placement
    }

    /// What the device must have.
    pub const fn capabilities(&self) -> Capabilities {
        self.capabilities
    }

    /// Its rank among the provider's targets.
    pub const fn tier(&self) -> u8 {
        self.tier
    }

    /// How it has been tested, in words.
    pub const fn verification(&self) -> &'static str {
        self.verification
    }

    /// Whether its real instructions have run in a test, on hardware or in an emulator.
    pub const fn has_run(&self) -> bool {
        self.has_run
    }
}

/// Layouts of the operands and a precision that a kernel serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Variant {
    layout: Layout,
    precision: Precision,
    /// The operands that differ from the usual, by their places.
    operands: [Option<OperandKey>; MAX_OPERANDS],
}

impl Variant {
    /// Rows of f32, with every further operand in the descriptor's format and in `layout`.
    pub const fn new(layout: Layout, precision: Precision) -> Self {
        Self { layout, precision, operands: [None; _] }
    }

    /// The same variant with another operand in one of the operation's [places](Operation::operands).
    #[must_use]
    pub const fn with_operand(mut self, place: usize, operand: OperandKey) -> Self {
        self.operands[place] = Some(operand);
        self
    }

    fn key(&self, operation: Operation, format: Format) -> KernelKey {
        let stored = OperandKey::new(format, self.layout);
        let usual = Signature::new(operation, OperandKey::F32, stored).with_operand(operation.stored_operand(), stored);
        let others = self.operands.iter().enumerate().filter_map(|(place, operand)| Some((place, (*operand)?)));
        KernelKey::of(others.fold(usual, |all, (place, operand)| all.with_operand(place, operand)))
            .with_precision(self.precision)
    }
}

/// One operation, on one format of its [stored operand](Operation::stored_operand).
#[derive(Clone, Copy, Debug)]
pub struct KernelDescriptor {
    operation: Operation,
    format: Format,
    variants: &'static [Variant],
    source: &'static str,
    promises: &'static [Promise],
}

impl KernelDescriptor {
    /// A kernel that promises only accuracy. `source` is its file, from the root of its repository.
    pub const fn new(operation: Operation, format: Format, variants: &'static [Variant], source: &'static str) -> Self {
        Self { operation, format, variants, source, promises: &[] }
    }

    /// One kernel for each of some operations whose operands are all rows of f32, with the standard promises.
    pub const fn on_floats<const N: usize>(operations: &[Operation], source: &'static str) -> [Self; N] {
        const ROWS: &[Variant] = &[Variant::new(Layout::Contiguous, Precision::Exact)];
        assert!(operations.len() == N);
        let mut kernels = [Self::new(operations[0], Format::F32, ROWS, source).with_promises(Promise::STANDARD); N];
        let mut index = 1;
        while index < N {
            kernels[index].operation = operations[index];
            index += 1;
        }
        kernels
    }

    /// States what the kernel guarantees.
    #[must_use]
    pub const fn with_promises(self, promises: &'static [Promise]) -> Self {
        Self { promises, ..self }
    }

    /// What it computes.
    pub const fn operation(&self) -> Operation {
        self.operation
    }

    /// The format of the stored operand.
    pub const fn format(&self) -> Format {
        self.format
    }

    /// Its source file.
    pub const fn source(&self) -> &'static str {
        self.source
    }

    /// Its cost, in words.
    pub const fn complexity(&self) -> &'static str {
        self.operation.complexity()
    }

    /// What it guarantees.
    pub const fn promises(&self) -> &'static [Promise] {
        self.promises
    }

    /// Its keys on one target, one for each variant.
    pub fn keys(&self, target: &Target) -> impl Iterator<Item = KernelKey> + use<> {
        let (Self { operation, format, .. }, Target { placement, capabilities, .. }) = (*self, *target);
        let keys = self.variants.iter().map(move |variant| variant.key(operation, format));
        keys.map(move |key| key.with_placement(placement).with_capabilities(capabilities))
    }

    /// Whether `key` is among its keys on some target.
    pub fn declares(&self, key: &KernelKey) -> bool {
        let is_same = |own: KernelKey| (own.signature(), own.precision()) == (key.signature(), key.precision());
        (self.operation, self.format) == (key.operation(), key.format())
            && self.variants.iter().any(|variant| is_same(variant.key(self.operation, self.format)))
    }
}

/// A provider: each of its kernels exists on each of its targets.
#[derive(Clone, Copy, Debug)]
pub struct ProviderDescriptor {
    name: &'static str,
    priority: i32,
    targets: &'static [Target],
    kernels: &'static [KernelDescriptor],
    availability: &'static str,
    source: &'static str,
    explanation: &'static str,
}

impl ProviderDescriptor {
    /// Among matching kernels the highest priority wins: scalar has 0, simd 50 and native 100.
    pub const fn new(
        name: &'static str,
        priority: i32,
        targets: &'static [Target],
        kernels: &'static [KernelDescriptor],
    ) -> Self {
        Self { name, priority, targets, kernels, availability: "", source: "", explanation: "" }
    }

    /// Says in words when the provider can be used.
    #[must_use]
    pub const fn with_availability(self, availability: &'static str) -> Self {
        Self { availability, ..self }
    }

    /// Names the provider's source file, from the root of its repository.
    #[must_use]
    pub const fn with_source(self, source: &'static str) -> Self {
        Self { source, ..self }
    }

    /// Names the page of the manual that explains the provider.
    #[must_use]
    pub const fn with_explanation(self, explanation: &'static str) -> Self {
        Self { explanation, ..self }
    }

    /// A short name, such as `"simd"`.
    pub const fn name(&self) -> &'static str {
        self.name
    }

    /// The priority that it is installed at, unless the caller gives another.
    pub const fn priority(&self) -> i32 {
        self.priority
    }

    /// The hardware that it has code for.
    pub const fn targets(&self) -> &'static [Target] {
        self.targets
    }

    /// Its kernels, of every family.
    pub const fn kernels(&self) -> &'static [KernelDescriptor] {
        self.kernels
    }

    /// When it can be used, in words.
    pub const fn availability(&self) -> &'static str {
        self.availability
    }

    /// Its source file.
    pub const fn source(&self) -> &'static str {
        self.source
    }

    /// The page of the manual that explains it, or an empty string.
    pub const fn explanation(&self) -> &'static str {
        self.explanation
    }
}
