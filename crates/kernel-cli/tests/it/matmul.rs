use kernel_dispatch::Format;
use kernel_gguf::test_support::Writer;

use crate::{Folder, matmul, npy, text};

fn model() -> Folder {
    let ones = [&[0x00, 0x3c][..], &[1; 32]].concat();
    let model = Writer::new().f32_tensor("w", &[3, 2], &[1.0, 0.0, 0.0, 1.0, 1.0, 1.0]);
    let model = model.f32_tensor("experts", &[3, 1, 2], &[1.0, 0.0, 0.0, 1.0, 10.0, 10.0]);
    let model = model.f32_tensor("norm", &[2], &[1.0; 2]).tensor("ones", Format::Q8_0, &[1, 32], &ones);
    let model = model.f32_tensor("batch", &[2, 1, 1, 2], &[1.0; 4]);
    Folder::with(&model.f32_tensor("no_columns", &[2, 0], &[]).raw_tensor("vast", 0, &[1 << 60, 0], 0))
}

#[test]
fn the_product_keeps_the_leading_dimensions_of_any_rank() {
    let folder = model();
    for leading in [&[][..], &[1], &[2, 3], &[1, 2, 1, 1, 1, 1, 1, 1, 1, 2], &[0], &[2, 0]] {
        let rows = leading.iter().product();
        let y = folder.input(&[leading, &[2]].concat(), &[2.0, 3.0].repeat(rows)).product(&matmul("w"));
        assert_eq!((y.shape(), y.values()), (&[leading, &[3]].concat()[..], &[2.0, 3.0, 5.0].repeat(rows)[..]));
    }
    assert_eq!(folder.input(&[1, 0], &[]).product(&matmul("no_columns")).values(), [0.0; 2]);
}

#[test]
fn a_named_provider_is_the_one_that_runs() {
    let folder = model();
    folder.input(&[2], &[2.0, 3.0]);
    let mut providers = vec!["reference", "scalar"];
    if folder.json("info")["tiers"][0]["provider"] == "simd" {
        providers.push("simd");
    } else {
        folder.assert_refused(&matmul("w --provider simd"), "no kernel serves");
    }
    for provider in providers {
        let arguments = matmul(&format!("w --provider {provider}"));
        assert_eq!(folder.product(&arguments).values(), [2.0, 3.0, 5.0]);
        assert_eq!(text(&folder.run(&arguments).stderr), "");
        let traced = folder.run(&format!("{arguments} --trace"));
        let trace = text(&traced.stderr);
        assert!(trace.contains("KernelRun") && trace.contains(&format!("provider=\"{provider}\"")), "{trace}");
        assert_eq!(text(&traced.stdout), "");
    }
}

#[test]
fn a_missing_ggml_is_an_error_and_not_another_provider() {
    let folder = model();
    folder.input(&[2], &[2.0, 3.0]);
    folder.assert_refused(&matmul("w --provider native --ggml ."), "native provider is unavailable");
    folder.assert_refused(&matmul("w --ggml ."), "native provider is unavailable");
    folder.assert_refused(&matmul("w --provider scalar --ggml ."), "--ggml is for the native provider");
}

#[test]
#[ignore = "needs ggml: KERNELS_GGML=DIR cargo test -p kernel-cli -- --ignored"]
fn the_native_provider_runs_ggml_and_never_serves_exact() {
    let folder = model();
    folder.input(&[32], &[127.0; 32]);
    let ggml =
        std::path::absolute(std::env::var_os("KERNELS_GGML").expect("KERNELS_GGML names ggml's folder")).unwrap();
    let run = |options| folder.command(&matmul(options)).arg("--ggml").arg(&ggml).output().unwrap();
    assert!(text(&run("ones --provider native --trace").stderr).contains("provider=\"native\""));
    assert_eq!(kernel_harness::npy::read_floats(&folder.load("y.npy")[..]).unwrap().values(), [4064.0]);
    assert!(text(&run("ones --precision exact").stderr).contains("no kernel serves"));
}

#[test]
fn int8_rounds_the_activations_and_exact_does_not() {
    let mut x = [0.25; 32];
    x[0] = 127.0;
    let folder = model();
    folder.input(&[32], &x);
    assert_eq!(folder.product(&matmul("ones")).values(), [127.0]);
    assert_eq!(folder.product(&matmul("ones --precision exact")).values(), [127.0 + 31.0 * 0.25]);
}

