//! The control groups that the agent finds itself in.

use std::fs;
use std::path::{Path, PathBuf};

pub(super) const TOP: &str = "/sys/fs/cgroup";

/// The top of the version 2 hierarchy, which systemd also keeps where the controllers are those of version 1.
pub(super) fn version_2() -> Option<PathBuf> {
    [TOP.into(), Path::new(TOP).join("unified")].into_iter().find(|top| top.join("cgroup.controllers").exists())
}

/// The agent's group for this controller, and then each one above it that can be seen.
pub(super) fn lineage(controller: &str) -> Vec<PathBuf> {
    let Some((top, own)) = locate(&fs::read_to_string("/proc/self/cgroup").unwrap_or_default(), controller) else {
        return Vec::new();
    };
    own.ancestors().take_while(|group| group.starts_with(&top)).filter(|group| group.is_dir()).map(Into::into).collect()
}

/// The top of the controller's hierarchy, and the group in it. Version 1 names its controllers, and version 2 has the rest.
fn locate(groups: &str, controller: &str) -> Option<(PathBuf, PathBuf)> {
    let entries = || groups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let (top, path) = match entries().find(|(names, _)| names.split(',').any(|name| name == controller)) {
        Some((_, path)) => (Path::new(TOP).join(controller), path),
        None => (TOP.into(), entries().find(|(names, _)| names.is_empty())?.1),
    };
    Some((top.clone(), top.join(path.trim_start_matches('/'))))
}

/// Whether the agent shares a CPU weight with its group, so that its priority means nothing outside that.
pub(super) fn weighs_cpu() -> bool {
    // The true root has no weight in version 2, and has a release agent in version 1.
    let has_weight = |group: &PathBuf| {
        group.join("cpu.weight").exists() || group.join("cpu.shares").exists() && !group.join("release_agent").exists()
    };
    lineage("cpu").iter().any(has_weight)
}

/// A group inside the agent's own, in which all guests together have the least weight.
pub(super) struct IdleGroup(PathBuf);

impl IdleGroup {
    /// The group, if the user may make one. Only version 1 lets a group hold both processes and such a group, so version 2
    /// has a `scope` instead.
    pub(super) fn find() -> Option<Self> {
        let own = lineage("cpu").into_iter().next().filter(|_| weighs_cpu())?;
        let may_write = rustix::fs::access(&own, rustix::fs::Access::WRITE_OK).is_ok();
        (may_write && own.join("tasks").exists() && own.join("cpu.idle").exists())
            .then(|| Self(own.join("gleaner-idle")))
    }

    /// Makes the group if need be, as agents share it and another may have removed it. A failure does no harm: wherever
    /// there is such a group, the `OwnerGuard` also pauses guests that hold owners up.
    pub(super) fn enter_with_this_thread(&self) {
        fs::create_dir(&self.0).ok();
        fs::write(self.0.join("cpu.idle"), "1").and_then(|()| fs::write(self.0.join("tasks"), "0")).ok();
    }

    /// Removes the group. That fails while another agent's guests are in it, and then it is to stay.
    pub(super) fn remove(&self) {
        fs::remove_dir(&self.0).ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_controller_is_found_in_either_version() {
        let own = |controller| locate("3:cpuset:/a\n2:cpu,cpuacct:/b:c\n0::/user.slice/d\n", controller).unwrap().1;
        assert_eq!([own("cpu"), own("memory")], ["cpu/b:c", "user.slice/d"].map(|path| Path::new(TOP).join(path)));
    }
}
