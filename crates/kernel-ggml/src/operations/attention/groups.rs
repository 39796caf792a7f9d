//! Cutting a stream's tokens into groups that can share one list of rows.
//!
//! A token's bits must not depend on its neighbours, so one rule numbers its rows: they come in the order of their
//! positions, and are counted on without gaps from the position of the first. A token joins the group before it if that
//! group's list, with the token's new rows at its end, says the same. So a prompt is one group, with a window or
//! without, and a token that sees a scattered few is a group of its own.

use std::mem;
use std::ops::Range;

use kernel_dispatch::{AttentionInputs, Error};

use super::mask::{Columns, Sight};

/// Neighbouring tokens, and the rows that any of them sees.
#[derive(Debug, PartialEq)]
pub(super) struct Group {
    pub(super) tokens: Range<usize>,
    pub(super) rows: Rows,
    pub(super) first_position: usize,
    pub(super) hiding: Hiding,
}

#[derive(Debug, PartialEq)]
pub(super) enum Rows {
    /// The first of them starts a segment, so they need no list.
    Neighbours(Range<usize>),
    Listed(Vec<u32>),
}

/// How a group's tokens are kept from the rows that they do not see.
#[derive(Debug, PartialEq)]
pub(super) enum Hiding {
    Nothing,
    /// With this window.
    Causal(usize),
    /// These columns of the node's mask.
    Columns(Range<usize>),
    /// Its columns in the order of the list.
    Gathered(Vec<u8>),
}

impl Group {
    pub(super) fn len(&self) -> usize {
        match &self.rows {
            Rows::Neighbours(rows) => rows.len(),
            Rows::Listed(rows) => rows.len(),
        }
    }
}

/// Ordered as a sum takes them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    position: u32,
    row: u32,
    column: u32,
}

/// A group that tokens may still join.
#[derive(Default)]
struct Open {
    entries: Vec<Entry>,
    /// The entries that each token sees.
    seen: Vec<Range<usize>>,
    is_biased: bool,
}

/// `position` gives a row's.
pub(super) fn cut(sight: &Sight<'_>, tokens: usize, position: impl Fn(usize) -> u32) -> Result<Vec<Group>, Error> {
    let (mut groups, mut open) = (Vec::new(), Open::default());
    let (mut seen, mut before) = (Columns::default(), Columns::default());
    let sorted = |seen: &Columns, before: &Columns| {
        let mut entries = with_room(seen.without(before).count())?;
        for column in seen.without(before) {
            let row = sight.row(column)?;
            entries.push(Entry { position: position(row), row: row as u32, column: column as u32 });
        }
        entries.sort_unstable();
        Ok::<_, Error>(entries)
    };
    for token in 0..tokens {
        let is_biased = seen.read(&sight.mask, token)?;
        let start = open.start_of(&seen, &before);
        let added = start.map(|_| sorted(&seen, &before)).transpose()?;
        match start.zip(added).filter(|(_, added)| added.first().is_none_or(|first| Some(first) > open.entries.last()))
        {
            Some((start, added)) => {
                open.entries.extend(added);
                open.seen.push(start..open.entries.len());
                open.is_biased |= is_biased;
            }
            None => {
                groups.extend(open.close(sight, token)?);
                let entries = sorted(&seen, &Columns::default())?;
                open = Open { seen: Vec::from_iter(std::iter::once(0..entries.len())), entries, is_biased };
            }
        }
        mem::swap(&mut seen, &mut before);
    }
    groups.extend(open.close(sight, tokens)?);
    Ok(groups)
}

fn with_room<T>(len: usize) -> Result<Vec<T>, Error> {
    let mut values = Vec::new();
    values.try_reserve_exact(len).map_err(|_| Error::OutOfMemory { bytes: len * size_of::<T>() })?;
    Ok(values)
}

/// The numbers as a range, if each is one more than the one before.
fn as_range(mut numbers: impl ExactSizeIterator<Item = u32> + Clone) -> Option<Range<usize>> {
    let first = numbers.clone().next().unwrap_or(0) as usize;
    let range = first..first + numbers.len();
    range.clone().all(|number| numbers.next() == Some(number as u32)).then_some(range)
}

impl Open {
    /// The first entry that the next token sees, if it sees all from there on and would number them alike.
    fn start_of(&self, seen: &Columns, before: &Columns) -> Option<usize> {
        let earlier = self.seen.last()?.start;
        let start = earlier + before.without(seen).count();
        let position = self.entries.get(start)?.position;
        let are_the_oldest = self.entries[earlier..start].iter().all(|entry| !seen.contains(entry.column as usize));
        (are_the_oldest && (position - self.entries[0].position) as usize == start).then_some(start)
    }

