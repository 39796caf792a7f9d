//! Joins the files of a split model into one index.

use std::path::PathBuf;

use crate::error::{ErrorKind, GgufError, within};
use crate::header::{Header, Totals};
use crate::limits::MAX_SHARDS;
use crate::metadata::{Entry, Metadata};
use crate::named::Named;
use crate::tensor::TensorInfo;

/// One file's bytes, and the header parsed from them.
pub(crate) struct Shard<B> {
    pub(crate) bytes: B,
    pub(crate) header: Header,
}

impl<B: AsRef<[u8]>> Shard<B> {
    pub(crate) fn parse(bytes: B, earlier: Totals) -> Result<Self, GgufError> {
        let file = bytes.as_ref();
        Ok(Self { header: Header::parse(file, file.len() as u64, earlier)?, bytes })
    }

    fn split_key(&self, key: &str) -> Result<Option<u64>, GgufError> {
        Metadata::new(&self.header.entries, self.bytes.as_ref()).optional(key)
    }
}

/// Where the shards of a model come from.
pub(crate) trait Source {
    type Bytes: AsRef<[u8]>;

    /// Loads the shard after the `earlier` ones, of `count`. The count is not known for the first, and is given as 1.
    fn load(&mut self, earlier: Totals, count: u64) -> Result<Shard<Self::Bytes>, GgufError>;

    /// The file that was loaded last, or could not be.
    fn path(&self) -> Option<PathBuf> {
        None
    }
}

/// Shards that are already in memory, in order.
pub(crate) struct InMemory<I>(pub(crate) I);

impl<I: Iterator<Item: AsRef<[u8]>>> Source for InMemory<I> {
    type Bytes = I::Item;

    fn load(&mut self, earlier: Totals, count: u64) -> Result<Shard<I::Item>, GgufError> {
        let number = earlier.shards as u64 + 1;
        Shard::parse(self.0.next().ok_or(ErrorKind::MissingShard { number, count })?, earlier)
    }
}

/// The first shard's keys, and every shard's tensors.
pub(crate) struct Index {
    pub(crate) entries: Named<Entry>,
    pub(crate) tensors: Named<TensorInfo>,
}

pub(crate) fn join<S: Source>(source: &mut S) -> Result<(Vec<S::Bytes>, Index), GgufError> {
    let (shards, header) = load_all(source).map_err(|error| error.in_file(source.path()))?;
    if shards.len() > 1
        && let Some(stated) = Metadata::new(&header.entries, shards[0].as_ref()).optional("split.tensors.count")?
    {
        expect("the number of tensors", header.totals.tensors, stated)?;
    }
    Ok((shards, Index { entries: header.entries, tensors: Named::new("tensor", header.tensors)? }))
}

/// Returns the first shard's header, with the others' tensors added.
///
/// As in llama.cpp, only the first shard's counts matter, and a later one need only give its own number.
fn load_all<S: Source>(source: &mut S) -> Result<(Vec<S::Bytes>, Header), GgufError> {
    let first = source.load(Totals::default(), 1)?;
    // A count of 0 or 1 is a whole model: merging shards leaves a 0 behind.
    let count = within("the number of shards", first.split_key("split.count")?.unwrap_or(0), MAX_SHARDS)?;
    if count > 1
        && let Some(index @ 1..) = first.split_key("split.no")?
    {
        return Err(ErrorKind::NotFirstShard { number: index.saturating_add(1), count }.into());
    }
    let (mut shards, mut header) = (vec![first.bytes], first.header);
    for index in 1..count {
        let next = source.load(header.totals, count)?;
        expect("split.no", next.split_key("split.no")?.unwrap_or(0), index)?;
        header.tensors.extend(next.header.tensors);
        header.totals = next.header.totals;
        shards.push(next.bytes);
    }
    Ok((shards, header))
}

pub(crate) fn expect(what: &'static str, found: u64, expected: u64) -> Result<(), GgufError> {
    if found == expected { Ok(()) } else { Err(ErrorKind::MismatchedShard { what, found, expected }.into()) }
}
