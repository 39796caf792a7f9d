//! Writes a kernel for one key, and registers it above the built-in ones.

use kernel_dispatch::{
    Call, Dispatcher, Error, Executor, Format, Kernel, KernelKey, OperandKey, Operation, Products, Scope, TensorView,
    Tiling, WeightsRef, f16,
};

// tag::key[]
const KEY: KernelKey = KernelKey::new(Operation::Matmul, OperandKey::F32, OperandKey::stored(Format::F16));
// end::key[]

// tag::kernel[]
struct PlainF16;

impl Kernel for PlainF16 {
    /// The dispatcher gathers the activations that this declines, and asks again.
    fn accepts(&self, activations: &TensorView<'_>, _: &WeightsRef<'_>) -> Result<(), Error> {
        Products::accepts(activations)
    }

    fn run(&self, call: &mut Call<'_, '_>, scope: &mut Scope, executor: &dyn Executor) -> Result<(), Error> {
        let w = call.weights().view()?;
        call.with_products(scope, |products, scope| {
            products.for_each_tile(Tiling::new(1, 16), scope, executor, |tile, _scratch| {
                for column in tile.columns() {
                    let (weights, _) = w.row(column).expect("the key asks for contiguous rows").as_chunks();
                    for row in tile.rows() {
                        let terms = tile.activations(row).iter().zip(weights);
                        let sum = terms.fold(0.0, |sum, (x, &w)| sum + x * f16::from_le_bytes(w).to_f32_const());
                        tile.store(row, column, &[sum]);
                    }
                }
            })
        })
    }
}
// end::kernel[]

fn main() -> Result<(), Error> {
    // tag::register[]
    let dispatcher = Dispatcher::builder().default_providers().register(KEY, 75, PlainF16).build()?;
    // end::register[]

    // tag::check[]
    let values = [1.0, 2.0, 3.0, 4.0].map(f16::from_f32_const);
    let (x, w, mut y) = ([10.0f32, 1.0], TensorView::from_slice(&values, &[2, 2])?, [0.0; 2]);
    dispatcher.matmul(&x, w, &mut y, &mut Scope::new())?;
    assert_eq!(y, [12.0, 34.0]);

    let plan = dispatcher.plan(Operation::Matmul, &x, w);
    assert_eq!(plan.kernel().map(|kernel| kernel.provider()), Ok("custom"));
    println!("{plan}");
    // end::check[]
    Ok(())
}
