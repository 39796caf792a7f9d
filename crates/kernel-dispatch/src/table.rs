//! Every installed kernel, ranked, and found by its operation and operands.

use std::cmp::Reverse;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use kernel_api::{Device, Error, Format, Kernel, KernelKey, Operation, Placement, Precision, Signature, Target};
use rustc_hash::FxHashMap;

/// Why a kernel does not serve a call.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rejection {
    /// It runs at this placement, where the dispatcher has no device.
    Placement(Placement),
    /// It requires this capability, which the device lacks or has masked.
    MissingCapability(&'static str),
    /// Its tier is above the target with this name.
    AboveCap(&'static str),
    /// Its provider could not supply it, for this reason.
    Unavailable(String),
    /// It takes operands in other formats or layout classes.
    Operands,
    /// It computes in another precision.
    Precision,
    /// It matches, but declined the operands for this reason.
    Declined(&'static str),
    /// It matches, but another kernel comes first.
    Outranked,
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Placement(placement) => write!(f, "runs at {placement}"),
            Self::MissingCapability(name) => write!(f, "the device lacks {name}"),
            Self::AboveCap(name) => write!(f, "the tier is capped at {name}"),
            Self::Unavailable(reason) => f.write_str(reason),
            Self::Operands => f.write_str("takes other operands"),
            Self::Precision => f.write_str("has another precision"),
            Self::Declined(reason) => write!(f, "declined: {reason}"),
            Self::Outranked => f.write_str("outranked"),
        }
    }
}

/// One key of one provider.
#[derive(Clone)]
pub struct KernelInfo {
    key: KernelKey,
    provider: &'static str,
    priority: i32,
    target: Option<&'static Target>,
    kernel: Result<Arc<dyn Kernel>, Rejection>,
}

impl KernelInfo {
    pub(crate) fn provided(
        key: KernelKey,
        provider: &'static str,
        priority: i32,
        target: &'static Target,
        kernel: Result<Arc<dyn Kernel>, Rejection>,
    ) -> Self {
        Self { key, provider, priority, target: Some(target), kernel }
    }

    pub(crate) fn custom(key: KernelKey, priority: i32, kernel: Arc<dyn Kernel>) -> Self {
        Self { key, provider: "custom", priority, target: None, kernel: Ok(kernel) }
    }

    pub(crate) fn reject(&mut self, rejection: Rejection) {
        self.kernel = Err(rejection);
    }

    /// What the kernel accepts and requires.
    pub fn key(&self) -> &KernelKey {
        &self.key
    }

    /// The provider's name: `custom` for a kernel that was registered alone, and `reference` for the last resort.
    pub fn provider(&self) -> &'static str {
        self.provider
    }

    /// The priority that it was installed at.
    pub fn priority(&self) -> i32 {
        self.priority
    }

    /// The provider's target that it belongs to.
    pub fn target(&self) -> Option<&'static Target> {
        self.target
    }

    /// Why this dispatcher can never choose the kernel.
    pub(crate) fn exclusion(&self) -> Option<&Rejection> {
        self.kernel.as_ref().err()
    }

    /// The kernel, which declines if it is excluded.
    #[inline]
    pub(crate) fn usable(&self) -> Result<&dyn Kernel, Error> {
        self.kernel.as_deref().map_err(|_| Error::Declined { reason: "it cannot run on this device" })
    }

    /// Whether one run of this kernel can also carry a projection that `other` would serve.
    pub(crate) fn shares_with(&self, other: &Self) -> bool {
        let kind = |info: &Self| {
            (info.provider, info.key.placement(), info.key.capabilities(), info.key.precision(), info.key.activations())
        };
        // Kernels that were registered alone have nothing in common but a name.
        let related = std::ptr::eq(self, other) || (self.target.is_some() && kind(self) == kind(other));
        related && [self, other].iter().all(|info| info.usable().is_ok_and(Kernel::shares_activations))
    }
}

impl fmt::Display for KernelInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.provider, self.key)
    }
}

impl fmt::Debug for KernelInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "KernelInfo({self})")
    }
}

/// How well a kernel's precision suits a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fit {
    Asked,
    /// Exact where int8 or bf16 was asked for. Such a kernel comes after all that were asked for, whatever its priority, so
    /// that installing it changes no bits.
    Finer,
}

/// What a dispatcher's precision asks of an operation.
#[inline]
pub(crate) fn asked(precision: Precision, operation: Operation) -> Precision {
    if operation.has_precisions() { precision } else { Precision::Exact }
}

