//! Linux, where affinity belongs to each thread and is inherited, and sysfs describes the cores.

use std::collections::BTreeSet;
use std::path::Path;

use libc::cpu_set_t;

/// The CPUs that the process may use. `None` if the system will not say, as with more than 1,024 of them.
#[derive(Clone, Copy)]
pub(crate) struct Cpus(Option<cpu_set_t>);

impl Cpus {
    /// Those of the main thread, which are what `taskset` sets, with any others that this thread has.
    pub(crate) fn of_process() -> Self {
        let (Self(mut all), main) = (Self::of_thread(0), Self::of_thread(std::process::id().cast_signed()));
        if let Some(all) = &mut all {
            // SAFETY: each number comes from a set of the same size.
            main.numbers().for_each(|cpu| unsafe { libc::CPU_SET(cpu, all) });
        }
        Self(all)
    }

    /// 0 is the calling thread.
    fn of_thread(id: libc::pid_t) -> Self {
        // SAFETY: a set is plain bits, and the call writes no more than the size that it is given.
        unsafe {
            let mut set = std::mem::zeroed();
            Self((libc::sched_getaffinity(id, size_of::<cpu_set_t>(), &mut set) == 0).then_some(set))
        }
    }

    fn numbers(&self) -> impl Iterator<Item = usize> {
        // SAFETY: each number is below the set's count of bits.
        self.0.iter().flat_map(|set| (0..8 * size_of_val(set)).filter(|&cpu| unsafe { libc::CPU_ISSET(cpu, set) }))
    }

    /// Lets the calling thread run on just these CPUs. If the system refuses, it keeps those that it has.
    pub(crate) fn adopt(&self) {
        if let Some(set) = &self.0 {
            // SAFETY: the call reads no more than the size that it is given.
            unsafe { libc::sched_setaffinity(0, size_of_val(set), set) };
        }
    }

    /// How many threads can run at once, within the cgroup's quota.
    pub(crate) fn logical(&self) -> usize {
        let count = || std::thread::available_parallelism().map_or(1, usize::from);
        let own = Self::of_thread(0);
        if own.numbers().eq(self.numbers()) {
            return count();
        }
        // The standard library knows the quota, but bounds it by the affinity of the thread that asks.
        self.adopt();
        let count = count();
        own.adopt();
        count
    }

    /// One thread for each physical performance core. A core's hyperthreads share its multipliers, and a call ends
    /// only when its slowest core does.
    pub(crate) fn default_threads(&self) -> usize {
        let cores = performance_cores(Path::new("/sys/devices"), self.numbers());
        if cores == 0 { self.logical() } else { cores.min(self.logical()) }
    }
}

/// The devices that list the CPUs of a hybrid Intel processor, fastest first. A CPU that neither lists is slower
/// still: Arrow Lake's low-power cores are under `cpu_lowpower`, and a later kind will have yet another name.
const INTEL_KINDS: [&str; 2] = ["cpu_core", "cpu_atom"];

/// A logical CPU.
struct Cpu {
    /// The first CPU of its physical core.
    core: usize,
    /// Its place in [`INTEL_KINDS`], or their count.
    kind: usize,
    capacity: u32,
}

/// How many physical cores of the fastest kind hold these CPUs. A CPU that sysfs does not describe is a core.
fn performance_cores(devices: &Path, cpus: impl Iterator<Item = usize>) -> usize {
    let read = |path: &str| std::fs::read_to_string(devices.join(path)).unwrap_or_default().trim().to_owned();
    let kinds = INTEL_KINDS.map(|kind| read(&format!("{kind}/cpus")));
    let describe = |cpu| {
        let siblings = read(&format!("system/cpu/cpu{cpu}/topology/thread_siblings_list"));
        let core = siblings.split([',', '-']).next().and_then(|first| first.parse().ok()).unwrap_or(cpu);
        // The scheduler's measure of speed, in which the fastest core has 1,024.
        let capacity = read(&format!("system/cpu/cpu{cpu}/cpu_capacity")).parse().unwrap_or(1024u32);
        let kind = kinds.iter().position(|list| is_listed(list, cpu)).unwrap_or(kinds.len());
        Cpu { core, kind, capacity }
    };
    let mut cpus: Vec<Cpu> = cpus.map(describe).collect();
    let best_kind = cpus.iter().map(|cpu| cpu.kind).min();
    cpus.retain(|cpu| Some(cpu.kind) == best_kind);
    let fastest = cpus.iter().map(|cpu| cpu.capacity).max().unwrap_or(0);
    cpus.iter().filter(|cpu| cpu.capacity >= fastest / 2).map(|cpu| cpu.core).collect::<BTreeSet<_>>().len()
}

