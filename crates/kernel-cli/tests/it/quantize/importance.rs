//! Importance files, in both of llama-imatrix's layouts.

use kernel_dispatch::Format;
use kernel_gguf::test_support::Writer;

use super::{encoded, noise, of_architecture, padded, quantize, with_noise, with_zeros};
use crate::{Folder, text};

fn model() -> Folder {
    Folder::with(&with_noise(Writer::new(), &[("w", &[3, 2, 256]), ("token_embd.weight", &[2, 256])]))
}

/// Different for each of three experts, and far from even.
fn means() -> Vec<f32> {
    noise(3 * 256).iter().rev().map(|value| value.powi(8)).collect()
}

fn sums() -> Vec<f32> {
    means().iter().map(|mean| 4.0 * mean).collect()
}

pub(super) fn gguf(name: &str, sums: &[f32], counts: &[f32]) -> Vec<u8> {
    let file = Writer::new().key("general.type", "imatrix").key("imatrix.datasets", vec!["/home/me/text"]);
    let file = file.key("imatrix.chunk_count", 7_u32).key("imatrix.chunk_size", 512_u32);
    let file = file.f32_tensor(&format!("{name}.in_sum2"), &[1, sums.len()], sums);
    padded(&file.f32_tensor(&format!("{name}.counts"), &[counts.len(), 1], counts), 32)
}

/// In the older layout: one row of ones for each name.
pub(super) fn even(names: &[&str], len: usize) -> Vec<u8> {
    let number = |number: usize| (number as u32).to_le_bytes().to_vec();
    let entry =
        |&name: &&str| [number(name.len()), name.into(), number(1), number(len), 1_f32.to_le_bytes().repeat(len)];
    [number(names.len())].into_iter().chain(names.iter().flat_map(entry)).flatten().collect()
}

fn legacy(sums: &[f32]) -> Vec<u8> {
    let numbers = |numbers: [u32; 2]| numbers.map(u32::to_le_bytes).concat();
    let data = sums.iter().flat_map(|sum| sum.to_le_bytes()).collect();
    [numbers([1, 1]), b"w".into(), numbers([4, sums.len() as u32]), data, numbers([7, 4]), b"text".into()].concat()
}

#[test]
fn each_expert_is_weighed_by_its_own_columns_and_an_unused_one_by_none() {
    let (folder, means, values) = (model(), means(), noise(6 * 256));
    for (file, unused) in
        [(gguf("w", &sums(), &[4.0, 0.0, 4.0]), Some(1)), (gguf("w", &sums(), &[4.0]), None), (legacy(&sums()), None)]
    {
        folder.save("imatrix", &file);
        let model = folder.quantized("--format Q4_0 --importance ./imatrix");
        let experts = values.chunks(512).zip(means.chunks(256)).enumerate();
        let expected = experts
            .flat_map(|(at, (rows, means))| encoded(Format::Q4_0, rows, 256, (unused != Some(at)).then_some(means)));
        assert!(model.bytes("w").unwrap() == expected.collect::<Vec<_>>());

        let (metadata, key) = (model.metadata(), |name| format!("quantize.imatrix.{name}"));
        assert_eq!(["file", "dataset"].map(|name| metadata.get::<&str>(&key(name)).unwrap()), ["imatrix", "text"]);
        assert_eq!(["entries_count", "chunks_count"].map(|name| metadata.get::<u32>(&key(name)).unwrap()), [1, 7]);
    }
}

#[test]
fn importance_that_does_not_fit_the_model_is_refused() {
    let folder = model();
    let spoiled = |value| [&sums()[..256 + 9], &[value], &sums()[256 + 10..]].concat();
    let halves =
        Writer::new().tensor("w.in_sum2", Format::F16, &[768], &[0; 1536]).f32_tensor("w.counts", &[1], &[1.0]);
    for (file, words) in [
        (gguf("w", &[1.0; 256], &[1.0]), "importance in \"imatrix\": tensor \"w\": there are 256 weights, but there"),
        (legacy(&[1.0; 769]), "there are 769 weights, but there must be 256 for each of 3 experts"),
        (gguf("w", &sums(), &[1.0; 2]), "there are 2 counts"),
        (gguf("w", &sums(), &[1.0, 1.0, f32::NAN]), "the count of expert 2 is NaN"),
        (gguf("w", &spoiled(f32::INFINITY), &[1.0]), "column 9 of expert 1 is inf"),
        (legacy(&spoiled(-1.0)), "column 9 of expert 1 is -1"),
        (halves.finish(), "must be F32"),
        (Writer::new().f32_tensor("w.in_sum2", &[768], &sums()).finish(), "\"w.counts\""),
        (gguf("other", &sums(), &[1.0]), "there is none for \"w\" or any other matrix"),
        (folder.load("model.gguf"), "holds no importance"),
        (legacy(&sums())[..100].into(), "cut short or damaged, at entry 1 of 1"),
        (b"version https://git-lfs.github.com/spec/v1".into(), "Git LFS pointer"),
    ] {
        folder.save("imatrix", &file);
        folder.assert_nothing_written("--format Q4_0 --importance imatrix", words);
    }
    folder.save("imatrix", &legacy(&sums()));
    folder.assert_refused("quantize model.gguf imatrix --format Q4_0 --importance imatrix", "replace the input");
}

