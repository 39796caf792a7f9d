//! Which CPU this is, and what it can do at most.

use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use anyhow::Result;
use kernel_dispatch::Device;
use kernel_snapshot::{Cpu, Limits};

use crate::operands::COLD_BYTES;
use crate::peak;
use crate::providers::IdleCall;
use crate::timing::{rounded, turn};

pub(crate) fn cpu() -> Cpu {
    let listing = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let apple = || {
        let printed = Command::new("sysctl").args(["-n", "machdep.cpu.brand_string"]).output().ok()?.stdout;
        Some(String::from_utf8(printed).ok()?.trim().to_owned()).filter(|name| !name.is_empty())
    };
    let model = model_in(&listing).or_else(|| std::env::var("PROCESSOR_IDENTIFIER").ok()).or_else(apple);
    Cpu {
        model: model.unwrap_or_else(|| format!("Unknown {}", std::env::consts::ARCH)),
        architecture: std::env::consts::ARCH.to_owned(),
        threads: std::thread::available_parallelism().map_or(1, usize::from),
        capabilities: Device::host().capabilities().iter().map(|&name| name.to_owned()).collect(),
    }
}

/// A virtual machine gives many generations one name, so the model's numbers are part of it.
fn model_in(cpuinfo: &str) -> Option<String> {
    let fields = || cpuinfo.lines().filter_map(|line| line.split_once(':'));
    let field = |name: &str| fields().find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim());
    let x86 = || Some(format!("{} (family {}, model {})", field("model name")?, field("cpu family")?, field("model")?));
    let arm = || Some(format!("Arm (implementer {}, part {})", field("CPU implementer")?, field("CPU part")?));
    x86().or_else(arm)
}

pub(crate) fn limits(thread_counts: &[usize]) -> Vec<Limits> {
    let mut pages = memmap2::MmapMut::map_anon(COLD_BYTES).expect("memory to read");
    // As for prepared weights, which would otherwise pass the limit. A kernel without huge pages refuses.
    #[cfg(target_os = "linux")]
    let _ = pages.advise(memmap2::Advice::HugePage);
    // Written, or every page would be the same page of zeros.
    pages.fill(1);
    let memory: &[u64] = bytemuck::cast_slice(&pages);
    let on = |&threads: &usize| {
        let part = memory.len() / threads;
        let read = |streams| {
            best_rate(threads, 4, |thread| {
                peak::read(&memory[thread * part..][..part], streams);
                (part * size_of::<u64>()) as f64
            })
        };
        Limits {
            threads,
            read_gb_per_second: [1, 2, 4, 8].map(read).into_iter().fold(0.0, f64::max),
            f32_gops: best_rate(threads, 12, |_| peak::multiply_f32()),
            int8_gops: best_rate(threads, 12, |_| peak::multiply_int8()),
        }
    };
    thread_counts.iter().map(on).collect()
}

/// Raises each limit to what the machine does now, if that is more. A busy host can hide a core for seconds.
pub(crate) fn raise(known: &mut [Limits]) {
    let thread_counts: Vec<_> = known.iter().map(|limits| limits.threads).collect();
    for (known, now) in known.iter_mut().zip(limits(&thread_counts)) {
        known.read_gb_per_second = known.read_gb_per_second.max(now.read_gb_per_second);
        known.f32_gops = known.f32_gops.max(now.f32_gops);
        known.int8_gops = known.int8_gops.max(now.int8_gops);
    }
}

/// The highest total of `work` on all threads at once, in 10⁹ a second.
fn best_rate(threads: usize, tries: usize, work: impl Fn(usize) -> f64 + Sync) -> f64 {
    // A thread that slept at a barrier could be woken on the core of another, so they spin.
    let arrivals = AtomicUsize::new(0);
    let meet = || {
        let all = (arrivals.fetch_add(1, Ordering::Relaxed) / threads + 1) * threads;
        while arrivals.load(Ordering::Relaxed) < all {
            std::hint::spin_loop();
        }
    };
    let once = |thread| {
        meet();
        let start = Instant::now();
        let amount = work(thread);
        meet();
        (amount, start.elapsed().as_secs_f64())
    };
    let samples: Vec<Vec<_>> = std::thread::scope(|scope| {
        let spawn = |thread| scope.spawn(move || (0..tries).map(|_| once(thread)).collect());
        let workers: Vec<_> = (0..threads).map(spawn).collect();
        workers.into_iter().map(|worker| worker.join().expect("the loops do not panic")).collect()
    });
    let rate = |index: usize| {
        let longest = samples.iter().map(|thread| thread[index].1).fold(0.0, f64::max);
        samples.iter().map(|thread| thread[index].0).sum::<f64>() / longest / 1e9
    };
    rounded((0..tries).map(rate).fold(0.0, f64::max))
}

pub(crate) fn dispatch_nanoseconds() -> Result<f64> {
    const CALLS: u32 = 10_000;
    let mut idle = IdleCall::new()?;
    Ok(rounded(turn(1, || Ok((0..CALLS).try_for_each(|_| idle.run())?))? * 1e9 / f64::from(CALLS)))
}

#[cfg(test)]
mod tests {
    use super::model_in;

    #[test]
    fn a_model_is_named_with_its_numbers() {
        let x86 = "cpu family\t: 25\nmodel\t\t: 1\nmodel name\t: AMD EPYC\n";
        assert_eq!(model_in(x86).unwrap(), "AMD EPYC (family 25, model 1)");
        let arm = "CPU implementer\t: 0x41\nCPU part\t: 0xd0c\n";
        assert_eq!(model_in(arm).unwrap(), "Arm (implementer 0x41, part 0xd0c)");
        assert_eq!(model_in(""), None);
    }
}
