//! Loops that are written out in full.

/// Writes out `$body` for each `$index` below `$count`, a constant of at most 8. The compiler's own unrolling gives
/// up on long bodies, and an array that is indexed by a variable then leaves the registers.
macro_rules! unroll {
    ($index:ident < $count:expr, $body:expr) => {
        const { assert!($count <= 8) };
        unroll!($index < $count, $body, 0 1 2 3 4 5 6 7)
    };
    ($index:ident < $count:expr, $body:expr, $($value:literal)*) => {{$(
        #[allow(clippy::absurd_extreme_comparisons, reason = "the count is any constant")]
        if const { $value < $count } {
            // The remainder keeps the copies that never run from being linted as out of bounds.
            let $index: usize = const { $value % $count };
            $body;
        }
    )*}};
}
pub(crate) use unroll;
