//! Simulated runs: one in full, the distribution of many, or policies side by side.

use gleaner_model::{Bar, Bytes, HostId, Probability, Seconds};
use gleaner_predict::Pool;
use gleaner_scheduler::forecast::trial::{Trial, TrialRun};
use gleaner_scheduler::simulate::{SimulatedAttempt, SimulatedOutcome, SimulationLog};
use gleaner_spec::{Problem, Sweep};
use serde_json::{Value, json};

use crate::prediction::{chart, seconds};
use crate::render::gantt::{Gantt, Mark};
use crate::render::svg;
use crate::render::text::{indented, percent, ruler, table};
use crate::{Clock, count, document, problems};

const BAR_WIDTH: usize = 50;
const LEVELS: [Probability; 3] = [Probability::P10, Probability::P50, Probability::P90];

/// The outcome of `simulate`, and what it was run on.
pub struct Simulated<'a> {
    pub sweep: &'a Sweep,
    pub pool: &'a Pool,
    /// One trial for each policy. There is at least one.
    pub trials: &'a [Trial],
    /// Hosts whose trace said nothing from some time on.
    pub outrun: &'a [(HostId, Seconds)],
    pub is_comparison: bool,
    pub costs_are_known: bool,
    pub deadline: Option<Seconds>,
    pub clock: &'a Clock,
}

