//! Linux, where the machine and each cgroup around the process can run out of memory.

use std::path::Path;
use std::sync::LazyLock;

use super::cgroup::Cgroup;
use super::procfs::{field, read};

/// How many more bytes the process can write, if the system drops every file page that it can read again.
pub(super) fn free_bytes() -> Option<u64> {
    static CGROUPS: LazyLock<Vec<Cgroup>> = LazyLock::new(|| Cgroup::around_process(Path::new("/")));
    least_free(&read("/proc/meminfo"), &CGROUPS)
}

/// The process's memory that no file backs.
pub(super) fn held_bytes() -> u64 {
    kilobytes(&read("/proc/self/status"), "RssAnon:").unwrap_or(0)
}

fn least_free(meminfo: &str, cgroups: &[Cgroup]) -> Option<u64> {
    cgroups.iter().filter_map(Cgroup::free_bytes).chain(kilobytes(meminfo, "MemAvailable:")).min()
}

fn kilobytes(text: &str, name: &str) -> Option<u64> {
    field(text, name).map(|count| count.saturating_mul(1024))
}

#[cfg(test)]
mod tests {
    use super::*;

    const V2: (&str, &str) =
        ("proc/self/mountinfo", "35 24 0:30 / /cg rw,nosuid shared:9 - cgroup2 cgroup2 rw,nsdelegate");
    const V1_UNLIMITED: &str = "9223372036854771712";

    /// What is free under these files, on a machine that has 1,024,000 bytes available.
    fn free(files: &[(&str, &str)]) -> u64 {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            std::fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
            std::fs::write(root.path().join(path), format!("{text}\n")).unwrap();
        }
        let meminfo = "MemTotal:  9000 kB\nMemFree:  10 kB\nMemAvailable:    1000 kB\n";
        least_free(meminfo, &Cgroup::around_process(root.path())).unwrap()
    }

    #[test]
    fn without_a_tighter_limit_the_machine_decides() {
        assert_eq!(free(&[]), 1_024_000);
        for limit in ["max", "2000000", "nonsense"] {
            let files = [V2, ("proc/self/cgroup", "0::/"), ("cg/memory.max", limit), ("cg/memory.current", "7")];
            assert_eq!(free(&files), 1_024_000);
        }
        assert_eq!(least_free("", &[]), None);
    }

    #[test]
    fn file_pages_are_not_use_but_shared_memory_is() {
        let stat = "anon 200\nfile 700\nshmem 100\ninactive_file 450\nactive_file 150\nfile_mapped 600";
        let used = [("cg/memory.max", "1000"), ("cg/memory.current", "900"), ("cg/memory.stat", stat)];
        assert_eq!(free(&[&[V2, ("proc/self/cgroup", "0::/")], &used[..]].concat()), 700);
    }

    #[test]
    fn the_tightest_of_nested_limits_decides_and_the_throttling_one_counts() {
        let nested = |parent_use, own_high| {
            free(&[
                V2,
                ("proc/self/cgroup", "0::/pod/a:b"),
                ("cg/pod/memory.max", "5000"),
                ("cg/pod/memory.current", parent_use),
                ("cg/pod/a:b/memory.max", "3000"),
                ("cg/pod/a:b/memory.high", own_high),
                ("cg/pod/a:b/memory.current", "1000"),
                ("cg/pod/other/memory.max", "1"),
            ])
        };
        assert_eq!([nested("1000", "max"), nested("4500", "max"), nested("1000", "1200")], [2000, 500, 200]);
        assert_eq!(nested("1000", "900"), 0);
    }

    #[test]
    fn version_1_is_found_among_other_controllers_and_beside_version_2() {
        let mounts = "1 0 0:1 / /cg/cpu rw - cgroup cgroup rw,cpu,cpuacct\n\
                      2 0 0:2 / /cg/unified rw - cgroup2 cgroup2 rw\n\
                      3 0 0:3 / /cg/memory rw - cgroup cgroup rw,memory";
        let files = [
            ("proc/self/mountinfo", mounts),
            ("proc/self/cgroup", "5:cpu,cpuacct:/other\n4:memory:/jobs/7\n0::/"),
            ("cg/memory/memory.limit_in_bytes", V1_UNLIMITED),
            ("cg/memory/other/memory.limit_in_bytes", "1"),
            ("cg/memory/jobs/memory.limit_in_bytes", "4000"),
            ("cg/memory/jobs/memory.usage_in_bytes", "3900"),
            ("cg/memory/jobs/memory.stat", "active_file 1\ntotal_active_file 1000\ntotal_inactive_file 500"),
            ("cg/memory/jobs/7/memory.limit_in_bytes", V1_UNLIMITED),
        ];
        assert_eq!(free(&files), 1600);
    }

    #[test]
    fn a_container_that_sees_only_its_own_folder_still_has_the_limit_above_it() {
        let files = [
            ("proc/self/mountinfo", r"3 0 0:3 /pod/a\134x2db /c\040g ro - cgroup cgroup rw,memory"),
            ("proc/self/cgroup", r"4:memory:/pod/a\x2db"),
            ("c g/memory.limit_in_bytes", V1_UNLIMITED),
            ("c g/memory.usage_in_bytes", "500"),
            ("c g/memory.stat", "hierarchical_memory_limit 2000\ntotal_inactive_file 100"),
        ];
        assert_eq!(free(&files), 1600);
    }

    #[test]
    fn the_limit_of_a_cgroup_that_the_process_has_left_is_not_its_own() {
        assert_eq!(free(&[V2, ("proc/self/cgroup", "0::/../host"), ("cg/memory.max", "1")]), 1_024_000);
    }
}
