//! Worked examples and refusals. The decoders are held against ggml's own output in the crate's `tests` folder.

use std::collections::HashSet;

use crate::{Format, FormatError, FormatSpec, IntegerBlock};

fn widen(block: &[u8], out: &mut [f32]) {
    out.fill(block[0].into());
}

#[test]
fn every_format_is_found_by_its_name_and_its_number() {
    assert_eq!(Format::ALL.iter().collect::<HashSet<_>>().len(), 29);
    for (index, &format) in Format::ALL.iter().enumerate() {
        assert_eq!(Format::from_name(&format.to_string().to_lowercase()), Some(format));
        assert_eq!(Format::from_gguf_type(format.gguf_type().unwrap()), Some(format));
        assert_eq!((format.is_dense(), format.integer_form().is_some()), (index < 4, index >= 4));
    }
    assert_eq!((Format::from_name("Q4"), Format::from_gguf_type(36)), (None, None));
}

#[test]
fn sizes_are_whole_blocks_that_do_not_overflow() {
    assert_eq!([0, 512, 576].map(|values| Format::Q4_K.row_bytes(values)), [Some(0), Some(288), None]);
    assert_eq!(Format::F32.row_bytes(usize::MAX / 2), None);
    assert_eq!([Format::Q4_K, Format::IQ1_S].map(Format::bits_per_weight), [4.5, 1.5625]);
}

#[test]
fn wrong_lengths_are_refused_before_anything_is_written() {
    let (format, mut out) = (Format::Q8_0, [7.0; 64]);
    assert_eq!(format.decode(&[0; 34], &mut out[..33]), Err(FormatError::PartialBlock { format, values: 33 }));
    assert_eq!(format.decode(&[0; 67], &mut out), Err(FormatError::LengthMismatch { format, values: 64, bytes: 67 }));
    assert_eq!(out, [7.0; 64]);
    assert!(format.encode(&out, &mut [0; 69]).is_err());
    assert!(format.integer_form().unwrap().unpack(&[0; 68], &mut IntegerBlock::default()).is_err());
    assert_eq!(Format::Q2_0.encode(&out, &mut [0; 18]), Err(FormatError::NoEncoder { format: Format::Q2_0 }));
}

#[test]
fn a_reused_block_keeps_nothing_of_the_format_before() {
    let mut block = IntegerBlock::default();
    Format::Q4_K.integer_form().unwrap().unpack(&[0x3c; 144], &mut block).unwrap();
    let form = Format::Q1_0.integer_form().unwrap();
    form.unpack(&[&[0x00, 0x40][..], &[0b01; 16]].concat(), &mut block).unwrap();
    assert_eq!((form.span(), form.stretch(), form.has_minimums()), (32, 32, false));
    assert_eq!((block.d(), block.dmin()), (&[2.0; 4][..], 0.0));
    assert_eq!((block.scales(), block.minimums()), (&[1; 8][..], &[0; 8][..]));
    assert_eq!(block.codes(), [1, -1, -1, -1, -1, -1, -1, -1].repeat(16));
}

#[test]
fn dense_values_survive_encoding_at_an_odd_address() {
    let values: Vec<f32> = (-150..150_i16).map(|value| f32::from(value) / 4.0).collect();
    for format in [Format::F32, Format::F16, Format::BF16] {
        let (mut bytes, mut decoded) = (vec![0; 1 + 300 * format.block_bytes()], vec![0.0; 300]);
        format.encode(&values, &mut bytes[1..]).unwrap();
        format.decode(&bytes[1..], &mut decoded).unwrap();
        assert_eq!(decoded, values);
    }
}

#[test]
fn q8_0_rounds_halves_away_from_zero() {
    let (mut values, mut block) = ([0.0; 32], [0; 34]);
    values[..6].copy_from_slice(&[-127.0, 0.5, -0.5, 2.5, 0.5_f32.next_down(), 126.5]);
    Format::Q8_0.encode(&values, &mut block).unwrap();
    assert_eq!(block.map(u8::cast_signed)[..9], [0x00, 0x3c, -127, 1, -1, 3, 0, 127, 0]);
}

#[test]
fn quantizers_keep_zeros_and_never_turn_a_nan_or_an_infinity_into_a_number() {
    for format in [Format::Q8_0, Format::Q4_0, Format::Q4_1, Format::Q5_0, Format::Q5_1, Format::IQ4_NL] {
        for (bad, place) in [(f32::NAN, 32), (-f32::NAN, 63), (f32::INFINITY, 40), (f32::NEG_INFINITY, 50)] {
            let (mut values, mut blocks) = ([0.0; 64], vec![1; 2 * format.block_bytes()]);
            values[32..].fill(1.5);
            values[place] = bad;
            format.encode(&values, &mut blocks).unwrap();
            format.decode(&blocks, &mut values).unwrap();
            assert!(values[..32] == [0.0; 32] && values[32..].iter().all(|value| value.is_nan()), "{format} {bad}");
        }
    }
}

#[test]
fn a_format_from_another_crate_is_decoded_block_by_block_and_has_its_own_identity() {
    const PAIRS: Format = Format::new(&FormatSpec::new("PAIRS", 2, 1, widen));
    const SAME: Format = Format::new(&FormatSpec::new("PAIRS", 2, 1, widen));
    const WIDER: Format = Format::new(&FormatSpec::new("PAIRS", 2, 2, widen));
    let mut values = [0.0; 4];
    PAIRS.decode(&[3, 5], &mut values).unwrap();
    assert_eq!(values, [3.0, 3.0, 5.0, 5.0]);
    assert!(PAIRS == SAME && PAIRS != WIDER && !PAIRS.is_dense());
    assert!(PAIRS.gguf_type().is_none() && PAIRS.integer_form().is_none());
}

#[test]
fn a_format_from_another_crate_needs_a_free_name_and_a_sane_block() {
    for (name, block_len, block_bytes) in [("q4_k", 256, 144), ("NEW", 0, 1), ("NEW", 1, 0), ("NEW", 257, 1)] {
        assert!(std::panic::catch_unwind(|| FormatSpec::new(name, block_len, block_bytes, widen)).is_err());
    }
}
