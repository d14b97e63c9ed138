//! How much memory there is for guests, on the machine and within the limits of the agent's cgroups.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use gleaner_model::Bytes;

use super::cgroup;

/// The reserve is a tenth of memory, up to this.
const MOST_USUAL_RESERVE: i64 = 4 << 30;
/// A group that has had no limit is looked at again after this long.
const SEARCH_INTERVAL: Duration = Duration::from_secs(15);
/// A task may take this long to end once one of its processes has been killed.
const JUST_NOW: Duration = Duration::from_secs(5);

/// The memory that guests can have, in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct MemorySupply {
    /// What is available beyond the reserve. Below zero, the reserve is being used.
    pub(crate) room: i64,
    /// What `room` would be if nobody used any memory.
    pub(crate) ceiling: i64,
    pub(crate) reserve: i64,
}

/// Reads the supply. Few cgroups have a limit, so it looks only now and then which of the agent's do.
#[derive(Default)]
pub(crate) struct MemoryGauge {
    limited_groups: Vec<PathBuf>,
    searched: Option<Instant>,
}

impl MemoryGauge {
    /// The supply of the machine or of a cgroup, whichever is tightest, or `None` where it cannot be read. The user's
    /// `reserve` is for the machine.
    pub(crate) fn read(&mut self, reserve: Option<Bytes>) -> Option<MemorySupply> {
        let machine = fs::read_to_string("/proc/meminfo").ok()?;
        let [total, available] = [field(&machine, "MemTotal:")?, field(&machine, "MemAvailable:")?].map(|kb| kb << 10);
        if self.searched.is_none_or(|searched| searched.elapsed() >= SEARCH_INTERVAL) {
            self.limited_groups = cgroup::lineage("memory");
            self.limited_groups.retain(|group| limit_of(group, total).is_some());
            self.searched = Some(Instant::now());
        }
        let groups = self.limited_groups.iter().filter_map(|group| MemorySupply::of_group(group, total));
        Some(groups.fold(MemorySupply::of(total, available, reserve), |one, other| MemorySupply {
            ceiling: one.ceiling.min(other.ceiling),
            ..if other.room < one.room { other } else { one }
        }))
    }
}

/// The group's limit, if it is less than the `machine` has.
fn limit_of(group: &Path, machine: i64) -> Option<i64> {
    let limits = ["memory.max", "memory.high", "memory.limit_in_bytes"].map(|name| number_in(group, name));
    limits.into_iter().flatten().min().filter(|&limit| limit < machine)
}

impl MemorySupply {
    fn of(total: i64, available: i64, reserve: Option<Bytes>) -> Self {
        let reserve = reserve.map_or((total / 10).min(MOST_USUAL_RESERVE), signed);
        Self { room: available - reserve, ceiling: total - reserve, reserve }
    }

    fn of_group(group: &Path, machine: i64) -> Option<Self> {
        let limit = limit_of(group, machine)?;
        let used = GroupMemory::of(group)?;
        Some(Self::of(limit, limit - used.all + used.cached, None))
    }
}

/// The bytes that a cgroup uses.
pub(super) struct GroupMemory {
    pub(super) all: i64,
    /// The part that holds files, and that the kernel can take back.
    pub(super) cached: i64,
}

impl GroupMemory {
    pub(super) fn of(group: &Path) -> Option<Self> {
        let all = number_in(group, "memory.current").or_else(|| number_in(group, "memory.usage_in_bytes"))?;
        let stat = fs::read_to_string(group.join("memory.stat")).ok()?;
        let cached = |name| field(&stat, &format!("total_{name}")).or_else(|| field(&stat, name)).unwrap_or(0);
        Some(Self { all, cached: cached("inactive_file") + cached("active_file") })
    }
}

fn number_in(group: &Path, name: &str) -> Option<i64> {
    fs::read_to_string(group.join(name)).ok()?.trim().parse().ok()
}

/// A size as a signed number, small enough that sums of a few cannot overflow.
pub(crate) fn signed(size: Bytes) -> i64 {
    size.0.min(1 << 60).cast_signed()
}

/// The kernel's kills for want of memory. It counts them, and does not say whom it killed.
#[derive(Default)]
pub(crate) struct OomKills {
    count: Option<i64>,
    latest: Option<Instant>,
}

impl OomKills {
    /// Whether the count has risen lately. This knows only if it is called every few seconds.
    pub(crate) fn has_just_happened(&mut self) -> bool {
        let count = fs::read_to_string("/proc/vmstat").ok().and_then(|counts| field(&counts, "oom_kill"));
        if std::mem::replace(&mut self.count, count).is_some_and(|before| Some(before) < count) {
            self.latest = Some(Instant::now());
        }
        self.latest.is_some_and(|latest| latest.elapsed() < JUST_NOW)
    }
}

/// Lets go of this program's code, most of which ran only at the start or lies beside some that did. What is needed
/// again comes back from the page cache, and the kernel is free to take the rest.
pub(crate) fn release_code_pages() {
    let maps = fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let own = release_code_pages as fn() as usize;
    let code = maps.lines().filter_map(|line| {
        let (from, to) = line.split_once(" r-xp ").filter(|(_, rest)| rest.contains('/'))?.0.split_once('-')?;
        Some(usize::from_str_radix(from, 16).ok()?..usize::from_str_radix(to, 16).ok()?)
    });
    for range in code.filter(|range| range.contains(&own)) {
        // SAFETY: these pages are a file's and were never written to, so they read the same afterwards.
        unsafe { libc::madvise(range.start as *mut libc::c_void, range.len(), libc::MADV_DONTNEED) };
    }
}

fn field(text: &str, name: &str) -> Option<i64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.split_whitespace().next()?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_groups_lowest_limit_counts_and_its_cached_files_are_available() {
        let group = tempfile::tempdir().unwrap();
        let stat = "anon 500\ninactive_file 200\nactive_file 100\n";
        for (name, text) in [("max", "max\n"), ("high", "1000\n"), ("current", "800\n"), ("stat", stat)] {
            fs::write(group.path().join(format!("memory.{name}")), text).unwrap();
        }
        let supply = MemorySupply::of_group(group.path(), 2000).unwrap();
        assert_eq!((supply.room, supply.ceiling), (400, 900));
        assert!(MemorySupply::of_group(group.path(), 900).is_none());
    }
}
