//! Two sequences share one pool of keys and values, and the pages of their common prefix.

use kernel_dispatch::{Attention, Dispatcher, Error, Scope, TensorView, TensorViewMut};

const HEADS: usize = 4;
const LENGTH: usize = 64;
const ROW: usize = HEADS * LENGTH;
/// Rows in a page, and in the pool.
const PAGE: u32 = 16;
const ROWS: usize = 8 * PAGE as usize;

fn main() -> Result<(), Error> {
    let (dispatcher, mut scope) = (Dispatcher::new(), Scope::new());
    // These stand in for what a model has stored, and for each sequence's next query.
    let filled = |len: usize, period: usize| Vec::from_iter((0..len).map(|index| (index % period) as f32 / 64.0 - 1.0));
    let (keys, values, queries) = (filled(ROWS * ROW, 127), filled(ROWS * ROW, 131), filled(2 * ROW, 113));
    let mut outputs = vec![0.0; 2 * ROW];

    // tag::pool[]
    let pool = |rows| TensorView::from_slice(rows, &[ROWS, HEADS, LENGTH]);

    // Each sequence has its pages and its length. Pages 5 and 2 hold a prompt that both start with.
    let sequences: [(&[u32], usize); 2] = [(&[5, 2, 7], 40), (&[5, 2, 0, 3], 51)];
    let lists = sequences
        .map(|(pages, len)| Vec::from_iter(pages.iter().flat_map(|page| page * PAGE..(page + 1) * PAGE).take(len)));
    for ((list, query), output) in lists.iter().zip(queries.chunks(ROW)).zip(outputs.chunks_mut(ROW)) {
        dispatcher.attention(
            TensorView::from_slice(query, &[1, HEADS, LENGTH])?,
            &Attention::listed(pool(&keys)?, pool(&values)?, list).causal(),
            TensorViewMut::from_slice(output, &[1, HEADS, LENGTH])?,
            &mut scope,
        )?;
    }
    // end::pool[]

    // A cache of the first sequence's own gives the same bits.
    let copied =
        |all: &[f32]| Vec::from_iter(lists[0].iter().flat_map(|&row| &all[row as usize * ROW..][..ROW]).copied());
    let (keys, values, shape, mut alone) =
        (copied(&keys), copied(&values), [lists[0].len(), HEADS, LENGTH], [0.0; ROW]);
    dispatcher.attention(
        TensorView::from_slice(&queries[..ROW], &[1, HEADS, LENGTH])?,
        &Attention::new(TensorView::from_slice(&keys, &shape)?, TensorView::from_slice(&values, &shape)?).causal(),
        TensorViewMut::from_slice(&mut alone, &[1, HEADS, LENGTH])?,
        &mut scope,
    )?;
    assert_eq!(alone, outputs[..ROW]);
    println!("{:?}", &alone[..4]);
    Ok(())
}
