//! Writes a kernel for one key of attention, and registers it above the built-in ones.

use kernel_dispatch::{
    Attention, AttentionCall, AttentionFamily, AttentionInputs, Dispatcher, Error, Executor, FamilyKernel, KernelKey,
    OperandKey, Operation, Scope, Serving, TensorView, TensorViewMut,
};

// tag::kernel[]
/// With one position and nothing else to weigh it against, each query's result is that position's value.
struct OnePosition;

impl FamilyKernel<AttentionFamily> for OnePosition {
    fn accepts(&self, inputs: &AttentionInputs<'_>) -> Result<(), Error> {
        let has_sinks = (0..inputs.heads()).any(|head| inputs.sink(head).is_some());
        if inputs.positions() != 1 || inputs.tokens() != 1 || has_sinks || inputs.decode_mask(0, 0, &mut [0.0])? {
            return Err(Error::Declined { reason: "it serves only a sequence's first token" });
        }
        Ok(())
    }

    fn run(&self, call: &mut AttentionCall<'_>, scope: &mut Scope, executor: &dyn Executor) -> Result<(), Error> {
        let inputs = call.inputs();
        self.accepts(&inputs)?;
        scope.with_scratch(inputs.key_heads() * inputs.value_length(), |values: &mut [f32], scope| {
            let row = |key_head: usize| key_head * inputs.value_length()..(key_head + 1) * inputs.value_length();
            (0..inputs.key_heads()).try_for_each(|head| inputs.decode_value(head, 0, &mut values[row(head)]))?;
            call.for_each_block(inputs.group(), 1, 0, scope, executor, |block, _scratch| {
                block.queries().for_each(|query| block.store(query, &values[row(block.key_head())]));
            })
        })
    }
}
// end::kernel[]

fn main() -> Result<(), Error> {
    // tag::register[]
    let key = KernelKey::new(Operation::Attention, OperandKey::F32, OperandKey::F32);
    let dispatcher = Dispatcher::builder().default_providers().register(key, 75, Serving::new(OnePosition)).build()?;
    // end::register[]

    let (queries, row) =
        (TensorView::from_slice(&[1.0f32; 4], &[1, 2, 2])?, TensorView::from_slice(&[3.0f32, 4.0], &[1, 1, 2])?);
    let (attention, mut y) = (Attention::new(row, row), [0.0; 4]);
    dispatcher.attention(queries, &attention, TensorViewMut::from_slice(&mut y, &[1, 2, 2])?, &mut Scope::new())?;
    assert_eq!(y, [3.0, 4.0, 3.0, 4.0]);

    let plan = dispatcher.plan_attention(queries, &attention);
    assert_eq!(plan.kernel().map(|kernel| kernel.provider()), Ok("custom"));
    println!("{plan}");
    Ok(())
}
