use std::fs;
use std::path::Path;
use std::sync::Arc;

use kernel_api::{
    Capabilities, Error, Format, FormatSpec, Kernel, KernelDescriptor, KernelKey, Layout, Operation, Placement,
    Precision, Provider, ProviderDescriptor, Target, Variant,
};
use kernel_snapshot::{Snapshot, Timing};
use tempfile::TempDir;

use super::files::{Generated, MODULE};
use super::{Catalogue, Speeds, adoc, generate, links, providers};

const MATRIX: &str = "pages/reference/kernels-status-matrix.adoc";
const PAGE: &str = "pages/how-to/use.adoc";
const BLOCKED: &[Variant] = &[Variant::new(Layout::Blocked, Precision::Int8)];
const GPU_SOURCE: &str = "crates/gpu/src/lib.rs";
const GPU_FORMAT: Format = Format::new(&FormatSpec::new("WARP4", 64, 34, |_, values| values.fill(0.0)));
const GPU_TARGET: Target = Target::new("sm90", "nvptx", Capabilities::new(&["tensor-cores"]))
    .with_placement(Placement::new("cuda"))
    .modelled_by("A simulator.");
const GPU_KERNELS: &[KernelDescriptor] = &[
    KernelDescriptor::new(Operation::Matmul, Format::Q4_0, BLOCKED, GPU_SOURCE),
    KernelDescriptor::new(Operation::Matmul, GPU_FORMAT, BLOCKED, GPU_SOURCE),
];
const GPU: ProviderDescriptor =
    ProviderDescriptor::new("gpu", 200, &[GPU_TARGET], GPU_KERNELS).with_availability("With a `cuda` driver.");

/// The provider and targets that the sample snapshot measured.
const SAMPLED: ProviderDescriptor = ProviderDescriptor::new(
    "simd",
    50,
    &[Target::new("avx2", "x86_64", Capabilities::NONE), Target::new("neon", "aarch64", Capabilities::NONE)],
    &[KernelDescriptor::new(Operation::Matmul, Format::Q4_0, BLOCKED, "simd.rs")],
);

/// Announces itself as any provider does. The generator has never heard of it.
struct Gpu;

impl Provider for Gpu {
    fn descriptor(&self) -> &'static ProviderDescriptor {
        &GPU
    }

    fn kernel(&self, _: &KernelKey) -> Result<Arc<dyn Kernel>, Error> {
        Err(Error::Unavailable { provider: "gpu", reason: "there is no GPU".to_owned() })
    }
}

kernel_api::register_provider!(Gpu);

fn put(root: &Path, path: &str, contents: &str) {
    crate::util::write_atomically(&root.join(path), contents).unwrap();
}

/// A repository with a README, one written page and the sample snapshot.
fn repository() -> TempDir {
    let root = tempfile::tempdir().unwrap();
    let block = |name| format!("<!-- generated:{name} -->\nold\n<!-- /generated:{name} -->\n");
    put(root.path(), "README.md", &format!("Before\n{}{}After\n", block("headline"), block("models")));
    put(root.path(), &format!("{MODULE}/{PAGE}"), "= Use\n\n// listing: demo.rs a\n[source,rust]\n----\n----\n");
    put(root.path(), "demo.rs", "// tag::a[]\nfn main() {}\n// end::a[]\n");
    put(root.path(), "benches/results/sample.json", include_str!("../../../benches/snapshot/tests/version-1.json"));
    root
}

fn generated(root: &Path, providers: &[ProviderDescriptor]) -> Generated {
    generate(root, &Catalogue::new(providers.to_vec()).unwrap(), &Speeds::load(root).unwrap()).unwrap()
}

#[track_caller]
fn assert_has(generated: &Generated, path: &str, expected: &str) {
    let file = &generated.files[&format!("{MODULE}/{path}")];
    assert!(file.contains(expected), "{path} lacks {expected:?}:\n{file}");
}

