//! How long to wait for the processes that outlive a task's first one, and whether the task then has a result.
//!
//! The last stage of a pipeline and a daemon look alike, so only what they do tells them apart.

use std::collections::BTreeSet;
use std::time::Duration;

use super::baseline::Baseline;
use super::listing::{FileStatus, Listing};
use crate::{Exit, Order};

/// Leftovers that neither write nor compute for this long are daemons.
const QUIET: Duration = Duration::from_secs(10);
/// Leftovers are ended after this long, unless they are at work on an output.
const BOUND: Duration = Duration::from_secs(20);
/// Leftovers at work on an output have as long again as the task had run, within `BOUND` and this.
const LONGEST_BOUND: Duration = Duration::from_secs(600);
/// When no result is at stake, leftovers only get the time to pass on an error message.
const TIME_FOR_AN_ERROR_MESSAGE: Duration = Duration::from_secs(1);
/// Leftovers are computing if they wanted a CPU in so many of the last eight scans.
const BUSY_SCANS: u32 = 4;
const MOST_NAMED: usize = 5;

/// What a host sees of a task's leftovers at one moment.
#[derive(Default)]
pub struct LeftoverScan {
    /// The names of the leftover processes' programs.
    pub programs: BTreeSet<String>,
    pub is_runnable: bool,
    /// The device and inode of each file that the leftovers have open for writing.
    pub open_files: BTreeSet<(u64, u64)>,
    pub holds_stdout: bool,
    /// What is under the order's search roots, and the files of its streams.
    pub files: Listing,
}

pub struct Leftovers<'a> {
    order: &'a Order,
    baseline: &'a Baseline,
    /// The task's first process exited with 0.
    has_succeeded: bool,
    bound: Duration,
    /// The latest scan, and how long the wait had lasted then.
    latest: Option<LeftoverScan>,
    waited: Duration,
    /// A bit for each of the last eight scans, set if a process wanted a CPU.
    runnable: u8,
    active_at: Duration,
    /// Since when no process has been seen, while something holds the standard error open.
    only_stderr_since: Option<Duration>,
    /// When a result last changed, and its path.
    last_write: Option<(Duration, String)>,
}

impl<'a> Leftovers<'a> {
    /// Begins the wait, for a task whose first process has exited after running for `ran`.
    pub fn new(order: &'a Order, baseline: &'a Baseline, has_succeeded: bool, ran: Duration) -> Self {
        Self {
            order,
            baseline,
            has_succeeded,
            bound: ran.clamp(BOUND, LONGEST_BOUND),
            latest: None,
            waited: Duration::ZERO,
            runnable: 0,
            active_at: Duration::ZERO,
            only_stderr_since: None,
            last_write: None,
        }
    }

    /// Takes in a scan, made when the wait has lasted for `waited`, and says whether to end the leftovers now.
    pub fn should_end(&mut self, scan: LeftoverScan, waited: Duration) -> bool {
        self.waited = waited;
        self.runnable = self.runnable << 1 | u8::from(scan.is_runnable);
        let changed = self.changed_in(&scan.files);
        if self.is_busy() || !changed.is_empty() {
            self.active_at = waited;
        }
        if let Some(path) = changed.into_iter().rfind(|path| self.is_result(path)) {
            self.last_write = Some((waited, path));
        }
        let holds_only_stderr = scan.programs.is_empty() && !scan.holds_stdout;
        self.only_stderr_since = self.only_stderr_since.or(Some(waited)).filter(|_| holds_only_stderr);
        let lacks_output = !self.baseline.produced_files(self.order, &scan.files).0.missing.is_empty();
        self.latest = Some(scan);

        let quiet = waited.saturating_sub(self.active_at);
        if !self.has_succeeded {
            waited >= TIME_FOR_AN_ERROR_MESSAGE
        } else if lacks_output || self.unfinished().is_some() {
            // To end them is to fail the task, so they get more time.
            waited >= self.bound || quiet >= BOUND
        } else if let Some(since) = self.only_stderr_since {
            // One such scan proves nothing, as a pipe closes a moment after its last writer has gone.
            waited.saturating_sub(since) >= TIME_FOR_AN_ERROR_MESSAGE
        } else {
            waited >= BOUND || quiet >= QUIET
        }
    }

    /// The task's exit, if ending the leftovers cost it its result. `files` are as they are after that.
    pub fn fault(&self, files: &Listing) -> Option<Exit> {
        // A process that saves as it is ended had not finished either. A folder's own time shows nothing that its files do
        // not, and changes when its disk is tried.
        let is_saved_late = |path: &String| {
            self.order.is_output(path)
                && !self.order.is_stream(path)
                && !files.get(path).is_some_and(FileStatus::is_folder)
        };
        let path = self.unfinished().or_else(|| self.changed_in(files).into_iter().rfind(is_saved_late));
        let path = path.filter(|_| self.has_succeeded)?;
        let output = match self.order.is_output(&path) || self.order.is_in_project(&path) {
            true => format!("its output `{}`", self.order.name_of(&path)),
            false => "its standard output".into(),
        };
        Some(Exit::Incomplete(format!(
            "{output} was still being written {} s after it had exited; it must `wait` for what it starts",
            self.waited.as_secs()
        )))
    }

