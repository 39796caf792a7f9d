//! Finds the Rust code that a page of Markdown or AsciiDoc shows.

/// Where the users' docs lie, beside the README.
pub const FOLDERS: [&str; 3] = ["crates", "examples", "docs/modules"];

const LISTING: &str = "// listing:";

/// Whether a path from the repository's root is the README, a crate's README or a page of the manual.
pub fn is_user_doc(path: &str) -> bool {
    let is_page = path.ends_with("/README.md") || path.ends_with(".adoc");
    path == "README.md" || is_page && FOLDERS.iter().any(|folder| path.starts_with(folder))
}

/// The sources that the page's listings are copied from.
pub fn listed_files(page: &str) -> impl Iterator<Item = &str> {
    page.lines().filter_map(|line| line.strip_prefix(LISTING)?.split_whitespace().next())
}

/// A block of code that is no listing.
pub struct Block<'a> {
    /// The number of the line that opens it.
    pub line: usize,
    pub language: &'a str,
    pub code: Vec<&'a str>,
}

pub fn blocks(page: &str) -> Vec<Block<'_>> {
    let (mut blocks, mut lines, mut previous) = (Vec::new(), page.lines().zip(1..), "");
    while let Some((text, line)) = lines.next() {
        let is_listing = std::mem::replace(&mut previous, text).starts_with(LISTING);
        let indent = text.len() - text.trim_start().len();
        let (language, fence) = match (text[indent..].strip_prefix("```"), text.strip_prefix("[source")) {
            (Some(marks), _) => (marks.split(',').next(), "```"),
            (_, Some(marks)) => (marks.split([',', ']']).nth(1), lines.next().map_or("", |(fence, _)| fence)),
            _ => continue,
        };
        let code = lines.by_ref().map(|(text, _)| text).take_while(|text| text.trim() != fence);
        let code = code.map(|text| text.get(indent..).unwrap_or_default()).collect();
        blocks.extend((!is_listing).then_some(Block { line, language: language.unwrap_or_default().trim(), code }));
    }
    blocks
}

/// One side of a diff: its lines without those that start with `other`, and without their marks.
pub fn side<'a>(diff: &[&'a str], other: char) -> Vec<&'a str> {
    diff.iter().filter(|line| !line.starts_with(other)).map(|line| line.get(1..).unwrap_or_default()).collect()
}

/// Each block of Rust as a whole program, with the number of its line. A diff with imports stands for its result.
pub fn programs(page: &str) -> Vec<(usize, String)> {
    let program = |Block { line, language, code }: Block<'_>| {
        let code = match language {
            "rust" => code,
            "diff" => Some(side(&code, '-')).filter(|code| code.iter().any(|line| line.starts_with("use ")))?,
            _ => return None,
        };
        Some((line, with_main(&code.join("\n"))))
    };
    blocks(page).into_iter().filter_map(program).collect()
}

/// Code without a `main` becomes its body.
pub fn with_main(code: &str) -> String {
    if code.contains("fn main") {
        return format!("{code}\n");
    }
    format!("fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {{\n{code}\nOk(())\n}}\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rust_is_found_in_markdown_whatever_its_marks() {
        let page =
            "A\r\n```rust,ignore\r\nfn main() {}\r\n```\r\n```sh\r\nls\r\n```\r\n- B\r\n  ```rust\r\n  go()?;\r\n  ```";
        let body = "fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {\ngo()?;\nOk(())\n}\n";
        assert_eq!(programs(page), [(2, "fn main() {}\n".to_owned()), (9, body.to_owned())]);
    }

    #[test]
    fn a_listing_names_its_source_and_other_rust_in_a_page_is_a_program() {
        let page = "// listing: a/b.rs tag\n[source,rust]\n----\nx();\n----\n[source,rust]\n----\nfn main() {}\n----\n";
        assert_eq!(Vec::from_iter(listed_files(page)), ["a/b.rs"]);
        assert_eq!(programs(page), [(6, "fn main() {}\n".to_owned())]);
    }

    #[test]
    fn a_diff_of_rust_stands_for_its_result() {
        let page = "[source#id,diff]\n----\n-use a;\n+use b;\n\n fn main() {}\n----\n[source,diff]\n----\n+ls\n----\n";
        assert_eq!(programs(page), [(1, "use b;\n\nfn main() {}\n".to_owned())]);
    }
}
