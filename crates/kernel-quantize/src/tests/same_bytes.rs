//! A row's bytes owe nothing to the CPU, the threads or the rows around it.

use std::thread;

use pulp::Arch;

use super::data::{self, ROW_LEN};
use super::{encode, quantised};
use crate::{Executor, Format, Quantizer, Serial};

/// Starts the last task first, each on its own thread.
pub(super) struct Backwards(pub(super) usize);

impl Executor for Backwards {
    fn threads(&self) -> usize {
        self.0
    }

    fn run(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        thread::scope(|scope| (0..tasks).rev().for_each(|index| drop(scope.spawn(move || task(index)))));
    }
}

/// Those that this CPU has.
fn instruction_sets() -> Vec<Arch> {
    let mut all = vec![Arch::Scalar, Arch::new()];
    #[cfg(target_arch = "x86_64")]
    all.extend(pulp::x86::V3::try_new().map(Arch::V3));
    all.dedup_by_key(|arch| std::mem::discriminant(arch));
    all
}

/// FNV-1a.
fn digest(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

/// The digest ties this CPU to all others. It says nothing of quality, and changes whenever a search does.
#[test]
fn every_instruction_set_gives_the_recorded_bytes() {
    let mut values = data::weights(3 * ROW_LEN, 1);
    // Ties, zeros of both signs, a constant stretch, and values too small for any step.
    values[ROW_LEN..][..128].iter_mut().for_each(|value| *value = (*value * 16.0).round() / 16.0);
    values[ROW_LEN + 128..][..32].fill(-0.0);
    values[ROW_LEN + 160..][..32].fill(0.03);
    values[2 * ROW_LEN..].iter_mut().for_each(|value| *value *= 1e-6);
    let (importance, mut all) = (data::importance(ROW_LEN, 2), Vec::new());
    for format in quantised() {
        let mut quantizer = Quantizer::new(format, ROW_LEN, Some(&importance)).unwrap();
        let mut results = instruction_sets().into_iter().map(|arch| {
            quantizer.arch = arch;
            let mut bytes = vec![0; format.row_bytes(values.len()).unwrap()];
            (quantizer.encode(&values, &mut bytes, &Serial).unwrap(), bytes)
        });
        let scalar = results.next().unwrap();
        results.for_each(|result| assert_eq!(result, scalar, "{format}"));
        all.extend(scalar.1);
    }
    assert_eq!(digest(&all), 0x3bf8_5ccc_2f42_336e, "the digest is {:#x}", digest(&all));
}

/// The rows' length divides neither a thread's part nor a batch of lanes, so the importance must keep its place.
#[test]
fn threads_and_cuts_change_neither_the_bytes_nor_the_loss() {
    for (format, row_len) in [(Format::Q4_0, 576), (Format::Q3_K, 768)] {
        let values = data::weights(59 * row_len, 3);
        let quantizer = Quantizer::new(format, row_len, Some(&data::importance(row_len, 4))).unwrap();
        let [serial, threaded] = [&Serial as &dyn Executor, &Backwards(3)].map(|executor| {
            let mut bytes = vec![0; format.row_bytes(values.len()).unwrap()];
            (quantizer.encode(&values, &mut bytes, executor).unwrap(), bytes)
        });
        assert!(serial == threaded, "{format}");
        let cut: Vec<u8> = values.chunks(5 * row_len).flat_map(|rows| encode(&quantizer, rows)).collect();
        assert!(cut == serial.1, "{format}");
    }
}