#[test]
fn bf16_rounds_the_activations_of_bf16_weights_only() {
    let model = Writer::new().tensor("bf16", Format::BF16, &[1, 2], &[0x80, 0x3f, 0x00, 0x40]);
    let folder = Folder::with(&model.f32_tensor("f32", &[1, 2], &[1.0, 2.0]));
    folder.input(&[2], &[257.0, 259.0]);
    assert_eq!(folder.product(&matmul("bf16 --precision bf16")).values(), [256.0 + 2.0 * 260.0]);
    for unrounded in ["bf16", "f32 --precision bf16"] {
        assert_eq!(folder.product(&matmul(unrounded)).values(), [257.0 + 2.0 * 259.0]);
    }
}

#[test]
fn experts_take_activations_per_token_or_per_slot() {
    let folder = model();
    folder.save("ids.npy", &npy::file("|i1", "False", "(2, 2)", &[2, 0, 1, 1]));
    let arguments = matmul("experts --experts ids.npy");
    let y = folder.input(&[2, 2], &[1.0, 2.0, 3.0, 4.0]).product(&arguments);
    assert_eq!((y.shape(), y.values()), (&[2, 2, 1][..], &[30.0, 1.0, 4.0, 4.0][..]));
    folder.input(&[2, 2, 2], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0]);
    assert_eq!(folder.product(&format!("{arguments} --prepare")).values(), [30.0, 3.0, 6.0, 8.0]);
}

#[test]
fn a_refusal_gives_its_numbers_and_leaves_the_old_output() {
    let folder = model();
    folder.save("y.npy", b"old");
    folder.save("ids.npy", &npy::file("|i1", "False", "(1, 2)", &[0, 3]));
    folder.save("flat.npy", &npy::file("|i1", "False", "(2,)", &[0, 1]));
    let cases: [(&[usize], _, _); 12] = [
        (&[1, 5], "w", "w has rows of 2 values, but the activations have 5"),
        (&[], "w", "a single number"),
        (&[2], "norms", "the nearest is \"norm\""),
        (&[2], "batch", "needs a matrix"),
        (&[2], "experts", "--experts"),
        (&[1, 0], "vast", "not enough memory"),
        (&[1, 2], "batch --experts ids.npy", "needs [experts, n, k]"),
        (&[1, 2], "experts --experts ids.npy", "expert 3 is out of range"),
        (&[3, 2], "experts --experts ids.npy", "need [1, k] or [1, 2, k]"),
        (&[1, 2], "experts --experts flat.npy", "must be [tokens, used]"),
        (&[1, 2], "experts --experts x.npy", "must hold integers"),
        (&[2], "w --threads 0", "--threads"),
    ];
    for (shape, options, words) in cases {
        folder.input(shape, &vec![1.0; shape.iter().product()]).assert_refused(&matmul(options), words);
        assert_eq!(folder.load("y.npy"), b"old");
    }
    folder.assert_refused(&matmul("w").replace("y.npy", "absent/y.npy"), "cannot write \"absent/y.npy\"");
    folder.assert_refused(&matmul("w").replace("x.npy", "absent.npy"), "cannot read \"absent.npy\"");
}

#[test]
fn dimensions_of_one_that_ggml_leaves_out_are_restored() {
    let folder = model();
    let y = folder.input(&[2, 2], &[1.0, 2.0, 3.0, 4.0]).product(&matmul("norm"));
    assert_eq!((y.shape(), y.values()), (&[2, 1][..], &[3.0, 7.0][..]));
    folder.save("ids.npy", &npy::file("|i1", "False", "(1, 1)", &[0]));
    let y = folder.input(&[1, 2], &[2.0, 3.0]).product(&matmul("w --experts ids.npy"));
    assert_eq!((y.shape(), y.values()), (&[1, 1, 3][..], &[2.0, 3.0, 5.0][..]));
}

#[test]
fn a_scale_beside_the_weights_is_applied_or_warned_of() {
    let mut model = Writer::new();
    for (stem, shape, scale) in
        [("one", &[2, 1][..], &[0.5][..]), ("each", &[2, 1, 1], &[10.0, 100.0]), ("odd", &[2, 1], &[7.0, 7.0])]
    {
        model = model.f32_tensor(&format!("{stem}.weight"), shape, &[1.0, 2.0]);
        model = model.f32_tensor(&format!("{stem}.scale"), &[scale.len()], scale);
    }
    let folder = Folder::with(&model);
    folder.input(&[1, 1], &[3.0]).save("ids.npy", &npy::file("|i1", "False", "(1, 2)", &[1, 0]));
    assert_eq!(folder.product(&matmul("one.weight")).values(), [1.5, 3.0]);
    assert_eq!(folder.product(&matmul("each.weight --experts ids.npy")).values(), [600.0, 30.0]);
    assert_eq!(folder.product(&matmul("odd.weight")).values(), [3.0, 6.0]);
    assert!(text(&folder.run(&matmul("odd.weight")).stderr).contains("warning: the product leaves out \"odd.scale\""));
}
