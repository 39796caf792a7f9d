//! No crate of the workspace has an import circle, among files or among folders.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::process::Command;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// What marks a module that is for tests alone, or is borrowed from another crate.
const LEFT_OUT: [&str; 3] = ["[cfg(test)]", "[cfg(all(test,", "[path="];

/// A path from the crate's root, as its segments.
type ItemPath = Vec<String>;

/// The paths that each file's code names, by the file's module. Some modules are [`LEFT_OUT`].
#[derive(Default)]
struct Imports(BTreeMap<ItemPath, Vec<ItemPath>>);

impl Imports {
    /// Reads a module of the crate whose first file is `root`.
    fn read(&mut self, root: &Path, module: &[String]) {
        let stem = root.with_file_name(module.join("/"));
        let places = if module.is_empty() {
            vec![root.to_owned()]
        } else {
            vec![stem.with_extension("rs"), stem.join("mod.rs")]
        };
        let text = places.iter().find_map(|path| fs::read_to_string(path).ok());
        let text = text.unwrap_or_else(|| panic!("the module {} has no file", stem.display()));
        self.0.insert(module.to_vec(), Vec::new());
        self.scan(root, module, module, text.parse().unwrap());
    }

    /// Reads `code`, which stands in `module`: that of `file`, or one written inside it.
    fn scan(&mut self, root: &Path, file: &[String], module: &[String], code: TokenStream) {
        let tokens: Vec<_> = code.into_iter().collect();
        let (mut rest, mut left_out) = (&tokens[..], false);
        while let [first, after @ ..] = rest {
            rest = match (first, after) {
                (TokenTree::Ident(word), [TokenTree::Ident(name), body, after @ ..]) if word == "mod" => {
                    let child = [module, &[name.to_string()]].concat();
                    match body {
                        _ if std::mem::take(&mut left_out) => {}
                        TokenTree::Group(body) => self.scan(root, file, &child, body.stream()),
                        _ => self.read(root, &child),
                    }
                    after
                }
                // A macro's `$crate` is named where the macro is used.
                (TokenTree::Punct(sign), [TokenTree::Ident(_), after @ ..]) if sign.as_char() == '$' => after,
                (TokenTree::Ident(_), _) if after_separator(after).is_some() => {
                    follow(module.to_vec(), rest, self.0.get_mut(file).unwrap())
                }
                // `pub(in path)` imports nothing.
                (TokenTree::Ident(word), [TokenTree::Group(_), after @ ..]) if word == "pub" => after,
                (TokenTree::Group(group), _) => {
                    let attribute = group.to_string().replace(' ', "");
                    left_out |= LEFT_OUT.iter().any(|start| attribute.starts_with(start));
                    left_out &= group.delimiter() != Delimiter::Brace;
                    self.scan(root, file, module, group.stream());
                    after
                }
                _ => {
                    left_out &= first.to_string() != ";";
                    after
                }
            };
        }
    }

    /// The file that holds an item. A path of another crate is read as one in its own file, which is no import.
    fn file_of<'a>(&self, item: &'a [String]) -> &'a [String] {
        (0..=item.len()).rev().map(|len| &item[..len]).find(|module| self.0.contains_key(*module)).unwrap()
    }

    /// Each import as an edge between two entries of one folder, with the files that cause it.
    fn edges(&self) -> BTreeMap<(String, String), String> {
        let name =
            |module: &[String]| ["crate".to_owned()].iter().chain(module).cloned().collect::<Vec<_>>().join("::");
        let mut edges = BTreeMap::new();
        for (from, items) in &self.0 {
            for to in items.iter().map(|item| self.file_of(item)).filter(|to| to != from) {
                let depth = from.iter().zip(to).take_while(|(a, b)| a == b).count();
                let entry = |file: &[String]| file.get(..=depth).map_or_else(|| name(file) + "::self", name);
                edges.insert((entry(from), entry(to)), format!("{} uses {}", name(from), name(to)));
            }
        }
        edges
    }
}

fn after_separator(tokens: &[TokenTree]) -> Option<&[TokenTree]> {
    match tokens {
        [TokenTree::Punct(a), TokenTree::Punct(b), rest @ ..] if [a.as_char(), b.as_char()] == [':'; 2] => Some(rest),
        _ => None,
    }
}

