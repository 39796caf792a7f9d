//! Copies compiled code into the pages, so that they show it in a checkout and on a git host too.
//!
//! A page asks for a listing with a comment, and the generator writes the text between the dashes:
//!
//! ```text
//! // listing: PATH TAG
//! [source,rust]
//! ----
//! ----
//! ```

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::files::{self, Generated};
use super::links;

const MARKER: &str = "// listing:";
const FENCE: &str = "----";

pub fn generate(out: &mut Generated, root: &Path) -> Result<()> {
    for page in files::written_pages(root)? {
        let text = files::read(root, &page)?;
        if text.contains(MARKER) {
            let filled = fill(root, &text).with_context(|| format!("cannot write the listings of {page}"))?;
            out.files.insert(page, filled);
        }
    }
    Ok(())
}

/// The page, with today's code in each of its listings.
fn fill(root: &Path, page: &str) -> Result<String> {
    let (mut filled, mut lines) = (Vec::new(), page.lines().map(str::to_owned));
    while let Some(line) = lines.next() {
        let Some(request) = line.strip_prefix(MARKER) else {
            filled.push(line);
            continue;
        };
        let (path, tag) = request.trim().split_once(' ').with_context(|| format!("`{line}` needs a path and a tag"))?;
        ensure!(links::is_plain_path(path), "`{path}` is no path from the repository's root");
        let code = tagged(&files::read(root, path)?, tag.trim()).with_context(|| format!("in {path}"))?;

        let style = lines.next().filter(|style| style.starts_with("[source"));
        // Without its closing dashes, a listing would swallow the page up to the next one.
        let closed = lines.next().is_some_and(|open| open == FENCE)
            && lines.find(|old| old == FENCE || old.starts_with("[source")).is_some_and(|end| end == FENCE);
        let style = style.filter(|_| closed);
        let style =
            style.with_context(|| format!("`{line}` needs `[source,rust]` and two lines `{FENCE}` after it"))?;
        filled.extend([line, style, FENCE.to_owned(), code, FENCE.to_owned()]);
    }
    Ok(filled.join("\n") + "\n")
}

/// The lines between `// tag::NAME[]` and `// end::NAME[]`, without other tags' marks or their common indentation.
fn tagged(source: &str, tag: &str) -> Result<String> {
    let lines: Vec<&str> = source.lines().collect();
    let place = |kind| {
        let mark = format!("// {kind}::{tag}[]");
        let places: Vec<usize> = (0..lines.len()).filter(|&at| lines[at].trim() == mark).collect();
        ensure!(places.len() == 1, "the line `{mark}` must stand once, but stands {} times", places.len());
        Ok(places[0])
    };
    let is_mark = |line: &str| ["// tag::", "// end::"].iter().any(|mark| line.trim_start().starts_with(mark));
    let between = lines.get(place("tag")? + 1..place("end")?).unwrap_or_default();
    let code: Vec<&str> = between.iter().copied().filter(|line| !is_mark(line)).collect();
    let indents = code.iter().filter(|line| !line.is_empty()).map(|line| line.len() - line.trim_start().len());
    let indent = indents.min().with_context(|| format!("the tag `{tag}` holds no code"))?;
    let code: Vec<&str> = code.iter().map(|line| line.get(indent..).unwrap_or_default()).collect();
    ensure!(!code.contains(&FENCE), "the tag `{tag}` holds a line `{FENCE}`, which would end its listing");
    Ok(code.join("\n"))
}

#[cfg(test)]
mod tests {
    use super::fill;

    const SOURCE: &str = "\
fn main() {
    // tag::outer[]
    if ready {
        // tag::inner[]
        go();
        // end::inner[]

    }
    // end::outer[]
    // end::backwards[]
    // tag::backwards[]
}
";

    fn filled(page: &str) -> Result<String, String> {
        let root = tempfile::tempdir().unwrap();
        std::fs::write(root.path().join("a.rs"), SOURCE).unwrap();
        fill(root.path(), page).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn a_listing_gets_its_tag_without_indentation_or_marks_and_other_text_stays() {
        let page = |code| format!("A\n// listing: a.rs outer\n[source,rust]\n----\n{code}----\nB\n----\nC\n----\n");
        for old in ["", "old();\n"] {
            assert_eq!(filled(&page(old)).unwrap(), page("if ready {\n    go();\n\n}\n"));
        }
    }

    #[test]
    fn a_listing_that_cannot_be_filled_says_why() {
        let block = "[source,rust]\n----\n----\n";
        for (request, rest, expected) in [
            ("a.rs", block, "needs a path and a tag"),
            ("b.rs inner", block, "cannot read b.rs"),
            ("../a.rs inner", block, "no path from the repository's root"),
            ("a.rs gone", block, "in a.rs: the line `// tag::gone[]` must stand once"),
            ("a.rs backwards", block, "holds no code"),
            ("a.rs inner", "Text\n", "needs `[source,rust]`"),
            ("a.rs inner", "[source,rust]\n----\nText\n[source,sh]\n----\nls\n----\n", "two lines `----`"),
        ] {
            let error = filled(&format!("// listing: {request}\n{rest}")).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}
