//! A sweep as it goes: a bar on a terminal, and a line now and then elsewhere.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use gleaner_api::documents::{AttemptEvent, AttemptState, SweepState, SweepStatus};
use gleaner_report::{printable, sweeps};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use jiff::tz::TimeZone;

use super::output::{Output, to_stderr};

const FIRST_LINE_AFTER: Duration = Duration::from_secs(5);
/// After this many, failures wait for the summary.
const FAILURES_ANNOUNCED: usize = 10;

pub(super) struct Display {
    output: Output,
    zone: TimeZone,
    bar: ProgressBar,
    began: Instant,
    next_line: Duration,
    failures: usize,
    has_forecast: bool,
    reason: Option<String>,
    /// What was last passed on to the terminal did not end its line.
    is_mid_line: bool,
    lost_output: Option<io::Error>,
    /// A hash of the id of each task whose result has been printed, and the first task of which a second one has.
    printers: BTreeSet<u64>,
    repeated: Option<String>,
}

impl Display {
    pub(super) fn new(output: Output) -> Self {
        let style = ProgressStyle::with_template("{bar:14} {pos}/{len} {wide_msg}")
            .unwrap_or_else(|_| ProgressStyle::default_bar());
        Self {
            output,
            zone: TimeZone::system(),
            bar: ProgressBar::new(0).with_style(style).with_finish(ProgressFinish::AndClear),
            began: Instant::now(),
            next_line: FIRST_LINE_AFTER,
            failures: 0,
            has_forecast: false,
            reason: None,
            is_mid_line: false,
            lost_output: None,
            printers: BTreeSet::new(),
            repeated: None,
        }
    }

    pub(super) fn say(&self, line: &str) {
        self.bar.suspend(|| to_stderr(&(printable(line) + "\n")));
    }

    /// For saying something from another task.
    pub(super) fn bar(&self) -> ProgressBar {
        self.bar.clone()
    }

    pub(super) fn failed(&mut self, AttemptEvent { label, attempt, .. }: &AttemptEvent) {
        self.failures += 1;
        if self.failures <= FAILURES_ANNOUNCED {
            let again = if attempt.outcome == AttemptState::Retried { "; trying again" } else { "" };
            self.say(&format!("{label} on {}: {}{again}", attempt.host, attempt.reason.as_deref().unwrap_or_default()));
        }
    }

    /// What the task printed is its result, and is about to be passed on.
    pub(super) fn note_printer(&mut self, event: &AttemptEvent) {
        if !self.printers.insert(BuildHasherDefault::<DefaultHasher>::new().hash_one(&event.task)) {
            self.repeated.get_or_insert_with(|| event.label.clone());
        }
    }

    /// A task that has printed two results, of which the first is therefore out of date.
    pub(super) fn repeated(&self) -> Option<String> {
        self.repeated.clone()
    }

    /// After a task's last piece it ends the line on a terminal, as the bar would overwrite it.
    pub(super) fn pass_on(&mut self, stdout: &[u8], stderr: &str, is_last: bool) {
        let (is_terminal, has_bar) = (self.output.is_json || io::stdout().is_terminal(), !self.bar.is_hidden());
        self.is_mid_line = stdout.last().map_or(self.is_mid_line, |&last| last != b'\n');
        let ending = |is_open: bool| if is_open && has_bar && is_last { "\n" } else { "" };
        let write = |to: &mut dyn Write| {
            to.write_all(stdout)
                .and_then(|()| write!(to, "{}", ending(self.is_mid_line && is_terminal)))
                .and_then(|()| to.flush())
        };
        let written = self.bar.suspend(|| {
            let written = if self.output.is_json { write(&mut io::stderr()) } else { write(&mut io::stdout()) };
            to_stderr(&format!("{stderr}{}", ending(!stderr.is_empty() && !stderr.ends_with('\n'))));
            written
        });
        self.is_mid_line &= !is_last;
        self.lost_output = self.lost_output.take().or(written.err());
    }

    pub(super) fn update(&mut self, status: &SweepStatus) {
        if status.forecast.is_some() && !std::mem::replace(&mut self.has_forecast, true) {
            self.say(sweeps::forecast_lines(status, &self.zone).trim_end());
        }
        let is_lasting = status.state == SweepState::Paused || self.began.elapsed() >= FIRST_LINE_AFTER;
        if is_lasting && std::mem::replace(&mut self.reason, status.reason.clone()) != status.reason {
            status.reason.iter().for_each(|reason| self.say(&format!("The sweep is {}: {reason}", status.state)));
        }
        let counts = status.counts;
        let (total, failed) = (
            counts.total - counts.reused - counts.postponed,
            if counts.failed > 0 { format!(", {} failed", counts.failed) } else { String::new() },
        );
        let (over, message) = (
            total - counts.waiting - counts.running,
            format!("{}; {} running{failed}", sweeps::outlook(status, &self.zone), counts.running),
        );
        // Lines in a log come less often as a sweep goes on.
        if self.bar.is_hidden() && self.began.elapsed() >= self.next_line {
            self.next_line = self.began.elapsed().mul_f64(1.1) + 2 * FIRST_LINE_AFTER;
            self.say(&format!("{over}/{total} {message}"));
        }
        self.bar.set_length(total as u64);
        self.bar.set_position(over as u64);
        self.bar.set_message(message);
    }

    /// Clears the bar, and says whether all that tasks printed could be passed on.
    pub(super) fn finish(self) -> io::Result<()> {
        self.bar.finish_and_clear();
        self.lost_output.map_or(Ok(()), Err)
    }
}
