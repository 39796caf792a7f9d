//! A weight format that no other crate knows, and a kernel for it.
//!
//! [`LOG4`] alone is enough to multiply, through the reference kernel. Installing [`Log4`] makes that fast.
#![forbid(unsafe_code)]

use std::sync::Arc;

use kernel_dispatch::{
    Call, Capabilities, Error, Executor, Format, FormatSpec, Kernel, KernelDescriptor, KernelKey, Layout, OperandKey,
    Operation, Precision, Products, Promise, Provider, ProviderDescriptor, Scope, Target, TensorView, Tile, Tiling,
    Variant, WeightsRef, f16,
};

// tag::format[]
const BLOCK_LEN: usize = 32;
const BLOCK_BYTES: usize = 18;

/// Blocks of an f16 step and 32 four-bit codes, low nibble first. A code is a sign bit over a 3-bit exponent `e`, and
/// stands for `±step · 2⁻ᵉ`.
pub const LOG4: Format = Format::new(&FormatSpec::new("LOG4", BLOCK_LEN, BLOCK_BYTES, decode));

fn decode(block: &[u8], out: &mut [f32]) {
    const POWERS: [f32; 8] = [1.0, 0.5, 0.25, 0.125, 0.0625, 0.03125, 0.015625, 0.0078125];
    let step = f16::from_le_bytes([block[0], block[1]]).to_f32_const();
    let value = |code: u8| POWERS[usize::from(code & 7)] * if code & 8 == 0 { step } else { -step };
    for (pair, byte) in out.chunks_exact_mut(2).zip(&block[2..]) {
        (pair[0], pair[1]) = (value(byte & 15), value(byte >> 4));
    }
}
// end::format[]

// tag::kernel[]
/// Rows of activations that share the decoding of a block.
const ROWS: usize = 8;

struct Log4Kernel;

impl Kernel for Log4Kernel {
    fn run(&self, call: &mut Call<'_, '_>, scope: &mut Scope, executor: &dyn Executor) -> Result<(), Error> {
        self.accepts(call.activations(), call.weights())?;
        // Tiles serve every operation, on any number of threads.
        call.with_products(scope, |products, scope| {
            let tiling = Tiling::new(ROWS, 1).with_max(ROWS, usize::MAX);
            products.for_each_tile(tiling, scope, executor, |tile, _| multiply(tile))
        })
    }

    fn accepts(&self, activations: &TensorView<'_>, weights: &WeightsRef<'_>) -> Result<(), Error> {
        if weights.key() != OperandKey::stored(LOG4) {
            return Err(Error::Declined { reason: "the weights are not LOG4 blocks in file order" });
        }
        Products::accepts(activations)
    }
}

fn multiply(tile: &mut Tile<'_, '_>) {
    let weights = tile.weights().view().and_then(|stack| stack.matrix(tile.matrix())).expect("they were accepted");
    let mut values = [0.0; BLOCK_LEN];
    for column in tile.columns() {
        let mut sums = [0.0; ROWS];
        let blocks = weights.row(column).expect("a tile lies in its matrix").chunks_exact(BLOCK_BYTES);
        for (index, block) in blocks.enumerate() {
            decode(block, &mut values);
            for (row, sum) in tile.rows().zip(&mut sums) {
                // In order of k and unfused: the exact precision, on a target without FMA.
                let x = &tile.activations(row)[index * BLOCK_LEN..];
                *sum = x.iter().zip(values).fold(*sum, |sum, (x, w)| sum + x * w);
            }
        }
        tile.rows().zip(sums).for_each(|(row, sum)| tile.store(row, column, &[sum]));
    }
}
// end::kernel[]

// tag::provider[]
const fn describe(operation: Operation) -> KernelDescriptor {
    const VARIANTS: &[Variant] = &[Variant::new(Layout::Blocked, Precision::Exact)];
    KernelDescriptor::new(operation, LOG4, VARIANTS, file!()).with_promises(Promise::STANDARD)
}

const DESCRIPTOR: ProviderDescriptor = ProviderDescriptor::new(
    "log4",
    10,
    &[Target::new("portable", "any", Capabilities::NONE)],
    &[describe(Operation::Matmul), describe(Operation::BatchedMatmul), describe(Operation::IndexedMatmul)],
);

/// Provides every operation on [`LOG4`] weights, in the exact precision.
#[derive(Clone, Copy, Debug)]
pub struct Log4;

impl Provider for Log4 {
    fn descriptor(&self) -> &'static ProviderDescriptor {
        &DESCRIPTOR
    }

    fn kernel(&self, _: &KernelKey) -> Result<Arc<dyn Kernel>, Error> {
        Ok(Arc::new(Log4Kernel))
    }
}
// end::provider[]
