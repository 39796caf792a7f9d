//! Writing AsciiDoc. Whatever comes from a descriptor or a snapshot goes through [`text`], [`prose`] or [`code`].

/// Makes `raw` appear as it is, in a paragraph, a title, a table cell or the text of a link.
pub fn text(raw: &str) -> String {
    text_after(None, raw)
}

fn text_after(mut previous: Option<char>, raw: &str) -> String {
    let mut out = String::new();
    for (at, character) in raw.char_indices() {
        let rest = &raw[at + character.len_utf8()..];
        if character.is_control() {
            out.push(' ');
        } else if is_inert(previous, character, rest) {
            out.push(character);
        } else {
            out += &format!("&#{};", u32::from(character));
        }
        previous = Some(character);
    }
    out
}

/// Whether AsciiDoc gives a character no meaning between these neighbours.
fn is_inert(previous: Option<char>, character: char, rest: &str) -> bool {
    let Some(previous) = previous else { return character.is_alphanumeric() };
    let next = rest.chars().next();
    match character {
        ' ' | ',' | ')' | '%' | '/' | '\'' => true,
        '.' | '-' | ';' => next != Some(character),
        ':' | '=' => next == Some(' ') && previous != character,
        '_' => previous.is_alphanumeric() && next.is_some_and(char::is_alphanumeric),
        '(' => !["(", "C)", "R)", "TM)"].iter().any(|symbol| rest.starts_with(symbol)),
        _ => character.is_alphanumeric() || !character.is_ascii(),
    }
}

/// Sets `raw` in monospace.
pub fn code(raw: &str) -> String {
    let literal = raw.trim() == raw && !raw.contains(|c: char| c.is_control() || "+`|\\".contains(c));
    match raw {
        "" => String::new(),
        _ if literal => format!("`+{raw}+`"),
        _ => format!("``{}``", text(raw)),
    }
}

/// Like [`text`], but what lies between a pair of backticks is set in monospace.
pub fn prose(raw: &str) -> String {
    if raw.matches('`').count() % 2 == 1 {
        return text(raw);
    }
    let part = |(index, part): (usize, &str)| match index {
        0 => text(part),
        _ if index % 2 == 1 => code(part),
        _ => text_after(Some('`'), part),
    };
    raw.split('`').enumerate().map(part).collect()
}

/// A name for a file or an anchor. It has no `--`, which AsciiDoc would turn into a dash.
pub fn slug(raw: &str) -> String {
    let words = raw.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("-").to_ascii_lowercase()
}

/// A link to a file of the repository. `label` is AsciiDoc.
pub fn source_link(path: &str, label: &str) -> String {
    format!("link:{{source-url}}/{path}[{label}]")
}

/// A link to a file of the repository, under the file's own name.
pub fn file_link(path: &str) -> String {
    source_link(path, &text(path.rsplit('/').next().unwrap_or(path)))
}

/// One line of a table. The cells are AsciiDoc.
pub fn row(cells: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let cells: Vec<_> = cells.into_iter().map(|cell| format!("|{}", cell.as_ref())).collect();
    format!("{}\n", cells.join(" ").trim_end())
}

/// A table with a header. A column whose heading starts with `>` is aligned right.
pub fn table(headings: &[impl AsRef<str>], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let headings: Vec<&str> = headings.iter().map(AsRef::as_ref).collect();
    let columns: Vec<_> = headings.iter().map(|heading| if heading.starts_with('>') { ">1" } else { "1" }).collect();
    let header = row(headings.iter().map(|heading| heading.trim_start_matches('>')));
    let body: String = rows.into_iter().map(row).collect();
    format!("[%header%autowidth,cols=\"{}\"]\n|===\n{header}{body}|===\n", columns.join(","))
}
