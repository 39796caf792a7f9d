//! Every tier that this machine has, against the contracts, the committed digests and the scalar provider.
//!
//! An emulated run sets `KERNELS_EXPECT_TIER` to the best tier that its processor should have. The suites then run on
//! that tier alone. `KERNELS_TEST_FORMATS`, a list such as `Q4_K,F16`, narrows them further.

use std::io::Write;

use kernel_api::{
    Call, Device, Format, KernelKey, Layout, OperandKey, Operation, Precision, Projection, Provider, Scope, Serial,
};
use kernel_api::{Capabilities, Executor, Target, TensorView, TensorViewMut, WeightsRef};
use kernel_scalar::Scalar;
use kernel_simd::{DESCRIPTOR, Simd};
use kernel_testkit::{Conformance, CountingAllocator, activations, weights};

/// The tests of the lane operations, for the emulated runs. The unit tests have them too, but would compile every
/// kernel a second time.
#[cfg(target_arch = "aarch64")]
#[allow(unused, clippy::needless_range_loop, reason = "the kernels that use the rest are in the library")]
#[path = "../src/isa/mod.rs"]
mod isa;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

/// Unoptimised, the suite would take minutes on all formats. The digests cover them all in any build.
const UNOPTIMISED_FORMATS: &str = "F16,Q8_0,Q4_K";

/// The tiers whose instructions this processor has, best last.
fn present() -> Vec<&'static Target> {
    let host = Device::host();
    let mut tiers: Vec<_> = DESCRIPTOR.targets().iter().filter(|tier| host.supports(tier.capabilities())).collect();
    tiers.sort_by_key(|tier| (tier.tier(), tier.capabilities().iter().count()));
    if let Ok(expected) = std::env::var("KERNELS_EXPECT_TIER") {
        assert_eq!(tiers.last().map(|tier| tier.name()), Some(expected.as_str()), "the best tier is not the expected");
    }
    tiers
}

fn chosen() -> Vec<&'static Target> {
    let mut tiers = present();
    if std::env::var_os("KERNELS_EXPECT_TIER").is_some() {
        tiers.drain(..tiers.len() - 1);
    }
    tiers
}

#[allow(clippy::explicit_write, reason = "the test harness would hide `eprintln!`")]
fn say(line: &str) {
    writeln!(std::io::stderr(), "{line}").unwrap();
}

