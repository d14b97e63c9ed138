//! One reading of the kernel's CPU counters, from `/proc`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};

use rustix::time::{ClockId, clock_gettime};

const MOST_THREADS_READ: usize = 512;

#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot {
    /// Seconds on the monotonic clock.
    pub at: f64,
    pub cores: u32,
    /// CPU seconds spent idle since boot. The kernel times idleness exactly but only samples the
    /// other states, so busy time is taken as what is left.
    pub idle: f64,
    pub processes: Vec<Process>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Process {
    pub pid: i32,
    pub parent: i32,
    pub group: i32,
    pub session: i32,
    /// Clock ticks from boot to its start. With `pid`, this names a process for good.
    pub started: u64,
    pub runnable: bool,
    pub zombie: bool,
    /// Whether the process is gleaner itself, whoever runs it.
    pub gleaner: bool,
    /// CPU seconds of its own threads.
    pub own: f64,
    /// CPU seconds of the children that it has waited for.
    pub reaped: f64,
    pub threads: u32,
    /// Bytes in memory, shared ones included.
    pub resident: u64,
}

impl Snapshot {
    /// Reads the counters of the machine and of every process. Fails where there is no Linux `/proc`.
    pub fn take() -> io::Result<Self> {
        let at = seconds_on(ClockId::Monotonic);
        let (_, ticks) = CpuTicks::read()?;
        let processes = pids()?.filter_map(Process::read).collect();
        Ok(Self { at, cores: ticks.cores, idle: ticks.idle / ticks_per_second(), processes })
    }

    /// The processes that `is_root` picks, and all their descendants.
    pub fn trees(&self, is_root: impl Fn(&Process) -> bool) -> Vec<&Process> {
        let mut children: BTreeMap<i32, Vec<&Process>> = BTreeMap::new();
        let mut found = Vec::new();
        for process in &self.processes {
            if is_root(process) {
                found.push(process);
            } else {
                children.entry(process.parent).or_default().push(process);
            }
        }
        let mut next = 0;
        while let Some(process) = found.get(next) {
            found.extend(children.remove(&process.pid).unwrap_or_default());
            next += 1;
        }
        found
    }
}

impl Process {
    /// Reads one process's counters. `None` if the process has gone.
    pub fn read(pid: i32) -> Option<Self> {
        let mut process = Self::read_from(&format!("/proc/{pid}/stat"))?;
        process.gleaner |= pid.cast_unsigned() == std::process::id();
        Some(process)
    }

    fn read_from(path: &str) -> Option<Self> {
        // One read into a fixed buffer: this runs for every process in every sample.
        let mut buffer = [0; 1024];
        let length = File::open(path).ok()?.read(&mut buffer).ok()?;
        Self::parse(&String::from_utf8_lossy(&buffer[..length]), ticks_per_second())
    }

    /// How many of the process's threads are runnable. Its own state is only its main thread's, which may just be
    /// waiting for the others.
    pub fn runnable_threads(&self) -> u32 {
        if self.threads <= 1 {
            return self.runnable.into();
        }
        // A process or a thread that has gone is not runnable.
        let threads = fs::read_dir(format!("/proc/{}/task", self.pid)).into_iter().flatten().flatten();
        let threads =
            threads.take(MOST_THREADS_READ).filter_map(|thread| Self::read_from(thread.path().join("stat").to_str()?));
        threads.filter(|thread| thread.runnable).count() as u32
    }