#[test]
fn a_discovered_gpu_provider_reaches_every_page() {
    let out = generated(repository().path(), &providers());
    let page = "pages/reference/kernels/generated/gpu.adoc";
    assert_has(&out, page, "matmul(Float32/Dense(4B) contiguous × Float32/Q4_0 blocked) @cuda [tensor-cores]");
    assert_has(&out, page, "*Availability:* With a `+cuda+` driver.");
    assert_has(&out, MATRIX, "^h|sm90");
    assert_has(&out, "partials/generated/targets.adoc", "never run in a test.* Instead: A simulator.");
    assert_has(&out, "pages/reference/kernels/index.adoc", "include::partial$kernels/matmul-warp4.adoc[]");
    assert_has(&out, "pages/reference/formats.adoc", "|WARP4 |– |64 |34 |4.25");
    assert_has(&out, "nav.adoc", "** xref:reference/kernels/generated/gpu.adoc[]");

    let json: serde_json::Value =
        serde_json::from_str(&out.files[&format!("{MODULE}/attachments/catalogue.json")]).unwrap();
    assert_eq!(json["targets"][0]["placement"], "cuda");
    assert_eq!(json["targets"][0]["capabilities"][0], "tensor-cores");
}

#[test]
fn a_partial_lists_its_providers_by_priority() {
    let out = generated(repository().path(), &providers());
    let partial = &out.files[&format!("{MODULE}/partials/kernels/matmul-q4_0.adoc")];
    let places = ["[gpu] |200", "[native] |100", "[simd] |50", "[scalar] |0"].map(|row| partial.find(row).expect(row));
    assert!(places.is_sorted(), "{partial}");
}

#[test]
fn the_matrix_tells_apart_measured_present_modelled_and_absent() {
    let out = generated(repository().path(), &[SAMPLED, GPU]);
    let gpu = format!("^200^ link:{{source-url}}/{GPU_SOURCE}[_○_]");
    // 2 · 4000 · 4000 operations in 1 ms.
    let simd = "^50^ link:{source-url}/simd.rs[*32*] |^50^ link:{source-url}/simd.rs[●]";
    assert_has(&out, MATRIX, &format!("[Q4_0] |{gpu} |{simd}\n"));
    assert_has(&out, MATRIX, &format!("[WARP4] |{gpu} |– |–\n"));
    assert_has(&out, MATRIX, "simd, avx2: at 1 × 4000 × 4000 on Example&#40;R) CPU");
}

#[test]
fn figures_from_two_cpus_are_both_shown_and_marked() {
    let root = repository();
    let sample = fs::read_to_string(root.path().join("benches/results/sample.json")).unwrap();
    put(
        root.path(),
        "benches/results/second.json",
        &sample.replace("Example(R)", "Other").replace("0.001,", "0.0005,"),
    );
    let out = generated(root.path(), &[SAMPLED]);
    assert_has(&out, MATRIX, "[*32*~a~ *64*~b~]");
    assert_has(&out, MATRIX, "avx2~b~: at 1 × 4000 × 4000 on Other CPU");
}

#[test]
fn the_readme_gets_ratios_to_the_faster_ggml_and_keeps_its_own_text() {
    let readme = &generated(repository().path(), &[SAMPLED]).files["README.md"];
    assert!(
        readme.starts_with("Before\n<!-- generated:headline -->\n") && readme.ends_with("-->\nAfter\n"),
        "{readme}"
    );
    // 9 MB in 1 ms prepared and 1.25 ms in file order, against 2 ms.
    assert!(readme.contains("| Q4_0 | 9.0 GB/s, 2.00× |") && readme.contains("the file | 1.60× (1.60×) |"), "{readme}");
    assert!(!readme.contains("\nold\n"), "{readme}");
}

