//! Worked examples of the mixes. `llama_cpp.rs` compares all of them with llama.cpp's own choices.

use kernel_dispatch::Format;
use kernel_gguf::test_support::Writer;

use super::with_noise;
use crate::Folder;

/// 16 layers of one matrix, which the file has last to first.
fn layers(role: &str, row_len: usize) -> Folder {
    let model = Writer::new().key("general.architecture", "llama").key("llama.block_count", 16_u32);
    let add = |model, layer| with_noise(model, &[(&format!("blk.{layer}.{role}.weight"), &[2, row_len])]);
    Folder::with(&(0..16).rev().fold(model, add))
}

#[test]
fn q4_k_m_gives_six_bits_to_the_ends_and_every_third_layer() {
    for (role, row_len, [more, usual]) in [("attn_v", 256, ["Q6_K", "Q4_K"]), ("ffn_down", 576, ["Q8_0", "Q5_0"])] {
        let expected =
            (0..16).rev().map(|layer| if [0, 1, 4, 7, 10, 13, 14, 15].contains(&layer) { more } else { usual });
        assert_eq!(layers(role, row_len).formats("--mix q4_k_m"), expected.collect::<Vec<_>>());
    }
    assert_eq!(layers("ffn_up", 256).formats("--mix Q4_K"), ["Q4_K"; 16]);
}

#[test]
fn an_override_changes_no_other_choice() {
    let folder = layers("attn_v", 256);
    let mut expected = folder.formats("--mix Q4_K_M");
    expected[15] = "F16".into();
    assert_eq!(folder.formats(r"--mix Q4_K_M --tensor blk\.0\.=F16"), expected);
}

#[test]
fn embeddings_get_the_outputs_bits_if_they_are_also_the_output() {
    let tied = with_noise(Writer::new(), &[("token_embd.weight", &[2, 256])]);
    assert_eq!(Folder::with(&tied).formats("--mix Q4_0"), ["Q6_K"]);
    let untied = Folder::with(&with_noise(tied, &[("output.weight", &[2, 256])]));
    assert_eq!(untied.formats("--mix Q4_0"), ["Q4_0", "Q6_K"]);
    assert_eq!(untied.formats("--format Q4_0"), ["Q4_0", "Q4_0"]);
}

#[test]
fn every_format_has_a_file_type_of_its_own() {
    let folder = Folder::with(&with_noise(Writer::new(), &[("w", &[2, 256])]));
    let file_type =
        |format| folder.json(&format!("quantize model.gguf --format {format} --dry-run"))["file_type"].as_u64();
    let all: std::collections::BTreeSet<_> = Format::ALL.iter().filter_map(|&format| file_type(format)).collect();
    assert_eq!((all.len(), all.last()), (Format::ALL.len(), Some(&42)));
    let formats =
        [Format::Q2_K, Format::Q3_K, Format::Q4_K, Format::Q5_K, Format::IQ3_S, Format::IQ2_XS, Format::IQ2_S];
    assert_eq!(formats.map(file_type), [10, 12, 15, 17, 26, 20, 28].map(Some));
    assert_eq!([Format::MXFP4, Format::NVFP4].map(file_type), [38, 39].map(Some));
}
