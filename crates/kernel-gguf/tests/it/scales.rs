//! The `.scale` beside a `.weight`.

use kernel_api::Format;
use kernel_gguf::test_support::Writer;
use kernel_gguf::{ErrorKind, Gguf};

use crate::values;

fn file(shape: &[usize], scale: &[f32]) -> Vec<u8> {
    let weights = Writer::new().f32_tensor("a.weight", shape, &[1.0, 2.0, 3.0, 4.0]);
    weights.f32_tensor("a.scale", &[scale.len()], scale).f32_tensor("a.input_scale", &[1], &[9.0]).finish()
}

#[test]
fn weights_carry_one_factor_or_one_for_each_expert() {
    for (shape, scale, expected) in [
        (&[2, 2][..], &[0.5][..], [0.5, 1.0, 1.5, 2.0]),
        (&[4], &[0.5], [0.5, 1.0, 1.5, 2.0]),
        (&[2, 1, 2], &[0.5], [0.5, 1.0, 1.5, 2.0]),
        (&[2, 1, 2], &[10.0, 100.0], [10.0, 20.0, 300.0, 400.0]),
        (&[1, 2, 2, 1], &[10.0, 100.0], [10.0, 20.0, 300.0, 400.0]),
    ] {
        let bytes = file(shape, scale);
        let (model, mut decoded) = (Gguf::from_bytes(bytes.clone()).unwrap(), [0.0; 4]);
        assert_eq!(values(&model, "a.weight"), expected);
        assert_eq!(model.tensor_of_rank("a.weight", 5).unwrap().view().scale(), scale);
        Gguf::from_slice(&bytes).unwrap().view("a.weight").unwrap().decode(&mut decoded).unwrap();
        assert_eq!(decoded, expected);
    }
}

#[test]
fn an_applied_scale_can_be_had_only_as_a_stored_tensor() {
    let model = Gguf::from_bytes(file(&[2, 2], &[0.5])).unwrap();
    for error in [model.tensor("a.scale").err(), model.tensor_of_rank("a.scale", 1).err(), model.view("a.scale").err()]
    {
        let error = error.unwrap();
        assert!(matches!(error.kind(), ErrorKind::AppliedScale { weights, .. } if weights == "a.weight"), "{error}");
    }
    assert_eq!(model.scale_of("a.weight").unwrap().name(), "a.scale");
    assert_eq!(model.stored_tensor("a.scale").unwrap().view().get(&[0]), Ok(0.5));
    assert_eq!(model.stored_tensor("a.weight").unwrap().view().get(&[1, 1]), Ok(4.0));
    assert_eq!(model.bytes("a.scale").unwrap(), 0.5f32.to_le_bytes());
    assert_eq!(values(&model, "a.input_scale"), [9.0]);
}

/// Gemma 4's router has one, with a gain for each value of its input.
#[test]
fn a_scale_of_another_length_is_a_tensor_of_its_own() {
    let model = Gguf::from_bytes(file(&[2, 2], &[7.0, 8.0])).unwrap();
    assert!(model.scale_of("a.weight").is_none());
    assert_eq!((values(&model, "a.weight"), values(&model, "a.scale")), (vec![1.0, 2.0, 3.0, 4.0], vec![7.0, 8.0]));
}

#[test]
fn a_scale_may_be_f16_and_in_another_shard() {
    let first = Writer::new().shard(0, 2, 2).f32_tensor("a.weight", &[1, 1], &[3.0]);
    let second = Writer::new().shard(1, 2, 2).tensor("a.scale", Format::F16, &[1], &[0x00, 0x38]);
    assert_eq!(values(&Gguf::from_shards(vec![first.finish(), second.finish()]).unwrap(), "a.weight"), [1.5]);
}

#[test]
fn weights_whose_scale_cannot_be_decoded_are_refused() {
    const I32: u32 = 26;
    let file = Writer::new().f32_tensor("a.weight", &[1, 1], &[3.0]).typed_tensor("a.scale", I32, &[1], &[2, 0, 0, 0]);
    let error = Gguf::from_bytes(file.finish()).unwrap().tensor("a.weight").unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::UnknownType { name, .. } if name == "a.scale"), "{error}");
}