    /// `None` if it has no token. `end` is the token after its last.
    fn close(self, sight: &Sight<'_>, end: usize) -> Result<Option<Group>, Error> {
        let Some(last) = self.seen.last() else { return Ok(None) };
        let (tokens, entries) = (end - self.seen.len()..end, self.entries.iter());
        let first_position = self.entries.first().map_or(0, |entry| entry.position as usize);
        let starts_a_segment = first_position.is_multiple_of(AttentionInputs::SEGMENT);
        let rows = match as_range(entries.clone().map(|entry| entry.row)).filter(|_| starts_a_segment) {
            Some(rows) => Rows::Neighbours(rows),
            None => {
                let mut rows = with_room(entries.len())?;
                rows.extend(entries.clone().map(|entry| entry.row));
                Rows::Listed(rows)
            }
        };
        let is_causal = |(back, seen): (usize, &Range<usize>)| {
            seen.end + back == last.end && seen.start == seen.end.saturating_sub(last.len())
        };
        let hiding = if !self.is_biased && self.seen.iter().all(|seen| seen == last) {
            Hiding::Nothing
        } else if !self.is_biased && self.seen.iter().rev().enumerate().all(is_causal) {
            Hiding::Causal(last.len())
        } else if let Some(columns) = as_range(entries.clone().map(|entry| entry.column)) {
            Hiding::Columns(columns)
        } else {
            let mut bytes = with_room(tokens.len() * entries.len() * size_of::<u16>())?;
            for row in tokens.clone().filter_map(|token| sight.mask.row(token)) {
                bytes.extend(entries.clone().flat_map(|entry| row.as_chunks::<2>().0[entry.column as usize]));
            }
            Hiding::Gathered(bytes)
        };
        Ok(Some(Group { tokens, rows, first_position, hiding }))
    }
}

#[cfg(test)]
mod tests {
    use super::super::mask::tests::drawn;
    use super::*;

    /// `positions` has a digit for each row.
    fn groups(positions: &str, mask: &[&str]) -> Vec<Group> {
        let (geometry, bytes) = drawn(mask);
        let position = |row: usize| u32::from(positions.as_bytes()[row] - b'0');
        cut(&geometry.sight((&bytes, &[]), 0, 0).unwrap(), mask.len(), position).unwrap()
    }

    fn group(tokens: Range<usize>, rows: Rows, first_position: usize, hiding: Hiding) -> Group {
        Group { tokens, rows, first_position, hiding }
    }

    #[test]
    fn a_prompt_in_order_is_one_causal_group_without_its_padding() {
        let expected = [group(0..3, Rows::Neighbours(0..4), 0, Hiding::Causal(4))];
        assert_eq!(groups("01230", &["..xxx", "...xx", "....x"]), expected);
    }

    #[test]
    fn a_window_in_a_ring_is_one_group_in_the_order_of_its_text() {
        let expected = [group(0..3, Rows::Listed(vec![2, 3, 0, 1]), 5, Hiding::Causal(2))];
        assert_eq!(groups("7856", &["xx..", ".xx.", "..xx"]), expected);
    }

    #[test]
    fn each_sequence_of_a_batch_is_a_group_also_where_they_share_rows() {
        let expected = [
            group(0..1, Rows::Listed(vec![0, 3]), 0, Hiding::Nothing),
            group(1..3, Rows::Neighbours(0..3), 0, Hiding::Causal(3)),
            group(3..4, Rows::Neighbours(0..0), 0, Hiding::Nothing),
        ];
        assert_eq!(groups("0121", &[".xx.", "..xx", "...x", "xxxx"]), expected);
    }

    #[test]
    fn a_window_that_slides_over_a_gap_in_the_positions_starts_a_new_group() {
        let expected = [
            group(0..1, Rows::Neighbours(0..2), 0, Hiding::Nothing),
            group(1..3, Rows::Listed(vec![1, 2, 3]), 5, Hiding::Causal(2)),
        ];
        assert_eq!(groups("0567", &["..xx", "x..x", "xx.."]), expected);
    }

    #[test]
    fn a_bias_or_a_window_to_both_sides_keeps_the_mask_in_the_order_of_the_list() {
        assert_eq!(groups("012", &["..x", "...", "x.."])[0].hiding, Hiding::Columns(0..3));
        assert_eq!(groups("10", &["x.", ".b"])[0].hiding, Hiding::Gathered(vec![0, 0, 0, 0xfc, 0, 0xbc, 0, 0]));
    }
}
