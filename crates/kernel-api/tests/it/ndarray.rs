use kernel_api::{Error, TensorView, TensorViewMut};
use ndarray::{Array, Array2, s};

use crate::{decoded, ramp};

#[test]
fn arrays_with_no_gaps_convert_in_any_order_of_axes() {
    let array = Array::from_shape_vec((2, 3, 4), ramp(24)).unwrap();
    let row = array.slice(s![1, 2, ..]);
    for view in [
        array.view(),
        array.view().permuted_axes([2, 0, 1]),
        array.slice(s![1..;-1, 1.., ..]),
        array.slice(s![.., ..0, ..;2]),
        row.broadcast((2, 5, 4)).unwrap(),
    ] {
        let converted = TensorView::try_from(view).unwrap();
        assert_eq!((converted.shape(), decoded(&converted)), (view.shape(), view.iter().copied().collect()));
    }
}

#[test]
fn gaps_reversed_axes_and_scalars_are_errors() {
    let array = Array::from_shape_vec((2, 3), ramp(6)).unwrap();
    for view in [array.slice(s![.., 1..]), array.slice(s![..;-1, ..])] {
        assert!(matches!(TensorView::try_from(view), Err(Error::Strides { .. })));
    }
    assert_eq!(TensorView::try_from(array.slice(s![0, 0])).unwrap_err(), Error::Rank { rank: 0 });
}

#[test]
fn an_output_array_must_be_in_standard_layout() {
    let mut array = Array2::zeros((2, 3));
    assert!(matches!(TensorViewMut::try_from(array.view_mut().reversed_axes()), Err(Error::Strides { .. })));
    crate::store(TensorViewMut::try_from(array.view_mut()).unwrap(), 1, 2, &[5.0]).unwrap();
    assert_eq!(array[[1, 2]], 5.0);
}