impl Simulated<'_> {
    fn first(&self) -> &SimulationLog {
        &self.trials[0].runs[0].log
    }

    fn attempts(&self) -> Vec<SimulatedAttempt> {
        let mut attempts = self.first().attempts.clone().unwrap_or_default();
        attempts.sort_by_key(|attempt| (attempt.start, attempt.host, attempt.slot, attempt.end));
        attempts
    }

    fn headline(&self) -> String {
        let policy =
            if self.is_comparison { String::new() } else { format!(", policy {}", self.trials[0].policy.name) };
        let tasks = count(self.sweep.workload.len(), "task");
        let hosts = count(self.pool.usable().count(), "host");
        format!("{tasks} on {hosts}{policy}, {}", count(self.trials[0].runs.len(), "simulated run"))
    }

    fn is_single(&self) -> bool {
        !self.is_comparison && self.trials[0].runs.len() == 1
    }

    pub fn warnings(&self) -> Vec<Problem> {
        let mut warnings = Vec::new();
        if !self.costs_are_known {
            warnings.push(
                Problem::new("some costs have no unit, and are simulated as that many seconds")
                    .suggest("give `cost` or --cost a time, such as 90s"),
            );
        }
        warnings.extend(self.outrun_warning());
        warnings
    }

    fn outrun_warning(&self) -> Option<Problem> {
        let &(first, silent) = self.outrun.iter().min_by_key(|(_, silent)| *silent)?;
        let host = &self.sweep.hosts[first.index()];
        let trace = host.trace.as_ref()?;
        let extent = trace.extent()?;
        // A trace is said to begin with the time in its first row.
        let first_row = trace.samples.first().filter(|row| row.span().start == extent.start).map(|row| row.end);
        let [from, to] = [first_row.unwrap_or(extent.start), extent.end]
            .map(|moment| self.clock.at(moment - self.clock.now, Seconds::DAY * 365.0));
        let others = Some(self.outrun.len() - 1)
            .filter(|&others| others > 0)
            .map(|others| format!(" and {}", count(others, "other host")));
        let when = if silent > Seconds::ZERO { format!("after {silent}") } else { "from the start".into() };
        let cause = if extent.end - self.clock.now > silent { "has no rows for that time" } else { "ends" };
        let message = format!(
            "the simulation outruns the trace of {}{} {when}, so load there is made up",
            host.name,
            others.unwrap_or_default()
        );
        Some(
            Problem::new(message)
                .suggest(format!("that trace {cause}; it runs from {from} to {to}, and --at chooses where to begin")),
        )
    }

    pub fn text(&self, columns: usize) -> String {
        let trial = &self.trials[0];
        let body = if self.is_single() {
            let outcome = self.deadline.map(|deadline| {
                format!("The deadline is {}.\n", if self.first().makespan <= deadline { "met" } else { "missed" })
            });
            self.gantt().text(columns) + "\n" + &self.table() + &outcome.unwrap_or_default()
        } else if self.is_comparison {
            self.table() + "\n" + &self.bar_chart()
        } else {
            let runs = trial.runs.len();
            let deadline = self
                .on_time(trial)
                .map(|share| format!("\nThe deadline is met in {:.0} of {runs} runs.\n", share * runs as f64));
            self.table()
                + &deadline.unwrap_or_default()
                + &chart(&trial.makespans(), self.deadline, self.clock).unwrap_or_default()
        };
        format!("{}\n\n{body}{}", self.headline(), self.trials.iter().filter_map(forecasts).collect::<String>())
    }

    fn gantt(&self) -> Gantt<'_> {
        let bar = |SimulatedAttempt { task, host, slot, start, end, outcome, .. }| {
            let mark = match outcome {
                SimulatedOutcome::Done | SimulatedOutcome::Moved => Mark::Plain,
                SimulatedOutcome::Duplicate => Mark::Duplicate,
                SimulatedOutcome::Cancelled | SimulatedOutcome::Stopped | SimulatedOutcome::Lost => Mark::Dropped,
            };
            (Bar { task, host, slot, width: 1, start, end }, mark)
        };
        let (bars, marks): (Vec<Bar>, _) = self.attempts().into_iter().map(bar).unzip();
        Gantt::new(self.sweep, self.pool, bars.into(), marks, true)
    }

    fn table(&self) -> String {
        let is_spread = self.trials[0].runs.len() > 1;
        let mut header = vec!["policy", if is_spread { "mean makespan" } else { "makespan" }];
        if is_spread {
            header.extend(["p10", "p50", "p90"]);
        }
        header.extend(["hosts used", "wasted work", "bytes moved"]);
        if self.is_comparison && self.deadline.is_some() {
            header.push("on time");
        }
        let rows = self.trials.iter().map(|trial| {
            let mut row = vec![trial.policy.name.into(), Seconds(trial.mean(|run| run.makespan.0)).to_string()];
            if is_spread {
                row.extend(LEVELS.map(|level| trial.makespans().quantile(level).to_string()));
            }
            row.push(((trial.mean(|run| run.hosts.len() as f64) * 10.0).round() / 10.0).to_string());
            row.push(format!("{:.1}%", trial.mean(SimulationLog::waste) * 100.0));
            row.push(Bytes(trial.mean(|run| run.moved.0 as f64) as u64).to_string());
            row.extend(self.on_time(trial).filter(|_| self.is_comparison).map(percent));
            row
        });
        table(&header, rows)
    }

    fn on_time(&self, trial: &Trial) -> Option<f64> {
        self.deadline.map(|deadline| trial.mean(|run| f64::from(run.makespan <= deadline)))
    }

    /// Each policy's name, and its p10, p50 and p90.
    fn ranges(&self) -> Vec<(&str, [Seconds; 3])> {
        self.trials
            .iter()
            .map(|trial| (trial.policy.name, LEVELS.map(|level| trial.makespans().quantile(level))))
            .collect()
    }

    fn bar_chart(&self) -> String {
        let ranges = self.ranges();
        let longest = ranges.iter().map(|(_, [.., p90])| *p90).max().unwrap_or_default().max(Seconds(1e-9));
        let margin = ranges.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
        let cells = |time: Seconds| (time / longest * BAR_WIDTH as f64).round() as usize;
        let bars = ranges.iter().map(|&(name, [_, p50, p90])| {
            format!("{name:margin$} {}{}\n", "█".repeat(cells(p50)), "░".repeat(cells(p90) - cells(p50)))
        });
        let scale = indented(&ruler(BAR_WIDTH, |share| (longest * share).to_string()), &" ".repeat(margin + 1));
        bars.collect::<String>()
            + &scale
            + if self.trials[0].runs.len() > 1 { "Each bar is solid up to p50, and light up to p90.\n" } else { "" }
    }

    pub fn svg(&self) -> String {
        if self.is_single() {
            let ending = format!("It ends after {}. Grey attempts were cancelled or lost.", self.first().makespan);
            return svg::gantt(&self.gantt(), &self.headline(), &ending, &[]);
        }
        svg::ranges(&self.headline(), &self.ranges(), self.deadline)
    }

    pub fn json(&self) -> Value {
        let attempts = self.attempts().into_iter().map(|SimulatedAttempt { task, chunk, host, slot, start, end, outcome }| {
            let mut attempt = json!({ "task": self.sweep.name(task), "host": self.sweep.hosts[host.index()].name, "slot": slot, "start": start, "end": end, "outcome": outcome });
            if let Some(chunk) = chunk {
                attempt["records"] = chunk.records().into();
            }
            attempt
        });
        let outrun = self
            .outrun
            .iter()
            .map(|(host, after)| json!({ "host": self.sweep.hosts[host.index()].name, "after": after }));
        let mut fields = run_fields(&self.trials[0].runs[0]);
        let summary = self.summary(&self.trials[0]);
        for name in ["policy", "seconds", "runs", "deadline_probability"] {
            fields[name] = summary[name].clone();
        }
        fields["attempts"] = attempts.collect();
        fields["outrun"] = outrun.collect();
        fields["relative"] = json!(!self.costs_are_known);
        fields["warnings"] = self.warnings().iter().map(problems::json).collect();
        if self.is_comparison {
            fields["policies"] = self.trials.iter().map(|trial| self.summary(trial)).collect();
        }
        document(self.clock.now, fields)
    }

    fn summary(&self, trial: &Trial) -> Value {
        let mut fields = figures(|figure| trial.mean(figure));
        fields["policy"] = json!(trial.policy.name);
        fields["seconds"] = seconds(&trial.makespans());
        fields["deadline_probability"] = json!(self.on_time(trial));
        fields["runs"] = trial.runs.iter().map(run_fields).collect();
        fields
    }
}

