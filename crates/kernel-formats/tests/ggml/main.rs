//! Decoders and encoders against what ggml gave for the same input. `cargo xtask fixtures` writes `fixtures.txt`.

mod sweep;

use kernel_formats::{Format, FormatError};

/// The hexadecimal fields of the line that starts with `kind` and the format's name.
fn fixture<const N: usize>(kind: &str, format: Format) -> Option<[Vec<u8>; N]> {
    let start = format!("{kind} {format} ");
    let fields = include_str!("fixtures.txt").lines().find_map(|line| line.strip_prefix(&start))?;
    let bytes =
        |hex: &str| (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect();
    Some(fields.split(' ').map(bytes).collect::<Vec<_>>().try_into().unwrap())
}

fn floats(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().map(|&value| f32::from_le_bytes(value)).collect()
}

fn decode(format: Format, blocks: &[u8]) -> Vec<f32> {
    let mut values = vec![0.0; blocks.len() / format.block_bytes() * format.block_len()];
    format.decode(blocks, &mut values).unwrap();
    values
}

#[test]
fn all_decoders_give_the_bits_of_ggml_on_blocks_that_it_quantised() {
    assert_eq!(Format::ALL.len(), 29);
    for &format in Format::ALL {
        let [blocks, expected] = fixture("decode", format).unwrap();
        let (actual, expected) = (decode(format, &blocks), floats(&expected));
        assert_eq!((actual.len(), expected.len()), (256, 256), "{format}");
        for (index, (actual, expected)) in actual.into_iter().zip(expected).enumerate() {
            assert_eq!(actual.to_bits(), expected.to_bits(), "{format} value {index}: {actual:e}, not {expected:e}");
        }
    }
}

#[test]
fn all_decoders_give_the_bits_of_ggml_on_random_bytes() {
    for &format in Format::ALL {
        let [expected] = fixture("sweep", format).unwrap();
        let values = decode(format, &sweep::random_bytes(sweep::BLOCKS * format.block_bytes()));
        assert_eq!(sweep::digest(&values)[..], expected, "{format}");
    }
}

#[test]
fn iq4_nl_is_encoded_with_no_more_error_than_by_ggml() {
    let (format, values) = (Format::IQ4_NL, sweep::bell_shaped(256));
    let error = |blocks: &[u8]| decode(format, blocks).iter().zip(&values).map(|(a, b)| (a - b).powi(2)).sum::<f32>();
    let [theirs, _] = fixture("decode", format).unwrap();
    let mut ours = vec![0; theirs.len()];
    format.encode(&values, &mut ours).unwrap();
    assert!(error(&theirs) < 0.01 * error(&[0; 144]), "the fixture is of other values");
    assert!(error(&ours) <= error(&theirs), "{} against {}", error(&ours), error(&theirs));
}

#[test]
fn every_other_encoder_gives_the_bytes_of_ggml() {
    for &format in Format::ALL.iter().filter(|&&format| format != Format::IQ4_NL) {
        let Some([values, expected]) = fixture("encode", format) else {
            assert!(
                matches!(format.encode(&[], &mut []), Err(FormatError::NoEncoder { .. })),
                "{format} has no fixture"
            );
            continue;
        };
        let mut actual = vec![0; expected.len()];
        format.encode(&floats(&values), &mut actual).unwrap();
        assert_eq!(actual, expected, "{format}");
    }
}
