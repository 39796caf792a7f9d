//! The scalar provider and the reference kernel under the conformance suite.

use std::sync::Arc;

use kernel_api::{
    AttentionFamily, Capabilities, Device, Error, Family, Format, Kernel, KernelDescriptor, KernelKey, Layout,
    OperandKey, Operation, Precision, ProductFamily, Promise, Provider, ProviderDescriptor, Registration, Target,
    Variant,
};
use kernel_scalar::{DESCRIPTOR, Scalar, reference};
use kernel_testkit::{Conformance, CountingAllocator};

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

fn assert_conforms(suite: Conformance<'_>) {
    let (report, host) = (suite.run(), Device::host());
    report.assert_passed();
    let present = DESCRIPTOR.targets().iter().filter(|target| host.supports(target.capabilities()));
    assert_eq!(report.targets_run(), present.map(Target::name).collect::<Vec<_>>());
    assert_eq!(report.declined(), [""; 0]);
}

#[test]
fn scalar_keeps_every_promise() {
    assert!(DESCRIPTOR.kernels().iter().all(|kernel| kernel.promises() == Promise::STANDARD));
    assert_conforms(Conformance::new(&Scalar));
}

#[test]
fn scalar_gives_the_committed_digests() {
    assert_conforms(Conformance::new(&Scalar).digests());
}

#[test]
#[ignore = "slow"]
fn slow_scalar_passes_the_full_suite() {
    assert_conforms(Conformance::new(&Scalar).full().seed(1));
}

#[test]
fn scalar_is_discoverable() {
    assert!(Registration::providers().iter().any(|provider| provider.descriptor().name() == "scalar"));
}

#[test]
fn a_key_outside_the_descriptor_is_unavailable() {
    let key = KernelKey::new(Operation::Matmul, OperandKey::F32, OperandKey::new(Format::Q4_0, Layout::Prepared));
    assert!(matches!(Scalar.kernel(&key), Err(Error::Unavailable { reason, .. }) if reason.contains("Q4_0 prepared")));
}

struct AnyKey(&'static ProviderDescriptor);

impl Provider for AnyKey {
    fn descriptor(&self) -> &'static ProviderDescriptor {
        self.0
    }

    fn kernel(&self, key: &KernelKey) -> Result<Arc<dyn Kernel>, Error> {
        Ok(reference(key.operation()).expect("every operation has a reference kernel"))
    }
}

#[test]
fn reference_is_accurate_for_any_pair_of_formats_and_layouts() {
    const TARGETS: &[Target] = &[Target::new("portable", "any", Capabilities::NONE)];
    let strided = |format| OperandKey::new(format, Layout::Strided);
    let pairs = [
        (OperandKey::F32, OperandKey::stored(Format::Q5_K)),
        (strided(Format::F16), OperandKey::stored(Format::BF16)),
        (OperandKey::stored(Format::Q8_0), strided(Format::F32)),
        (OperandKey::F32, strided(Format::Q4_0)),
    ];
    let mut kernels = Vec::new();
    for (x, w) in pairs {
        let variants = &*vec![Variant::new(w.layout(), Precision::Exact).with_operand(0, x)].leak();
        let describe = |&operation| KernelDescriptor::new(operation, w.format(), variants, file!());
        // The other families take only f32, and their reference kernels are their formulas.
        let operations = ProductFamily::OPERATIONS.iter().chain(AttentionFamily::OPERATIONS);
        kernels.extend(operations.map(describe).map(|kernel| kernel.with_promises(&[Promise::NoAllocation])));
    }
    let descriptor = ProviderDescriptor::new("reference", 0, TARGETS, kernels.leak());
    let descriptor = Box::leak(Box::new(descriptor));
    let report = Conformance::new(&AnyKey(descriptor)).run();
    report.assert_passed();
    assert_eq!(report.declined(), [""; 0]);
}
