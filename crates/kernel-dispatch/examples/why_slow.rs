//! Finds out why a call is slow, with traces, a plan and strict mode.

use kernel_dispatch::{Dispatcher, Error, Format, Operation, Scope, Strictness, TensorView, TensorViewMut};

fn main() -> Result<(), Error> {
    // tag::tracing[]
    tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG).with_writer(std::io::stderr).init();
    // end::tracing[]

    let (m, n, k) = (4, 16, 64);
    let mut blocks = vec![0; n * k / 32 * 34];
    Format::Q8_0.encode(&vec![0.25; n * k], &mut blocks)?;
    let w = TensorView::new(Format::Q8_0, &blocks, &[n, k])?;
    let (columns, mut values) = (vec![1.0f32; k * m], vec![0.0; m * n]);
    let mut y = TensorViewMut::from_slice(&mut values, &[m, n])?;
    let (dispatcher, mut scope) = (Dispatcher::new(), Scope::new());

    // tag::call[]
    // These activations are stored column by column, so the call gathers them and traces `AdapterInserted`.
    let x = TensorView::from_slice(&columns, &[k, m])?.transpose(0, 1)?;
    dispatcher.matmul(x, w, &mut y, &mut scope)?;
    // end::call[]

    // tag::plan[]
    let plan = dispatcher.plan(Operation::Matmul, x, w);
    println!("{plan}");
    assert_eq!(plan.adapters()[0].bytes(), m * k * 4);
    // end::plan[]

    // tag::strict[]
    let strict = Dispatcher::builder().default_providers().strictness(Strictness::NoGather).build()?;
    let error = strict.matmul(x, w, &mut y, &mut scope).unwrap_err();
    println!("{error}");
    // end::strict[]
    Ok(())
}