pub(crate) fn fit(precision: Precision, key: &KernelKey) -> Option<Fit> {
    let (request, format) = (asked(precision, key.operation()), key.format());
    let rounds = || !format.is_dense() || (request == Precision::Bf16 && format == Format::BF16);
    match (request, key.precision()) {
        (Precision::Int8, Precision::Bf16) => None,
        (Precision::Int8 | Precision::Bf16, Precision::Exact) if rounds() => Some(Fit::Finer),
        (Precision::Int8 | Precision::Bf16, _) => Some(Fit::Asked),
        (request, offered) => (request == offered).then_some(Fit::Asked),
    }
}

/// Whether the two have the same operation, and the same formats for all operands but the first.
pub(crate) fn is_near(a: &Signature, b: &Signature) -> bool {
    let mut others = a.operands().iter().zip(b.operands()).skip(1);
    a.operation() == b.operation() && others.all(|(a, b)| a.format() == b.format())
}

pub(crate) struct Table {
    /// Best first, with those that can never be chosen.
    pub(crate) kernels: Vec<KernelInfo>,
    /// Indices of the kernels that can be chosen, in order.
    usable: FxHashMap<Signature, Vec<usize>>,
    /// The kernel of last resort for each operation.
    references: FxHashMap<Operation, Arc<dyn Kernel>>,
    pub(crate) device: Device,
    pub(crate) cap: Option<&'static str>,
    /// Whether preparing has run out of memory, which is said once.
    pub(crate) short_of_memory: AtomicBool,
}

impl Table {
    /// Equals keep the order that they come in.
    pub(crate) fn new(mut kernels: Vec<KernelInfo>, device: Device, cap: Option<&'static str>) -> Self {
        kernels.sort_by_cached_key(|info| {
            Reverse((info.priority, info.target.map_or(0, Target::tier), info.key.capabilities().iter().count()))
        });
        let mut usable = FxHashMap::<Signature, Vec<usize>>::default();
        for (index, info) in kernels.iter().enumerate().filter(|(_, info)| info.kernel.is_ok()) {
            usable.entry(*info.key.signature()).or_default().push(index);
        }
        let references =
            Operation::ALL.iter().filter_map(|&each| Some((each, kernel_scalar::reference(each)?))).collect();
        Self { kernels, usable, references, device, cap, short_of_memory: AtomicBool::new(false) }
    }

    /// The kernels that match, in the order that they are tried.
    #[inline]
    pub(crate) fn matches(&self, signature: Signature, precision: Precision) -> impl Iterator<Item = &KernelInfo> {
        let indices = self.usable.get(&signature).map_or(&[][..], Vec::as_slice);
        let with_fit = move |wanted| {
            let kernels = indices.iter().map(|&index| &self.kernels[index]);
            kernels.filter(move |info| fit(precision, &info.key) == Some(wanted))
        };
        with_fit(Fit::Asked).chain(with_fit(Fit::Finer))
    }

    /// The reference kernel, under the key of one call.
    pub(crate) fn reference(&self, key: KernelKey) -> Option<KernelInfo> {
        let kernel = self.references.get(&key.operation())?.clone();
        Some(KernelInfo { provider: "reference", ..KernelInfo::custom(key, i32::MIN, kernel) })
    }

    /// What is registered, for the error of a call with this key: its nearest kernels in full, and the rest in brief.
    pub(crate) fn describe(&self, key: &KernelKey) -> String {
        let (mut near, mut others) = (Vec::<&KernelInfo>::new(), Vec::<(Operation, Vec<&str>)>::new());
        for info in self.kernels.iter().filter(|info| info.kernel.is_ok()) {
            let (operation, format) = (info.key.operation(), info.key.format());
            if is_near(info.key.signature(), key.signature()) {
                let variant = |info: &KernelInfo| (info.provider, *info.key.signature(), info.key.precision());
                if near.iter().all(|better| variant(better) != variant(info)) {
                    near.push(info);
                }
            } else if let Some((_, formats)) = others.iter_mut().find(|(other, _)| *other == operation) {
                formats.extend((!formats.contains(&format.name())).then_some(format.name()));
            } else {
                others.push((operation, vec![format.name()]));
            }
        }
        let others = others.iter().map(|(operation, formats)| format!("{operation} on {}", formats.join(", ")));
        let all: Vec<_> = near.iter().map(ToString::to_string).chain(others).collect();
        if all.is_empty() { "nothing that this device can run".to_owned() } else { all.join("; ") }
    }
}
