//! Multiplies one tensor of a GGUF model: `cargo run --release --example tutorial -- MODEL.gguf [TENSOR]`.

// tag::open[]
use kernel_dispatch::{Dispatcher, Operation, Scope, TensorView, TensorViewMut};
use kernel_gguf::Gguf;

fn main() -> Result<(), String> {
    run().map_err(|error| error.to_string())
}

fn run() -> Result<(), Box<dyn std::error::Error>> {
    let mut args = std::env::args().skip(1);
    let path = args.next().ok_or("usage: MODEL.gguf [TENSOR]")?;
    let name = args.next().unwrap_or("blk.0.ffn_down.weight".into());

    let model = Gguf::open(path)?;
    let w = model.tensor(&name)?;
    let &[n @ (1..), k] = w.shape() else { return Err(format!("{name} is not a matrix").into()) };
    println!("{name}: {n} x {k} in {}", w.format());
    // end::open[]

    // tag::token[]
    let (dispatcher, mut scope) = (Dispatcher::new(), Scope::new());
    let x: Vec<f32> = (0..k).map(|i| (i % 7) as f32 - 3.0).collect();
    let mut y = vec![0.0; n];
    dispatcher.matmul(&x, &w, &mut y, &mut scope)?;
    println!("y[0] = {}", y[0]);
    // end::token[]

    // tag::batch[]
    let m = 8;
    let (xs, mut ys) = (x.repeat(m), vec![0.0; m * n]);
    let batch = TensorView::from_slice(&xs, &[m, k])?;
    let prepared = dispatcher.prepare(&w)?;
    dispatcher.matmul(batch, &prepared, TensorViewMut::from_slice(&mut ys, &[m, n])?, &mut scope)?;
    println!("every row equals y: {}", ys.chunks(n).all(|row| row == y));
    // end::batch[]

    // tag::plan[]
    let plan = dispatcher.plan(Operation::Matmul, &x, &w);
    println!("served by {}", plan.kernel().map_err(Clone::clone)?);
    Ok(())
}
// end::plan[]
