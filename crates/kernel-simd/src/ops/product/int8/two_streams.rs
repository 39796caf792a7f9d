//! One row of activations by both halves of a tile's prepared weights at once.
//!
//! ```text
//! for each panel of the first half
//!   multiply it and its like in the second half    they take turns at some 1 KB
//! ```
//!
//! A core has only so many lines of one stream in flight. On Zen 3 a second stream reads a quarter more, if both are
//! long and their turns are short.

use kernel_api::Tile;

use super::gemv::{Gemv, Portion, STREAM_COLUMNS};
use super::record::RowRecords;
use crate::blocking::pieces;
use crate::blocking::sums::Sums;

/// `bytes` holds the tile's panels, each of `width` columns.
pub(super) fn multiply(
    gemv: Gemv,
    (bytes, width): (&[u8], usize),
    tile: &mut Tile<'_, '_>,
    row: RowRecords<'_>,
    [decoded, sums]: [&mut [u8]; 2],
) {
    let (columns, mut sums) = (tile.columns(), Sums::new(sums, 1));
    let panels = columns.len().div_ceil(width);
    let (panel_bytes, half) = (bytes.len() / panels, panels.div_ceil(2));
    let (front, back) = bytes.split_at(half * panel_bytes);
    let (mut front, mut back) = (front.chunks_exact(panel_bytes), back.chunks_exact(panel_bytes));
    for part in pieces(&(columns.start..columns.end.min(columns.start + half * width)), STREAM_COLUMNS) {
        sums.clear(2 * STREAM_COLUMNS);
        for (column, first) in (0..part.len()).step_by(width).zip(&mut front) {
            match back.next() {
                Some(second) => gemv(Portion::Panels(&[first, second]), row, decoded, sums.from(column)),
                None => gemv(Portion::Panels(&[first]), row, decoded, sums.from(column)),
            }
        }
        let later = part.start + half * width..columns.end.min(part.end + half * width);
        sums.deliver(tile, part);
        if !later.is_empty() {
            sums.from(STREAM_COLUMNS).deliver(tile, later);
        }
    }
}
