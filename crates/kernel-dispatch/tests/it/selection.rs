//! Which kernel serves, and what plans and errors say about it.

use std::sync::Arc;

use kernel_dispatch::{
    Builder, Capabilities, Device, Dispatcher, Error, Format, Kernel, KernelDescriptor, KernelKey, Layout, OperandKey,
    Operation, Placement, Plan, Precision, Prepared, Provider, ProviderDescriptor, Rejection, Scalar, Strictness,
    Target, Variant,
};
use kernel_testkit::activations;
use tracing::Level;

use crate::support::*;
use crate::traces::traced;

/// A provider for an imaginary processor. Each kernel stores its target's place in [`TARGETS`], from 1.
struct Toy;

const TARGETS: &[Target] = &[
    Target::new("narrow", "toy", Capabilities::new(&["a"])).with_tier(1),
    Target::new("narrow+b", "toy", Capabilities::new(&["a", "b"])).with_tier(1),
    Target::new("wide", "toy", Capabilities::new(&["c"])).with_tier(2),
    Target::new("unbuilt", "toy", Capabilities::new(&["d"])).with_tier(3),
];

impl Provider for Toy {
    fn descriptor(&self) -> &'static ProviderDescriptor {
        const VARIANTS: &[Variant] =
            &[Variant::new(Layout::Blocked, Precision::Int8), Variant::new(Layout::Prepared, Precision::Int8)];
        const KERNELS: &[KernelDescriptor] = &[KernelDescriptor::new(Operation::Matmul, Format::Q8_0, VARIANTS, "")];
        &const { ProviderDescriptor::new("toy", 10, TARGETS, KERNELS) }
    }

    fn kernel(&self, key: &KernelKey) -> Result<Arc<dyn Kernel>, Error> {
        match TARGETS.iter().position(|target| target.capabilities() == key.capabilities()).unwrap() {
            3 => Err(Error::Unavailable { provider: "toy", reason: "not built".into() }),
            place => Ok(Arc::new(Fill(place as f32 + 1.0))),
        }
    }
}

kernel_dispatch::register_provider!(Toy);

fn toy_device() -> Builder {
    bare().device(Device::new(Placement::HOST).with("a").with("b").with("c").with("d"))
}

/// The product of zeros: 0 from a real kernel, and its mark from a stand-in.
fn mark(dispatcher: &Dispatcher, format: Format) -> Result<f32, Error> {
    multiply(dispatcher, view(&[0.0; 32], &[32]), &seeded(format, &[1, 32], 1)).map(|y| y[0])
}

fn winner(builder: Builder) -> f32 {
    mark(&builder.build().unwrap(), Format::Q8_0).unwrap()
}

fn plan(builder: Builder) -> Plan {
    builder.build().unwrap().plan(Operation::Matmul, &[0.0f32; 32], &seeded(Format::Q8_0, &[1, 32], 1))
}

#[test]
fn no_providers_still_give_right_numbers_with_a_warning() {
    let (x, w) = (activations(3 * 256, 1), seeded(Format::Q4_K, &[5, 256], 2));
    let (y, traces) = traced(|| multiply(&bare().build().unwrap(), view(&x, &[3, 256]), &w).unwrap());
    assert_accurate(view(&x, &[3, 256]), w.view(), &y);
    let warning = traces.only("ReferenceFallback");
    assert_eq!(warning.get(["key"]), ["matmul(Float32/Dense(4B) contiguous × Float32/Q4_K blocked) @host"]);
    assert_eq!((warning.level, traces.providers()), (Level::WARN, vec!["reference"]));
}

#[test]
fn a_registered_kernel_wins_over_the_reference_at_any_priority() {
    assert_eq!(winner(bare().register(Q8_0, i32::MIN, Fill(7.0))), 7.0);
    assert_eq!(winner(bare().register(F32, 0, Fill(7.0))), 0.0);
}

#[test]
fn priority_decides_then_tier_then_capabilities() {
    assert_eq!(winner(toy_device().install(Toy).register(Q8_0, 11, Fill(7.0))), 7.0);
    assert_eq!(winner(toy_device().install(Toy).register(Q8_0, 10, Fill(7.0))), 3.0);
    assert_eq!(winner(toy_device().install(Toy).mask("c")), 2.0);
    assert_eq!(winner(toy_device().install(Toy).mask("c").mask("b")), 1.0);
    assert_eq!(winner(bare().register(Q8_0, 0, Fill(7.0)).register(Q8_0, 0, Fill(8.0))), 8.0);
}

