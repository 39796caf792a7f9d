//! The loop behind every figure that the project times.

use std::time::{Duration, Instant};

/// What [`fastest`] found.
#[derive(Clone, Copy, Debug)]
pub struct Fastest {
    /// How many calls were made.
    pub calls: usize,
    /// The time of the fastest, which is never 0.
    pub seconds: f64,
}

/// Repeats `call` until `is_enough` accepts the number of calls so far and their whole time. Taking the fastest leaves
/// out the warming of the first, and the moments when the machine had other work.
///
/// # Errors
///
/// The first of `call`.
pub fn fastest<E>(
    is_enough: impl Fn(usize, Duration) -> bool,
    mut call: impl FnMut() -> Result<(), E>,
) -> Result<Fastest, E> {
    let (start, mut calls, mut least) = (Instant::now(), 0, Duration::MAX);
    while calls == 0 || !is_enough(calls, start.elapsed()) {
        let before = Instant::now();
        call()?;
        (calls, least) = (calls + 1, least.min(before.elapsed()));
    }
    // A coarse clock may not tick during a tiny call.
    Ok(Fastest { calls, seconds: least.max(Duration::from_nanos(1)).as_secs_f64() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_go_on_until_they_are_enough_or_one_fails() {
        let calls = |wanted| fastest(|calls, _| calls >= wanted, || Ok::<(), ()>(())).unwrap().calls;
        assert_eq!([calls(0), calls(3)], [1, 3]);
        assert_eq!(fastest(|_, _| false, || Err("wrong")).unwrap_err(), "wrong");
    }
}
