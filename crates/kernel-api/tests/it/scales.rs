//! A scale follows its weights through every view of them.

use kernel_api::{Attention, AttentionInputs, Call, Error, Format, KvCache, Projection, TensorView, TensorViewMut};

use crate::{decoded, q8_ramp};

const VALUES: [f32; 12] = [1.0; 12];
const FACTORS: [f32; 3] = [2.0, 3.0, 5.0];

fn experts() -> TensorView<'static> {
    TensorView::from_slice(&VALUES, &[3, 2, 2]).unwrap().with_scale(&FACTORS).unwrap()
}

#[test]
fn each_way_to_decode_applies_the_factor_of_its_matrix() {
    let mut rows = [0.0; 4];
    experts().decode_rows(&[5, 1], &mut rows).unwrap();
    assert_eq!(rows, [5.0, 5.0, 2.0, 2.0]);
    assert_eq!(experts().get(&[1, 1, 0]), Ok(3.0));
    assert_eq!(decoded(&experts()), [[2.0; 4], [3.0; 4], [5.0; 4]].as_flattened());
    assert_eq!(decoded(&experts().stored()), VALUES);

    let bytes = q8_ramp(2);
    let blocks = TensorView::new(Format::Q8_0, &bytes, &[2, 32]).unwrap().with_scale(&[0.5]).unwrap();
    assert_eq!(decoded(&blocks.transpose(0, 1).unwrap())[..4], [0.0, 16.0, 0.5, 16.5]);
}

#[test]
fn parts_of_a_stack_keep_their_own_factors() {
    assert_eq!(decoded(&experts().matrix(2).unwrap()), [5.0; 4]);
    assert_eq!(decoded(&experts().slice(0, 1..3).unwrap()), [[3.0; 4], [5.0; 4]].as_flattened());
    assert_eq!(decoded(&experts().slice(1, 1..2).unwrap()), [2.0, 2.0, 3.0, 3.0, 5.0, 5.0]);
    assert_eq!(decoded(&experts().transpose(1, 2).unwrap()), decoded(&experts()));
    let padded = experts().reshape(&[1, 3, 1, 4]).unwrap();
    assert_eq!(decoded(&padded.slice(0, 0..1).unwrap()), decoded(&experts()));
    assert_eq!(decoded(&padded.transpose(0, 1).unwrap().slice(0, 2..3).unwrap()), [5.0; 4]);
    assert!([0, 1, 2].iter().all(|&axis| decoded(&padded.slice(axis, 0..0).unwrap()).is_empty()));
}

#[test]
fn a_view_that_would_mix_the_matrices_is_refused() {
    for mixed in [experts().transpose(0, 1), experts().reshape(&[6, 2]), experts().reshape(&[2, 3, 2])] {
        assert!(matches!(mixed, Err(Error::Reshape { reason, .. }) if reason.contains("scale")));
    }
    assert!(experts().flatten_rows().is_none());
    let whole = experts().with_scale(&[4.0]).unwrap();
    assert_eq!(decoded(&whole.reshape(&[6, 2]).unwrap()), [4.0; 12]);
}

#[test]
fn a_scale_has_one_factor_or_one_for_each_matrix() {
    for (shape, factors) in [(&[3, 2, 2][..], 2), (&[3, 4], 3), (&[2, 3, 1, 2], 6), (&[2, 3, 1, 2], 3)] {
        let view = TensorView::from_slice(&VALUES, shape).unwrap();
        assert_eq!(
            view.with_scale(&VALUES[..factors]).err(),
            Some(Error::ScaleLength { factors, shape: shape.to_vec() })
        );
    }
}

#[test]
fn only_weights_may_have_a_scale() {
    let (scaled, plain, mut y) = (experts(), experts().stored(), [0.0; 12]);
    let mut projection = Projection::new(plain, TensorViewMut::from_slice(&mut y, &[3, 2, 2]).unwrap());
    assert_eq!(Call::batched(scaled, &mut projection).err(), Some(Error::Scaled { operand: "activations" }));

    let mask = TensorView::from_slice(&VALUES[..9], &[3, 3]).unwrap().with_scale(&[2.0]).unwrap();
    for (queries, attention, operand) in [
        (scaled, Attention::new(plain, plain), "queries"),
        (plain, Attention::new(scaled, plain), "keys"),
        (plain, Attention::new(plain, scaled), "values"),
        (plain, Attention::new(plain, plain).mask(mask), "mask's values"),
    ] {
        assert_eq!(AttentionInputs::new(queries, &attention).err(), Some(Error::Scaled { operand }));
    }
}

#[test]
fn a_cache_stores_the_scaled_values() {
    let (mut cache, mut key) = (KvCache::new(Format::F32, Format::F32, 2, 2, 2).unwrap(), [0.0; 2]);
    cache.append(experts(), experts()).unwrap();
    AttentionInputs::new(experts().stored(), &Attention::cached(&cache)).unwrap().decode_key(0, 2, &mut key).unwrap();
    assert_eq!(key, [5.0; 2]);
}
