//! The generic kernels on plain-Rust lanes, at widths, dot products and microkernel shapes that this machine may lack.

use std::sync::Arc;

use kernel_api::{Capabilities, Error, Kernel, KernelKey, Provider, ProviderDescriptor, Target};
use kernel_testkit::{Conformance, CountingAllocator};

use super::simd::DESCRIPTOR;
use crate::cpu::tiers::{ModelTier, Tier};
use crate::ops::OFFERS;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

struct Modelled(ModelTier);

impl Provider for Modelled {
    fn descriptor(&self) -> &'static ProviderDescriptor {
        const TARGETS: &[Target] = &[Target::new("model", "any", Capabilities::new(&["fma"]))];
        &const { ProviderDescriptor::new("model", 0, TARGETS, DESCRIPTOR.kernels()) }
    }

    fn kernel(&self, key: &KernelKey) -> Result<Arc<dyn Kernel>, Error> {
        Ok(OFFERS.iter().find(|offer| offer.declares(key)).unwrap().kernel(key, Tier::Model(self.0)))
    }
}

fn assert_ran(suite: Conformance<'_>) {
    let report = suite.run();
    report.assert_passed();
    assert_eq!(report.targets_run(), ["model"]);
}

#[test]
fn the_avx512_model_gives_the_digests() {
    assert_ran(Conformance::new(&Modelled(ModelTier::Avx512)).digests());
}

#[test]
fn the_avx512_vnni_model_gives_the_digests() {
    assert_ran(Conformance::new(&Modelled(ModelTier::Avx512Vnni)).digests());
}

#[test]
fn a_4_by_3_microkernel_is_one_row_of_the_table_and_gives_the_digests() {
    assert_ran(Conformance::new(&Modelled(ModelTier::OtherShapes)).digests());
}

#[test]
#[ignore = "slow: run `cargo xtask checks slow`"]
fn slow_every_model_conforms() {
    for tier in [ModelTier::Avx512, ModelTier::Avx512Vnni, ModelTier::OtherShapes] {
        assert_ran(Conformance::new(&Modelled(tier)));
    }
}
