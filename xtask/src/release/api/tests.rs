use std::fs;
use std::path::{Path, PathBuf};

use super::{Listings, breaks, guard, list};
use crate::release::published_crates;
use crate::util::write_atomically;

fn listing(text: &str) -> Listings {
    Listings::from([("base".to_owned(), text.to_owned())])
}

/// A folder in which `text` is both the release's listing and today's.
fn released(text: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for path in ["base.txt", "released/base.txt"] {
        write_atomically(&folder.path().join(path), text).unwrap();
    }
    folder
}

#[test]
fn an_addition_fails_until_it_is_blessed_and_may_go_again_before_the_release() {
    let (folder, added) = (released("a\r\nb\r\n"), listing("b\nc\na\n"));
    let error = guard(folder.path(), &added, false).unwrap_err().to_string();
    assert!(error.ends_with("--bless`\n  base: + c"), "{error}");
    guard(folder.path(), &added, true).unwrap();
    guard(folder.path(), &added, false).unwrap();
    guard(folder.path(), &listing("a\nb\n"), true).unwrap();
}

#[test]
fn a_break_fails_even_with_bless_and_nothing_is_written() {
    let folder = released("f(u8)\n");
    for (now, expected) in [(listing("f(u16)\n"), "changed: f(u8)"), (Listings::new(), "no longer published")] {
        for bless in [false, true] {
            let error = guard(folder.path(), &now, bless).unwrap_err().to_string();
            assert!(error.ends_with(expected), "{error}");
        }
    }
    for path in ["base.txt", "released/base.txt"] {
        assert_eq!(fs::read_to_string(folder.path().join(path)).unwrap(), "f(u8)\n");
    }
}

#[test]
fn the_check_fails_without_the_listings_of_a_release() {
    let folder = released("a\n");
    fs::remove_file(folder.path().join("released/base.txt")).unwrap();
    let error = guard(folder.path(), &listing("a\n"), true).unwrap_err().to_string();
    assert!(error.contains("holds no listing"), "{error}");
}

/// A workspace of two crates, as paths and texts. The tests edit it by replacing a piece of text.
const WORKSPACE: [(&str, &str); 5] = [
    ("Cargo.toml", "[workspace]\nresolver = '3'\nmembers = ['base', 'top']"),
    (
        "base/Cargo.toml",
        "[package]
        name = 'base'
        version = '1.0.0'
        edition = '2024'
        [features]
        default = ['fast']
        fast = []
        extra = []",
    ),
    (
        "top/Cargo.toml",
        "[package]
        name = 'top'
        version = '1.0.0'
        edition = '2024'
        [dependencies]
        base.path = '../base'",
    ),
    (
        "base/src/lib.rs",
        "#![allow(warnings)]
        pub use inner::{Closed, Element, Kernel, Mark, Open, Pair, Shape, Unit, View, count};
        mod inner {
            mod sealed { pub trait Sealed {} }
            pub trait Element: sealed::Sealed { fn size(); }
            pub trait Kernel: Send { fn run(&self); fn name(&self) {} }
            pub trait Mark {}
            pub enum Closed { A, B }
            #[non_exhaustive] pub enum Open { C, D { at: u8 } }
            pub struct Shape { pub rows: u8 }
            pub struct Pair(pub u8);
            pub struct Unit;
            pub struct View<T> { data: T }
            impl<T: Copy> View<T> { pub fn get(&self, index: u8) {} }
            pub fn count(_: impl Iterator<Item = std::io::Error>) {}
        }",
    ),
    (
        "top/src/lib.rs",
        "pub use base::*;
        pub struct Fast(());
        impl Mark for Fast {}
        pub fn first<E: Element>(_: View<E>) {}",
    ),
];

/// The listings of the workspace after some replacements, from the rustdoc in `$KERNELS_CROSS_BIN` or on the PATH.
fn listings(folder: &Path, edits: &[(&str, &str)]) -> Listings {
    for (old, _) in edits {
        assert!(WORKSPACE.iter().any(|(_, text)| text.contains(old)), "the workspace lacks {old}");
    }
    for (path, text) in WORKSPACE {
        let text = edits.iter().fold(text.to_owned(), |text, (old, new)| text.replace(old, new));
        write_atomically(&folder.join(path), text).unwrap();
    }
    let toolchain = std::env::var_os("KERNELS_CROSS_BIN").map(PathBuf::from);
    list(folder, &published_crates(folder).unwrap(), &folder.join("target"), toolchain.as_deref()).unwrap()
}

