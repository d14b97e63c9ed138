//! A sweep as it goes: a bar on a terminal, and a line now and then elsewhere.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use gleaner_api::documents::{AttemptEvent, AttemptState, SweepState, SweepStatus};
use gleaner_report::sweeps;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use jiff::tz::TimeZone;

use super::{Output, say, to_stderr};

use crate::context;

const FIRST_LINE_AFTER: Duration = Duration::from_secs(5);
/// After this many causes, failures wait for the summary, and tasks that may hang are only counted.
const FAILURES_ANNOUNCED: usize = 10;
/// A split moves the bar by parts of a task.
const STEPS_A_TASK: u64 = 1000;

/// Everything that is printed while the bar is up goes through this, so that the two do not overwrite each other.
pub(super) struct Progress {
    output: Output,
    is_quiet: bool,
    zone: TimeZone,
    bar: ProgressBar,
    began: Instant,
    /// Without a bar, how long after `began` the next line of progress is due.
    next_line: Duration,
    /// The causes of the failures that were shown, each with whether that was its task's last try.
    shown_causes: BTreeSet<(Option<String>, bool)>,
    has_successes: bool,
    has_shown_forecast: bool,
    /// The tasks that were said to hang.
    shown_hangs: BTreeSet<String>,
    has_shown_failing: bool,
    /// The reason for the sweep's state that was last shown.
    shown_reason: Option<String>,
    /// What a task printed last did not end its line.
    is_mid_line: bool,
    /// The first failure to write what a task printed.
    write_error: Option<io::Error>,
}

impl Progress {
    pub(super) fn new(output: Output, is_quiet: bool) -> Self {
        let style = ProgressStyle::with_template("{bar:14} {prefix} {wide_msg}")
            .unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = if is_quiet { ProgressBar::hidden() } else { ProgressBar::new(0) };
        Self {
            output,
            is_quiet,
            zone: context::zone(),
            bar: bar.with_style(style).with_finish(ProgressFinish::AndClear),
            began: Instant::now(),
            next_line: FIRST_LINE_AFTER,
            shown_causes: BTreeSet::new(),
            has_successes: false,
            has_shown_forecast: false,
            shown_hangs: BTreeSet::new(),
            has_shown_failing: false,
            shown_reason: None,
            is_mid_line: false,
            write_error: None,
        }
    }

    pub(super) fn say(&self, line: &str) {
        if !self.is_quiet {
            self.warn(line);
        }
    }

    /// The same as [`Self::say`], for what has to be said even under `--quiet`.
    pub(super) fn warn(&self, line: &str) {
        self.bar.suspend(|| say(line));
    }

    /// A way to [`Self::say`] a line from another tokio task.
    pub(super) fn announcer(&self) -> impl Fn(&str) + Send + use<> {
        let bar = self.bar.clone();
        move |line| bar.suspend(|| say(line))
    }

    /// Shows the first failure of each cause.
    pub(super) fn show_failure(&mut self, AttemptEvent { label, attempt, cause, error, .. }: &AttemptEvent) {
        let is_last_try = attempt.outcome == AttemptState::Failed;
        if self.shown_causes.len() >= FAILURES_ANNOUNCED || !self.shown_causes.insert((cause.clone(), is_last_try)) {
            return;
        }
        let reason = attempt.reason.as_deref().unwrap_or_default();
        // A sweep in which nothing succeeds is soon stopped, and its summary shows the error.
        let error =
            error.as_ref().filter(|_| self.has_successes).map(|error| format!(" ({error})")).unwrap_or_default();
        let again = if is_last_try { "" } else { "; trying again" };
        self.say(&format!("{label} on {}: {reason}{error}{again}", attempt.host));
    }

    /// Prints a piece of a task's standard output, of which more is to come.
    pub(super) fn relay_piece(&mut self, stdout: &[u8]) {
        self.relay(stdout, "", false);
    }

    /// Prints the rest of what a task printed. Under a bar it ends any open line, as the bar would overwrite that.
    pub(super) fn relay_rest(&mut self, stdout: &[u8], stderr: &str) {
        self.relay(stdout, stderr, !self.bar.is_hidden());
        self.is_mid_line = false;
    }

