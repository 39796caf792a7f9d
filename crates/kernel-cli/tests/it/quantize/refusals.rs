//! What is refused, always with no file left.

use kernel_dispatch::Format;
use kernel_gguf::test_support::Writer;

use super::{quantize, with_noise};
use crate::Folder;

impl Folder {
    /// With no file at the output, and with an old one.
    #[track_caller]
    pub(super) fn assert_nothing_written(&self, options: &str, words: &str) {
        let files = self.file_count();
        self.assert_refused(&quantize(options), words);
        assert_eq!(self.file_count(), files);
        self.save("out.gguf", b"old");
        self.assert_refused(&quantize(options), words);
        assert_eq!((self.load("out.gguf"), self.file_count()), (b"old".into(), files + 1));
        std::fs::remove_file(self.0.path().join("out.gguf")).unwrap();
    }
}

fn after_a_good_tensor() -> Writer {
    with_noise(Writer::new(), &[("good", &[2, 32])])
}

#[test]
fn a_value_that_is_not_finite_is_refused_with_its_place_whether_converted_or_copied() {
    const LONG: usize = (1 << 18) + 64;
    for (shape, [row, column], value, format) in [
        (&[2, 2, 32][..], [3, 5], f32::NAN, "Q4_0"),
        (&[32], [0, 31], f32::INFINITY, "Q4_0"),
        (&[9000, 32], [8999, 1], f32::NEG_INFINITY, "F16"),
        (&[9000, 32], [8999, 1], f32::NAN, "F32"),
        (&[1, LONG], [0, LONG - 1], f32::NAN, "F16"),
        (&[1, LONG], [0, LONG - 1], f32::NAN, "F32"),
    ] {
        let mut bytes = vec![0; 4 * shape.iter().product::<usize>()];
        bytes.as_chunks_mut().0[row * shape[shape.len() - 1] + column] = value.to_le_bytes();
        let folder = Folder::with(&after_a_good_tensor().tensor("bad", Format::F32, shape, &bytes));
        let words = format!("tensor \"bad\": row {row}, column {column} is {value}");
        folder.assert_nothing_written(&format!("--format {format} --threads 1"), &words);
    }
    let doubles = [0.0, f64::NAN].map(f64::to_le_bytes);
    let folder = Folder::with(&after_a_good_tensor().typed_tensor("bad", 28, &[2], doubles.as_flattened()));
    folder.assert_nothing_written("--format Q8_0", "tensor \"bad\": row 0, column 1 is NaN");
}

#[test]
fn a_value_that_the_format_cannot_hold_is_refused_with_its_place() {
    let mut values = [0.0; 512];
    values[256 + 7] = -1e12;
    let folder = Folder::with(&after_a_good_tensor().f32_tensor("big", &[2, 256], &values));
    for format in ["F16", "Q8_0", "Q4_K", "IQ4_XS"] {
        let words = format!("tensor \"big\": row 1, column 7 is -1e12, but {format} reaches only");
        folder.assert_nothing_written(&format!("--format {format}"), &words);
    }
    assert_eq!(folder.quantized("--format Q4_K --tensor big=BF16").view("big").unwrap().format(), Format::BF16);
}

#[test]
fn a_model_that_cannot_be_converted_is_refused() {
    let unknown = after_a_good_tensor().typed_tensor("new", 99, &[1], &[0]);
    Folder::with(&unknown).assert_nothing_written("--format Q8_0", "\"new\" has GGUF type 99");
    let vocabulary = Writer::new().key("tokenizer.ggml.model", "gpt2");
    Folder::with(&vocabulary).assert_nothing_written("--format Q8_0", "has no matrix");
    let importance = after_a_good_tensor().key("general.type", "imatrix");
    Folder::with(&importance).assert_nothing_written("--format Q8_0", "is an importance file");
}

#[test]
fn wrong_options_are_refused_with_the_way_out() {
    let folder = Folder::with(&after_a_good_tensor());
    for (options, words) in [
        ("", "--format <FORMAT>|--mix <MIX>"),
        ("--format Q4_0 --mix Q4_0", "cannot be used with"),
        ("--format q4_k_m", "use --mix Q4_K_M"),
        ("--format Q9", "the formats are"),
        ("--mix Q9", "the mixes are Q8_0, Q6_K"),
        ("--mix Q4_0 --tensor good", "PATTERN=FORMAT"),
        ("--mix Q4_0 --tensor good=Q9", "the formats are"),
        ("--mix Q4_0 --tensor (good=Q8_0", "no regular expression"),
        ("--mix Q4_0 --tensor god=Q8_0", "'god' matches no matrix"),
        ("--mix Q4_0 --threads 0", "--threads"),
    ] {
        folder.assert_nothing_written(options, words);
    }
    folder.assert_refused("quantize model.gguf --mix Q4_0", "<OUT>");
    folder.assert_refused("quantize model.gguf absent/out.gguf --mix Q4_0", "\"absent/out.gguf\" was not written");
}

#[test]
fn the_input_is_never_replaced() {
    let folder = Folder::with(&after_a_good_tensor());
    folder.assert_refused("quantize model.gguf ./model.gguf --mix Q4_0", "would replace the input");
    #[cfg(unix)]
    {
        std::fs::hard_link(folder.0.path().join("model.gguf"), folder.0.path().join("out.gguf")).unwrap();
        folder.assert_refused(&quantize("--mix Q4_0"), "would replace the input");
    }
    assert_eq!(folder.load("model.gguf"), after_a_good_tensor().finish());
}
