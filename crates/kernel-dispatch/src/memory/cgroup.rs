//! The memory controllers of cgroups, as `cgroup-v2.rst` and `cgroup-v1/memory.rst` in Linux's manual describe them.

use std::path::{Component, Path, PathBuf};

use super::procfs::{field, read};

/// The names that one version of cgroups uses.
struct Version {
    file_system: &'static str,
    /// As `/proc/self/cgroup` and the mount's options list it. Version 2 lists none.
    controller: Option<&'static str>,
    /// Files of one number. Past `memory.high` a process is not ended, but all but stopped.
    limits: &'static [&'static str],
    /// The field of `memory.stat` with the least limit of all ancestors, even those that a container cannot see.
    inherited_limit: Option<&'static str>,
    usage: &'static str,
    /// The fields of `memory.stat` whose pages are dropped when the limit is met. Shared memory is in neither.
    file_pages: [&'static str; 2],
}

const VERSIONS: &[Version] = &[
    Version {
        file_system: "cgroup",
        controller: Some("memory"),
        limits: &["memory.limit_in_bytes"],
        inherited_limit: Some("hierarchical_memory_limit"),
        usage: "memory.usage_in_bytes",
        file_pages: ["total_active_file", "total_inactive_file"],
    },
    Version {
        file_system: "cgroup2",
        controller: None,
        limits: &["memory.max", "memory.high"],
        inherited_limit: None,
        usage: "memory.current",
        file_pages: ["active_file", "inactive_file"],
    },
];

/// Version 1 writes no limit as a number near 2⁶³.
const UNLIMITED: u64 = 1 << 62;

/// One cgroup that holds the process.
pub(super) struct Cgroup {
    version: &'static Version,
    folder: PathBuf,
    /// Whether it has ancestors that are not mounted.
    hides_ancestors: bool,
}

impl Cgroup {
    /// The process's own and all their ancestors, in the file system under `root`.
    pub(super) fn around_process(root: &Path) -> Vec<Self> {
        let (memberships, mounts) = (read(root.join("proc/self/cgroup")), read(root.join("proc/self/mountinfo")));
        let mut found = Vec::new();
        for version in VERSIONS {
            let Some(own) = memberships.lines().find_map(|line| version.membership(line)) else { continue };
            for (top, mount_point) in mounts.lines().filter_map(|line| version.mount(line)) {
                let is_inside = |path: &&Path| !path.components().any(|part| part == Component::ParentDir);
                let below_top = own.strip_prefix(&top).ok().filter(is_inside);
                let mount_point = root.join(mount_point.trim_start_matches('/'));
                // Inside a cgroup namespace the top is always `/`, but only the true root of version 1 has this file.
                let is_whole = mount_point.join("release_agent").exists();
                found.extend(below_top.into_iter().flat_map(Path::ancestors).map(|path| Self {
                    version,
                    folder: mount_point.join(path),
                    hides_ancestors: !is_whole && path.as_os_str().is_empty(),
                }));
            }
        }
        found
    }

    /// How many more bytes its processes can write. `None` if it has no limit.
    pub(super) fn free_bytes(&self) -> Option<u64> {
        let Version { limits, inherited_limit, usage, file_pages, .. } = self.version;
        let number = |name: &&str| read(self.folder.join(name)).trim().parse::<u64>().ok();
        // Linux adds up every descendant for this file, so it is read only where there is a limit.
        let stat = std::cell::LazyCell::new(|| read(self.folder.join("memory.stat")));
        let inherited = inherited_limit.filter(|_| self.hides_ancestors).and_then(|name| field(&stat, name));
        let limit = limits.iter().filter_map(number).chain(inherited).min().filter(|&limit| limit < UNLIMITED)?;
        let droppable = file_pages.iter().filter_map(|name| field(&stat, name)).fold(0, u64::saturating_add);
        Some(limit.saturating_sub(number(usage).unwrap_or(0).saturating_sub(droppable)))
    }
}

impl Version {
    /// The path in a line of `/proc/self/cgroup`, such as `4:memory:/jobs/7` or `0::/jobs/7`.
    fn membership<'a>(&self, line: &'a str) -> Option<&'a Path> {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        controllers.split(',').any(|name| name == self.controller.unwrap_or("")).then(|| Path::new(path))
    }

    /// The cgroup at a mount's top and where it is mounted, from a line of `/proc/self/mountinfo`, such as
    /// `40 36 0:36 /jobs /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory`.
    fn mount(&self, line: &str) -> Option<(String, String)> {
        let (places, kind) = line.split_once(" - ")?;
        let (file_system, options) = (kind.split(' ').next()?, kind.rsplit(' ').next()?);
        let has_memory = self.controller.is_none_or(|controller| options.split(',').any(|name| name == controller));
        let mut paths = places.split(' ').skip(3).map(unescaped);
        (file_system == self.file_system && has_memory).then(|| paths.next().zip(paths.next()))?
    }
}

fn unescaped(path: &str) -> String {
    path.replace(r"\040", " ").replace(r"\011", "\t").replace(r"\012", "\n").replace(r"\134", r"\")
}
