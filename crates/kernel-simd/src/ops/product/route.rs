//! Picking the route by which one tile of the output is multiplied. All routes give the same bits.
//!
//! A tier has a table of routes for each format and precision, which `int8/routes.rs` and `exact/routes.rs` fill when
//! the crate is compiled. A routine that no table names is not compiled.

use std::ops::RangeInclusive;

use crate::cpu::thresholds::TWO_STREAMS_BYTES;

/// How a tile's weights lie.
#[derive(Clone, Copy)]
pub(super) enum Order {
    /// With whether a row's length is a multiple of a cache line.
    File {
        whole_lines: bool,
    },
    Transposed,
    /// With the bytes that the tile reads.
    Prepared {
        bytes: usize,
    },
}

/// The weights that a route is for.
#[derive(Clone, Copy)]
pub(super) enum Weights {
    Any,
    InFileOrder,
    /// In file order, with rows whose length is a multiple of a cache line.
    InWholeLines,
    Transposed,
    Prepared,
    /// Prepared, and long enough for two streams. The function says whether this processor gains from two.
    TwoStreamsLong(fn() -> bool),
}

/// Any number of rows.
pub(super) const ANY_ROWS: RangeInclusive<usize> = 1..=usize::MAX;

const MOST_SPECIAL_ROUTES: usize = 6;

#[derive(Clone, Copy)]
struct Special<R> {
    route: R,
    weights: Weights,
    least_rows: usize,
    most_rows: usize,
}

/// Routes for special cases, in order of preference, and a general one that serves all others.
#[derive(Clone, Copy)]
pub(super) struct Routes<R> {
    special: [Special<R>; MOST_SPECIAL_ROUTES],
    len: usize,
    general: R,
}

impl<R: Copy> Routes<R> {
    pub(super) const fn new(general: R) -> Self {
        Self {
            special: [Special { route: general, weights: Weights::Any, least_rows: 1, most_rows: 0 }; _],
            len: 0,
            general,
        }
    }

    /// Adds a route for some rows of activations, after those that the table has. With no rows, it is left out.
    pub(super) const fn with(mut self, weights: Weights, rows: RangeInclusive<usize>, route: R) -> Self {
        if *rows.start() <= *rows.end() {
            self.special[self.len] = Special { route, weights, least_rows: *rows.start(), most_rows: *rows.end() };
            self.len += 1;
        }
        self
    }

    /// The same, if the tier and the format have the route.
    pub(super) const fn with_if(self, has: bool, weights: Weights, rows: RangeInclusive<usize>, route: R) -> Self {
        if has { self.with(weights, rows, route) } else { self }
    }

    /// The route for some rows of activations, by weights in this order.
    #[inline]
    pub(super) fn choose(&self, rows: usize, order: Order) -> R {
        let suits = |weights| match (weights, order) {
            (Weights::Any, _)
            | (Weights::InFileOrder, Order::File { .. })
            | (Weights::Transposed, Order::Transposed)
            | (Weights::Prepared, Order::Prepared { .. }) => true,
            (Weights::InWholeLines, Order::File { whole_lines }) => whole_lines,
            (Weights::TwoStreamsLong(gains), Order::Prepared { bytes }) => bytes >= TWO_STREAMS_BYTES && gains(),
            _ => false,
        };
        let mut special = self.special[..self.len].iter();
        let found = special.find(|each| (each.least_rows..=each.most_rows).contains(&rows) && suits(each.weights));
        found.map_or(self.general, |each| each.route)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_route_that_suits_both_the_rows_and_the_weights_is_chosen() {
        let routes = Routes::new("general")
            .with(Weights::TwoStreamsLong(|| false), 1..=1, "no gain here")
            .with(Weights::TwoStreamsLong(|| true), 1..=1, "two streams")
            .with_if(false, Weights::Any, ANY_ROWS, "absent")
            .with(Weights::Prepared, 1..=2, "prepared")
            .with(Weights::InWholeLines, 2..=3, "whole lines");
        let [short, long] = [TWO_STREAMS_BYTES - 1, TWO_STREAMS_BYTES].map(|bytes| Order::Prepared { bytes });
        let [ragged, whole] = [false, true].map(|whole_lines| Order::File { whole_lines });
        for (order, expected) in [
            (long, ["two streams", "prepared", "general"]),
            (short, ["prepared", "prepared", "general"]),
            (whole, ["general", "whole lines", "whole lines"]),
            (ragged, ["general"; 3]),
            (Order::Transposed, ["general"; 3]),
        ] {
            assert_eq!([1, 2, 3].map(|rows| routes.choose(rows, order)), expected);
        }
    }
}
