//! The generic kernels on plain-Rust lanes, at widths, dot products and tile shapes that this machine may lack.

use std::sync::Arc;

use kernel_api::{
    AttentionKernel, Capabilities, Error, Kernel, KernelKey, Precision, Provider, ProviderDescriptor, Target,
};
use kernel_testkit::{Conformance, CountingAllocator};

use super::descriptor::{ATTENTION_KERNELS, KERNELS};
use super::kernel::{SimdAttention, SimdKernel};
use super::known_answer;
use super::routines::Tier;
use crate::ops::attention::routines::AttentionRoutines;
use crate::ops::product::exact::routines::ExactRoutines;
use crate::ops::product::int8::dot_tile::DotTile;
use crate::isa::model::{Model, Wide};

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

struct Modelled(&'static Tier);

impl Provider for Modelled {
    fn descriptor(&self) -> &'static ProviderDescriptor {
        const TARGETS: &[Target] = &[Target::new("model", "any", Capabilities::new(&["fma"]))];
        &const { ProviderDescriptor::new("model", 0, TARGETS, &KERNELS).with_attention_kernels(&ATTENTION_KERNELS) }
    }

    fn kernel(&self, key: &KernelKey) -> Result<Arc<dyn Kernel>, Error> {
        Ok(Arc::new(SimdKernel::new(self.0, key.precision())))
    }

    fn attention_kernel(&self, _: &KernelKey) -> Result<Arc<dyn AttentionKernel>, Error> {
        Ok(Arc::new(SimdAttention(self.0)))
    }
}

static AVX512: Tier = Tier::new::<DotTile<Model<16>, 6, 2>>(
    ExactRoutines::of::<Model<16>, 12, 2, 4>(),
    AttentionRoutines::of::<Model<16>, 8, 3>(),
);
static AVX512_VNNI: Tier = Tier::new::<DotTile<Wide<16>, 6, 2>>(
    ExactRoutines::of::<Model<16>, 12, 2, 4>().with_pair_dot::<Wide<16>, 12, 2>(),
    AttentionRoutines::of::<Model<16>, 8, 3>(),
);
/// AVX-VNNI's width and dot product, in shapes that no real tier has. Its two tiles' panels do not line up.
static OTHER_SHAPES: Tier = Tier::new::<DotTile<Wide<8>, 4, 3>>(
    ExactRoutines::of::<Model<8>, 3, 5, 5>(),
    AttentionRoutines::of::<Model<8>, 2, 5>(),
);

fn assert_ran(suite: Conformance<'_>) {
    let report = suite.run();
    report.assert_passed();
    assert_eq!(report.targets_run(), ["model"]);
}

#[test]
fn the_avx512_model_gives_the_digests() {
    assert_ran(Conformance::new(&Modelled(&AVX512)).digests());
}

#[test]
fn the_avx512_vnni_model_gives_the_digests() {
    assert_ran(Conformance::new(&Modelled(&AVX512_VNNI)).digests());
}

#[test]
fn a_4_by_3_tile_is_one_row_of_the_table_and_gives_the_digests() {
    assert_ran(Conformance::new(&Modelled(&OTHER_SHAPES)).digests());
}

#[test]
#[ignore = "slow: run `cargo xtask checks slow`"]
fn slow_every_model_conforms() {
    for tier in [&AVX512, &AVX512_VNNI, &OTHER_SHAPES] {
        assert_ran(Conformance::new(&Modelled(tier)));
    }
}

#[test]
fn a_right_tier_gives_the_known_answer_and_one_with_other_arithmetic_does_not() {
    assert!(known_answer::passes(|precision| SimdKernel::new(&OTHER_SHAPES, precision)));
    let unrounded = |precision| if precision == Precision::Bf16 { Precision::Exact } else { precision };
    assert!(!known_answer::passes(|precision| SimdKernel::new(&OTHER_SHAPES, unrounded(precision))));
}
