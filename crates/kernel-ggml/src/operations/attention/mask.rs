//! Reading which rows a token sees: a mask as sets of columns, and the row of each column.

use std::ops::Range;

use kernel_dispatch::{Error, Format, TensorView};

use crate::ggml::Operand;

const WORD: usize = u64::BITS as usize;

/// Some of a mask's columns.
#[derive(Default)]
pub(super) struct Columns(Vec<u64>);

impl Columns {
    /// Becomes those that a token's row of a mask does not hide. Says whether the mask changes any of their scores.
    pub(super) fn read(&mut self, mask: &TensorView<'_>, token: usize) -> Result<bool, Error> {
        let row = mask.row(token).ok_or(Error::Declined { reason: "the mask has gaps" })?;
        self.0.clear();
        Ok(match mask.format() == Format::F16 {
            true => self.scan(row, 0xfc00u16.to_le_bytes()),
            false => self.scan(row, f32::NEG_INFINITY.to_le_bytes()),
        })
    }

    /// Most words are all seen or all hidden, which one comparison of their bytes finds.
    fn scan<const SIZE: usize>(&mut self, row: &[u8], hidden: [u8; SIZE]) -> bool {
        let (all_seen, all_hidden, mut is_biased) = ([[0; SIZE]; WORD], [hidden; WORD], false);
        self.0.extend(row.as_chunks().0.chunks(WORD).map(|entries: &[[u8; SIZE]]| match entries.as_flattened() {
            bytes if bytes == all_seen.as_flattened() => !0,
            bytes if bytes == all_hidden.as_flattened() => 0,
            _ => entries.iter().rev().fold(0, |word, entry| {
                is_biased |= (*entry != hidden) & (*entry != [0; SIZE]);
                word << 1 | u64::from(*entry != hidden)
            }),
        }));
        is_biased
    }

    pub(super) fn clear(&mut self) {
        self.0.clear();
    }

    pub(super) fn contains(&self, column: usize) -> bool {
        self.0.get(column / WORD).is_some_and(|word| word >> (column % WORD) & 1 == 1)
    }

    /// Those that `other` lacks, in order.
    pub(super) fn without<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = usize> + 'a {
        self.0.iter().enumerate().flat_map(|(index, word)| {
            let mut word = word & !other.0.get(index).unwrap_or(&0);
            (0..word.count_ones()).map(move |_| {
                let bit = word.trailing_zeros() as usize;
                word &= word - 1;
                index * WORD + bit
            })
        })
    }
}

/// The lengths of a node's axes, and how its mask and its lists lie in their bytes.
#[derive(Clone, Copy)]
pub(super) struct Geometry {
    pub(super) mask: Operand,
    pub(super) lists: Option<Operand>,
    pub(super) tokens: usize,
    pub(super) streams: usize,
    /// Of one stream's keys.
    pub(super) rows: usize,
}

impl Geometry {
    pub(super) fn mask_heads(&self) -> usize {
        self.mask.lengths[2]
    }

    /// What one stream's tokens see in one head of the mask.
    pub(super) fn sight<'a>(
        &self,
        (mask, lists): (&'a [u8], &'a [u8]),
        stream: usize,
        head: usize,
    ) -> Result<Sight<'a>, Error> {
        let start = stream % self.mask.lengths[3] * self.mask.strides[3] + head * self.mask.strides[2];
        let columns = self.lists.map_or(self.rows, |lists| lists.lengths[0]);
        let mask = self.mask.view(&mask[start..], &[1, 0])?.slice(1, 0..columns)?;
        let list = self.lists.map(|layout| lists[stream * layout.strides[1]..].as_chunks().0);
        Ok(Sight { mask, list, rows: self.rows })
    }
}

pub(super) struct Sight<'a> {
    /// `[tokens or more, columns]`
    pub(super) mask: TensorView<'a>,
    list: Option<&'a [[u8; 4]]>,
    rows: usize,
}

impl<'a> Sight<'a> {
    /// The row of a column that is seen. Those that are not may be padding.
    pub(super) fn row(&self, column: usize) -> Result<usize, Error> {
        match self.list.map_or(column, |list| u32::from_ne_bytes(list[column]) as usize) {
            row if row < self.rows => Ok(row),
            index => Err(Error::OutOfRange { what: "listed row", index, len: self.rows }),
        }
    }

    pub(super) fn part(&self, tokens: Range<usize>, columns: Range<usize>) -> Result<TensorView<'a>, Error> {
        self.mask.slice(0, tokens)?.slice(1, columns)
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// An F16 mask from rows of `.` for 0, `x` for −∞ and `b` for a bias of −1.
    pub(in super::super) fn drawn(rows: &[&str]) -> (Geometry, Vec<u8>) {
        let (tokens, columns) = (rows.len(), rows[0].len());
        let entry = |sign| [[0, 0], [0, 0xfc], [0, 0xbc]][".xb".find(sign).unwrap()];
        let strides = [2, 2 * columns, 0, 0];
        let mask = Operand { format: Some(Format::F16), lengths: [columns, tokens, 1, 1], strides };
        let geometry = Geometry { mask, lists: None, tokens, streams: 1, rows: columns };
        (geometry, rows.concat().chars().flat_map(entry).collect())
    }

    #[test]
    fn whole_words_and_mixed_ones_give_their_columns() {
        let row = ["x".repeat(64), ".".repeat(64), "xbx.".to_owned()].concat();
        let (geometry, bytes) = drawn(&[&row, &row.replace('b', "x")]);
        let (mask, [mut first, mut second]) = (geometry.sight((&bytes, &[]), 0, 0).unwrap().mask, Default::default());
        assert_eq!((Columns::read(&mut first, &mask, 0), Columns::read(&mut second, &mask, 1)), (Ok(true), Ok(false)));
        assert!(first.without(&Columns::default()).eq((64..128).chain([129, 131])));
        assert!(first.without(&second).eq([129]));
    }
}