fn names(tiers: &[&'static Target]) -> Vec<&'static str> {
    tiers.iter().map(|tier| tier.name()).collect()
}

/// Exactly these tiers must run, with every one of their keys.
fn assert_conforms(what: &str, suite: Conformance<'_>, tiers: &[&'static Target]) {
    let report = suite.run();
    assert!(report.passed(), "{report}");
    say(&format!("{what}: {report}"));
    let (mut ran, mut expected) = (report.targets_run(), names(tiers));
    ran.sort_unstable();
    expected.sort_unstable();
    assert_eq!(ran, expected);
    for (key, reason) in report.unavailable() {
        assert!(tiers.iter().all(|tier| tier.capabilities() != key.capabilities()), "{key}: {reason}");
    }
    assert!(report.declined().iter().all(|case| ["gaps between values", "unusual sizes"].contains(case)), "{report}");
}

fn suite(tiers: &[&'static Target]) -> Conformance<'static> {
    let suite = Conformance::new(&Simd).targets(&names(tiers));
    let few = cfg!(debug_assertions).then(|| UNOPTIMISED_FORMATS.to_owned());
    let Some(names) = std::env::var("KERNELS_TEST_FORMATS").ok().or(few) else { return suite };
    say(&format!("only {names}; with --release and no KERNELS_TEST_FORMATS, all formats run"));
    let format = |name| Format::from_name(name).unwrap_or_else(|| panic!("no format is named {name}"));
    suite.formats(&names.split(',').map(format).collect::<Vec<_>>())
}

/// This asks for the absent tiers too, which must refuse rather than meet an instruction that the processor lacks.
#[test]
fn digests_match_on_every_tier() {
    assert_conforms("digests", Conformance::new(&Simd).digests(), &present());
}

#[test]
fn digests_match_on_the_scalar_provider() {
    Conformance::new(&Scalar).digests().run().assert_passed();
}

#[test]
fn every_tier_conforms() {
    let tiers = chosen();
    assert_conforms("quick suite", suite(&tiers), &tiers);
}

#[test]
#[ignore = "slow"]
fn slow_every_tier_passes_the_full_suite() {
    let tiers = chosen();
    assert_conforms("full suite", suite(&tiers).full().seed(1), &tiers);
}

/// Unlike in the conformance suite, no two rows of an operand are alike here.
fn product_bits(provider: &dyn Provider, key: &KernelKey, [m, n, k]: [usize; 3]) -> Vec<u32> {
    let y = product(provider, key, &weights(key.weights().format(), n, k, 2), [m, n, k], &Serial);
    assert!(y.iter().all(|value| value.is_normal()), "{key}");
    y.into_iter().map(f32::to_bits).collect()
}

/// Seeded activations times `bytes`, which are laid out or prepared as the key says.
fn product(
    provider: &dyn Provider,
    key: &KernelKey,
    bytes: &[u8],
    [m, n, k]: [usize; 3],
    executor: &dyn Executor,
) -> Vec<f32> {
    let (format, x, mut y) = (key.weights().format(), activations(m * k, 1), vec![f32::NAN; m * n]);
    let w = match key.weights().layout() {
        Layout::Strided => TensorView::new(format, bytes, &[k, n]).and_then(|w| w.transpose(0, 1)),
        _ => TensorView::new(format, bytes, &[n, k]),
    };
    let (w, kernel) = (w.unwrap(), provider.kernel(key).unwrap());
    let prepared = (key.weights().layout() == Layout::Prepared).then(|| kernel.prepare(&w).unwrap().unwrap());
    let w = prepared.as_ref().map_or(w.into(), WeightsRef::from);
    let mut projections = [Projection::new(w, TensorViewMut::from_slice(&mut y, &[m, n]).unwrap())];
    let mut call = Call::matmul(TensorView::from_slice(&x, &[m, k]).unwrap(), &mut projections).unwrap();
    kernel.run(&mut call, &mut Scope::new(), executor).unwrap();
    y
}

#[test]
fn every_tier_gives_the_bits_of_the_scalar_provider() {
    let tiers = chosen();
    assert!(!tiers.is_empty());
    for tier in tiers {
        let class = if tier.capabilities().contains("fma") { Capabilities::new(&["fma"]) } else { Capabilities::NONE };
        let keys = DESCRIPTOR.kernels().iter().flat_map(|kernel| kernel.keys(tier));
        for key in keys.filter(|key| key.operation() == Operation::Matmul && key.weights().layout() != Layout::Prepared)
        {
            for shape in [[1, 67, 768], [6, 35, 256], [19, 45, 512]] {
                let scalar = product_bits(&Scalar, &key.with_capabilities(class), shape);
                assert!(product_bits(&Simd, &key, shape) == scalar, "{key} differs at {shape:?}");
            }
        }
    }
}

/// Such rows share their sets of L1, so one strip runs behind the other. With one column, the activations are the rows.
#[test]
fn f32_rows_that_lie_whole_pages_apart_give_the_bits_of_the_scalar_provider() {
    for tier in chosen().into_iter().filter(|tier| tier.capabilities().contains("fma")) {
        let mut keys = DESCRIPTOR.kernels().iter().flat_map(|kernel| kernel.keys(tier));
        let key = keys.find(|key| key.operation() == Operation::Matmul && key.weights() == OperandKey::F32).unwrap();
        for shape in [[1, 41, 1024], [3, 24, 1024], [41, 1, 1024], [3, 1, 1024]] {
            let scalar = product_bits(&Scalar, &key.with_capabilities(Capabilities::new(&["fma"])), shape);
            assert!(product_bits(&Simd, &key, shape) == scalar, "{key} differs at {shape:?}");
        }
    }
}

/// Each int8 product on prepared weights, with the same one in file order.
fn prepared_and_stored() -> Vec<(KernelKey, KernelKey)> {
    let mut pairs = Vec::new();
    for tier in chosen() {
        let keys = DESCRIPTOR.kernels().iter().flat_map(|kernel| kernel.keys(tier));
        let keys: Vec<_> =
            keys.filter(|key| key.operation() == Operation::Matmul && key.precision() == Precision::Int8).collect();
        for key in keys.iter().filter(|key| key.weights().layout() == Layout::Prepared) {
            let stored = keys.iter().find(|other| other.weights().format() == key.weights().format() && *other != key);
            pairs.push((*key, *stored.unwrap()));
        }
    }
    assert!(!pairs.is_empty());
    pairs
}

/// Prepared weights have routines of their own for few rows. These counts lie on each side of where each one ends.
#[test]
fn few_rows_by_prepared_weights_give_the_bits_of_file_order() {
    for (key, stored) in prepared_and_stored() {
        let k = 256 + key.weights().format().block_len();
        let expected = product_bits(&Simd, &stored, [33, 33, k]);
        for m in [2, 3, 4, 5, 6, 8, 9, 32, 33].into_iter().filter(|&m| m < 32 || !cfg!(debug_assertions)) {
            assert!(product_bits(&Simd, &key, [m, 33, k]) == expected[..m * 33], "{key} differs with {m} rows");
        }
    }
}

/// These weights are large enough to be read as two halves. On every tier the first has an odd number of panels and the
/// second an even one, and the last panel is not full.
#[test]
fn one_row_by_large_prepared_weights_gives_the_bits_of_file_order() {
    for (key, stored) in prepared_and_stored() {
        let format = key.weights().format();
        if cfg!(debug_assertions) && !UNOPTIMISED_FORMATS.contains(format.name()) {
            continue;
        }
        for n in [577, 637] {
            let shape = [1, n, 512 + format.block_len()];
            assert!(product_bits(&Simd, &key, shape) == product_bits(&Simd, &stored, shape), "{key} differs at {n}");
        }
    }
}

/// Cuts the work as for two threads, and leaves it to the calling one.
struct AsIfTwoThreads;

impl Executor for AsIfTwoThreads {
    fn threads(&self) -> usize {
        2
    }

    fn run(&self, _: usize, _: &(dyn Fn(usize) + Sync)) {}
}

/// On two threads, these weights make a dozen tiles or fewer, so each is still large enough for two streams.
#[test]
fn two_streams_serve_tiles_that_start_past_the_first_column() {
    let tier = chosen().pop().unwrap();
    let mut pairs = prepared_and_stored().into_iter().filter(|(key, _)| key.capabilities() == tier.capabilities());
    let (key, _) = pairs.find(|(key, _)| key.weights().format() == Format::Q8_0).unwrap();
    let shape @ [_, n, k] = [1, 4001, 1056];
    let bytes = weights(Format::Q8_0, n, k, 2);
    let in_file_order = KernelKey::new(Operation::Matmul, OperandKey::F32, OperandKey::stored(Format::Q8_0));
    let expected = product(&Scalar, &in_file_order, &bytes, shape, &Serial);
    assert!(product(&Simd, &key, &bytes, shape, &AsIfTwoThreads) == expected);
}

/// Each row of weights has one code, at a depth of its own, among zeros. So no error hides in a larger sum, and a NaN
/// spoils one output only. The numbers of rows reach every route.
#[test]
fn every_f8_code_has_its_value_on_every_route() {
    let [n, k] = [256, 64];
    let mut bytes = vec![0; n * k];
    (0..n).for_each(|code| bytes[code * k + code % 61] = code as u8);
    let transposed: Vec<u8> = (0..n * k).map(|at| bytes[at % n * k + at / n]).collect();
    let mut values = [0.0; 256];
    Format::F8_E4M3.decode(&Vec::from_iter(0..=255), &mut values).unwrap();
    for tier in chosen() {
        let keys = DESCRIPTOR.kernels().iter().flat_map(|kernel| kernel.keys(tier));
        let keys = keys.filter(|key| key.operation() == Operation::Matmul && key.weights().format() == Format::F8_E4M3);
        let keys: Vec<_> = keys.collect();
        assert_eq!(keys.len(), 3);
        for (key, m) in keys.iter().flat_map(|key| [1, 2, 3, 5, 37].map(|m| (key, m))) {
            let (x, bytes) =
                (activations(m * k, 1), if key.weights().layout() == Layout::Strided { &transposed } else { &bytes });
            for (at, y) in product(&Simd, key, bytes, [m, n, k], &Serial).into_iter().enumerate() {
                let expected = x[at / n * k + at % n % 61] * values[at % n];
                assert!(
                    y == expected || (y.is_nan() && expected.is_nan()),
                    "{key}, m = {m}: code {} gives {y}",
                    at % n
                );
            }
        }
    }
}
