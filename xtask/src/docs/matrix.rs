//! The status matrix: kernels down, providers and their targets across.

use anyhow::Result;
use kernel_api::{Operation, ProviderDescriptor, Target};

use super::adoc::{self, text};
use super::catalogue::{self, Catalogue, Kernel};
use super::files::Generated;
use super::reference::{explanations, provider_link, targets_table};
use super::speeds::{self, Speeds, Throughput};

const LEGEND: &str = "\
Each cell has the provider's priority in small type, and links to the source.
A *figure* is measured, in GOPS (10^9^ multiplications or additions a second) on one thread, with the shapes of products as `m × n × k`.
● is present but not measured, ○ is present but xref:#targets[has never run as real instructions], and – is absent.
";

pub fn generate(out: &mut Generated, catalogue: &Catalogue, speeds: &Speeds) -> Result<()> {
    let mut page = format!("= Kernel status matrix\n:page-order: 1\n:page-role: wide\n\n{LEGEND}\n");
    for operation in catalogue::operations(&catalogue.providers) {
        page += &format!("[#{operation}]\n== {operation}\n\n{}\n", table(catalogue, speeds, operation));
        page += &conditions(catalogue, speeds, operation);
    }
    page += "[#targets]\n== Targets, and how each is verified\n\ninclude::partial$generated/targets.adoc[]\n\n";
    page += &format!(
        "The reference kernel has no column: it serves every call that no other kernel does.\n\
         xref:reference/performance.adoc[] has the method and the other shapes.\n{}",
        explanations(&catalogue.providers)
    );
    out.add("partials/generated/targets.adoc", targets_table(&catalogue.providers))?;
    out.add("pages/reference/kernels-status-matrix.adoc", page)
}

fn columns(catalogue: &Catalogue) -> impl Iterator<Item = (&ProviderDescriptor, &Target)> {
    catalogue.providers.iter().flat_map(|provider| provider.targets().iter().map(move |target| (provider, target)))
}

fn table(catalogue: &Catalogue, speeds: &Speeds, operation: Operation) -> String {
    let operand = catalogue::stored_operand(operation);
    let mut table = format!("[.matrix,cols=\"1,{}*^1\"]\n|===\n.2+h|{operand}", columns(catalogue).count());
    for provider in &catalogue.providers {
        table += &format!(" {}+^h|{}", provider.targets().len(), provider_link(provider));
    }
    let targets: Vec<_> = columns(catalogue).map(|(_, target)| format!("^h|{}", text(target.name()))).collect();
    table += &format!("\n{}\n", targets.join(" "));
    for kernel in catalogue.kernels(operation) {
        let name = format!("h|xref:reference/kernels/index.adoc#{}[{}] ", kernel.slug(), text(kernel.format.name()));
        table +=
            &(name + &adoc::row(columns(catalogue).map(|(provider, target)| cell(speeds, kernel, provider, target))));
    }
    table + "|===\n"
}

fn cell(speeds: &Speeds, kernel: Kernel, provider: &ProviderDescriptor, target: &Target) -> String {
    let Some(descriptor) = kernel.descriptors(provider).next() else { return speeds::or_dash(None) };
    let figure = |found: &Throughput<'_>| format!("*{}*{}", found.gops(), cpu_mark(speeds, found));
    let figures: Vec<_> = speeds.throughputs(kernel, provider, target).iter().map(figure).collect();
    let mark = match (figures.is_empty(), target.has_run()) {
        (false, _) => figures.join(" "),
        (true, true) => "●".to_owned(),
        (true, false) => "_○_".to_owned(),
    };
    format!("^{}^ {}", provider.priority(), adoc::source_link(descriptor.source(), &mark))
}

/// A letter that tells CPUs apart, if there are several.
fn cpu_mark(speeds: &Speeds, found: &Throughput<'_>) -> String {
    let mut letters = ('a'..).zip(&speeds.snapshots).filter(|_| speeds.snapshots.len() > 1);
    let letter = letters.find(|(_, snapshot)| snapshot.cpu == found.snapshot.cpu);
    letter.map_or_else(String::new, |(letter, _)| format!("~{letter}~"))
}

/// The shape and CPU behind each column's figures.
fn conditions(catalogue: &Catalogue, speeds: &Speeds, operation: Operation) -> String {
    let notes = columns(catalogue).flat_map(|(provider, target)| {
        let found = catalogue.kernels(operation).flat_map(|kernel| speeds.throughputs(kernel, provider, target));
        found.map(|found| {
            let (provider, target) = (text(provider.name()), text(target.name()));
            format!("* {provider}, {target}{}: {}\n", cpu_mark(speeds, &found), found.conditions())
        })
    });
    match speeds::unique(notes).concat() {
        notes if notes.is_empty() => notes,
        notes => format!("Measured in the default precision and the faster layout:\n\n{notes}\n"),
    }
}
