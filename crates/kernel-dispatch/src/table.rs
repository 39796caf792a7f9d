//! Every installed kernel, ranked, and found by its operation and operands.

use std::cmp::Reverse;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use kernel_api::{
    AttentionKernel, Device, Error, Format, Kernel, KernelKey, OperandKey, Operation, Placement, Precision, Target,
};
use kernel_scalar::Reference;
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

/// A kernel, by the trait that it implements.
#[derive(Clone)]
pub(crate) enum AnyKernel {
    Product(Arc<dyn Kernel>),
    Attention(Arc<dyn AttentionKernel>),
}

/// One key of one provider.
#[derive(Clone)]
pub struct KernelInfo {
    key: KernelKey,
    provider: &'static str,
    priority: i32,
    target: Option<&'static Target>,
    kernel: Result<AnyKernel, Rejection>,
}

impl KernelInfo {
    pub(crate) fn provided(
        key: KernelKey,
        provider: &'static str,
        priority: i32,
        target: &'static Target,
        kernel: Result<AnyKernel, Rejection>,
    ) -> Self {
        Self { key, provider, priority, target: Some(target), kernel }
    }

    pub(crate) fn custom(key: KernelKey, priority: i32, kernel: AnyKernel) -> Self {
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

    /// The kernel, or why this dispatcher can never choose it for a product. For a kernel of attention that is
    /// [`Rejection::Operands`].
    pub fn kernel(&self) -> Result<&dyn Kernel, &Rejection> {
        match self.kernel.as_ref()? {
            AnyKernel::Product(kernel) => Ok(&**kernel),
            AnyKernel::Attention(_) => Err(&Rejection::Operands),
        }
    }

    /// Why this dispatcher can never choose the kernel.
    pub(crate) fn exclusion(&self) -> Option<&Rejection> {
        self.kernel.as_ref().err()
    }

    /// The kernel, as one that attends.
    #[inline]
    pub(crate) fn attention_kernel(&self) -> Result<&dyn AttentionKernel, Error> {
        match &self.kernel {
            Ok(AnyKernel::Attention(kernel)) => Ok(&**kernel),
            _ => Err(Error::Declined { reason: "it cannot attend on this device" }),
        }
    }

    /// The kernel, as one that multiplies.
    #[inline]
    pub(crate) fn product_kernel(&self) -> Result<&dyn Kernel, Error> {
        self.kernel().map_err(|_| Error::Declined { reason: "it cannot multiply on this device" })
    }

    /// Whether one run of this kernel can also carry a projection that `other` would serve.
    pub(crate) fn shares_with(&self, other: &Self) -> bool {
        let family = |info: &Self| {
            (info.provider, info.key.placement(), info.key.capabilities(), info.key.precision(), info.key.activations())
        };
        // Kernels that were registered alone have nothing in common but a name.
        let related = std::ptr::eq(self, other) || (self.target.is_some() && family(self) == family(other));
        related && [self, other].iter().all(|info| info.kernel().is_ok_and(Kernel::shares_activations))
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

pub(crate) fn fit(request: Precision, key: &KernelKey) -> Option<Fit> {
    let format = key.weights().format();
    let rounds = || !format.is_dense() || (request == Precision::Bf16 && format == Format::BF16);
    match (request, key.precision()) {
        (Precision::Int8, Precision::Bf16) => None,
        (Precision::Int8 | Precision::Bf16, Precision::Exact) if rounds() => Some(Fit::Finer),
        (Precision::Int8 | Precision::Bf16, _) => Some(Fit::Asked),
        (request, offered) => (request == offered).then_some(Fit::Asked),
    }
}

/// The part of a key that a call's operands decide.
pub(crate) type Slot = (Operation, OperandKey, OperandKey);

pub(crate) fn slot(key: &KernelKey) -> Slot {
    (key.operation(), key.activations(), key.weights())
}

pub(crate) struct Table {
    /// Best first, with those that can never be chosen.
    pub(crate) kernels: Vec<KernelInfo>,
    /// Indices of the kernels that can be chosen, in order.
    usable: FxHashMap<Slot, Vec<usize>>,
    reference: Arc<Reference>,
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
        let mut usable = FxHashMap::<Slot, Vec<usize>>::default();
        for (index, info) in kernels.iter().enumerate().filter(|(_, info)| info.kernel.is_ok()) {
            usable.entry(slot(&info.key)).or_default().push(index);
        }
        Self { kernels, usable, reference: Arc::new(Reference), device, cap, short_of_memory: AtomicBool::new(false) }
    }

    /// The kernels that match, in the order that they are tried.
    #[inline]
    pub(crate) fn matches(&self, slot: Slot, request: Precision) -> impl Iterator<Item = &KernelInfo> {
        let indices = self.usable.get(&slot).map_or(&[][..], Vec::as_slice);
        let with_fit = move |wanted| {
            let kernels = indices.iter().map(|&index| &self.kernels[index]);
            kernels.filter(move |info| fit(request, &info.key) == Some(wanted))
        };
        with_fit(Fit::Asked).chain(with_fit(Fit::Finer))
    }

    /// The reference kernel, under the key of one call.
    pub(crate) fn reference(&self, key: KernelKey) -> KernelInfo {
        let kernel = match key.operation() {
            Operation::Attention => AnyKernel::Attention(self.reference.clone()),
            _ => AnyKernel::Product(self.reference.clone()),
        };
        KernelInfo { provider: "reference", ..KernelInfo::custom(key, i32::MIN, kernel) }
    }

    /// What is registered, for the error of a call with this key: its nearest kernels in full, and the rest in brief.
    pub(crate) fn describe(&self, key: &KernelKey) -> String {
        let (mut near, mut others) = (Vec::<&KernelInfo>::new(), Vec::<(Operation, Vec<&str>)>::new());
        for info in self.kernels.iter().filter(|info| info.kernel.is_ok()) {
            let (operation, format) = (info.key.operation(), info.key.weights().format());
            if (operation, format) == (key.operation(), key.weights().format()) {
                let variant = |info: &KernelInfo| (info.provider, slot(&info.key), info.key.precision());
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
