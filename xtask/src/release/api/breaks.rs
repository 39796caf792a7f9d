//! Which differences between two listings break a program that was written against the first.
//!
//! A line is something that a program may rely on, so it must stay. A `required` line is the opposite, something that
//! a program must supply: it may go, and a released trait may not gain one.

use std::collections::HashSet;

use super::listing::{IMPLEMENTABLE, REQUIRED};
use super::only_in;

pub fn between(released: &str, now: &str) -> Vec<String> {
    // A function that has become `const` can still be called as before.
    let without_const: HashSet<String> = now.lines().map(|line| line.replacen("pub const ", "pub ", 1)).collect();
    let lost = only_in(released, now).filter(|&line| !line.starts_with(REQUIRED) && !without_const.contains(line));

    let traits: HashSet<&str> = released.lines().filter_map(|line| line.strip_prefix(IMPLEMENTABLE)).collect();
    let demanded = only_in(now, released)
        .filter_map(|line| line.strip_prefix(REQUIRED))
        .filter(|item| item.rsplit_once("::").is_some_and(|(owner, _)| traits.contains(owner)));

    let lost = lost.map(|line| format!("removed or changed: {line}"));
    lost.chain(demanded.map(|item| format!("needs a default: {item}"))).collect()
}