#[test]
fn a_provider_can_be_moved_to_another_priority() {
    assert_eq!(winner(toy_device().install(Scalar).install(Toy)), 3.0);
    assert_eq!(winner(toy_device().install(Scalar).install(Toy).install_at(Toy, -1)), 0.0);
    assert_eq!(winner(toy_device().install_at(Toy, -1).discover()), 0.0);
    assert_eq!(winner(toy_device().install(Toy).install(Scalar)), 3.0);
}

#[test]
fn linked_providers_are_discovered_only_when_asked() {
    let has = |builder: Builder, name| builder.build().unwrap().kernels().any(|kernel| kernel.provider() == name);
    assert!(
        has(toy_device().discover(), "toy") && has(bare().discover(), "scalar") && has(bare().discover(), fastest())
    );
    assert!(!has(toy_device().default_providers(), "toy") && !has(bare().discover(), "native"));
}

#[test]
fn a_device_that_lacks_a_capability_or_a_placement_never_selects_the_kernel() {
    let (needs_a, on_gpu) =
        (Q8_0.with_capabilities(Capabilities::new(&["a"])), Q8_0.with_placement(Placement::new("gpu")));
    assert_eq!(winner(toy_device().register(needs_a, 0, Fill(7.0))), 7.0);
    assert_eq!(winner(toy_device().register(needs_a, 0, Fill(7.0)).mask("a")), 0.0);
    assert_eq!(winner(bare().register(on_gpu, 0, Fill(7.0))), 0.0);
    assert_eq!(winner(bare().register(on_gpu, 0, Fill(7.0)).device(Device::new(Placement::new("gpu")))), 7.0);
    assert!(plan(bare().register(on_gpu, 0, Fill(7.0))).to_string().ends_with("@gpu: runs at gpu"));
}

#[test]
fn a_tier_cap_drops_its_providers_higher_tiers() {
    let capped = toy_device().install(Toy).max_tier("narrow").build().unwrap();
    assert_eq!((mark(&capped, Format::Q8_0), capped.max_tier()), (Ok(2.0), Some("narrow")));
    assert_eq!(capped.kernels().count(), 4);
    let error = bare().install(Toy).max_tier("avx3").build().unwrap_err().to_string();
    assert!(error.starts_with("no provider has a tier named \"avx3\"; the tiers are portable, fma, "), "{error}");
    assert!(error.ends_with("narrow, narrow+b, wide, unbuilt"), "{error}");
}

#[test]
fn a_tier_cap_binds_every_provider_and_kernel() {
    for cap in ["portable", "fma"] {
        let dispatcher = standard().max_tier(cap).build().unwrap();
        assert!(dispatcher.kernels().all(|kernel| kernel.provider() == "scalar"), "{cap}");
        assert_eq!(winner(toy_device().install(Toy).max_tier(cap)), 0.0);
    }
    let alone = |needs| {
        let key = Q8_0.with_capabilities(Capabilities::new(needs));
        winner(toy_device().install(Toy).register(key, 99, Fill(7.0)).max_tier("narrow"))
    };
    assert_eq!([alone(&["b"]), alone(&["c"])], [7.0, 2.0]);
    let capped = plan(toy_device().install(Toy).max_tier("portable"));
    assert_eq!(capped.rejected()[0].1, Rejection::AboveCap("portable"));
}

#[test]
fn a_gpu_sits_beside_the_cpus_kernels_and_outside_their_cap() {
    let (gpu, tensor_cores) = (Placement::new("gpu"), Capabilities::new(&["mma"]));
    let on_gpu = Q8_0.with_placement(gpu).with_capabilities(tensor_cores);
    let beside = |priority| {
        standard()
            .device(Device::new(gpu).with("mma"))
            .register(on_gpu, priority, Fill(7.0))
            .strictness(Strictness::NoFallback)
    };
    assert_eq!([beside(100), beside(-1), beside(100).max_tier("portable")].map(winner), [7.0, 0.0, 7.0]);
    let (y, traces) = traced(|| mark(&beside(100).build().unwrap(), Format::Q4_0));
    assert_eq!((y, traces.providers()), (Ok(0.0), vec![fastest()]));
}

#[test]
fn the_environment_caps_the_tier_unless_the_builder_does() {
    if rerun_with("selection::the_environment_caps_the_tier_unless_the_builder_does", "KERNELS_MAX_TIER", "portable") {
        let dispatcher = Dispatcher::new();
        assert_eq!(dispatcher.max_tier(), Some("portable"));
        assert!(dispatcher.kernels().all(|kernel| kernel.target().unwrap().name() != "fma"));
        assert_eq!(bare().max_tier("fma").build().unwrap().max_tier(), Some("fma"));
    }
}