    /// Tells the user what was ended.
    pub fn note(&self) -> Option<String> {
        let programs = &self.latest.as_ref()?.programs;
        let mut names = Vec::from_iter(programs.iter().take(MOST_NAMED).map(|name| format!("`{name}`")));
        if programs.len() > MOST_NAMED {
            names.push(format!("{} more", programs.len() - MOST_NAMED));
        }
        (!names.is_empty()).then(|| {
            format!("ended {}, which still ran {} s after the task had exited", names.join(", "), self.waited.as_secs())
        })
    }

    fn is_busy(&self) -> bool {
        self.runnable.count_ones() >= BUSY_SCANS
    }

    /// What a task prints, or writes in its project, is its result if it declares none. Beside declared outputs it is a log.
    fn is_result(&self, path: &str) -> bool {
        let is_all_there_is = self.order.is_in_project(path) || path == self.order.stdout_file();
        self.order.is_output(path) || self.order.outputs.is_empty() && is_all_there_is
    }

    /// The task's paths that differ from the latest scan. In a `wd`, other files may be other tasks'.
    fn changed_in(&self, files: &Listing) -> BTreeSet<String> {
        let Some(latest) = &self.latest else { return BTreeSet::new() };
        let is_own = |path: &str| !self.order.is_in_place() || self.order.is_output(path) || self.order.is_stream(path);
        let paths = latest.files.keys().chain(files.keys());
        paths.filter(|&path| latest.files.get(path) != files.get(path) && is_own(path)).cloned().collect()
    }

    /// The path of a result that the leftovers were not through with at the latest scan.
    fn unfinished(&self) -> Option<String> {
        let latest = self.latest.as_ref()?;
        for (path, file) in &latest.files {
            // Through a project's overlay, a file has another device.
            let is_open = latest.open_files.contains(&(file.device, file.inode))
                || self.order.is_in_project(path) && latest.open_files.iter().any(|&(_, inode)| inode == file.inode);
            if is_open && self.is_result(path) {
                return Some(path.clone());
            }
        }
        if let Some((at, path)) = &self.last_write
            && self.waited.saturating_sub(*at) < QUIET
        {
            return Some(path.clone());
        }
        // Every process inherits the streams, so only one that computes is taken to have more to print.
        let stdout = self.order.stdout_file();
        (latest.holds_stdout && self.is_busy() && self.is_result(&stdout)).then_some(stdout)
    }
}

#[cfg(test)]
mod tests {
    use gleaner_model::FileRef;

    use super::*;

    fn order() -> Order {
        let order = serde_json::json!({
            "attempt": 1, "sweep": 1, "slots": 1, "limit": 1, "folder": "/a", "cwd": "/a/cwd", "argv": [], "env": [],
            "inputs": [], "outputs": [FileRef::literal("out")], "cpus": 1, "memory": 0, "digest": "",
        });
        serde_json::from_value(order).unwrap()
    }

    fn scan(programs: &[&str], size: u64) -> LeftoverScan {
        let out = FileStatus { mode: 0o100644, links: 1, size, ..FileStatus::default() };
        LeftoverScan {
            programs: programs.iter().map(|&name| name.into()).collect(),
            files: [("/a/cwd/out".to_owned(), out)].into(),
            ..LeftoverScan::default()
        }
    }

    #[test]
    fn a_writer_that_has_just_gone_is_not_taken_for_a_daemon_that_holds_stderr() {
        let (order, baseline) = (order(), Baseline::default());
        let mut leftovers = Leftovers::new(&order, &baseline, true, Duration::ZERO);
        assert!(!leftovers.should_end(scan(&["sh"], 1), Duration::from_secs(1)));
        assert!(!leftovers.should_end(scan(&[], 2), Duration::from_secs(2)));
        assert!(!leftovers.should_end(scan(&[], 2), Duration::from_secs(4)), "an unseen process may write again");
    }

    #[test]
    fn a_daemon_that_holds_only_stderr_is_given_up_after_a_second() {
        let (order, baseline) = (order(), Baseline::default());
        let mut leftovers = Leftovers::new(&order, &baseline, true, Duration::ZERO);
        assert!(!leftovers.should_end(scan(&[], 1), Duration::from_secs(3)));
        assert!(leftovers.should_end(scan(&[], 1), Duration::from_secs(4)));
        assert_eq!(leftovers.fault(&scan(&[], 1).files), None);
    }
}