fn breaks_of(before: &Listings, now: &Listings) -> Vec<String> {
    before.iter().flat_map(|(name, before)| breaks::between(before, &now[name])).collect()
}

#[test]
#[ignore = "needs the oldest Rust's rustdoc; .ci/release runs it"]
fn listings_name_public_paths_and_nothing_private_changes_them() {
    let folder = tempfile::tempdir().unwrap();
    let before = listings(folder.path(), &[]);
    for (name, line) in [
        ("base", "pub fn base::count(impl std::iter::Iterator<Item = std::io::Error>)"),
        ("top", "impl base::Mark for top::Fast"),
        ("top", "pub fn top::first<E: base::Element>(base::View<E>)"),
        ("top", "pub use top::Shape = base::Shape"),
    ] {
        assert!(before[name].lines().any(|each| each == line), "no {line} in\n{}", before[name]);
    }
    let private = [
        ("use inner::", "use outer::moved::"),
        ("mod inner {", "mod outer { pub mod moved {"),
        ("Error>) {}", "Error>) {} }"),
        ("Sealed", "Shut"),
        ("index: u8", "place: u8"),
        ("data: T", "data: T, len: u8"),
        ("base::*", "base::{Closed, Element, Kernel, Mark, Open, Pair, Shape, Unit, View, count}"),
    ];
    assert_eq!(listings(folder.path(), &private), before);
}

#[test]
#[ignore = "needs the oldest Rust's rustdoc; .ci/release runs it"]
fn additions_that_old_programs_survive_are_no_breaks() {
    let folder = tempfile::tempdir().unwrap();
    let additions = [
        ("fn run(&self);", "fn run(&self) {} fn stop(&self) {}"),
        ("fn size();", "fn size(); fn align();"),
        ("{ C,", "{ C, E,"),
        ("data: T", "data: T, pub len: u8"),
        ("pub fn get", "pub const fn get"),
        ("extra = []", "extra = []\nmore = []"),
        ("pub struct Fast", "pub trait New { fn needed(); } pub struct Fast"),
    ];
    assert_eq!(breaks_of(&listings(folder.path(), &[]), &listings(folder.path(), &additions)), [""; 0]);
}

#[test]
#[ignore = "needs the oldest Rust's rustdoc; .ci/release runs it"]
fn each_kind_of_break_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let before = listings(folder.path(), &[]);
    for (old, new, expected) in [
        (", count}", "}", "pub fn base::count("),
        ("index: u8", "index: u16", "::get(&self, u8)"),
        ("T: Copy", "T: Copy + Ord", "::get(&self, u8)"),
        ("data: T", "data: *const T", "Send for base::View<T>"),
        ("fn name(&self) {}", "fn name(&self) {} fn stop(&self);", "needs a default: base::Kernel::stop"),
        ("fn name(&self) {}", "fn name(&self);", "needs a default: base::Kernel::name"),
        ("fn name(&self) {}", "fn name(&self) {} fn each<T>(&self) {}", "dyn base::Kernel"),
        ("Kernel: Send", "Kernel: Send + Sync", "pub trait base::Kernel"),
        ("A, B", "A, B, Z", "exhaustive base::Closed { A, B }"),
        ("at: u8", "at: u8, to: u8", "exhaustive base::Open::D { at }"),
        ("pub rows: u8", "pub rows: u8, pub columns: u8", "exhaustive base::Shape { rows }"),
        ("pub rows: u8", "pub rows: u8, columns: u8", "exhaustive base::Shape { rows }"),
        ("Pair(pub u8)", "Pair(pub u8, u8)", "exhaustive base::Pair of 1"),
        ("struct Unit;", "struct Unit { state: u8 }", "exhaustive base::Unit"),
        ("extra = []", "", "feature extra"),
        ("['fast']", "[]", "feature default enables fast"),
        ("base::*", "base::{Element, Mark, View}", "pub use top::Shape = base::Shape"),
        ("pub struct Fast", "pub struct Shape; pub struct Fast", "pub use top::Shape = base::Shape"),
    ] {
        let found = breaks_of(&before, &listings(folder.path(), &[(old, new)]));
        assert!(found.iter().any(|each| each.contains(expected)), "`{old}` to `{new}` gave {found:#?}");
    }
}
