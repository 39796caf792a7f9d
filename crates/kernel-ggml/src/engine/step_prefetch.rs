//! Each step fetches the next one's part of the plan.
//!
//! A token's weights push the plan out of the caches. A step would follow half a dozen pointers into memory, one after
//! the other, while all other threads wait.

use std::ops::Range;

use crate::operations::Step;
use crate::prefetch::{addresses_of, prefetch};

/// The bytes before its value in which an `Arc` keeps its counts.
const COUNTS: usize = 2 * size_of::<usize>();

#[derive(Default)]
pub(super) struct StepPrefetch {
    /// The addresses that the steps read.
    parts: Vec<Range<usize>>,
    /// For each step, its place in that list.
    places: Vec<Range<usize>>,
}

impl StepPrefetch {
    pub(super) fn new(steps: &[Step]) -> Self {
        let (mut parts, mut places) = (Vec::new(), Vec::new());
        for step in steps {
            let first = parts.len();
            parts.extend([addresses_of(step), addresses_of(&*step.work)].into_iter().chain(step.work.parts()));
            for weight in step.work.weights() {
                let shared = [addresses_of(&*weight)].into_iter().chain(weight.copy().as_deref().map(addresses_of));
                parts.extend(shared.map(|value| value.start - COUNTS..value.end));
            }
            places.push(first..parts.len());
        }
        Self { parts, places }
    }

    /// Also fetches the list of the step after.
    pub(super) fn fetch(&self, step: usize) {
        let parts = |step: usize| self.places.get(step).map_or(&[][..], |place| &self.parts[place.clone()]);
        prefetch(addresses_of(parts(step + 1)));
        parts(step).iter().cloned().for_each(prefetch);
    }
}
