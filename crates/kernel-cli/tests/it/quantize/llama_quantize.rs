//! llama-quantize's command line. The expected results are what its source says.

use kernel_gguf::test_support::Writer;
use kernel_gguf::{Gguf, Value};

use super::{importance, of_architecture, quantize, with_noise, with_zeros};
use crate::{Folder, text};

fn model(stems: &[&str]) -> Folder {
    Folder::with(&with_zeros(of_architecture("llama", 1), stems, &[2, 256]))
}

fn names(model: &Gguf) -> Vec<&str> {
    model.tensors().iter().map(|tensor| tensor.name()).collect()
}

#[test]
fn the_type_and_the_threads_may_follow_the_paths_and_the_output_has_a_default() {
    let folder = Folder::with(&with_noise(Writer::new(), &[("w", &[2, 32])]));
    folder.run(&quantize("--mix Q5_0"));
    for (words, name) in [
        ("a.gguf Q5_0", "a.gguf"),
        ("b q5_0 2", "b"),
        ("c 8 -1 --max-buffer-size 1", "c"),
        ("q5_0", "ggml-model-Q5_0.gguf"),
    ] {
        folder.run(&format!("quantize model.gguf {words}"));
        assert_eq!(folder.load(name), folder.load("out.gguf"), "{words}");
    }
    let files = folder.file_count();
    assert_eq!(folder.json("quantize --dry-run model.gguf Q8_0 4")["file_type"], 7);
    assert_eq!(folder.file_count(), files);
    for (words, message) in [
        ("Q9", "must be COPY, a format or a mix"),
        ("Q4_0 many", "THREADS is \"many\""),
        ("Q4_0 1 2", "follows THREADS"),
        ("Q4_0 --mix Q4_0", "cannot be used with"),
        ("Q4_0 --include-weights a --exclude-weights b", "cannot be used with"),
    ] {
        folder.assert_refused(&quantize(words), message);
    }
}

#[test]
fn the_output_matrix_and_the_embeddings_take_their_own_flags() {
    let untied = model(&["token_embd", "per_layer_token_embd", "output", "blk.0.attn_v"]);
    for (options, expected) in [
        ("Q4_K_M --pure", ["Q4_K"; 4]),
        ("Q4_K_M --leave-output-tensor --output-tensor-type q8_0", ["Q4_K", "Q4_K", "F32", "Q6_K"]),
        ("F16 --output-tensor-type q8_0 --token-embedding-type q5_0", ["Q5_0", "Q5_0", "Q8_0", "F16"]),
        (
            "Q4_0 --output-tensor-type q8_0 --token-embedding-type q5_0 --tensor-type .=f16",
            ["Q5_0", "F16", "Q8_0", "F16"],
        ),
    ] {
        assert_eq!(untied.formats(options), expected, "{options}");
    }
    assert_eq!(untied.json(&quantize("Q4_K_S --pure --dry-run"))["file_type"], 14);
    let tied = model(&["token_embd"]);
    assert_eq!(tied.formats("Q4_0 --output-tensor-type q8_0"), ["Q8_0"]);
    assert_eq!(tied.formats("Q4_0 --output-tensor-type q8_0 --pure"), ["Q4_0"]);
    assert_eq!(tied.formats("Q4_0 --leave-output-tensor"), ["Q6_K"]);
}

#[test]
fn a_tensor_type_ignores_case_may_match_nothing_and_is_not_counted_by_the_mix() {
    let folder = model(&["blk.0.attn_v", "blk.1.attn_v", "blk.2.attn_v", "blk.3.attn_v"]);
    // Q3_K_M gives five bits to the first two that it sees.
    assert_eq!(folder.formats("Q3_K_M --tensor-type BLK.0=q8_0"), ["Q8_0", "Q5_K", "Q5_K", "Q4_K"]);
    let output = folder.run(&quantize("Q3_K_M --dry-run --tensor-type ssm_out=q8_0"));
    assert!(text(&output.stderr).contains("matches: 1 pattern, starting with \"ssm_out\""));
}

#[test]
fn a_file_of_tensor_types_is_read_as_editors_save_it_and_keeps_its_place_among_the_flags() {
    let folder = model(&["blk.0.attn_q", "blk.0.attn_k", "blk.0.attn_v"]);
    let list = "\u{feff}attn_q=Q8_0 \r\n\r\n\tattn_k=f16 attn_v=f16";
    for bytes in [list[3..].into(), list.into(), list.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()] {
        folder.save("list", &bytes);
        let options = "Q4_0 --tensor-type _v=q5_0 --tensor-type-file list --tensor-type _k=q5_0";
        assert_eq!(folder.formats(options), ["Q8_0", "F16", "Q5_0"]);
    }
    folder.save("list", b"\n");
    assert!(
        text(&folder.run(&quantize("Q4_0 --dry-run --tensor-type-file list")).stderr).contains("\"list\" is empty")
    );
    for (bytes, words) in [
        (&b"attn_q=q8_0\nattn_k = q8_0"[..], "\"list\": line 2, \"attn_k\": write it as PATTERN=FORMAT"),
        (b"\"attn_q\"=q8_0", "takes no quotes"),
        (b"attn_q=q9", "line 1, \"attn_q=q9\": the formats are"),
        (b"attn_\xe9=q8_0", "no text in UTF-8"),
        (&vec![b' '; (1 << 20) + 1], "over 1048576 bytes"),
    ] {
        folder.save("list", bytes);
        folder.assert_refused(&quantize("Q4_0 --tensor-type-file list"), words);
    }
}