    fn relay(&mut self, stdout: &[u8], stderr: &str, ends_lines: bool) {
        if let Some(&last) = stdout.last() {
            self.is_mid_line = last != b'\n';
        }
        let shares_terminal = self.output.is_json || io::stdout().is_terminal();
        let line_end = |is_open: bool| if is_open && ends_lines { "\n" } else { "" };
        let write_stdout = |to: &mut dyn Write| {
            to.write_all(stdout)?;
            to.write_all(line_end(self.is_mid_line && shares_terminal).as_bytes())?;
            to.flush()
        };
        let written = self.bar.suspend(|| {
            // With --json, standard output is for the document alone.
            let written =
                if self.output.is_json { write_stdout(&mut io::stderr()) } else { write_stdout(&mut io::stdout()) };
            to_stderr(&format!("{stderr}{}", line_end(!stderr.is_empty() && !stderr.ends_with('\n'))));
            written
        });
        if let Err(error) = written {
            self.write_error.get_or_insert(error);
        }
    }

    pub(super) fn update(&mut self, status: &SweepStatus) {
        if status.forecast.is_some() && !self.has_shown_forecast {
            self.has_shown_forecast = true;
            self.say(sweeps::forecast_lines(status, &self.zone).trim_end());
        }
        self.show_troubles(status);
        // In a sweep's first seconds, most reasons pass too soon to be worth a line.
        let is_lasting = status.state == SweepState::Paused || self.began.elapsed() >= FIRST_LINE_AFTER;
        if is_lasting && self.shown_reason != status.reason {
            self.shown_reason = status.reason.clone();
            // The summary says why a sweep has stopped.
            if let Some(reason) = status.reason.as_ref().filter(|_| status.state != SweepState::Stopping) {
                let line = format!("The sweep is {}: {reason}", status.state);
                // A paused sweep may wait for the user for ever.
                if status.state == SweepState::Paused { self.warn(&line) } else { self.say(&line) }
            }
        }
        let counts = status.counts;
        self.has_successes = counts.done > 0 || status.splits.iter().any(|split| split.chunks > 0);
        let total = counts.total - counts.reused - counts.postponed - counts.skipped;
        let over = total - counts.waiting - counts.running;
        let failed = if counts.failed > 0 { format!(", {} failed", counts.failed) } else { String::new() };
        let yielding = match status.hosts.iter().map(|host| host.yielding).sum::<usize>() {
            0 => String::new(),
            tasks => format!(" ({tasks} stopped for owners)"),
        };
        let expected_end = sweeps::expected_end(status, &self.zone);
        let running = status.hosts.iter().map(|host| host.running).sum();
        let running = if status.splits.is_empty() { counts.running } else { running };
        let message = format!("{expected_end}; {running} running{yielding}{failed}");
        let of_splits: f64 = status.splits.iter().map(|split| split.share).sum();
        let position = match &status.splits[..] {
            [split] if total == 1 => split.to_string(),
            [] => format!("{over}/{total}"),
            _ => format!("{:.2}/{total}", (over as f64 + of_splits).min(total as f64)),
        };
        // Lines in a log come less often as a sweep goes on.
        if self.bar.is_hidden() && self.began.elapsed() >= self.next_line {
            self.next_line = self.began.elapsed().mul_f64(1.1) + 2 * FIRST_LINE_AFTER;
            self.say(&format!("{position} {message}"));
        }
        self.bar.set_length(total as u64 * STEPS_A_TASK);
        self.bar.set_position(((over as f64 + of_splits) * STEPS_A_TASK as f64) as u64);
        self.bar.set_prefix(position);
        self.bar.set_message(message);
    }

    /// Says each trouble once in full, as the bar has little room and a log has a line only now and then.
    fn show_troubles(&mut self, status: &SweepStatus) {
        for hanging in &status.hangs.hanging {
            if self.shown_hangs.len() < FAILURES_ANNOUNCED && self.shown_hangs.insert(hanging.task.clone()) {
                self.warn(&hanging.to_string());
            }
        }
        if let Some(failing) = status.failing.as_ref().filter(|_| !self.has_shown_failing) {
            self.has_shown_failing = true;
            let verdict = if status.deadline.is_some() { ", so it has no chance of meeting its deadline" } else { "" };
            self.say(&format!("The sweep goes on, but {failing}{verdict}"));
        }
    }

    /// Clears the bar, and says whether all that tasks printed could be written.
    pub(super) fn finish(self) -> io::Result<()> {
        self.bar.finish_and_clear();
        self.write_error.map_or(Ok(()), Err)
    }
}
