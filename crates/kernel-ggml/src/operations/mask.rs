//! Recognising the mask of one sequence, which hides from each token the positions after its own and does no more.
//!
//! The kernels give the same bits for `causal`, with which they need not read the mask once for each key head, in
//! stretches that lie pages apart, nor the padding that follows the sequence.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use kernel_dispatch::{Executor, Format, TensorView, for_each_chunk};

/// In F16.
const SEEN: [u8; 2] = [0, 0];
const HIDDEN: [u8; 2] = 0xfc00u16.to_le_bytes();

/// The entries that a thread checks at a time.
const CHECKED_TOGETHER: usize = 1 << 16;

/// The positions that the last token sees, if a mask of `[tokens, positions]` is causal over them and hides the rest.
pub(super) fn causal_positions(mask: TensorView<'_>, executor: &dyn Executor) -> Option<usize> {
    let &[tokens, positions] = mask.shape() else { return None };
    let row = |token| Some(mask.row(token).filter(|_| mask.format() == Format::F16)?.as_chunks().0);
    let first = row(0)?.partition_point(|entry| *entry == SEEN);
    let is_causal = |token| {
        let parts = row(token).and_then(|row| row.split_at_checked(first + token));
        parts.is_some_and(|(before, after)| first > 0 && all_are(before, SEEN) && all_are(after, HIDDEN))
    };
    let (holds, piece) = (AtomicBool::new(true), CHECKED_TOGETHER.div_ceil(positions.max(1)));
    for_each_chunk(executor, &mut vec![(); tokens], piece, |index, tokens| {
        if holds.load(Relaxed) && !(index * piece..).take(tokens.len()).all(is_causal) {
            holds.store(false, Relaxed);
        }
    });
    holds.into_inner().then(|| first + tokens - 1)
}

/// With no early exit, so that it runs on vectors.
fn all_are(entries: &[[u8; 2]], value: [u8; 2]) -> bool {
    entries.iter().fold(0, |differences, &entry| differences | (u16::from_ne_bytes(entry) ^ u16::from_ne_bytes(value)))
        == 0
}

#[cfg(test)]
mod tests {
    use kernel_dispatch::Serial;

    use super::*;

    /// Rows of `.` for 0, `x` for −∞ and `b` for a bias of −1.
    fn positions(rows: &[&str]) -> Option<usize> {
        let entry = |sign| [SEEN, HIDDEN, [0, 0xbc]][".xb".find(sign).unwrap()];
        let bytes: Vec<u8> = rows.concat().chars().flat_map(entry).collect();
        causal_positions(TensorView::new(Format::F16, &bytes, &[rows.len(), rows[0].len()]).unwrap(), &Serial)
    }

    #[test]
    fn a_causal_mask_gives_the_positions_before_its_padding() {
        assert_eq!(positions(&["..xxx", "...xx", "....x"]), Some(4));
        assert_eq!(positions(&[".x", ".."]), Some(2));
        assert_eq!(positions(&["..."]), Some(3));
    }

    #[test]
    fn a_window_a_bias_a_hole_and_a_token_out_of_step_are_not_causal() {
        let masks: [&[&str]; 7] =
            [&["..x", "x.."], &[".bx"], &[".x.x"], &["..x", "..x"], &["..", ".."], &["xx", ".x"], &["", ""]];
        assert_eq!(masks.map(positions), [None; 7]);
    }
}
