//! A list in file order that is also searched by name.

use crate::error::{ErrorKind, GgufError};

pub(crate) trait HasName {
    fn name(&self) -> &str;
}

pub(crate) struct Named<T> {
    items: Vec<T>,
    /// Indices into `items`, sorted by name.
    sorted: Vec<usize>,
}

impl<T: HasName> Named<T> {
    /// Refuses a name that occurs twice, calling it a `what`.
    pub(crate) fn new(what: &'static str, items: Vec<T>) -> Result<Self, GgufError> {
        let mut sorted: Vec<usize> = (0..items.len()).collect();
        sorted.sort_unstable_by_key(|&index| items[index].name());
        match sorted.windows(2).find(|pair| items[pair[0]].name() == items[pair[1]].name()) {
            Some(pair) => Err(ErrorKind::Duplicate { what, name: items[pair[0]].name().into() }.into()),
            None => Ok(Self { items, sorted }),
        }
    }

    pub(crate) fn items(&self) -> &[T] {
        &self.items
    }

    pub(crate) fn get(&self, name: &str) -> Option<&T> {
        let at = self.sorted.binary_search_by_key(&name, |&index| self.items[index].name()).ok()?;
        Some(&self.items[self.sorted[at]])
    }

    /// The name that shares the longest start with `name`.
    pub(crate) fn nearest(&self, name: &str) -> Option<&str> {
        let shared = |other: &&str| other.bytes().zip(name.bytes()).take_while(|(a, b)| a == b).count();
        self.items.iter().rev().map(T::name).max_by_key(shared)
    }
}
