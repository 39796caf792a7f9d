//! The pages and partials that list providers, kernels and formats.

use anyhow::Result;
use kernel_api::{Format, KernelDescriptor, Promise, ProviderDescriptor};

use super::adoc::{self, code, prose, text};
use super::catalogue::{self, Catalogue, Kernel};
use super::files::Generated;
use super::speeds::{Speeds, or_dash, unique};

const MATRIX: &str = "xref:reference/kernels-status-matrix.adoc[status matrix]";

const KEYS: &str = "\
A kernel has one key for each variant and target, and the first is shown.
A variant changes the key's layouts, its precision or its other operands' formats; a target gives its placement and adds its capabilities.
Throughput is on one thread, with the shapes of products as `m × n × k`.
";

pub fn generate(out: &mut Generated, catalogue: &Catalogue, speeds: &Speeds) -> Result<()> {
    for provider in &catalogue.providers {
        out.add(&format!("pages/{}", provider_path(provider)), provider_page(provider, speeds))?;
    }
    let mut index = format!(
        "= Providers of each kernel\n:page-order: 1\n:page-role: wide\n\n\
         Each kernel's providers, in the order that dispatch tries them. The {MATRIX} is the overview.\n{}\n{KEYS}",
        explanations(&catalogue.providers)
    );
    for operation in catalogue::operations(&catalogue.providers) {
        index += &format!("\n== {operation}\n\n");
        for kernel in catalogue.kernels(operation) {
            let path = format!("kernels/{}.adoc", kernel.slug());
            index += &format!("include::partial${path}[]\n");
            out.add(&format!("partials/{path}"), kernel_partial(kernel, catalogue, speeds))?;
        }
    }
    out.add("pages/reference/kernels/index.adoc", index)?;
    out.add("partials/generated/coverage.adoc", coverage(catalogue))?;
    out.add("pages/reference/formats.adoc", formats_page(catalogue))
}

fn provider_path(provider: &ProviderDescriptor) -> String {
    format!("reference/kernels/generated/{}.adoc", adoc::slug(provider.name()))
}

pub fn provider_link(provider: &ProviderDescriptor) -> String {
    format!("xref:{}[{}]", provider_path(provider), text(provider.name()))
}

/// A sentence that links to the pages that explain these providers.
pub fn explanations(providers: &[ProviderDescriptor]) -> String {
    let page = |provider: &ProviderDescriptor| match provider.explanation() {
        "" => "xref:reference/architecture.adoc[]".to_owned(),
        page => format!("xref:{page}[]"),
    };
    format!("For the design, see {}.\n", unique(providers.iter().map(page)).join(" and "))
}

pub fn targets_table(providers: &[ProviderDescriptor]) -> String {
    let rows = providers.iter().flat_map(|provider| {
        provider.targets().iter().map(|target| {
            let capabilities: Vec<_> = target.capabilities().iter().map(code).collect();
            let caveat =
                if target.has_run() { "" } else { "*Its real instructions have never run in a test.* Instead: " };
            vec![
                text(provider.name()),
                code(target.name()),
                format!("{}, {}", text(target.architecture()), code(&format!("@{}", target.placement()))),
                or_dash((!capabilities.is_empty()).then(|| capabilities.join(", "))),
                format!("{caveat}{}", prose(target.verification())),
            ]
        })
    });
    adoc::table(&["Provider", "Target", "Runs on", "Requires", "Verification"], rows)
}

fn provider_page(provider: &ProviderDescriptor, speeds: &Speeds) -> String {
    let alone = std::slice::from_ref(provider);
    let mut page = format!("= Kernels of {}\n:page-role: wide\n\n", text(provider.name()));
    page += &format!("The {MATRIX} shows it beside the others.\n{}\n", explanations(alone));
    let source = if provider.source().is_empty() { String::new() } else { adoc::file_link(provider.source()) };
    let facts = [
        ("Priority", provider.priority().to_string()),
        ("Availability", prose(provider.availability())),
        ("Every kernel promises", promises(provider)),
        ("Source", source),
    ];
    page.extend(facts.iter().filter(|(_, fact)| !fact.is_empty()).map(|(name, fact)| format!("* *{name}:* {fact}\n")));
    page += &format!("\n== Targets\n\n{}\n== Kernels\n\n{KEYS}", targets_table(alone));
    for operation in catalogue::operations(alone) {
        let rows = provider.kernels().iter().filter(|kernel| kernel.operation() == operation).map(|kernel| {
            let (name, complexity) = (text(kernel.format().name()), text(kernel.complexity()));
            [vec![name], details(provider, kernel, speeds), vec![complexity]].concat()
        });
        let table =
            adoc::table(&[&[&*catalogue::stored_operand(operation)], &DETAILS[..], &["Complexity"]].concat(), rows);
        page += &format!("\n=== {operation}\n\n{table}");
    }
    page
}