/// Whether a list such as `0-3,8` holds `cpu`.
fn is_listed(list: &str, cpu: usize) -> bool {
    list.split(',').any(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        matches!((first.parse(), last.parse()), (Ok(first), Ok(last)) if (first..=last).contains(&cpu))
    })
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    /// A sysfs with these siblings and capacities for its CPUs, and these lists of Intel's kinds of core.
    fn machine(cpus: &[(&str, u32)], kinds: &[(&str, &str)]) -> impl Fn(&[usize]) -> usize + use<> {
        let devices = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            std::fs::create_dir_all(devices.path().join(path).parent().unwrap()).unwrap();
            std::fs::write(devices.path().join(path), format!("{text}\n")).unwrap();
        };
        kinds.iter().for_each(|(kind, list)| write(&format!("{kind}/cpus"), list));
        for (cpu, (siblings, capacity)) in cpus.iter().enumerate() {
            write(&format!("system/cpu/cpu{cpu}/topology/thread_siblings_list"), siblings);
            write(&format!("system/cpu/cpu{cpu}/cpu_capacity"), &capacity.to_string());
        }
        move |allowed| performance_cores(devices.path(), allowed.iter().copied())
    }

    #[test]
    fn hyperthreads_count_once_within_the_affinity() {
        let cores = machine(&["0,2", "1,3", "0,2", "1,3"].map(|siblings| (siblings, 1024)), &[]);
        assert_eq!([cores(&[0, 1, 2, 3]), cores(&[0, 2]), cores(&[2, 3])], [2, 1, 2]);
    }

    #[test]
    fn efficiency_cores_count_only_when_there_are_no_others() {
        let cpus = ["0-1", "0-1", "2-3", "2-3", "4", "5", "6"].map(|siblings| (siblings, 1024));
        let intel = machine(&cpus, &[("cpu_core", "0-3"), ("cpu_atom", "4-5,6")]);
        assert_eq!([intel(&[0, 1, 2, 3, 4, 5, 6]), intel(&[1, 6]), intel(&[4, 5, 6])], [2, 1, 3]);
        let arm = machine(&[("0", 400), ("1", 400), ("2", 850), ("3", 850), ("4", 1024)], &[]);
        assert_eq!([arm(&[0, 1, 2, 3, 4]), arm(&[0, 1])], [3, 2]);
    }

    #[test]
    fn low_power_cores_count_only_when_there_are_no_others() {
        // A Core Ultra 7 255H: six performance cores, eight efficiency cores and two low-power ones.
        let numbers: Vec<usize> = (0..16).collect();
        let siblings: Vec<String> = numbers.iter().map(usize::to_string).collect();
        let cpus: Vec<_> = siblings.iter().map(|siblings| (siblings.as_str(), 1024)).collect();
        let cores = machine(&cpus, &[("cpu_core", "0-5"), ("cpu_atom", "6-13"), ("cpu_lowpower", "14-15")]);
        assert_eq!([cores(&numbers), cores(&numbers[6..]), cores(&numbers[14..]), cores(&[5, 15])], [6, 8, 2, 1]);
    }

    #[test]
    fn without_sysfs_each_cpu_is_a_core() {
        assert_eq!(machine(&[], &[])(&[0, 1, 5]), 3);
    }
}