    /// The bytes that the process's end would free: files' pages are left out, and pages that it shares count in part.
    /// Where the kernel does not say, this is its resident size.
    pub fn own_memory(&self) -> u64 {
        let sums = fs::read_to_string(format!("/proc/{}/smaps_rollup", self.pid)).unwrap_or_default();
        let kilobytes = |name: &str| {
            sums.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse::<u64>().ok())
        };
        kilobytes("Pss_Anon:").zip(kilobytes("Pss_Shmem:")).map_or(self.resident, |(own, shared)| (own + shared) << 10)
    }

    fn parse(stat: &str, ticks_per_second: f64) -> Option<Self> {
        // The name may hold spaces and brackets, so split at the last bracket.
        let (head, tail) = stat.rsplit_once(") ")?;
        let (pid, name) = head.split_once(" (")?;
        let fields: Vec<&str> = tail.split(' ').take(22).collect();
        let number = |index: usize| fields.get(index)?.parse::<i64>().ok();
        let seconds = |user: usize| Some((number(user)? + number(user + 1)?) as f64 / ticks_per_second);
        Some(Self {
            pid: pid.parse().ok()?,
            parent: number(1)? as i32,
            group: number(2)? as i32,
            session: number(3)? as i32,
            started: number(19)? as u64,
            runnable: fields[0] == "R",
            zombie: fields[0] == "Z",
            gleaner: name == "gleaner",
            own: seconds(11)?,
            reaped: seconds(13)?,
            threads: number(17)? as u32,
            resident: (number(21)? as u64).saturating_mul(rustix::param::page_size() as u64),
        })
    }

    pub(crate) fn key(&self) -> ProcessKey {
        (self.pid, self.started)
    }
}

pub(crate) fn pids() -> io::Result<impl Iterator<Item = i32>> {
    Ok(fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()))
}

/// A pid and a start time, which together name a process for good.
pub(crate) type ProcessKey = (i32, u64);

/// The machine-wide line of `/proc/stat`.
pub(crate) struct CpuTicks {
    pub(crate) cores: u32,
    pub(crate) total: f64,
    pub(crate) nice: f64,
    pub(crate) idle: f64,
}

impl CpuTicks {
    /// The text of `/proc/stat`, and its machine-wide line.
    pub(crate) fn read() -> io::Result<(String, Self)> {
        let stat = fs::read_to_string("/proc/stat")?;
        let ticks = Self::parse(&stat).ok_or_else(|| io::Error::other("/proc/stat has no cpu line"))?;
        Ok((stat, ticks))
    }

    pub(crate) fn parse(stat: &str) -> Option<Self> {
        let mut lines = stat.lines().take_while(|line| line.starts_with("cpu"));
        // The fields after the eighth repeat time that the first two hold.
        let fields = lines.next()?.split_whitespace().skip(1).take(8);
        let ticks: Vec<f64> = fields.map(|field| field.parse().ok()).collect::<Option<_>>()?;
        let [_user, nice, _system, idle, waiting_for_io, ..] = ticks[..] else { return None };
        let cores = (lines.count() as u32).max(1);
        Some(Self { cores, total: ticks.iter().sum(), nice, idle: idle + waiting_for_io })
    }
}

pub(crate) fn seconds_on(clock: ClockId) -> f64 {
    let time = clock_gettime(clock);
    time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
}

pub(crate) fn ticks_per_second() -> f64 {
    rustix::param::clock_ticks_per_second() as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_brackets_does_not_shift_the_fields() {
        let stat = "42 (a) R 1 (b) S 7 8 9 0 -1 4194304 1 0 0 0 150 50 300 100 20 0 1 0 12345 999 3";
        let expected = Process {
            pid: 42,
            parent: 7,
            group: 8,
            session: 9,
            started: 12345,
            own: 2.0,
            reaped: 4.0,
            threads: 1,
            resident: 3 * rustix::param::page_size() as u64,
            ..Process::default()
        };
        assert_eq!(Process::parse(stat, 100.0), Some(expected));
        assert_eq!(Process::parse("42 (cut) S 7", 100.0), None);
    }

    #[test]
    fn waiting_for_io_is_idle_and_virtual_guests_count_once() {
        let ticks = CpuTicks::parse("cpu  10 20 30 400 40 0 0 0 7 7\ncpu0 1\ncpu1 1\nintr 5\n").unwrap();
        assert_eq!((ticks.cores, ticks.total, ticks.nice, ticks.idle), (2, 500.0, 20.0, 440.0));
    }
}
