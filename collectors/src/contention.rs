//! Whether owners get the CPUs that they want.
//!
//! This reads only the machine's totals and gleaner's own processes, so it is cheap enough to do several times a
//! second, and works where `hidepid` hides the owners.

use std::collections::{BTreeMap, BTreeSet};
use std::{fs, io};

use rustix::time::ClockId;

use crate::announcement::hidden_threads;
use crate::guests::Guests;
use crate::snapshot::{CpuTicks, Process, Snapshot, pids, seconds_on, ticks_per_second};

/// Niced time beyond that of visible guests, in CPUs, that is more than rounding.
const SOME_HIDDEN_WORK: f64 = 0.15;

/// How the CPUs were shared between two samples.
#[derive(Clone, Copy, Debug, Default)]
pub struct Contention {
    pub seconds: f64,
    /// The CPUs that this process may run on.
    pub cpus: u32,
    /// The owners' threads that were runnable at the end, up to one for each core.
    pub wanted: u32,
    /// The CPUs that owners used.
    pub owners: f64,
    /// The CPUs that this process and its descendants used.
    pub ours: f64,
    /// How many of `cpus` were left idle.
    pub spare: f64,
}

pub struct ContentionSample {
    /// A snapshot of every gleaner's processes, and no others.
    pub guests: Snapshot,
    /// How many runnable threads each guest has, by pid.
    pub runnable: BTreeMap<i32, u32>,
    /// How the CPUs were shared since the previous sample. `None` for a first sample.
    pub contention: Option<Contention>,
}

#[derive(Default)]
pub struct ContentionMonitor {
    /// The processes that are known not to be guests, and so are not read again.
    non_guests: BTreeSet<i32>,
    all: Guests,
    ours: Guests,
    last: Option<Counters>,
    /// The machine's ticks at the latest `glance`.
    glanced: Option<CpuTicks>,
}

/// The machine's clocks at one sample, in seconds.
#[derive(Clone, Copy)]
struct Counters {
    at: f64,
    /// The idle time of all CPUs.
    idle: f64,
    /// The idle time of the CPUs that this process may run on.
    spare: f64,
    niced: f64,
}

impl ContentionMonitor {
    /// False if every runnable thread but the caller can have one of so many CPUs, or if that is unknown. This check
    /// costs next to nothing.
    pub fn is_anyone_waiting(cpus: u32) -> bool {
        let load = fs::read_to_string("/proc/loadavg").unwrap_or_default();
        let runnable = load.split([' ', '/']).nth(3).and_then(|count| count.parse::<u32>().ok());
        runnable.is_some_and(|runnable| runnable.saturating_sub(1) > cpus)
    }

    /// The CPUs that were idle or ran niced programs since the last glance, which are all that guests could have had. This
    /// reads one file, where a sample reads one for each of gleaner's threads.
    pub fn glance(&mut self) -> Option<f64> {
        let last = std::mem::replace(&mut self.glanced, CpuTicks::read().ok().map(|(_, ticks)| ticks));
        cpus_left_between(&last?, self.glanced.as_ref()?)
    }

    /// Forgets the last sample, so that the next is a first one.
    pub fn reset(&mut self) {
        self.last = None;
    }

    pub fn sample(&mut self) -> io::Result<ContentionSample> {
        let at = seconds_on(ClockId::Monotonic);
        let (stat, ticks) = CpuTicks::read()?;
        let (known, unknown): (BTreeSet<i32>, _) = pids()?.partition(|pid| self.non_guests.contains(pid));
        let processes = unknown.iter().copied().filter_map(Process::read).collect();
        let mut guests = Snapshot { at, cores: ticks.cores, idle: ticks.idle / ticks_per_second(), processes };
        guests.processes = guests.trees(|process| process.gleaner).into_iter().copied().collect();
        let runnable = BTreeMap::from_iter(guests.processes.iter().map(|guest| (guest.pid, guest.runnable_threads())));
        self.non_guests = known.into_iter().chain(unknown).filter(|pid| !runnable.contains_key(pid)).collect();

        let all = self.all.advance(&guests);
        let ours = self.ours.advance_under(&guests, |process| process.pid.cast_unsigned() == std::process::id());
        let (cpus, spare) = idle_ticks_of(&stat, &fs::read_to_string("/proc/self/status")?);
        let now = Counters {
            at,
            idle: guests.idle,
            spare: spare / ticks_per_second(),
            niced: ticks.nice / ticks_per_second(),
        };
        let everyone = stat.lines().find_map(|line| line.strip_prefix("procs_running ")?.parse::<u32>().ok());
        let contention = self.last.replace(now).filter(|last| last.at < at).map(|last| {
            let seconds = now.at - last.at;
            let idle = now.idle - last.idle;
            // Another user's guests may be hidden. They are niced, and have to be at work to count.
            let niced = (now.niced - last.niced - all) / seconds;
            let may_hide = niced > SOME_HIDDEN_WORK && Process::read(1).is_none();
            let hidden = if may_hide { hidden_threads(|pid| runnable.contains_key(&pid)) } else { 0 };
            let guests = hidden.saturating_add(runnable.values().sum());
            Contention {
                seconds,
                cpus,
                wanted: everyone.unwrap_or(0).saturating_sub(guests).min(ticks.cores),
                owners: f64::from(ticks.cores) - (idle + all) / seconds - niced.clamp(0.0, hidden.into()),
                ours: ours / seconds,
                spare: (now.spare - last.spare) / seconds,
            }
        });
        Ok(ContentionSample { guests, runnable, contention })
    }
}

fn cpus_left_between(before: &CpuTicks, after: &CpuTicks) -> Option<f64> {
    let left = after.idle + after.nice - before.idle - before.nice;
    (after.total > before.total).then(|| f64::from(after.cores) * left / (after.total - before.total))
}

/// How many CPUs a process with this `status` may run on, and their idle ticks.
fn idle_ticks_of(stat: &str, status: &str) -> (u32, f64) {
    let list = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap_or_default();
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse::<u32>().ok()?..=last.parse().ok()?)
    };
    let allowed = Vec::from_iter(list.trim().split(',').filter_map(range));
    let idle = |line: &str| {
        let cpu = line.strip_prefix("cpu")?.split(' ').next()?.parse().ok()?;
        let is_allowed = allowed.is_empty() || allowed.iter().any(|range| range.contains(&cpu));
        if is_allowed { CpuTicks::parse(line) } else { None }
    };
    stat.lines().filter_map(idle).fold((0, 0.0), |(cpus, sum), ticks| (cpus + 1, sum + ticks.idle))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn owners_leave_what_is_idle_or_niced() {
        let ticks = |line: &str| CpuTicks::parse(&format!("cpu {line}\ncpu0\ncpu1")).unwrap();
        let since_start = |line| cpus_left_between(&ticks("5 5 5 5 5"), &ticks(line));
        let left = ["155 5 55 5 5", "105 55 5 30 30", "5 5 5 5 5"].map(since_start);
        assert_eq!(left, [Some(0.0), Some(1.0), None]);
    }

    #[test]
    fn only_the_cpus_that_may_be_used_count_as_spare() {
        let stat = "cpu  0 0 0 1111 0\ncpu0 0 0 0 1 0\ncpu1 0 0 0 10 0\ncpu2 0 0 0 100 0\ncpu3 0 0 0 900 100\nintr 4\n";
        assert_eq!(idle_ticks_of(stat, "Name:\tx\nCpus_allowed_list:\t0,2-7\n"), (3, 1101.0));
        assert_eq!(idle_ticks_of(stat, ""), (4, 1111.0));
    }
}
