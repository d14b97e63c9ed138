//! For how long processes have waited for disks, by the kernel's pressure stall information.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use gleaner_collectors::Process;
use gleaner_model::Seconds;
use walkdir::WalkDir;

use super::cgroup;

/// Further groups are not read, so that a look stays cheap on a machine full of containers.
const MOST_GROUPS: usize = 2000;

/// The time since boot in which some process of the machine has waited for a disk.
pub(crate) fn machine_stall() -> Option<Seconds> {
    stall_in("/proc/pressure/io".as_ref())
}

/// The same for each version 2 cgroup that holds no other. Those have the machine's logins, services and desktop programs,
/// but not the kernel's own threads, which also wait for what guests have written.
pub(crate) fn group_stalls() -> BTreeMap<PathBuf, Seconds> {
    let Some(top) = cgroup::version_2() else { return BTreeMap::new() };
    let groups = WalkDir::new(top).min_depth(1).into_iter().filter_entry(|entry| entry.file_type().is_dir());
    let groups = Vec::from_iter(groups.flatten().take(MOST_GROUPS).map(|entry| entry.into_path()));
    // The walk gives a group's children right after it.
    let is_leaf =
        |&(index, group): &(usize, &PathBuf)| groups.get(index + 1).is_none_or(|next| !next.starts_with(group));
    let leaves = groups.iter().enumerate().filter(is_leaf);
    leaves.filter_map(|(_, group)| Some((group.clone(), stall_in(&group.join("io.pressure"))?))).collect()
}

/// Whether the group holds a gleaner or its guests, whoever runs them.
pub(crate) fn is_gleaners(group: &Path) -> bool {
    let pids = fs::read_to_string(group.join("cgroup.procs")).unwrap_or_default();
    group.ends_with("guests") && group.to_string_lossy().contains("/gleaner-")
        || pids.lines().filter_map(|pid| Process::read(pid.parse().ok()?)).any(|process| process.gleaner)
}

/// Why owners' waits for a disk cannot be seen here, if they cannot.
pub(crate) fn warning() -> Option<String> {
    let cause = match (machine_stall(), cgroup::version_2()) {
        (None, _) => "the kernel shows no pressure (an administrator can boot it with psi=1)",
        (_, None) => "there are no version 2 cgroups",
        _ => return None,
    };
    Some(format!("{cause}, so guests are not stopped when they hold up an owner's use of the disk"))
}

fn stall_in(file: &Path) -> Option<Seconds> {
    let microseconds: f64 = fs::read_to_string(file).ok()?.lines().next()?.rsplit_once("total=")?.1.parse().ok()?;
    Some(Seconds(microseconds * 1e-6))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_in_which_some_process_has_waited_is_read() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text =
            "some avg10=1.00 avg60=0.50 avg300=0.10 total=2500000\nfull avg10=0.00 avg60=0.00 avg300=0.00 total=7\n";
        fs::write(&file, text).unwrap();
        assert_eq!(stall_in(file.path()), Some(Seconds(2.5)));
    }
}