#[test]
fn importance_is_used_only_for_the_weights_that_are_included() {
    let folder = model(&["blk.0.attn_q", "blk.0.ffn_up"]);
    folder.save("imatrix", &importance::even(&["blk.0.attn_q.weight", "blk.0.ffn_up.weight"], 256));
    for (options, expected) in [
        ("--include-weights attn --include-weights ssm", [true, false]),
        ("--exclude-weights attn", [false, true]),
        ("--exclude-weights blk", [false, false]),
    ] {
        let report = folder.json(&quantize(&format!("Q4_0 --imatrix imatrix --dry-run {options}")));
        assert_eq!([0, 1].map(|at| report["tensors"][at]["importance"] == true), expected, "{options}");
    }
}

#[test]
fn pruned_layers_leave_the_tensors_the_counts_and_the_lists() {
    let keys = of_architecture("llama", 4).key("llama.feed_forward_length", [10, 11, 12, 13]);
    let keys = keys.key("llama.rope.dimension_sections", [1, 2, 3, 4]).key("llama.nextn_predict_layers", 1_u32);
    let add =
        |model: Writer, layer| model.f32_tensor(&format!("blk.{layer}.ffn_up.weight"), &[2, 32], &[layer as f32; 64]);
    let folder = Folder::with(&(0..4).fold(keys.key("llama.leading_dense_block_count", 2_u32), add));
    folder.save("imatrix", &importance::even(&["blk.2.ffn_up.weight"], 32));

    let model = folder.quantized("COPY --prune-layers 3,1");
    assert_eq!(names(&model), ["blk.0.ffn_up.weight", "blk.1.ffn_up.weight"]);
    assert_eq!(model.view("blk.1.ffn_up.weight").unwrap().get(&[0, 0]).unwrap(), 2.0);
    let (metadata, key) = (model.metadata(), |name| format!("llama.{name}"));
    let counts = ["block_count", "leading_dense_block_count", "nextn_predict_layers"];
    assert_eq!(counts.map(|name| metadata.get::<u32>(&key(name)).unwrap()), [2, 1, 0]);
    let lists =
        ["feed_forward_length", "rope.dimension_sections"].map(|name| metadata.get::<Vec<i32>>(&key(name)).unwrap());
    assert_eq!(lists, [vec![10, 12], vec![1, 2, 3, 4]]);

    // Importance goes by a layer's old number, and patterns by its new one.
    let report = folder.json(&quantize(r"Q8_0 --prune-layers 1 --imatrix imatrix --tensor-type blk\.1=q4_0 --dry-run"));
    assert!(report["tensors"][1]["importance"] == true && report["tensors"][1]["format"] == "Q4_0", "{report}");
    folder.assert_refused(&quantize("Q8_0 --prune-layers 4"), "no layer 4: its last is 3");
    folder.assert_refused(&quantize("Q8_0 --prune-layers 0,1,2,3"), "none would be left");
}

#[test]
fn keys_are_overridden_at_llama_cpps_widths_and_the_mix_sees_them() {
    let keys = |name| Writer::new().key("general.name", name).key("general.file_type", 1_u32);
    let folder = Folder::with(&keys("old"));
    let overrides = ["general.name=str:a=b:c", "n=int:7", "x=float:0.5", "b=bool:true"];
    folder.run(&quantize(&format!("COPY --override-kv {}", overrides.join(" --override-kv "))));
    let expected = keys("a=b:c").key("general.quantization_version", 2_u32).key("n", 7_u32).key("x", 0.5_f32);
    assert_eq!(folder.load("out.gguf"), expected.key("b", true).finish());
    for (wrong, words) in [("n=7", "KEY=TYPE:VALUE"), ("n=int:-1", "from 0 to"), ("x=float:0,5", "a finite number")] {
        folder.assert_refused(&quantize(&format!("COPY --override-kv {wrong}")), words);
    }
    assert_eq!(model(&["blk.0.attn_k"]).formats("Q4_0 --override-kv llama.expert_count=int:8"), ["Q8_0"]);
}

#[test]
fn a_split_is_kept_with_its_alignment_and_no_shard_is_written_unless_all_are() {
    let folder = Folder::with(&with_noise(Writer::new(), &[("w", &[2, 32])]));
    let save = |last: f32| {
        let shards = [("a.weight", 1.0), ("b.weight", last)].into_iter().zip(0..);
        for ((name, value), index) in shards {
            let shard = Writer::aligned(256).shard(index, 2, 2).f32_tensor(name, &[1, 1], &[value]);
            folder.save(&format!("m-0000{}-of-00002.gguf", index + 1), &shard.finish());
        }
    };
    let line = "quantize --keep-split m-00001-of-00002.gguf out.gguf F8_E4M3";
    save(f32::NAN);
    folder.assert_refused(line, "is NaN");
    assert_eq!(folder.file_count(), 3);

    save(448.0);
    let report = folder.json(line);
    let files = [1, 2].map(|number| folder.load(&format!("out-0000{number}-of-00002.gguf")));
    assert_eq!(report["file_bytes"], files.concat().len());
    let keys = Writer::padded_to(256).shard(1, 2, 4).key("general.alignment", 256_u32);
    let second = keys.typed_tensor("b.weight", 43, &[1, 1], &[0x7e]).f32_tensor("b.scale", &[1], &[1.0]);
    assert_eq!(files[1], super::padded(&second, 256));
    assert_eq!(names(&Gguf::from_shards(files.into()).unwrap()), ["a.weight", "a.scale", "b.weight", "b.scale"]);
    folder.assert_refused("quantize --keep-split m-00001-of-00002.gguf m F16", "would replace the input");

    folder.run("quantize --keep-split model.gguf whole Q8_0");
    let whole = Gguf::from_bytes(folder.load("whole-00001-of-00001.gguf")).unwrap();
    assert_eq!(whole.metadata().optional::<Value>("split.count").unwrap(), None);
}