/// Adds the paths that open `tokens`, which continue `path`, and returns the tokens after them.
fn follow<'a>(mut path: ItemPath, tokens: &'a [TokenTree], found: &mut Vec<ItemPath>) -> &'a [TokenTree] {
    let rest = match tokens {
        [TokenTree::Group(list), rest @ ..] if list.delimiter() == Delimiter::Brace => {
            let list: Vec<_> = list.stream().into_iter().collect();
            for branch in list.split(|token| token.to_string() == ",").filter(|branch| !branch.is_empty()) {
                follow(path.clone(), branch, found);
            }
            return rest;
        }
        [TokenTree::Ident(segment), rest @ ..] => {
            match segment.to_string().as_str() {
                "crate" => path.clear(),
                "super" => drop(path.pop()),
                "self" => {}
                name => path.push(name.to_owned()),
            }
            match after_separator(rest) {
                Some(rest) => return follow(path, rest, found),
                None => rest,
            }
        }
        _ => tokens,
    };
    found.push(path);
    rest
}

/// The imports that lie on a circle in the crate whose first file is `root`.
fn circular_imports(root: &Path) -> Vec<String> {
    let mut imports = Imports::default();
    imports.read(root, &[]);
    let edges = imports.edges();
    let reaches = |start: &String, goal: &String| {
        let (mut seen, mut open) = (BTreeSet::new(), vec![start]);
        while let Some(entry) = open.pop() {
            open.extend(edges.keys().filter(|(from, to)| from == entry && seen.insert(to)).map(|(_, to)| to));
        }
        seen.contains(goal)
    };
    edges.iter().filter(|((from, to), _)| reaches(to, from)).map(|(_, cause)| cause.clone()).collect()
}

#[test]
#[cfg_attr(windows, ignore = "Wine cannot start the host's cargo")]
fn no_library_program_or_example_has_an_import_circle() {
    let metadata = Command::new(env!("CARGO")).args(["metadata", "--no-deps", "--format-version=1"]).output().unwrap();
    let metadata: serde_json::Value = serde_json::from_slice(&metadata.stdout).unwrap();
    let targets = metadata["packages"].as_array().unwrap().iter().flat_map(|each| each["targets"].as_array().unwrap());
    let roots = targets.filter(|target| target["kind"][0] != "test").map(|target| target["src_path"].as_str().unwrap());
    let roots = Vec::from_iter(roots.map(Path::new));
    assert!(
        ["kernel-api/src/lib.rs", "kernel-cli/src/main.rs"]
            .iter()
            .all(|end| roots.iter().any(|root| root.ends_with(end)))
    );

    let describe = |root: &&Path| {
        circular_imports(root).into_iter().map(|cause| format!("{}: {cause}\n", root.display())).collect::<String>()
    };
    let circular: String = roots.iter().map(describe).collect();
    assert!(circular.is_empty(), "these imports lie on circles:\n{circular}");
}

/// A crate in which `high::a` uses `low::c`, with `code` in `low::d`.
fn circles_with(code: &str) -> Vec<String> {
    let src = tempfile::tempdir().unwrap();
    for (path, text) in [
        ("lib.rs", "mod high; mod low; pub use low::c::C;"),
        ("high/mod.rs", "mod a; mod b;"),
        ("high/a.rs", "use crate::{low::c::C};"),
        ("high/b.rs", ""),
        ("low.rs", "pub mod c; mod d;"),
        ("low/c.rs", "use super::d::*;"),
        ("low/d.rs", code),
    ] {
        fs::create_dir_all(src.path().join(path).parent().unwrap()).unwrap();
        fs::write(src.path().join(path), text).unwrap();
    }
    circular_imports(&src.path().join("lib.rs"))
}

#[test]
fn circles_are_found_among_files_among_folders_and_through_the_root() {
    let files = ["crate::low::c uses crate::low::d", "crate::low::d uses crate::low::c"];
    assert_eq!(circles_with("fn f() { super::c::g() }"), files);
    assert_eq!(circles_with("#[cfg(test)] fn t() {} mod inner { use super::super::c; }"), files);
    let folders = ["crate::high::a uses crate::low::c", "crate::low::d uses crate::high::b"];
    assert_eq!(circles_with("use crate::high::{b::B};"), folders);
    assert_eq!(circles_with("use crate::C;"), ["crate::low::d uses crate", "crate uses crate::low::c"]);
}

#[test]
fn comments_tests_visibility_and_other_crates_make_no_circle() {
    let code =
        "/// [crate::C]\nuse std::fmt; pub(in crate::high) struct D; #[cfg(test)] mod tests { use crate::high::a; }";
    assert_eq!(circles_with(code), [""; 0]);
}
