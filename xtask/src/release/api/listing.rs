//! One crate's listing, from rustdoc's JSON: a line for each thing that a program may rely on.
//!
//! It names nothing that a program cannot see, such as a private module, a parameter's name or the order of files.

use std::collections::{HashMap, HashSet};
use std::io::Write;

use anyhow::Result;
use rustdoc_types::{Attribute, Crate, GenericBound, Id, Item, ItemEnum, StructKind, Trait, VariantKind};

use super::paths::{Export, PRIVATE, PublicPaths};

/// Starts the line of a trait that is not sealed.
pub const IMPLEMENTABLE: &str = "implementable ";
/// Starts the line of an item that each implementation of such a trait must have.
pub const REQUIRED: &str = "required ";

/// The automatic traits, other than `Send` and `Sync`. Compilers differ in which of them they list.
const UNLISTED_TRAITS: [&str; 6] =
    ["Freeze", "Unpin", "UnsafeUnpin", "UnwindSafe", "RefUnwindSafe", "StructuralPartialEq"];

pub fn describe(package: &super::Crate, mut doc: Crate, paths: &PublicPaths) -> Result<String> {
    let crate_name = doc.paths[&doc.root].path[0].clone();
    for summary in doc.paths.values_mut() {
        summary.path = paths.name(&summary.path);
    }
    for item in doc.index.values_mut() {
        if let ItemEnum::Function(function) = &mut item.inner {
            function.sig.inputs.iter_mut().filter(|(name, _)| name != "self").for_each(|(name, _)| name.clear());
        }
    }

    let mut lines = features(package);
    lines.extend(signatures(&doc)?);
    for (name, export) in paths.of(&crate_name) {
        let name = name.join("::");
        match export {
            Export::Own(id) => lines.extend(shape(&doc, &doc.index[id], &name)),
            Export::Foreign(path) => lines.push(format!("pub use {name} = {}", paths.name(path).join("::"))),
        }
    }
    let mut seen = HashSet::new();
    Ok(lines.iter().filter(|&line| seen.insert(line)).map(|line| format!("{line}\n")).collect())
}

/// Each feature, and each of the crate's other features that it turns on.
fn features(package: &super::Crate) -> Vec<String> {
    let mut lines = Vec::new();
    for (feature, enabled) in &package.features {
        lines.push(format!("feature {feature}"));
        let own = enabled.iter().filter(|&other| package.features.contains_key(other));
        lines.extend(own.map(|other| format!("feature {feature} enables {other}")));
    }
    lines
}

/// The declaration of each of the crate's own items.
fn signatures(doc: &Crate) -> Result<Vec<String>> {
    let mut json = tempfile::NamedTempFile::new()?;
    json.write_all(&serde_json::to_vec(doc)?)?;
    let api = public_api::Builder::from_rustdoc_json(json.path()).omit_blanket_impls(true).build()?;
    let headers: HashMap<Id, String> = api.items().map(|item| (item.id(), item.to_string())).collect();
    let line = |item: &public_api::PublicItem| {
        let (line, inner) = (item.to_string(), &doc.index[&item.id()].inner);
        let parent = item.parent_id().map(|id| (&doc.index[&id].inner, &headers[&id]));
        match (inner, parent) {
            (ItemEnum::Use(_), _) => None,
            (ItemEnum::Impl(block), _) => {
                let name = doc.paths.get(&block.trait_.as_ref()?.id)?.path.last()?;
                (!UNLISTED_TRAITS.contains(&name.as_str())).then_some(line)
            }
            // A trait fixes the signatures of its methods, so the line of the `impl` says it all.
            (ItemEnum::Function(_), Some((ItemEnum::Impl(block), _))) if block.trait_.is_some() => None,
            (_, Some((ItemEnum::Impl(block), header))) if block.trait_.is_none() && header.contains(": ") => {
                Some(format!("{line} in {header}"))
            }
            _ => Some(line),
        }
    };
    Ok(api.items().filter_map(line).collect())
}

/// What a program may rely on beyond the declarations, and an addition could take away.
fn shape(doc: &Crate, item: &Item, name: &str) -> Vec<String> {
    let name_of = |id: &Id| doc.index[id].name.as_deref().unwrap_or_default();
    let names = |ids: &[Id]| {
        let mut names: Vec<_> = ids.iter().map(name_of).collect();
        names.sort_unstable();
        format!(" {{ {} }}", names.join(", "))
    };
    let places = |fields: &[Option<Id>]| fields.iter().all(Option::is_some).then(|| format!(" of {}", fields.len()));

    let mut lines = Vec::new();
    // All the fields or variants, if a program can write them all out in a literal or a pattern.
    let members = match &item.inner {
        ItemEnum::Trait(contents) => return trait_shape(doc, contents, name),
        ItemEnum::Enum(contents) => {
            let variant = |id| shape(doc, &doc.index[id], &format!("{name}::{}", name_of(id)));
            lines.extend(contents.variants.iter().flat_map(variant));
            (!contents.has_stripped_variants).then(|| names(&contents.variants))
        }
        ItemEnum::Struct(contents) => match &contents.kind {
            StructKind::Unit => Some(String::new()),
            StructKind::Tuple(fields) => places(fields),
            StructKind::Plain { fields, has_stripped_fields } => (!has_stripped_fields).then(|| names(fields)),
        },
        ItemEnum::Variant(contents) => match &contents.kind {
            VariantKind::Plain => Some(String::new()),
            VariantKind::Tuple(fields) => places(fields),
            VariantKind::Struct { fields, has_stripped_fields } => (!has_stripped_fields).then(|| names(fields)),
        },
        _ => None,
    };
    let members = members.filter(|_| !item.attrs.contains(&Attribute::NonExhaustive));
    lines.extend(members.map(|members| format!("exhaustive {name}{members}")));
    lines
}

fn trait_shape(doc: &Crate, contents: &Trait, name: &str) -> Vec<String> {
    let mut lines = Vec::from_iter(contents.is_dyn_compatible.then(|| format!("dyn {name}")));
    let is_private = |id: &Id| doc.paths.get(id).is_none_or(|summary| summary.path.iter().any(|part| part == PRIVATE));
    let seals = |bound: &_| matches!(bound, GenericBound::TraitBound { trait_, .. } if is_private(&trait_.id));
    if contents.bounds.iter().any(seals) {
        return lines;
    }
    lines.push(format!("{IMPLEMENTABLE}{name}"));
    for item in contents.items.iter().map(|id| &doc.index[id]) {
        let required = match &item.inner {
            ItemEnum::Function(function) => !function.has_body,
            ItemEnum::AssocConst { value, .. } => value.is_none(),
            ItemEnum::AssocType { type_, .. } => type_.is_none(),
            _ => false,
        };
        lines.extend(item.name.iter().filter(|_| required).map(|item| format!("{REQUIRED}{name}::{item}")));
    }
    lines
}