#[test]
fn an_unknown_tier_in_the_environment_warns_or_fails() {
    if rerun_with("selection::an_unknown_tier_in_the_environment_warns_or_fails", "KERNELS_MAX_TIER", "avx3") {
        let (dispatcher, traces) = traced(Dispatcher::new);
        assert_eq!((dispatcher.max_tier(), traces.only("TierCapIgnored").level), (None, Level::WARN));
        assert!(matches!(standard().build(), Err(Error::UnknownTier { .. })));
    }
}

#[test]
fn a_providers_own_precision_serves_the_default_but_never_exact() {
    let own = Precision::Custom("own");
    let builder = standard().register(Q8_0.with_precision(own), 100, Fill(7.0));
    let dispatcher = builder.register(F32.with_precision(own), 100, Fill(7.0)).build().unwrap();
    for format in [Format::Q8_0, Format::F32] {
        assert_eq!(mark(&dispatcher, format), Ok(7.0));
        assert_eq!(mark(&dispatcher.with_precision(own), format), Ok(7.0));
        assert_eq!(mark(&dispatcher.with_precision(Precision::Exact), format), Ok(0.0));
    }
}

#[test]
fn an_exact_kernel_serves_the_default_only_when_no_int8_kernel_does() {
    let exact = || bare().register(Q8_0.with_precision(Precision::Exact), 100, Fill(7.0));
    assert_eq!(winner(exact()), 7.0);
    assert_eq!(winner(exact().register(Q8_0, 0, Fill(8.0))), 8.0);
    assert_eq!(winner(exact().register(Q8_0, 200, Fill(8.0)).precision(Precision::Exact)), 7.0);
    assert_eq!(winner(bare().register(Q8_0, 0, Fill(8.0)).precision(Precision::Exact)), 0.0);
}

#[test]
fn a_bf16_kernel_serves_only_on_request_and_other_formats_then_run_as_by_default() {
    let exact = KernelKey::new(Operation::Matmul, OperandKey::F32, OperandKey::stored(Format::BF16));
    let others = || bare().register(Q8_0, 0, Fill(8.0)).register(F32, 0, Fill(32.0)).register(exact, 5, Fill(1.0));
    let all = |priority| others().register(exact.with_precision(Precision::Bf16), priority, Fill(16.0));
    let marks = |builder: Builder, precision| {
        let dispatcher = builder.precision(precision).build().unwrap();
        [Format::BF16, Format::F32, Format::Q8_0].map(|format| mark(&dispatcher, format).unwrap())
    };
    assert_eq!(marks(all(10), Precision::Int8), [1.0, 32.0, 8.0]);
    assert_eq!(marks(all(10), Precision::Exact), [1.0, 32.0, 0.0]);
    assert_eq!(marks(all(0), Precision::Bf16), [16.0, 32.0, 8.0]);
    assert_eq!(marks(others(), Precision::Bf16), [1.0, 32.0, 8.0]);
}

#[test]
fn for_dense_weights_exact_is_the_default_and_priority_decides() {
    let custom = F32.with_precision(Precision::Custom("own"));
    let winner = |priority| {
        mark(&bare().register(F32, 5, Fill(7.0)).register(custom, priority, Fill(8.0)).build().unwrap(), Format::F32)
    };
    assert_eq!([0, 10].map(winner), [Ok(7.0), Ok(8.0)]);
}

#[test]
fn a_decline_moves_on_but_a_failure_does_not() {
    let first = |error| bare().register(Q8_0, 0, Fill(7.0)).register(Q8_0, 1, Fails(error)).build().unwrap();
    let (y, traces) = traced(|| mark(&first(Error::Declined { reason: "too small" }), Format::Q8_0));
    assert_eq!((y, traces.only("KernelDeclined").get(["provider", "reason"])), (Ok(7.0), ["custom", "too small"]));
    let failure = Error::Failed { provider: "custom", reason: "no power".into() };
    assert_eq!(mark(&first(failure.clone()), Format::Q8_0), Err(failure));
}

