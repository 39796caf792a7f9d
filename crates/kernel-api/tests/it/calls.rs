use kernel_api::{
    Call, Error, Executor, Format, Kernel, Layout, Operation, ProductInputs, Projection, Scope, TensorView,
    TensorViewMut, Weights,
};

use crate::{decoded, q8_ramp, ramp};

/// Any shape, with no memory behind it.
pub fn zeros(shape: &[usize]) -> TensorView<'static> {
    static ZEROS: [f32; 16384] = [0.0; 16384];
    let strides: Vec<_> = (0..shape.len()).map(|axis| usize::from(axis + 1 == shape.len())).collect();
    TensorView::from_slice_strided(&ZEROS, shape, &strides).unwrap()
}

pub fn call<'a, 'v>(
    operation: Operation,
    x: TensorView<'a>,
    ids: &'a [u32],
    projections: &'a mut [Projection<'v>],
) -> Result<Call<'a, 'v>, Error> {
    match operation {
        Operation::Matmul => Call::matmul(x, projections),
        Operation::BatchedMatmul => Call::batched(x, &mut projections[0]),
        _ => Call::indexed(x, ids, &mut projections[0]),
    }
}

/// The shape that a kernel sees the activations in, and the matrix of weights for each row.
fn seen(operation: Operation, [x, w, y]: [&[usize]; 3], ids: &[u32]) -> Result<(Vec<usize>, Vec<usize>), Error> {
    let mut values = vec![0.0; y.iter().product()];
    let mut projections = [Projection::new(zeros(w), TensorViewMut::from_slice(&mut values, y)?)];
    let call = call(operation, zeros(x), ids, &mut projections)?;
    assert_eq!((call.operation(), call.ids(), call.weights().shape()), (operation, ids, w));
    Ok((call.activations().shape().to_vec(), (0..1000).map_while(|row| call.matrix_of(row)).collect()))
}

#[test]
fn matmul_sees_one_matrix_of_activations() {
    let seen = |shapes| seen(Operation::Matmul, shapes, &[]).unwrap();
    assert_eq!(seen([&[4], &[5, 4], &[5]]), (vec![1, 4], vec![0]));
    assert_eq!(seen([&[4], &[5, 4], &[1, 1, 5]]).0, [1, 4]);
    assert_eq!(seen([&[1, 3, 4], &[5, 4], &[3, 5]]).0, [3, 4]);
    assert_eq!(seen([&[2, 3, 4], &[5, 4], &[2, 3, 5]]), (vec![6, 4], vec![0; 6]));
}

#[test]
fn mismatched_rows_name_the_tensor_and_both_lengths() {
    let w = Weights::new(Format::F32, vec![0; 576 * 4], &[1, 576]).unwrap().named("blk.0.ffn_up.weight");
    let error = Call::matmul(zeros(&[512]), &mut [Projection::new(&w, &mut [0.0])]).unwrap_err();
    assert_eq!(error.to_string(), "blk.0.ffn_up.weight has rows of 576 values, but the activations have 512");
}

#[test]
fn an_output_of_another_shape_is_an_error_with_both_shapes() {
    for y in [&[2, 3, 4][..], &[3, 2, 5], &[6, 5], &[30]] {
        let error = seen(Operation::Matmul, [&[2, 3, 4], &[5, 4], y], &[]).unwrap_err();
        assert_eq!(error, Error::OutputShape { expected: vec![2, 3, 5], actual: y.to_vec() });
    }
}

#[test]
fn each_operation_refuses_the_wrong_ranks() {
    let cases: [(_, &[usize], &[usize]); 7] = [
        (Operation::Matmul, &[4], &[4]),
        (Operation::Matmul, &[4], &[1, 1, 4]),
        (Operation::BatchedMatmul, &[4], &[1, 4]),
        (Operation::BatchedMatmul, &[1, 4], &[4]),
        (Operation::IndexedMatmul, &[1, 4], &[1, 4]),
        (Operation::IndexedMatmul, &[4], &[1, 1, 4]),
        (Operation::IndexedMatmul, &[1, 1, 1, 4], &[1, 1, 4]),
    ];
    for (operation, x, w) in cases {
        assert!(matches!(seen(operation, [x, w, &[1]], &[]), Err(Error::Operands { .. })), "{operation} {x:?} {w:?}");
    }
}

