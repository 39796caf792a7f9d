//! Chooses the threads that products run on, and runs an engine's own loop on them.

use kernel_dispatch::{Dispatcher, Error, Executor, Scope, TensorView, for_each_chunk};

// tag::executor[]
/// Starts threads for each call. An engine would hand the tasks to the threads that it already has.
struct ScopedThreads(usize);

impl Executor for ScopedThreads {
    fn threads(&self) -> usize {
        self.0
    }

    fn run(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        std::thread::scope(|scope| {
            for index in 0..tasks {
                scope.spawn(move || task(index));
            }
        });
    }
}
// end::executor[]

fn main() -> Result<(), Error> {
    // tag::threads[]
    let serial = Dispatcher::builder().default_providers().threads(1).build()?;
    let pooled = Dispatcher::builder().default_providers().threads(4).build()?;
    // end::threads[]

    // tag::install[]
    let own = Dispatcher::builder().default_providers().executor(ScopedThreads(2)).build()?;
    // end::install[]

    let (n, k) = (1024, 1024);
    let values: Vec<f32> = (0..n * k).map(|index| (index as f32).sin()).collect();
    let (x, w) = (&values[..k], TensorView::from_slice(&values, &[n, k])?);
    let product = |dispatcher: &Dispatcher| {
        let mut y = vec![0.0; n];
        dispatcher.matmul(x, w, &mut y, &mut Scope::new()).map(|()| y)
    };
    let mut y = product(&serial)?;
    assert_eq!(product(&pooled)?, y);
    assert_eq!(product(&own)?, y);

    #[cfg(feature = "rayon")]
    {
        // tag::rayon[]
        let on_rayon = Dispatcher::builder().default_providers().executor(kernel_dispatch::Rayon::current()).build()?;
        // end::rayon[]
        assert_eq!(product(&on_rayon)?, y);
    }

    // tag::loop[]
    for_each_chunk(pooled.executor(), &mut y, 256, |_, chunk| {
        chunk.iter_mut().for_each(|value| *value = value.max(0.0));
    });
    // end::loop[]
    println!("every executor gave the same bits; y[0] = {}", y[0]);
    Ok(())
}
