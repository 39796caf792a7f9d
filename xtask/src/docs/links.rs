//! Finds what the manual refers to, and what of that is missing.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, ensure};

use super::files::{self, MODULE};

const SOURCE_LINK: &str = "{source-url}/";

/// Source links whose file is not in the repository, each with the first page that has it.
pub fn missing_sources(root: &Path) -> Result<Vec<String>> {
    let mut missing = BTreeMap::new();
    for (page, contents) in sources(root)? {
        for target in between(&contents, SOURCE_LINK, '[') {
            let path = target.split_once('#').map_or(target, |(path, _)| path);
            if !root.join(path).exists() {
                missing.entry(path.to_owned()).or_insert_with(|| format!("{path}, in {page}"));
            }
        }
    }
    Ok(missing.into_values().collect())
}

/// Whether `path` stays inside the repository, and needs no escaping in a URL or in AsciiDoc.
pub fn is_plain_path(path: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    path.split('/').all(|part| !["", ".", ".."].contains(&part) && part.chars().all(plain))
}

/// Links in the built site to a file or an anchor that it lacks. Antora itself does not check anchors.
pub fn broken_in_site(site: &Path) -> Result<Vec<String>> {
    let files = files::list(site, ".")?;
    let mut pages = BTreeMap::new();
    for path in files.iter().filter(|path| path.ends_with(".html")) {
        pages.insert(path.as_str(), files::read(site, path)?);
    }
    ensure!(!pages.is_empty(), "{} holds no pages", site.display());
    let mut broken = BTreeSet::new();
    for (&page, html) in &pages {
        let links = between(html, " href=\"", '"').chain(between(html, " src=\"", '"'));
        for link in links.filter(|link| !link.contains(':')) {
            let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if path.is_empty() { page.to_owned() } else { resolve(page, path) };
            let has_anchor = |html: &String| between(html, " id=\"", '"').any(|id| id == anchor);
            if !files.contains(&target) || !(anchor.is_empty() || pages.get(target.as_str()).is_some_and(has_anchor)) {
                broken.insert(format!("{link}, in {page}"));
            }
        }
    }
    Ok(broken.into_iter().collect())
}

/// The file that the relative `link` names, seen from `page`.
fn resolve(page: &str, link: &str) -> String {
    let mut parts: Vec<_> = page.split('/').collect();
    parts.pop();
    for part in link.split('/') {
        match part {
            "." => {}
            ".." => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    parts.join("/")
}

/// Every AsciiDoc file of the manual, with its text.
fn sources(root: &Path) -> Result<Vec<(String, String)>> {
    let paths = files::list(root, MODULE)?.into_iter().filter(|path| path.ends_with(".adoc"));
    paths.map(|path| files::read(root, &path).map(|contents| (path, contents))).collect()
}

/// Each stretch of `text` that follows `start` and ends before `end`.
fn between<'a>(text: &'a str, start: &'a str, end: char) -> impl Iterator<Item = &'a str> {
    text.split(start).skip(1).filter_map(move |rest| Some(rest.split_once(end)?.0))
}