fn figures(of: impl Fn(fn(&SimulationLog) -> f64) -> f64) -> Value {
    let number = |figure| {
        Some(of(figure)).filter(|number| number.fract() == 0.0).map_or(json!(of(figure)), |whole| json!(whole as u64))
    };
    json!({
        "makespan": of(|run| run.makespan.0),
        "hosts_used": number(|run| run.hosts.len() as f64),
        "wasted_work": of(|run| run.wasted.0),
        "waste": of(SimulationLog::waste),
        "bytes_moved": number(|run| run.moved.0 as f64),
        "lost": number(|run| run.lost as f64),
    })
}

fn run_fields(run: &TrialRun) -> Value {
    let mut fields = figures(|figure| figure(&run.log));
    if let Some(midway) = &run.midway {
        fields["forecast"] =
            json!({ "made": midway.made, "done": midway.done, "seconds": seconds(&midway.distribution) });
    }
    fields
}

/// How the live forecasts fared, if there were any.
fn forecasts(trial: &Trial) -> Option<String> {
    let judged = trial.runs.iter().filter_map(|run| {
        let midway = run.midway.as_ref()?;
        let left = run.log.makespan - midway.made;
        let [p10, p50, p90] = LEVELS.map(|level| midway.distribution.quantile(level));
        Some((((p50 - left).0 / left.0.max(1e-9)).abs(), (p10 * 0.999..=p90 * 1.001).contains(&left)))
    });
    let (mut errors, held): (Vec<f64>, Vec<bool>) = judged.unzip();
    errors.sort_by(f64::total_cmp);
    let error = errors.get(errors.len() / 2)?;
    let inside = held.iter().filter(|&&held| held).count();
    Some(format!(
        "\nUnder {}, the live forecast's median error is {:.1}% of the time left, and p10 to p90 holds {inside} of {}.\n",
        trial.policy.name,
        error * 100.0,
        count(held.len(), "run")
    ))
}
