//! What is measured. The formats come from the kernels that the providers' descriptors give this CPU.

use kernel_dispatch::{Dispatcher, Format, Operation, Precision};
use kernel_snapshot::{Case, Suite};

/// Tokens, positions, heads, key heads and length: three prompts, two batches of draft tokens, and three single tokens.
const ATTENTION: [[usize; 5]; 8] = [
    [512, 512, 32, 8, 128],
    [512, 4096, 8, 2, 128],
    [512, 4096, 9, 3, 64],
    [4, 4096, 32, 8, 128],
    [16, 4096, 32, 8, 128],
    [1, 16384, 32, 8, 128],
    [1, 32768, 9, 3, 64],
    [1, 8192, 16, 16, 128],
];

/// A case, with its names resolved.
#[derive(Clone, Debug)]
pub(crate) struct Job {
    pub(crate) operation: Operation,
    pub(crate) format: Format,
    pub(crate) case: Case,
}

impl Job {
    fn new(suite: Suite, operation: Operation, format: Format, [m, n, k]: [usize; 3]) -> Self {
        let exact = matches!(suite, Suite::Exact | Suite::Attention);
        let precision = if exact { Precision::Exact } else { Precision::default_for(format) };
        let case = Case {
            suite,
            operation: operation.to_string(),
            format: format.to_string(),
            precision: precision.to_string(),
            m,
            n,
            k,
            batch: 1,
            matrices: 1,
            transposed: false,
            threads: 1,
            // A model's weights never stay in a cache from one token to the next.
            cold: m == 1 && !matches!(operation, Operation::BatchedMatmul | Operation::Attention),
        };
        Self { operation, format, case }
    }

    pub(crate) fn attention(format: Format, [tokens, positions, heads, key_heads, length]: [usize; 5]) -> Self {
        Self::new(Suite::Attention, Operation::Attention, format, [tokens, positions, length]).stacked(heads, key_heads)
    }

    fn stacked(mut self, batch: usize, matrices: usize) -> Self {
        (self.case.batch, self.case.matrices) = (batch, matrices);
        self
    }

    fn transposed(mut self) -> Self {
        self.case.transposed = true;
        self
    }

    fn on(&self, threads: usize) -> Self {
        Self { case: Case { threads, ..self.case.clone() }, ..self.clone() }
    }

    /// Whether both can run on the same weights, which are slow to make and prepare.
    pub(crate) fn shares_weights(&self, other: &Self) -> bool {
        let weights = |Self { format, case, .. }: &Self| (*format, case.suite, case.matrices, case.n, case.k);
        weights(self) == weights(other)
    }
}

/// Every case, with those that share weights side by side.
pub(crate) fn all(threads: &[usize]) -> Vec<Job> {
    let dispatcher = Dispatcher::new();
    let mut jobs = Vec::new();
    for suite in Suite::ALL {
        let threads = if matches!(suite, Suite::Scalar | Suite::F32 | Suite::Exact) { &[1] } else { threads };
        let operation = match suite {
            Suite::Batched => Operation::BatchedMatmul,
            Suite::Indexed => Operation::IndexedMatmul,
            Suite::Attention => Operation::Attention,
            _ => Operation::Matmul,
        };
        for format in formats_of(&dispatcher, operation) {
            for job in shapes(suite, operation, format) {
                jobs.extend(threads.iter().map(|&threads| job.on(threads)));
            }
        }
    }
    jobs
}

fn formats_of(dispatcher: &Dispatcher, operation: Operation) -> Vec<Format> {
    let mut formats = Vec::new();
    for key in dispatcher.kernels().map(|kernel| kernel.key()).filter(|key| key.operation() == operation) {
        if !formats.contains(&key.format()) {
            formats.push(key.format());
        }
    }
    formats.sort_by_key(|format| Format::ALL.iter().position(|built_in| built_in == format));
    formats
}

fn shapes(suite: Suite, operation: Operation, format: Format) -> Vec<Job> {
    let job = |shape| Job::new(suite, operation, format, shape);
    match suite {
        Suite::Formats => [1, 8, 32, 512].map(|m| job([m, 4096, 4096])).into(),
        Suite::Scalar => vec![job([32, 256, 1024])],
        Suite::F32 if format == Format::F32 => [[256; 3], [512; 3], [1024; 3], [8, 4096, 4096]].map(job).into(),
        Suite::Exact if !format.is_dense() => vec![job([512, 4096, 4096])],
        // Llama 3 8B at position 2048: 32 query heads share 8 heads of 128 values. Scores, then values.
        Suite::Batched if format.is_dense() || format == Format::Q8_0 => {
            let scores = [1, 64].map(|m| job([m, 2048, 128]));
            let values = [1, 64].map(|m| job([m, 128, 2048]).transposed()).into_iter().filter(|_| format.is_dense());
            scores.into_iter().chain(values).map(|job| job.stacked(32, 8)).collect()
        }
        Suite::Indexed if format == Format::Q4_K => [1, 256].map(|m| job([m, 768, 2048]).stacked(8, 64)).into(),
        Suite::Attention if [Format::F16, Format::Q8_0].contains(&format) => {
            ATTENTION.map(|shape| Job::attention(format, shape)).into()
        }
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::Options;

    #[test]
    fn every_format_is_measured_and_no_two_cases_share_a_row() {
        let jobs = all(&[1, 2]);
        assert_eq!(jobs.iter().filter(|job| job.case.suite == Suite::Formats).count(), 29 * 4 * 2);
        for (index, job) in jobs.iter().enumerate() {
            assert!(jobs[..index].iter().all(|earlier| earlier.case != job.case), "{}", job.case);
        }
    }

    #[test]
    fn attention_is_exact_in_both_formats_and_named_by_its_five_sizes() {
        let options = Options::parse_from(["bench", "--suite", "attention", "--m", "16"]);
        let selected = all(&[2]).into_iter().filter(|job| options.selects(job.format, &job.case));
        let expected = ["attention F16 exact 16x4096x32x8x128 t2", "attention Q8_0 exact 16x4096x32x8x128 t2"];
        assert_eq!(selected.map(|job| job.case.to_string()).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn filters_combine() {
        let options = Options::parse_from(["bench", "--format", "q4_k", "--m", "1,256", "--threads", "2"]);
        let selected = all(&[1, 2]).into_iter().filter(|job| options.selects(job.format, &job.case));
        let expected = [
            "formats Q4_K int8 1x4096x4096 cold t2",
            "indexed Q4_K int8 1x768x2048 x8 of 64 cold t2",
            "indexed Q4_K int8 256x768x2048 x8 of 64 t2",
        ];
        assert_eq!(selected.map(|job| job.case.to_string()).collect::<Vec<_>>(), expected);
    }
}
