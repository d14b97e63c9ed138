//! Which CPUs are hyperthreads of one core, how busy each is, and which of them a thread may run on.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

/// CPUs, by the kernel's numbers.
pub(crate) type Cpus = BTreeSet<usize>;

const FOLDER: &str = "/sys/devices/system/cpu";

pub(crate) fn has_hyperthreads() -> bool {
    fs::read_to_string(format!("{FOLDER}/smt/active")).is_ok_and(|active| active.trim() == "1")
}

/// Those CPUs, core by core.
pub(crate) fn by_core(cpus: &Cpus) -> Vec<Cpus> {
    let mut cores = BTreeMap::<_, Cpus>::new();
    for &cpu in cpus {
        let siblings = fs::read_to_string(format!("{FOLDER}/cpu{cpu}/topology/thread_siblings_list"));
        cores.entry(siblings.unwrap_or_else(|_| cpu.to_string())).or_default().insert(cpu);
    }
    cores.into_values().collect()
}

/// The seconds since boot for which each CPU has run programs that are not niced, as guests are.
pub(crate) fn unniced_time() -> BTreeMap<usize, f64> {
    let stat = fs::read_to_string("/proc/stat").unwrap_or_default();
    let ticks_per_second = rustix::param::clock_ticks_per_second() as f64;
    let of_cpu = |line: &str| {
        let mut fields = line.strip_prefix("cpu")?.split(' ');
        Some((fields.next()?.parse().ok()?, fields.next()?.parse::<f64>().ok()? / ticks_per_second))
    };
    stat.lines().filter_map(of_cpu).collect()
}

/// The ids of the process's threads.
pub(crate) fn threads_of(pid: i32) -> impl Iterator<Item = i32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    threads.filter_map(|thread| thread.file_name().to_str()?.parse().ok())
}

/// The CPUs that a thread may run on, where 0 stands for the calling one. `None` if it has gone.
#[cfg(target_os = "linux")]
pub(crate) fn affinity(thread: i32) -> Option<Cpus> {
    use rustix::thread::{CpuSet, Pid, sched_getaffinity};
    let set = sched_getaffinity(Pid::from_raw(thread)).ok()?;
    Some((0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect())
}

#[cfg(target_os = "linux")]
pub(crate) fn set_affinity(thread: i32, cpus: &Cpus) {
    use rustix::thread::{CpuSet, Pid, sched_setaffinity};
    let mut set = CpuSet::new();
    for &cpu in cpus {
        set.set(cpu);
    }
    // This fails only if the thread has gone or has become another user's, or if the CPUs have just been switched off.
    sched_setaffinity(Pid::from_raw(thread), &set).ok();
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn affinity(_: i32) -> Option<Cpus> {
    None
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn set_affinity(_: i32, _: &Cpus) {}