#[test]
fn the_headline_is_the_most_recent_one_and_the_performance_page_has_all() {
    let root = repository();
    let sample = Speeds::load(root.path()).unwrap().snapshots.remove(0);
    for (model, taken_at, rows) in [("Older", 1, 0..2), ("Recent", 2, 0..2), ("Without a sweep", 3, 1..2)] {
        let mut snapshot = Snapshot { taken_at: Some(taken_at), rows: sample.rows[rows].to_vec(), ..sample.clone() };
        snapshot.cpu.model = model.to_owned();
        snapshot.write(&root.path().join("benches/results").join(snapshot.cpu.file_name())).unwrap();
    }
    let out = generated(root.path(), &[SAMPLED]);
    for path in ["README.md", &format!("{MODULE}/partials/generated/headline.adoc")] {
        let text = &out.files[path];
        assert!(
            text.contains("one thread of Recent, with the avx2") && text.matches("one thread").count() == 1,
            "{text}"
        );
    }
    for model in ["Recent", "Older", "Example"] {
        assert_has(&out, "pages/reference/performance.adoc", &format!("on one thread of {model}"));
    }
}

#[test]
fn whole_models_are_shown_with_their_cpu_and_in_the_readme_on_the_most_threads() {
    let root = repository();
    let sample = include_str!("../../../benches/snapshot/tests/version-1-models.json");
    put(root.path(), "benches/results/second.json", &sample.replace("Example(R)", "Other").replace("small-", "a|"));
    let out = generated(root.path(), &[SAMPLED]);
    let readme = &out.files["README.md"];
    let rows = "---|\n| llama.cpp | a Q4_K_M | 4096 | 2 | 800, 4.00× | 60, 1.50× | 210 MB, 1.05× |\n<!--";
    for expected in
        [rows, "with these kernels, on Other CPU", "For llama.cpp that is llama.cpp b1", "one thread of Example(R) CPU"]
    {
        assert!(readme.contains(expected), "{expected}: {readme}");
    }
    let row = "|4096 |1 |500, 2.50× |60, 1.50× |210 MB, 1.05× |200, 40 |25%, 60% |2\n";
    assert_has(&out, "pages/reference/performance.adoc", row);
}

#[test]
fn the_readme_has_whole_models_on_the_latest_cpu_without_vnni_and_on_the_latest_with_it() {
    let root = repository();
    let sample = include_str!("../../../benches/snapshot/tests/version-1-models.json");
    put(root.path(), "benches/results/sample.json", sample);
    let sample = Speeds::load(root.path()).unwrap().snapshots.remove(0);
    let cpus = [("A", "avx2"), ("B", "avx512vnni"), ("C", "avx2"), ("D", "avxvnni")];
    for (later, (model, capability)) in (1..).zip(cpus) {
        let mut snapshot = Snapshot { taken_at: Some(sample.taken_at.unwrap_or(0) + later), ..sample.clone() };
        (snapshot.cpu.model, snapshot.cpu.capabilities) = (model.to_owned(), vec![capability.to_owned()]);
        snapshot.write(&root.path().join("benches/results").join(snapshot.cpu.file_name())).unwrap();
    }
    let out = generated(root.path(), &[SAMPLED]);
    let shown: Vec<_> =
        out.files["README.md"].split("with these kernels, on ").skip(1).map(|rest| &rest[..1]).collect();
    assert_eq!(shown, ["C", "D"]);
}

#[test]
fn a_slow_moment_of_bare_ggml_raises_no_ratio() {
    let root = repository();
    let mut snapshot = Speeds::load(root.path()).unwrap().snapshots.remove(0);
    // Ours takes 1 ms. Bare ggml took 2 ms, but only 1.5 ms through the native provider.
    let timings = &mut snapshot.rows[0].timings;
    timings.push(Timing { name: "native".into(), build: "ggml".into(), seconds: 0.0015, ..timings[0].clone() });
    snapshot.write(&root.path().join("benches/results/sample.json")).unwrap();
    let out = generated(root.path(), &[SAMPLED]);
    assert!(out.files["README.md"].contains("| Q4_0 | 9.0 GB/s, 1.50× |"));
    assert_has(&out, "partials/generated/native-standing.adoc", "1.33×?");
    out.files.iter().for_each(|(path, text)| assert!(!text.contains("2.00×"), "{path}:\n{text}"));
}

