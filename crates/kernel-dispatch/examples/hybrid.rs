//! A norm with its residual, a rotary embedding, a router, and the convolution and recurrence of a hybrid model.

use kernel_dispatch::{
    Activation, Convolution, Dispatcher, Error, Pairs, Recurrence, Rotary, RowInput, RowStep, Scope, State, TensorView,
    TensorViewMut,
};

const TOKENS: usize = 5;
const HEADS: usize = 2;
const LENGTH: usize = 16;
const WIDTH: usize = HEADS * LENGTH;

/// Stands in for a layer's weights and projections.
fn made_up(len: usize, period: usize) -> Vec<f32> {
    (0..len).map(|index| (index % period) as f32 / 32.0 - 0.25).collect()
}

fn main() -> Result<(), Error> {
    let (dispatcher, mut scope) = (Dispatcher::new(), Scope::new());
    let (block, mut residual, gains) = (made_up(TOKENS * WIDTH, 13), made_up(TOKENS * WIDTH, 17), vec![1.0f32; WIDTH]);
    let (shape, mut normed) = ([TOKENS, WIDTH], vec![0.0; TOKENS * WIDTH]);

    // tag::norm[]
    let steps =
        [RowStep::Add(RowInput::Kept), RowStep::Keep, RowStep::RmsNorm(1e-6), RowStep::Multiply((&gains).into())];
    dispatcher.map_rows_keeping(
        TensorView::from_slice(&block, &shape)?,
        &steps,
        TensorViewMut::from_slice(&mut normed, &shape)?,
        TensorViewMut::from_slice(&mut residual, &shape)?,
        &mut scope,
    )?;
    // end::norm[]

    let (by_head, mut queries) = ([TOKENS, HEADS, LENGTH], made_up(TOKENS * WIDTH, 19));
    // tag::rotary[]
    let rotary = Rotary::new(LENGTH, 10_000.0, Pairs::Halves);
    let mut table = vec![0.0; TOKENS * rotary.turns_len()];
    rotary.turns(&[0, 1, 2, 3, 4], &mut table)?;

    // For each layer's queries and keys.
    let turns = TensorView::from_slice(&table, &[TOKENS, 1, rotary.turns_len()])?.into();
    let rotate = [RowStep::Rotate { turns, pairs: Pairs::Halves, first: 0 }];
    dispatcher.map_rows(RowInput::Output, &rotate, TensorViewMut::from_slice(&mut queries, &by_head)?, &mut scope)?;
    // end::rotary[]

    // tag::router[]
    let (scores, mut experts) = ([0.1f32, 0.7, -0.3, 0.7], [0; 2]);
    dispatcher.top_rows(&scores, &[RowStep::Softmax(None)], 2, &mut experts, &mut scope)?;
    assert_eq!(experts, [1, 3]);
    // end::router[]

    let (taps, mut values) = (made_up(WIDTH * 4, 7), vec![0.0; TOKENS * WIDTH]);
    // tag::convolution[]
    let mut window = vec![0.0f32; WIDTH * 3];

    // For each step: a prompt, or one token.
    let convolution =
        Convolution::new(TensorView::from_slice(&normed, &shape)?, TensorView::from_slice(&taps, &[WIDTH, 4])?)?;
    dispatcher.convolve(
        &convolution.then(Activation::Silu),
        State::in_place(TensorViewMut::from_slice(&mut window, &[WIDTH, 3])?),
        TensorViewMut::from_slice(&mut values, &shape)?,
        &mut scope,
    )?;
    // end::convolution[]

    let (keys, gates, strengths) = (made_up(TOKENS * WIDTH, 23), [-0.1; TOKENS * HEADS], [0.5; TOKENS * HEADS]);
    let mut output = vec![0.0; TOKENS * WIDTH];
    // tag::delta_rule[]
    let mut state = vec![0.0f32; HEADS * LENGTH * LENGTH];

    // For each step.
    let [queries, keys, values] = [&queries, &keys, &values].map(|rows| TensorView::from_slice(rows, &by_head));
    let [gates, strengths] = [&gates, &strengths].map(|each| TensorView::from_slice::<f32>(each, &[TOKENS, HEADS, 1]));
    dispatcher.recur(
        &Recurrence::delta_rule(queries?, keys?, values?, gates?, strengths?)?,
        State::in_place(TensorViewMut::from_slice(&mut state, &[HEADS, LENGTH, LENGTH])?),
        TensorViewMut::from_slice(&mut output, &by_head)?,
        &mut scope,
    )?;
    // end::delta_rule[]
    println!("the last token's first head is {:?}", &output[(TOKENS - 1) * WIDTH..][..LENGTH]);
    Ok(())
}
