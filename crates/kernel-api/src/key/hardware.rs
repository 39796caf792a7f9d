//! Names for where a kernel runs, and for what it requires there.

use std::fmt;
use std::hash::{Hash, Hasher};

/// Where a kernel runs. Other crates may name their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Placement(&'static str);

impl Placement {
    /// The CPU that makes the call.
    pub const HOST: Self = Self("host");

    /// A placement such as `"cuda"`. Equal names are the same placement.
    pub const fn new(name: &'static str) -> Self {
        Self(name)
    }

    /// The name that keys print.
    pub const fn name(self) -> &'static str {
        self.0
    }
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

/// A set of named hardware features that a kernel requires. Other crates may name their own.
#[derive(Clone, Copy, Debug)]
pub struct Capabilities(&'static [&'static str]);

impl Capabilities {
    /// Requires nothing.
    pub const NONE: Self = Self(&[]);

    /// The set of these names. Order and repeats do not matter.
    pub const fn new(names: &'static [&'static str]) -> Self {
        Self(names)
    }

    /// Whether `name` is in the set.
    pub fn contains(self, name: &str) -> bool {
        self.0.contains(&name)
    }

    /// The names as they were given.
    pub(crate) fn names(self) -> &'static [&'static str] {
        self.0
    }

    /// The names, sorted, each once.
    pub fn iter(self) -> impl Iterator<Item = &'static str> {
        let first = self.0.iter().copied().min();
        std::iter::successors(first, move |last| self.0.iter().copied().filter(|name| name > last).min())
    }
}

impl PartialEq for Capabilities {
    fn eq(&self, other: &Self) -> bool {
        self.0.iter().all(|name| other.contains(name)) && other.0.iter().all(|name| self.contains(name))
    }
}

impl Eq for Capabilities {}

impl Hash for Capabilities {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.iter().for_each(|name| name.hash(state));
    }
}

impl fmt::Display for Capabilities {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[")?;
        for (index, name) in self.iter().enumerate() {
            write!(f, "{}{name}", if index == 0 { "" } else { "," })?;
        }
        f.write_str("]")
    }
}