#[test]
fn a_kernel_takes_one_to_eight_projections() {
    let mut outputs = [[0.0]; Call::MAX_PROJECTIONS + 1];
    let mut all: Vec<_> = outputs.iter_mut().map(|y| Projection::new(zeros(&[1, 4]), y)).collect();
    assert_eq!(Call::matmul(zeros(&[4]), &mut all[1..]).unwrap().all_weights().len(), 8);
    let too_many = Call::matmul(zeros(&[4]), &mut all).unwrap().with_products(&mut Scope::new(), |_, _| Ok(()));
    assert!(matches!(too_many, Err(Error::Declined { .. })));
    assert!(Call::matmul(zeros(&[4]), &mut []).is_err());
}

#[test]
fn batches_broadcast_on_either_side_and_group_heads() {
    let seen = |shapes| seen(Operation::BatchedMatmul, shapes, &[]);
    assert_eq!(seen([&[2, 4], &[5, 4], &[2, 5]]), Ok((vec![2, 4], vec![0, 0])));
    assert_eq!(seen([&[2, 1, 1, 1, 4], &[2, 5, 4], &[2, 1, 2, 1, 5]]).unwrap().1, [0, 1, 0, 1]);
    assert_eq!(seen([&[2, 4], &[3, 5, 4], &[3, 2, 5]]), Ok((vec![3, 2, 4], vec![0, 0, 1, 1, 2, 2])));
    assert_eq!(seen([&[3, 1, 4], &[5, 4], &[3, 1, 5]]), Ok((vec![3, 1, 4], vec![0, 0, 0])));
    assert_eq!(seen([&[6, 1, 4], &[2, 5, 4], &[6, 1, 5]]).unwrap().1, [0, 0, 0, 1, 1, 1]);
    assert_eq!(seen([&[2, 1, 1, 4], &[3, 5, 4], &[2, 3, 1, 5]]).unwrap().1, [0, 1, 2, 0, 1, 2]);
    assert_eq!(seen([&[2, 4, 1, 4], &[2, 2, 5, 4], &[2, 4, 1, 5]]).unwrap().1, [0, 0, 1, 1, 2, 2, 3, 3]);
    assert_eq!(seen([&[1, 1, 1, 1, 4], &[3, 5, 4], &[1, 1, 3, 1, 5]]), Ok((vec![1, 1, 3, 1, 4], vec![0, 1, 2])));
    assert_eq!(
        seen([&[2, 1, 1, 4], &[2, 1, 3, 5, 4], &[2, 2, 3, 1, 5]]).unwrap().1,
        [0, 1, 2, 0, 1, 2, 3, 4, 5, 3, 4, 5]
    );
    assert_eq!(seen([&[1, 1, 1, 1, 1, 1, 1, 4], &[2, 5, 4], &[1, 1, 1, 1, 1, 2, 1, 5]]).unwrap().1, [0, 1]);
    for w in [&[4, 5, 4], &[0, 5, 4], &[12, 5, 4]] {
        assert!(matches!(seen([&[6, 1, 4], w, &[6, 1, 5]]), Err(Error::Operands { .. })));
    }
}

#[test]
fn a_broadcast_that_overflows_is_an_error() {
    let huge = 1 << (usize::BITS / 2);
    let result = ProductInputs::new(Operation::BatchedMatmul, zeros(&[huge, 1, 1, 1]), zeros(&[huge, 1, 1]).into());
    assert!(matches!(result, Err(Error::Overflow { .. })));
}

#[test]
fn an_indexed_call_repeats_each_token_for_its_experts() {
    let (x, mut y) = (ramp(4), [0.0; 6]);
    let mut projection = Projection::new(zeros(&[3, 1, 2]), TensorViewMut::from_slice(&mut y, &[2, 3, 1]).unwrap());
    let x = TensorView::from_slice(&x, &[2, 2]).unwrap();
    let mut call = Call::indexed(x, &[2, 2, 0, 1, 0, 2], &mut projection).unwrap();
    assert_eq!(decoded(call.activations()), [[0.0, 1.0].repeat(3), [2.0, 3.0].repeat(3)].concat());
    call.store(4, 0, &[7.0]).unwrap();
    assert_eq!(y, [0.0, 0.0, 0.0, 0.0, 7.0, 0.0]);
}