#[test]
fn a_format_that_needs_importance_is_refused_without_it_but_for_its_sizes() {
    let folder = model();
    folder.assert_nothing_written("--format IQ2_XXS", "tensor \"w\": IQ2_XXS needs importance");
    assert!(text(&folder.run(&quantize("--format IQ1_S --dry-run")).stderr).contains("importance is missing"));
    folder.save("imatrix", &gguf("token_embd.weight", &[1.0; 256], &[1.0]));
    folder.assert_nothing_written("--format IQ2_XS --importance imatrix", "\"w\": IQ2_XS needs importance, and");
    let warning = folder.run(&quantize("--format Q4_0 --importance imatrix")).stderr;
    assert!(text(&warning).contains("all columns count alike: 1 tensor, starting with \"w\""));
}

#[test]
fn embeddings_and_unused_experts_are_weighed_evenly_in_a_format_that_needs_importance() {
    let folder = model();
    folder.save("imatrix", &gguf("w", &sums(), &[0.0, 4.0, 4.0]));
    let model = folder.quantized("--format IQ2_XXS --importance imatrix");
    let even = encoded(Format::IQ2_XXS, &noise(512), 256, Some(&[1.0; 256]));
    assert_eq!([model.bytes("token_embd.weight").unwrap(), &model.bytes("w").unwrap()[..even.len()]], [&even; 2]);
}

#[test]
fn what_llama_imatrix_never_measures_gets_a_format_that_needs_no_importance() {
    let keys = of_architecture("qwen35", 3).key("qwen35.nextn_predict_layers", 1_u32);
    let stems = ["blk.0.ffn_up", "blk.1.ffn_up", "blk.2.ffn_up", "fc"];
    let folder = Folder::with(&with_zeros(keys, &stems, &[2, 256]));
    folder.save("imatrix", &even(&["blk.0.ffn_up.weight", "blk.1.ffn_up.weight"], 256));
    let model = folder.quantized("--mix IQ2_XXS --importance imatrix");
    let formats: Vec<_> = model.tensors().iter().map(|tensor| tensor.format().unwrap()).collect();
    assert_eq!(formats, [Format::IQ2_XXS, Format::IQ2_XXS, Format::Q4_K, Format::Q4_K]);
    // An ordinary layer without importance is no ordinary gap.
    folder.save("imatrix", &even(&["blk.0.ffn_up.weight"], 256));
    folder.assert_refused(&quantize("--mix IQ2_XXS --importance imatrix"), "\"blk.1.ffn_up.weight\": IQ2_XXS needs");
}

#[test]
fn one_old_row_serves_a_stack_of_heads_but_not_one_of_experts() {
    let (folder, means) = (model(), &means()[..256]);
    folder.save("imatrix", &legacy(&sums()[..256]));
    let expected = encoded(Format::Q4_0, &noise(6 * 256), 256, Some(means));
    assert!(folder.quantized("--format Q4_0 --importance imatrix").bytes("w").unwrap() == expected);
    let experts = Folder::with(&with_zeros(Writer::new(), &["ffn_up_exps"], &[3, 2, 32]));
    experts.save("imatrix", &even(&["ffn_up_exps.weight"], 32));
    experts.assert_refused(&quantize("--format Q4_0 --importance imatrix"), "32 for each of 3 experts");
}

#[test]
fn an_entry_of_another_length_for_the_embeddings_is_passed_over() {
    let folder = model();
    folder.save("imatrix", &even(&["token_embd.weight"], 2));
    let model = folder.quantized("--format Q4_0 --importance imatrix");
    assert!(model.bytes("token_embd.weight").unwrap() == encoded(Format::Q4_0, &noise(512), 256, None));
}

#[test]
fn each_part_of_a_very_long_row_has_its_own_importance() {
    const LONG: usize = (1 << 18) + 64;
    let means: Vec<f32> = noise(LONG).iter().rev().map(|value| value.powi(8)).collect();
    let folder = Folder::with(&with_noise(Writer::new(), &[("w", &[1, LONG])]));
    folder.save("imatrix", &gguf("w", &means, &[1.0]));
    let model = folder.quantized("--format Q4_0 --importance imatrix --threads 1");
    assert!(model.bytes("w").unwrap().ends_with(&encoded(
        Format::Q4_0,
        &noise(LONG)[LONG - 128..],
        128,
        Some(&means[LONG - 128..])
    )));
}
