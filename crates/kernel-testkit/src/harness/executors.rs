//! Executors, well-behaved and not.

use kernel_api::Executor;

/// However many tasks a kernel asks for, an executor that misstates its threads runs only these.
const MOST_TASKS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Threads {
    One,
    /// Real threads, on targets that have them.
    Three,
    SkipsTasks,
    RepeatsTasks,
    ReversesTasks,
    ClaimsNone,
    ClaimsTooMany,
}

impl Threads {
    pub(crate) const MISBEHAVING: [Self; 5] =
        [Self::SkipsTasks, Self::RepeatsTasks, Self::ReversesTasks, Self::ClaimsNone, Self::ClaimsTooMany];
}

impl Executor for Threads {
    fn threads(&self) -> usize {
        match self {
            Self::One => 1,
            Self::ClaimsNone => 0,
            Self::ClaimsTooMany => usize::MAX,
            _ => 3,
        }
    }

    fn run(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        match self {
            Self::Three if !cfg!(target_family = "wasm") => std::thread::scope(|scope| {
                let share = move |first: usize| (first..tasks).step_by(3).for_each(task);
                scope.spawn(move || share(1));
                scope.spawn(move || share(2));
                share(0);
            }),
            Self::One | Self::Three => (0..tasks).for_each(task),
            Self::SkipsTasks => {}
            Self::RepeatsTasks => (0..tasks).chain(0..tasks).for_each(task),
            Self::ReversesTasks => (0..tasks).rev().for_each(task),
            Self::ClaimsNone | Self::ClaimsTooMany => (0..tasks.min(MOST_TASKS)).for_each(task),
        }
    }
}