#[test]
fn attention_kernels_and_their_figures_reach_every_page() {
    const EXACT: &[Variant] = &[Variant::new(Layout::Contiguous, Precision::Exact)];
    const ATTENTION: &[KernelDescriptor] = &[KernelDescriptor::new(Operation::Attention, Format::F16, EXACT, "a.rs")];
    let (root, providers) = (
        repository(),
        [ProviderDescriptor::new(
            SAMPLED.name(),
            SAMPLED.priority(),
            SAMPLED.targets(),
            [SAMPLED.kernels(), ATTENTION].concat().leak(),
        )],
    );
    let out = generated(root.path(), &providers);
    assert_has(&out, "partials/generated/attention.adoc", "Not measured yet");
    assert_has(&out, "pages/reference/kernels/index.adoc", "include::partial$kernels/attention-f16.adoc[]");
    assert_has(&out, "pages/reference/kernels/generated/simd.adoc", "=== attention");
    assert_has(&out, "partials/generated/coverage.adoc", "|F16 |`+attention+`");
    assert_has(&out, "attachments/catalogue.json", r#""operation":"attention""#);
    assert_has(&out, MATRIX, "[F16] |^50^ link:{source-url}/a.rs[●]");

    let sample = include_str!("../../../benches/snapshot/tests/version-1-attention.json");
    put(root.path(), "benches/results/sample.json", sample);
    let out = generated(root.path(), &providers);
    // 16 million operations in 0.32, 0.4, 1.6 and 0.8 ms, against a limit of 0.16 ms.
    let row = "|F16 |5 |1002 |8, 2, 100 |50 |40 |10.0 |20 |2.50× |50% |f32";
    assert_has(&out, "partials/generated/attention.adoc", row);
    assert_has(&out, MATRIX, "[F16] |^50^ link:{source-url}/a.rs[*50*]");
    assert_has(&out, MATRIX, "at 5 of 1002 positions (causal, 8 heads on 2, of length 100)");
}

#[test]
fn an_untuned_ggml_is_marked() {
    let out = generated(repository().path(), &[SAMPLED]);
    assert_has(&out, "pages/reference/performance.adoc", "19.53× (untuned)");
}

#[test]
fn a_chart_puts_each_speed_on_its_axis() {
    let speeds = Speeds::load(repository().path()).unwrap();
    let one = &speeds.snapshots[0].rows[0];
    let mut two = one.clone();
    two.case.m = 2;
    // The limit is 128 GOPS, so the axis ends at 140. Ours are 32 and 64, on an axis from y = 240 up to 52.
    let svg = super::chart::draw("a < b", &[&two, one]).unwrap();
    assert!(svg.contains("M46.0 197.0L420.0 154.1") && svg.contains(">140<") && svg.contains("a &lt; b"), "{svg}");
    assert_eq!(super::chart::draw("", &[one]), None);
}

#[test]
fn without_snapshots_nothing_is_shown_as_measured() {
    let root = repository();
    fs::remove_dir_all(root.path().join("benches")).unwrap();
    let out = generated(root.path(), &[SAMPLED]);
    assert_has(&out, "partials/generated/headline.adoc", "Not measured");
    assert!(!out.files[&format!("{MODULE}/{MATRIX}")].contains("[*"));
}

#[test]
fn the_check_names_stale_edited_missing_and_orphaned_files() {
    let repository = repository();
    let root = repository.path();
    let out = generated(root, &[SAMPLED, GPU]);
    out.write(root).unwrap();
    assert_eq!(generated(root, &[GPU, SAMPLED]).differences(root).unwrap(), [""; 0]);

    put(root, &format!("{MODULE}/{MATRIX}"), "edited");
    fs::remove_file(root.join(MODULE).join("nav.adoc")).unwrap();
    let expected = [format!("{MODULE}/nav.adoc is missing"), format!("{MODULE}/{MATRIX} is stale or edited")];
    assert_eq!(out.differences(root).unwrap(), expected);

    let without_gpu = generated(root, &[SAMPLED]);
    let differences = without_gpu.differences(root).unwrap();
    assert!(differences.contains(&format!("{MODULE}/pages/reference/kernels/generated/gpu.adoc is orphaned")));
    assert!(differences.contains(&format!("{MODULE}/pages/reference/formats.adoc is stale or edited")));
    without_gpu.write(root).unwrap();
    assert_eq!(without_gpu.differences(root).unwrap(), [""; 0]);
    assert!(root.join(MODULE).join("pages/how-to/use.adoc").exists());
}

#[test]
fn a_listing_is_stale_once_its_code_changes() {
    let repository = repository();
    let root = repository.path();
    generated(root, &[GPU]).write(root).unwrap();
    assert!(fs::read_to_string(root.join(MODULE).join(PAGE)).unwrap().ends_with("----\nfn main() {}\n----\n"));
    put(root, "demo.rs", "// tag::a[]\nfn other() {}\n// end::a[]\n");
    assert_eq!(generated(root, &[GPU]).differences(root).unwrap(), [format!("{MODULE}/{PAGE} is stale or edited")]);
}

#[test]
fn a_source_link_without_its_file_is_reported() {
    let repository = repository();
    let root = repository.path();
    generated(root, &[GPU]).write(root).unwrap();
    let missing = links::missing_sources(root).unwrap();
    assert!(matches!(&missing[..], [only] if only.starts_with(GPU_SOURCE)), "{missing:?}");
    put(root, GPU_SOURCE, "");
    assert_eq!(links::missing_sources(root).unwrap(), [""; 0]);
}

#[test]
fn broken_anchors_pages_and_images_are_found_in_the_site() {
    let site = tempfile::tempdir().unwrap();
    put(site.path(), "index.html", r##"<h2 id="top"><a href="#top"><a href="#gone"><a href="a/b.html#part">"##);
    let links = r##"<p id="part"><a href="../index.html#part"><a href="https://example.org/#x"><img src="c.svg">"##;
    put(site.path(), "a/b.html", links);
    let expected = ["#gone, in ./index.html", "../index.html#part, in ./a/b.html", "c.svg, in ./a/b.html"];
    assert_eq!(links::broken_in_site(site.path()).unwrap(), expected);
}

#[test]
fn markup_in_a_name_is_plain_text() {
    assert_eq!(adoc::text("Q4_K, avx512-vnni (fast)"), "Q4_K, avx512-vnni (fast)");
    assert_eq!(adoc::text("a|b]*{c}\n<d>"), "a&#124;b&#93;&#42;&#123;c&#125; &#60;d&#62;");
    assert_eq!(adoc::text("include::x[]"), "include&#58;&#58;x&#91;&#93;");
    assert_eq!(adoc::text("._a_"), "&#46;&#95;a&#95;");
    assert_eq!(adoc::slug("Xeon(R) CPU (model 2) Q4_K"), "xeon-r-cpu-model-2-q4_k");
    assert_eq!(adoc::code("a+`|"), "``a&#43;&#96;&#124;``");

    let out = generated(repository().path(), &[ProviderDescriptor::new("../a|b", 1, &[GPU_TARGET], GPU_KERNELS)]);
    assert_has(&out, MATRIX, "xref:reference/kernels/generated/a-b.adoc[&#46;./a&#124;b]");
}

#[test]
fn names_that_share_a_file_and_sources_outside_the_repository_are_refused() {
    let root = repository();
    let twins = Catalogue::new(vec![GPU, ProviderDescriptor::new("GPU", 1, &[GPU_TARGET], GPU_KERNELS)]).unwrap();
    let error = generate(root.path(), &twins, &Speeds::load(root.path()).unwrap()).err().unwrap();
    assert!(error.to_string().contains("generated/gpu.adoc"), "{error}");
    let error = Catalogue::new(vec![GPU.with_source("../elsewhere.rs")]).err().unwrap();
    assert!(error.to_string().contains("../elsewhere.rs"), "{error}");
}
