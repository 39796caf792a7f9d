//! How a call's rows form runs that share a matrix of weights.
//!
//! A *position* is a row's place in the order of the runs. A *band* is the rows of a run that one tile holds.

use std::ops::Range;

/// Reading and decoding a matrix costs about as much as multiplying it by this many rows.
const READ_COST: usize = 6;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Runs<'a> {
    /// `count` runs of `len` rows, in the output's own order.
    Even { count: usize, len: usize },
    /// `order` lists each output row once, and run `i` ends at position `ends[i]`. No run is empty.
    Sorted { order: &'a [usize], ends: &'a [usize], longest: usize },
}

impl<'a> Runs<'a> {
    /// A stable counting sort of the rows by their ids. `scratch` has an entry for each id, and one for each expert.
    pub(crate) fn by_expert(ids: &[u32], scratch: &'a mut [usize]) -> Self {
        let (order, ends) = scratch.split_at_mut(ids.len());
        ends.fill(0);
        ids.iter().for_each(|&id| ends[id as usize] += 1);
        let longest = ends.iter().copied().max().unwrap_or(0);
        ends.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
        for (row, &id) in ids.iter().enumerate() {
            order[ends[id as usize]] = row;
            ends[id as usize] += 1;
        }
        let (mut used, mut last) = (0, 0);
        for expert in 0..ends.len() {
            if ends[expert] > last {
                last = ends[expert];
                ends[used] = last;
                used += 1;
            }
        }
        Self::Sorted { order, ends: &ends[..used], longest }
    }

    pub(crate) fn positions(&self) -> usize {
        match *self {
            Self::Even { count, len } => count * len,
            Self::Sorted { order, .. } => order.len(),
        }
    }

    #[inline]
    pub(crate) fn row(&self, position: usize) -> usize {
        match self {
            Self::Even { .. } => position,
            Self::Sorted { order, .. } => order[position],
        }
    }

    pub(crate) fn longest(&self) -> usize {
        match *self {
            Self::Even { len: longest, .. } | Self::Sorted { longest, .. } => longest,
        }
    }

    /// How many bands of at most `rows` rows cover the runs.
    pub(crate) fn bands(&self, rows: usize) -> usize {
        match *self {
            Self::Even { count, len } => count * len.div_ceil(rows),
            Self::Sorted { ends, .. } => (0..ends.len()).map(|run| sorted_run(ends, run).len().div_ceil(rows)).sum(),
        }
    }

    /// The work for each weight, in rows, when bands have at most `rows` rows.
    pub(crate) fn cost(&self, rows: usize) -> usize {
        self.bands(rows).saturating_mul(READ_COST).saturating_add(self.positions())
    }

    /// The bands, with short ones counted by their share of a full one. One popular expert can hold most of a call.
    pub(crate) fn full_bands(&self, rows: usize) -> usize {
        match self {
            Self::Even { .. } => self.bands(rows),
            Self::Sorted { .. } => self.cost(rows) / (rows.min(self.longest()) + READ_COST),
        }
        .max(1)
    }

    /// The bound on the numbers that [`band`](Self::band) takes.
    pub(crate) fn band_numbers(&self, rows: usize) -> usize {
        match *self {
            Self::Even { .. } => self.bands(rows),
            Self::Sorted { order, ends, .. } => order.len() / rows + ends.len(),
        }
    }

    /// The positions of a band. Each band has one number, and a number has one band at most.
    ///
    /// The bands of sorted run `i` are numbered from `start / rows + i`. That leaves each run room for all of its
    /// bands and one more at most, and lets a binary search find the run without a table of counts.
    pub(crate) fn band(&self, rows: usize, number: usize) -> Option<Range<usize>> {
        let (run, index) = match *self {
            Self::Even { len, .. } => {
                let (run, index) = (number / len.div_ceil(rows), number % len.div_ceil(rows));
                (run * len..(run + 1) * len, index)
            }
            Self::Sorted { ends, .. } => {
                let first_number = |run| sorted_run(ends, run).start / rows + run;
                let (mut run, mut after) = (0, ends.len());
                while after - run > 1 {
                    let middle = run.midpoint(after);
                    if first_number(middle) <= number { run = middle } else { after = middle }
                }
                (sorted_run(ends, run), number - first_number(run))
            }
        };
        let start = run.start + index * rows;
        (start < run.end).then(|| start..start + rows.min(run.end - start))
    }
}

/// Every look at a sorted run passes through here, so that a test can count them.
fn sorted_run(ends: &[usize], run: usize) -> Range<usize> {
    #[cfg(test)]
    tests::LOOKS.set(tests::LOOKS.get() + 1);
    run.checked_sub(1).map_or(0, |before| ends[before])..ends[run]
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use crate::{Call, Projection, Scope, Serial, TensorView, TensorViewMut, Tiling};

    thread_local!(pub(super) static LOOKS: Cell<usize> = const { Cell::new(0) });

    /// The looks at runs in a product that uses the first `used` of `experts` experts once each.
    fn looks(experts: usize, used: usize) -> usize {
        let (ones, ids, mut y) = (vec![1.0f32; experts], Vec::from_iter(0..used as u32), vec![0.0; used]);
        let w = TensorView::from_slice(&ones, &[experts, 1, 1]).unwrap();
        let mut projection = Projection::new(w, TensorViewMut::from_slice(&mut y, &[used, 1, 1]).unwrap());
        let x = TensorView::from_slice(&ones[..used], &[used, 1]).unwrap();
        let (mut call, tiles) = (Call::indexed(x, &ids, &mut projection).unwrap(), AtomicUsize::new(0));
        LOOKS.set(0);
        call.with_products(&mut Scope::new(), |products, scope| {
            products.for_each_tile(Tiling::new(4, 1), scope, &Serial, |_, _| _ = tiles.fetch_add(1, Relaxed))
        })
        .unwrap();
        assert_eq!(tiles.into_inner(), used);
        LOOKS.get()
    }

    #[test]
    fn finding_tiles_is_not_quadratic_in_the_experts() {
        let (few, many) = (looks(2_560, 2_560), looks(25_600, 25_600));
        assert!(many < 15 * few, "{few} looks grew to {many} with ten times the experts");
    }

    #[test]
    fn experts_that_no_token_uses_cost_the_tiles_nothing() {
        assert_eq!(looks(25_600, 8), looks(8, 8));
    }
}