#[test]
fn ids_must_be_one_for_each_slot_and_in_range() {
    let seen = |x, y, ids| seen(Operation::IndexedMatmul, [x, &[3, 5, 4], y], ids);
    assert_eq!(seen(&[1, 4], &[2, 5], &[2, 0]), Ok((vec![1, 2, 4], vec![2, 0])));
    assert_eq!(seen(&[1, 2, 4], &[1, 2, 5], &[1, 1]), Ok((vec![1, 2, 4], vec![1, 1])));
    assert_eq!(seen(&[2, 4], &[2, 3, 5], &[0; 5]), Err(Error::IdCount { tokens: 2, used: 3, ids: 5 }));
    assert_eq!(seen(&[1, 4], &[1, 2, 5], &[0, 3]), Err(Error::OutOfRange { what: "expert", index: 3, len: 3 }));
    let flat = Error::OutputShape { expected: vec![2, 2, 5], actual: vec![4, 5] };
    assert_eq!(seen(&[2, 4], &[4, 5], &[0; 4]), Err(flat));
}

#[test]
fn blocks_stay_on_their_axis_when_a_call_changes_the_rank() {
    let (bytes, w) = (q8_ramp(2), zeros(&[1, 1, 32]).into());
    let row = TensorView::new(Format::Q8_0, &bytes, &[2, 32]).unwrap();
    for (operation, shape) in [(Operation::IndexedMatmul, [2, 1, 32]), (Operation::BatchedMatmul, [1, 2, 32])] {
        let x = *ProductInputs::new(operation, row, w).unwrap().activations();
        assert_eq!((x.shape(), x.layout(), decoded(&x)), (&shape[..], Layout::Blocked, ramp(64)));
        let flat = x.flatten_rows().unwrap();
        assert_eq!((flat.layout(), decoded(&flat)), (Layout::Blocked, ramp(64)));
    }
    let across = ProductInputs::new(Operation::IndexedMatmul, row.transpose(0, 1).unwrap(), zeros(&[1, 1, 2]).into());
    assert_eq!(decoded(across.unwrap().activations())[..4], [0.0, 32.0, 1.0, 33.0]);

    let leading = TensorView::new(Format::Q8_0, &bytes, &[1, 2, 32]).unwrap().transpose(0, 1).unwrap();
    assert_eq!((leading.layout(), decoded(&leading)), (Layout::Blocked, ramp(64)));
}

#[test]
fn a_kernel_accepts_all_prepares_nothing_and_shares_nothing_unless_it_says_so() {
    struct Plain;
    impl Kernel for Plain {
        fn run(&self, _: &mut Call<'_, '_>, _: &mut Scope, _: &dyn Executor) -> Result<(), Error> {
            Ok(())
        }
    }
    let view = zeros(&[2, 2]);
    assert_eq!(Plain.accepts(&view, &view.into()), Ok(()));
    assert!(Plain.prepare(&view).unwrap().is_none() && !Plain.shares_activations());
}

#[test]
fn a_part_of_a_call_takes_only_a_copy_of_its_activations_and_some_of_its_projections() {
    let mut outputs = [[0.0]; 3];
    let mut all: Vec<_> = outputs.iter_mut().map(|y| Projection::new(zeros(&[1, 4]), y)).collect();
    let mut call = Call::matmul(zeros(&[4]), &mut all).unwrap();
    call.part(zeros(&[4]), 1..3).unwrap().store(0, 0, &[7.0]).unwrap();
    assert!([&[5][..], &[2, 4]].iter().all(|shape| call.part(zeros(shape), 0..1).is_err()));
    assert!([1..1, 2..4].into_iter().all(|range| call.part(zeros(&[4]), range).is_err()));
    let other = ProductInputs::new(Operation::Matmul, zeros(&[4]), zeros(&[2, 4]).into()).unwrap();
    assert!(matches!(call.with_inputs(&other, |_| Ok(())), Err(Error::Reshape { .. })));
    drop(all);
    assert_eq!(outputs, [[0.0], [7.0], [0.0]]);
}
