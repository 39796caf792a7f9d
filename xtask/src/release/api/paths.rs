//! The paths by which users name items. Rustdoc knows another crate's items only by where they are defined, which is
//! mostly a private module.

use std::collections::{BTreeMap, HashMap};

use rustdoc_types::{Crate, Id, ItemEnum, Visibility};

/// Stands for the name of an item that users cannot name, such as the trait that seals another.
pub const PRIVATE: &str = "{private}";

/// A path, in its parts.
type Path = Vec<String>;

/// What a public name stands for.
#[derive(Clone, Debug)]
pub enum Export {
    /// An item of the same crate.
    Own(Id),
    /// An item of another crate, by where it is defined.
    Foreign(Path),
}

/// The public names of a workspace's crates.
pub struct PublicPaths {
    /// Every public name, those that a glob brings in included.
    exports: BTreeMap<Path, Export>,
    /// The shortest public name of each of the workspace's items, by where it is defined.
    names: HashMap<Path, Path>,
}

impl PublicPaths {
    pub fn new(docs: &[Crate]) -> Self {
        let mut all = Self { exports: BTreeMap::new(), names: HashMap::new() };
        for doc in docs {
            let root = &doc.paths[&doc.root].path;
            all.exports.insert(root.clone(), Export::Own(doc.root));
            all.exports.extend(exports(docs, doc, doc.root, root, &[]));
            let mut own: Vec<_> = all.of(&root[0]).map(|(name, export)| (name.clone(), export.clone())).collect();
            own.sort_by_key(|(name, _)| name.len());
            for (name, export) in own {
                if let Export::Own(id) = export {
                    all.names.entry(definition(doc, id)).or_insert(name);
                }
            }
        }
        all
    }

    /// The public names of one crate, in order.
    pub fn of<'a>(&'a self, crate_name: &'a str) -> impl Iterator<Item = (&'a Path, &'a Export)> {
        self.exports.iter().filter(move |(name, _)| name[0] == crate_name)
    }

    /// The name of the item that is defined at `path`.
    ///
    /// There is no JSON for crates outside the workspace. Their items are taken to be public at the crate's root, and
    /// those of the standard library in its top module, which holds for all that the API names.
    pub fn name(&self, path: &[String]) -> Path {
        match (self.names.get(path), path) {
            (Some(name), _) => name.clone(),
            (_, [owner, ..]) if self.exports.contains_key(&path[..1]) => vec![owner.clone(), PRIVATE.to_owned()],
            (_, [owner, module, .., item]) if ["core", "alloc", "std"].contains(&owner.as_str()) => {
                vec!["std".to_owned(), module.clone(), item.clone()]
            }
            (_, [owner, .., item]) => vec![owner.clone(), item.clone()],
            _ => path.to_vec(),
        }
    }
}

fn definition(doc: &Crate, id: Id) -> Path {
    doc.paths.get(&id).map(|summary| summary.path.clone()).unwrap_or_default()
}

/// The names in and under `module`, which users reach as `prefix`. `within` has the modules that led here.
fn exports(docs: &[Crate], doc: &Crate, module: Id, prefix: &[String], within: &[Id]) -> BTreeMap<Path, Export> {
    let (mut named, mut globbed) = (BTreeMap::new(), BTreeMap::new());
    let items = match doc.index.get(&module).map(|item| &item.inner) {
        Some(ItemEnum::Module(contents)) if !within.contains(&module) => &contents.items[..],
        _ => &[],
    };
    let within = [within, &[module]].concat();
    for item in items.iter().filter_map(|id| doc.index.get(id)).filter(|item| item.visibility == Visibility::Public) {
        let (name, target) = match &item.inner {
            ItemEnum::Use(import) if import.is_glob => {
                globbed.extend(import.id.into_iter().flat_map(|id| glob(docs, doc, id, prefix, &within)));
                continue;
            }
            ItemEnum::Use(import) => (Some(&import.name), import.id),
            _ => (item.name.as_ref(), Some(item.id)),
        };
        if let (Some(name), Some(id)) = (name, target) {
            let name = [prefix, std::slice::from_ref(name)].concat();
            named.extend(exports(docs, doc, id, &name, &within));
            let own = doc.index.get(&id).is_some_and(|item| item.crate_id == 0);
            named.insert(name, if own { Export::Own(id) } else { Export::Foreign(definition(doc, id)) });
        }
    }
    // A name that the module gives itself hides the one from a glob.
    globbed.extend(named);
    globbed
}

/// The names that `pub use source::*` adds under `prefix`. A source whose items are unknown gives the one name `*`.
fn glob(docs: &[Crate], doc: &Crate, source: Id, prefix: &[String], within: &[Id]) -> BTreeMap<Path, Export> {
    let is_module = |doc: &Crate, id| doc.index.get(id).is_some_and(|item| matches!(item.inner, ItemEnum::Module(_)));
    if is_module(doc, &source) {
        return exports(docs, doc, source, prefix, within);
    }
    let path = definition(doc, source);
    let found = docs.iter().find_map(|other| {
        let (id, _) = other.paths.iter().find(|(id, summary)| summary.path == path && is_module(other, id))?;
        Some((other, *id))
    });
    let Some((other, module)) = found else {
        return BTreeMap::from([([prefix, &["*".to_owned()]].concat(), Export::Foreign(path))]);
    };
    let foreign = |export| match export {
        Export::Own(id) => Export::Foreign(definition(other, id)),
        foreign => foreign,
    };
    exports(docs, other, module, prefix, &[]).into_iter().map(|(name, export)| (name, foreign(export))).collect()
}
