//! A run as it goes: a bar on a terminal, and a line now and then elsewhere.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use jiff::tz::TimeZone;

use super::output::{Output, to_stderr, to_stdout};
use crate::domain::{Moment, Probability};
use crate::forecast::Unknown;
use crate::report::{self, Clock, count, printable};
use crate::service::{News, Progress, now};
use crate::spec::Sweep;

const FIRST_LINE_AFTER: Duration = Duration::from_secs(5);
/// After this many, failures wait for the summary.
const FAILURES_ANNOUNCED: usize = 10;

pub(super) struct Display<'a> {
    sweep: &'a Sweep,
    output: Output,
    zone: TimeZone,
    deadline: Option<Moment>,
    bar: ProgressBar,
    began: Instant,
    next_line: Duration,
    failures: usize,
}

impl<'a> Display<'a> {
    pub(super) fn new(sweep: &'a Sweep, output: Output, zone: TimeZone, deadline: Option<Moment>) -> Self {
        let style = ProgressStyle::with_template("{bar:18} {pos}/{len} {wide_msg}")
            .unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = ProgressBar::new(0).with_style(style).with_finish(ProgressFinish::AndClear);
        Self { sweep, output, zone, deadline, bar, began: Instant::now(), next_line: FIRST_LINE_AFTER, failures: 0 }
    }

    pub(super) fn show(&mut self, news: News) {
        match news {
            News::Starting { reused, left } => {
                self.bar.set_length(left as u64);
                self.bar.set_message("connecting");
                if reused > 0 && left > 0 {
                    self.say(&format!("{} done already, {left} left", count(reused, "task")));
                }
            }
            News::Host(host, remark) => self.say(&format!("{}: {remark}", self.sweep.hosts[host.index()].name)),
            News::Planned { hosts, slots } => {
                let tasks = count(self.bar.length().unwrap_or(0) as usize, "task");
                self.say(&format!("Running {tasks} on {} ({})", count(hosts, "host"), count(slots, "slot")));
            }
            News::Forecast(forecast) => {
                let [p50, p90] =
                    [Probability::P50, Probability::P90].map(|level| forecast.distribution.quantile(level));
                let clock = self.clock();
                self.say(&format!(
                    "Forecast: p50 {} (in {p50}), p90 {} (in {p90})",
                    clock.at(p50, p90),
                    clock.at(p90, p90)
                ));
                if let Some(deadline) = self.deadline {
                    self.say(&report::forecast::deadline_line(&forecast.distribution, deadline - clock.now, &clock));
                }
            }
            News::Printed { stdout: "", stderr: "" } => {}
            News::Printed { stdout, stderr } => self.bar.suspend(|| {
                if self.output.is_json {
                    to_stderr(stdout)
                } else {
                    to_stdout(stdout)
                }
                to_stderr(stderr);
            }),
            News::Failed { failure, again } => {
                self.failures += 1;
                if self.failures <= FAILURES_ANNOUNCED {
                    let (task, host) =
                        (self.sweep.task(failure.task).label(), &self.sweep.hosts[failure.host.index()].name);
                    self.say(&format!(
                        "{task} on {host}: {}{}",
                        failure.reason,
                        if again { "; trying again" } else { "" }
                    ));
                }
            }
            News::Progress(progress) => self.update(&progress),
            News::Stopping => self.say("Stopping the tasks; Ctrl-C again leaves without waiting"),
        }
    }

    fn clock(&self) -> Clock {
        Clock { now: now(), zone: self.zone.clone() }
    }

    fn say(&self, line: &str) {
        self.bar.suspend(|| to_stderr(&(printable(line) + "\n")));
    }

    fn update(&mut self, Progress { tally, running, left }: &Progress) {
        let failed = if tally.failed > 0 { format!(", {} failed", tally.failed) } else { String::new() };
        let outlook = match *left {
            Ok((p50, p90)) => {
                format!("p50 {} (in {p50}), p90 {}", self.clock().at(p50, p90), self.clock().at(p90, p90))
            }
            Err(Some(Unknown::NoHost)) => "waiting for a host".into(),
            Err(_) => "a forecast follows the first result".into(),
        };
        let (over, message) =
            (tally.done + tally.failed + tally.blocked, format!("{running} running{failed}; {outlook}"));
        // Lines in a log come less often as a run goes on.
        if self.bar.is_hidden() && self.began.elapsed() >= self.next_line {
            self.next_line = self.began.elapsed().mul_f64(1.1) + 2 * FIRST_LINE_AFTER;
            self.say(&format!("{over}/{} {message}", over + tally.left));
        }
        self.bar.set_position(over as u64);
        self.bar.set_message(message);
    }
}