#[test]
fn strict_mode_refuses_the_reference_and_lists_what_is_registered() {
    let error = |builder: Builder| {
        mark(&builder.strictness(Strictness::NoFallback).build().unwrap(), Format::Q8_0).unwrap_err()
    };
    assert_eq!(
        error(bare()).to_string(),
        format!("no kernel serves {Q8_0}; registered: nothing that this device can run")
    );

    let declines = || Fails(Error::Declined { reason: "too small" });
    let q4_0 =
        |operation| KernelKey::new(operation, F32.activations(), kernel_dispatch::OperandKey::stored(Format::Q4_0));
    let keys = [Q8_0, Q8_0, F32, F32, q4_0(Operation::Matmul), q4_0(Operation::IndexedMatmul)];
    let builder = keys.into_iter().rfold(bare(), |builder, key| builder.register(key, 0, declines()));
    let registered = format!("custom {Q8_0}; matmul on F32, Q4_0; indexed_matmul on Q4_0; custom declined: too small");
    assert_eq!(error(builder), Error::NoKernel { key: Box::new(Q8_0), registered });
}

#[test]
fn weights_prepared_for_another_kernel_are_an_error() {
    let foreign = Prepared::new(&seeded(Format::Q8_0, &[1, 32], 1).view(), "another order");
    let result = multiply(&standard().build().unwrap(), view(&[0.0; 32], &[32]), &foreign);
    assert!(matches!(result, Err(Error::NoKernel { key, .. }) if key.weights().layout() == Layout::Prepared));
}

#[test]
fn a_precision_of_a_providers_own_serves_the_default_but_never_exact() {
    let own = F32.with_precision(Precision::Custom("own"));
    let dispatcher = toy_device().install(Toy).register(own, 0, Fill(7.0)).build().unwrap();
    let chosen = |dispatcher: &Dispatcher, format| {
        let plan = dispatcher.plan(Operation::Matmul, &[0.0f32; 32], &seeded(format, &[1, 32], 1));
        plan.kernel().unwrap().clone()
    };
    let best = chosen(&dispatcher, Format::Q8_0);
    assert_eq!((best.target().unwrap().name(), best.priority()), ("wide", 10));
    assert_eq!(chosen(&dispatcher, Format::F32).key(), &own);
    let exact = dispatcher.with_precision(Precision::Exact);
    assert_eq!([Format::Q8_0, Format::F32].map(|format| chosen(&exact, format).provider()), ["reference"; 2]);
}

#[test]
fn an_unavailable_target_is_traced_once_and_its_reason_kept() {
    let (plan, traces) = traced(|| plan(toy_device().install(Toy)));
    let reason = "the toy provider is unavailable: not built";
    assert_eq!(traces.only("TargetUnavailable").get(["provider", "tier", "reason"]), ["toy", "unbuilt", reason]);
    assert_eq!(plan.rejected()[0].1, Rejection::Unavailable(reason.into()));
    assert_eq!(traces.names().len(), 1, "a plan traces nothing");
}

#[test]
fn a_plan_says_why_each_other_kernel_would_not_serve() {
    let builder = toy_device().install(Toy).mask("d").max_tier("narrow").register(F32, 0, Fill(7.0));
    let plan = plan(builder.register(Q8_0.with_precision(Precision::Exact), 0, Fill(7.0)));
    let expected = format!(
        "{Q8_0}
  served by toy {Q8_0} [a,b]
  not toy {Q8_0} [d]: the device lacks d
  not toy {Q8_0} [c]: the tier is capped at narrow
  not toy {Q8_0} [a]: outranked"
    );
    assert_eq!((plan.to_string(), plan.request()), (expected, &Q8_0));
    let whole = format!("{plan:#}");
    assert_eq!(whole.matches("prepared) @host").count(), 4);
    assert!(
        whole.ends_with(&format!("takes other operands\n  not custom {Q8_0} exact: has another precision")),
        "{whole}"
    );
}

#[test]
fn a_plan_holds_the_error_that_the_call_would_return() {
    let (dispatcher, w) =
        (bare().strictness(Strictness::NoFallback).build().unwrap(), seeded(Format::Q8_0, &[1, 32], 1));
    for x in [&[0.0; 32][..], &[0.0; 64]] {
        let (plan, error) =
            (dispatcher.plan(Operation::Matmul, x, &w), multiply(&dispatcher, x.into(), &w).unwrap_err());
        assert_eq!(plan.to_string(), format!("{Q8_0}\n  fails: {error}"));
    }
    let fallback = plan(bare().register(Q8_0, 0, Fill(7.0)).precision(Precision::Exact)).to_string();
    assert!(fallback.contains("served by reference") && fallback.ends_with("has another precision"), "{fallback}");
}