/// What all of a provider's kernels promise.
fn promises(provider: &ProviderDescriptor) -> String {
    let kept = |promise: &&Promise| provider.kernels().iter().all(|kernel| kernel.promises().contains(promise));
    let shared = provider.kernels().iter().take(1).flat_map(KernelDescriptor::promises).filter(kept);
    let words = shared.map(|promise| match promise {
        Promise::SameBits => "xref:reference/guarantees.adoc#numbers[the same bits]".to_owned(),
        Promise::NoAllocation => "no allocation in a warm call".to_owned(),
        Promise::NoThreads => "no threads of its own".to_owned(),
        other => code(&format!("{other:?}")),
    });
    std::iter::once("accuracy".to_owned()).chain(words).collect::<Vec<_>>().join(", ")
}

const DETAILS: [&str; 3] = ["Key and variants", "Throughput", "Source"];

/// The cells under [`DETAILS`].
fn details(provider: &ProviderDescriptor, kernel: &KernelDescriptor, speeds: &Speeds) -> Vec<String> {
    let key = or_dash(catalogue::keys(provider, kernel).next().map(|key| code(&key.to_string())));
    let mut figures = Vec::new();
    for target in provider.targets() {
        let found = speeds.throughputs(Kernel::of(kernel), provider, target);
        figures.extend(
            found.iter().map(|it| format!("*{} GOPS* ({}) {}", it.gops(), text(target.name()), it.conditions())),
        );
    }
    vec![
        format!("{key} [.variants]#{}#", text(&catalogue::variants(provider, kernel).join(", "))),
        if figures.is_empty() { "not measured".to_owned() } else { figures.join("; ") },
        adoc::file_link(kernel.source()),
    ]
}

fn kernel_partial(kernel: Kernel, catalogue: &Catalogue, speeds: &Speeds) -> String {
    let rows = catalogue.providers.iter().flat_map(|provider| {
        kernel.descriptors(provider).map(|descriptor| {
            [vec![provider_link(provider), provider.priority().to_string()], details(provider, descriptor, speeds)]
                .concat()
        })
    });
    let table = adoc::table(&[&["Provider", ">Priority"], &DETAILS[..]].concat(), rows);
    format!("[#{}]\n=== {} × {}\n\n{table}", kernel.slug(), kernel.operation, text(kernel.format.name()))
}

/// Which layouts and precisions each provider has for each format. Formats that are served alike share a row.
fn coverage(catalogue: &Catalogue) -> String {
    let served = |format: Format| -> Vec<String> {
        let cell = |provider: &ProviderDescriptor| {
            let kernels = provider.kernels().iter().filter(|kernel| kernel.format() == format);
            let operations: Vec<_> =
                kernels.map(|kernel| (kernel.operation().name(), catalogue::variants(provider, kernel))).collect();
            let lines = operations.chunk_by(|a, b| a.1 == b.1).map(|alike| {
                let names: Vec<_> = alike.iter().map(|(name, _)| code(name)).collect();
                format!("{} [.variants]#{}#", names.join(", "), text(&alike[0].1.join(", ")))
            });
            or_dash(lines.reduce(|all, line| format!("{all} {line}")))
        };
        catalogue.providers.iter().map(cell).collect()
    };
    let rows = unique(catalogue.formats.iter().map(|&format| served(format))).into_iter().map(|cells| {
        let alike = catalogue.formats.iter().filter(|&&format| served(format) == cells);
        [vec![alike.map(|format| text(format.name())).collect::<Vec<_>>().join(", ")], cells].concat()
    });
    let headings: Vec<_> =
        ["Formats".to_owned()].into_iter().chain(catalogue.providers.iter().map(provider_link)).collect();
    format!(".Operations, layouts and precisions, by format\n{}", adoc::table(&headings, rows))
}

fn formats_page(catalogue: &Catalogue) -> String {
    let rows = catalogue.formats.iter().map(|format| {
        vec![
            text(format.name()),
            or_dash(format.gguf_type().map(|number| number.to_string())),
            format.block_len().to_string(),
            format.block_bytes().to_string(),
            format!("{:.2}", format.bits_per_weight()),
            or_dash(format.integer_form().map(|form| form.span().to_string())),
        ]
    });
    let headings =
        ["Format", ">GGUF type", ">Values in a block", ">Bytes in a block", ">Bits per weight", ">int8 span"];
    format!(
        "= Weight formats\n:page-order: 3\n\n\
         A row of weights is a whole number of blocks, and bits per weight count the scales.\n\
         The span is the number of activations that xref:reference/guarantees.adoc#numbers[share a scale].\n\
         xref:explanation/perf/quantized-simd-kernels.adoc[] draws the layouts, and the {MATRIX} has each format's kernels.\n\
         xref:attachment$catalogue.json[catalogue.json] holds the formats, providers, targets and kernels as data.\n\n{}",
        adoc::table(&headings, rows)
    )
}
