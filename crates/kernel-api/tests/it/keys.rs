use std::collections::HashSet;

use kernel_api::{
    Capabilities, Device, Format, KernelDescriptor, KernelKey, Layout, OperandKey, Operation, Placement, Precision,
    Promise, ProviderDescriptor, Target, Variant,
};

const Q8_0: KernelKey = KernelKey::new(Operation::Matmul, OperandKey::F32, OperandKey::stored(Format::Q8_0));
const AVX2: Capabilities = Capabilities::new(&["fma", "avx2", "f16c"]);

#[test]
fn a_key_prints_its_capabilities_and_any_precision_but_the_default() {
    let operands = "matmul(Float32/Dense(4B) contiguous × Float32/Q8_0 blocked)";
    assert_eq!(Q8_0.to_string(), format!("{operands} @host"));
    let key = Q8_0.with_capabilities(AVX2);
    assert_eq!(key.to_string(), format!("{operands} @host [avx2,f16c,fma]"));
    assert_eq!(key.with_precision(Precision::Exact).to_string(), format!("{operands} @host exact [avx2,f16c,fma]"));
    let placed = Q8_0.with_placement(Placement::new("cuda"));
    assert_eq!((placed.to_string(), placed.placement().name()), (format!("{operands} @cuda"), "cuda"));
}

#[test]
fn capabilities_are_a_set_and_part_of_a_key() {
    let shuffled = Capabilities::new(&["f16c", "fma", "avx2", "fma"]);
    let subset = Capabilities::new(&["avx2"]);
    let keys = HashSet::from([AVX2, shuffled, subset, Capabilities::NONE].map(|set| Q8_0.with_capabilities(set)));
    assert_eq!(keys.len(), 3);
    assert_ne!(subset, AVX2);
    assert_ne!(AVX2, subset);
}

#[test]
fn keys_that_differ_print_differently() {
    let layouts = [Layout::Contiguous, Layout::Strided, Layout::Blocked, Layout::Prepared];
    let mut keys = HashSet::new();
    for (&operation, &format) in Operation::ALL.iter().flat_map(|op| Format::ALL.iter().map(move |format| (op, format)))
    {
        for operand in layouts.map(|layout| OperandKey::new(format, layout)) {
            for precision in [Precision::Int8, Precision::Exact, Precision::Custom("exact"), Precision::Custom("ggml")]
            {
                let key = KernelKey::new(operation, OperandKey::F32, operand).with_precision(precision);
                let swapped = KernelKey::new(operation, operand, OperandKey::F32);
                keys.extend([key, swapped, key.with_capabilities(AVX2), key.with_placement(Placement::new("cuda"))]);
            }
        }
    }
    assert_eq!(keys.iter().map(ToString::to_string).collect::<HashSet<_>>().len(), keys.len());
}

#[test]
fn only_products_by_bf16_weights_have_the_bf16_precision() {
    let asked = |operation, format| {
        KernelKey::new(operation, OperandKey::F32, OperandKey::stored(format)).with_precision(Precision::Bf16)
    };
    assert!(asked(Operation::Matmul, Format::BF16).to_string().ends_with("@host bf16"));
    assert_eq!(asked(Operation::Matmul, Format::F16).precision(), Precision::Exact);
    assert_eq!(asked(Operation::Matmul, Format::Q8_0), Q8_0);
    assert_eq!(asked(Operation::Attention, Format::BF16).precision(), Precision::Exact);
}

#[test]
fn dense_weights_are_exact_even_if_int8_is_asked_for() {
    let key = KernelKey::new(Operation::Matmul, OperandKey::F32, OperandKey::stored(Format::F16));
    assert_eq!(key.with_precision(Precision::Int8).precision(), Precision::Exact);
    assert_eq!((key.weights().layout(), Q8_0.precision()), (Layout::Contiguous, Precision::Int8));
    assert_eq!(Q8_0.with_precision(Precision::Exact).with_precision(Precision::Int8), Q8_0);
}

#[test]
fn a_device_supports_a_key_until_a_capability_is_masked() {
    let device = Device::new(Placement::HOST).with("fma").with("avx2").with("f16c").with("avx2");
    assert_eq!(device.capabilities(), ["avx2", "f16c", "fma"]);
    assert!(device.supports(AVX2));
    let masked = device.without("f16c");
    assert_eq!(masked.capabilities(), ["avx2", "fma"]);
    assert!(!masked.supports(AVX2));
}

#[cfg(target_arch = "x86_64")]
#[test]
fn the_host_reports_what_the_processor_has() {
    let has = |name| Device::host().capabilities().contains(&name);
    assert_eq!(
        [has("ssse3"), has("avx512f")],
        [is_x86_feature_detected!("ssse3"), is_x86_feature_detected!("avx512f")]
    );
}

#[test]
fn a_descriptor_gives_one_key_for_each_variant_on_a_target() {
    const HALVES: OperandKey = OperandKey::stored(Format::F16);
    const GPU: Placement = Placement::new("gpu");
    const TARGETS: &[Target] =
        &[Target::new("big", "sm90", AVX2).with_placement(GPU).with_tier(3).modelled_by("a model")];
    const VARIANTS: &[Variant] = &[
        Variant::new(Layout::Blocked, Precision::Int8),
        Variant::new(Layout::Prepared, Precision::Exact).with_operand(0, HALVES),
    ];
    const KERNELS: &[KernelDescriptor] =
        &[KernelDescriptor::new(Operation::Matmul, Format::Q8_0, VARIANTS, "k.rs").with_promises(Promise::STANDARD)];
    let provider = ProviderDescriptor::new("gpu", 7, TARGETS, KERNELS)
        .with_availability("a")
        .with_source("s")
        .with_explanation("e");

    let (kernel, target) = (provider.kernels()[0], provider.targets()[0]);
    let prepared = KernelKey::new(Operation::Matmul, HALVES, OperandKey::new(Format::Q8_0, Layout::Prepared));
    let expected = [Q8_0, prepared.with_precision(Precision::Exact)];
    assert!(kernel.keys(&target).eq(expected.map(|key| key.with_placement(GPU).with_capabilities(AVX2))));
    assert_eq!((provider.name(), provider.priority()), ("gpu", 7));
    assert_eq!([provider.availability(), provider.source(), provider.explanation()], ["a", "s", "e"]);
    assert_eq!((kernel.source(), kernel.complexity(), kernel.promises()), ("k.rs", "O(m·n·k)", Promise::STANDARD));
    assert!(expected.iter().all(|key| kernel.declares(key)) && !kernel.declares(&prepared));
    assert_eq!((target.name(), target.architecture(), target.tier()), ("big", "sm90", 3));
    assert_eq!((target.verification(), target.has_run()), ("a model", false));
    let verified = target.verified_by("qemu");
    assert_eq!((verified.verification(), verified.has_run()), ("qemu", true));
}

#[test]
fn a_key_holds_as_many_operands_as_its_operation_has() {
    let [keys, values] = [Format::Q8_0, Format::F16].map(OperandKey::stored);
    assert_eq!(Q8_0.operands(), [OperandKey::F32, keys]);
    let alike = KernelKey::new(Operation::Attention, OperandKey::F32, keys);
    assert_eq!((alike.operands(), alike.format()), (&[OperandKey::F32, keys, keys][..], Format::Q8_0));
    assert_eq!(
        KernelKey::of(alike.signature().with_operand(2, values)).to_string(),
        "attention(Float32/Dense(4B) contiguous × Float32/Q8_0 blocked × Float16/Dense(2B) contiguous) @host"
    );
}
