//! The navigation: every page, under the heading of its folder.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};

use super::files::{self, Generated, MODULE};

/// A page belongs to the last section whose folder holds it.
const SECTIONS: &[(&str, &str)] = &[
    ("", "Start"),
    ("how-to/", "How-to guides"),
    ("explanation/", "Explanation"),
    ("reference/", "Reference"),
    ("reference/kernels/", "Kernels"),
];

/// Adds `nav.adoc`. Within a section, pages with a `:page-order:` come first, and the rest follow by path.
pub fn generate(out: &mut Generated, root: &Path) -> Result<()> {
    let mut pages = BTreeMap::new();
    for path in files::written_pages(root)? {
        pages.insert(path.clone(), files::read(root, &path)?);
    }
    pages.extend(out.files.clone());

    let mut entries = Vec::new();
    for (path, contents) in &pages {
        let Some(page) = path.strip_prefix(&format!("{MODULE}/pages/")) else { continue };
        let order = match contents.lines().find_map(|line| line.strip_prefix(":page-order:")) {
            Some(order) => order.trim().parse().with_context(|| format!("the :page-order: of {path} is no number"))?,
            None => u32::MAX,
        };
        entries.push((SECTIONS.iter().rposition(|(folder, _)| page.starts_with(folder)).unwrap_or(0), order, page));
    }
    entries.sort_unstable();

    let mut nav = String::new();
    for section in entries.chunk_by(|a, b| a.0 == b.0) {
        nav += &format!("* {}\n", SECTIONS[section[0].0].1);
        nav.extend(section.iter().map(|(_, _, page)| format!("** xref:{page}[]\n")));
    }
    out.add("nav.adoc", nav)
}
