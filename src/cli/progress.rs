//! A run as it goes: a bar on a terminal, and a line now and then elsewhere.

use std::io::{self, ErrorKind, IsTerminal, Read, Write};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use jiff::tz::TimeZone;

use super::output::{Output, to_stderr};
use crate::domain::{Moment, Probability, Seconds};
use crate::forecast::{Forecast, Unknown};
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
    lost_output: Option<io::Error>,
}

impl<'a> Display<'a> {
    pub(super) fn new(sweep: &'a Sweep, output: Output, zone: TimeZone, deadline: Option<Moment>) -> Self {
        let style = ProgressStyle::with_template("{bar:14} {pos}/{len} {wide_msg}")
            .unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = ProgressBar::new(0).with_style(style).with_finish(ProgressFinish::AndClear);
        Self {
            sweep,
            output,
            zone,
            deadline,
            bar,
            began: Instant::now(),
            next_line: FIRST_LINE_AFTER,
            failures: 0,
            lost_output: None,
        }
    }

    pub(super) fn show(&mut self, news: News) {
        match news {
            News::Starting { reused, left } => {
                self.bar.set_length(left as u64);
                self.bar.set_message("connecting");
                if reused > 0 && left > 0 {
                    self.say(&format!("{} done already, {left} to run now", count(reused, "task")));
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
                self.say(report::basis::lines(forecast).trim_end());
            }
            News::Printed { stdout, stderr } => self.pass_on(stdout, stderr),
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

    fn pass_on(&mut self, stdout: &mut dyn Read, stderr: &str) {
        let has_bar = !self.bar.is_hidden();
        let copied = self.bar.suspend(|| {
            let copied = match self.output.is_json {
                true => copy(stdout, io::stderr(), has_bar),
                false => copy(stdout, io::stdout(), has_bar),
            };
            copy(&mut stderr.as_bytes(), io::stderr(), has_bar).ok();
            copied
        });
        self.lost_output =
            self.lost_output.take().or(copied.err().filter(|error| error.kind() != ErrorKind::BrokenPipe));
    }

    /// Clears the bar, and says whether all that tasks printed could be passed on.
    pub(super) fn finish(self) -> io::Result<()> {
        self.lost_output.map_or(Ok(()), Err)
    }

    fn clock(&self) -> Clock {
        Clock { now: now(), zone: self.zone.clone() }
    }

    fn say(&self, line: &str) {
        self.bar.suspend(|| to_stderr(&(printable(line) + "\n")));
    }

    fn outlook(&self, forecast: &Forecast, age: Seconds) -> String {
        let (clock, distribution) = (self.clock(), &forecast.distribution);
        let [p50, p90] =
            [Probability::P50, Probability::P90].map(|level| (distribution.quantile(level) - age).max(Seconds::ZERO));
        let chance =
            self.deadline.map(|deadline| format!(", deadline {}", distribution.chance_by(deadline - clock.now + age)));
        let spread = report::basis::dominant(forecast.cost_share).map(|(word, _)| format!(", spread from {word}"));
        let remarks = chance.into_iter().chain(spread).collect::<String>();
        format!("p50 {}, p90 {} ({p50} to go{remarks})", clock.at(p50, p90), clock.at(p90, p90))
    }

    fn update(&mut self, Progress { tally, running, outlook }: &Progress) {
        let failed = if tally.failed > 0 { format!(", {} failed", tally.failed) } else { String::new() };
        let outlook = match *outlook {
            Ok((forecast, age)) => self.outlook(forecast, age),
            Err(Some(Unknown::NoHost)) => "waiting for a host".into(),
            Err(_) => "a forecast follows the first result".into(),
        };
        let (over, message) =
            (tally.done + tally.failed + tally.blocked, format!("{outlook}; {running} running{failed}"));
        // Lines in a log come less often as a run goes on.
        if self.bar.is_hidden() && self.began.elapsed() >= self.next_line {
            self.next_line = self.began.elapsed().mul_f64(1.1) + 2 * FIRST_LINE_AFTER;
            self.say(&format!("{over}/{} {message}", over + tally.left));
        }
        self.bar.set_position(over as u64);
        self.bar.set_message(message);
    }
}

/// On a terminal that also shows the bar, it ends the last line, which the bar would otherwise overwrite.
fn copy(from: &mut dyn Read, mut to: impl Write + IsTerminal, has_bar: bool) -> io::Result<()> {
    let (mut piece, mut last) = (vec![0; 1 << 16], b'\n');
    while let length @ 1.. = from.read(&mut piece)? {
        to.write_all(&piece[..length])?;
        last = piece[length - 1];
    }
    if last != b'\n' && has_bar && to.is_terminal() {
        writeln!(to)?;
    }
    to.flush()
}
