//! The service's sweeps, tasks and hosts, for people.

use std::collections::BTreeSet;

use gleaner_api::documents::basis::{self, rough_range};
use gleaner_api::documents::{
    Attempt, DeadlineOutcome, HostState, HostStatus, Outlook, SweepList, SweepState, SweepStatus, TaskStatus,
};
use gleaner_model::{Moment, Seconds};
use jiff::tz::TimeZone;

use crate::prediction::deadline_line;
use crate::render::colour;
use crate::render::text::{percent, table, table_of_states};
use crate::sharing::unusual_policy;
use crate::{Clock, printable};

fn clock(status: &SweepStatus, zone: &TimeZone) -> Clock {
    Clock { now: Moment(status.head.at), zone: zone.clone() }
}

/// When the sweep should end, in a few words. What is wrong comes first, as a terminal cuts the line off.
pub fn expected_end(status: &SweepStatus, zone: &TimeZone) -> String {
    let mut clauses = Vec::new();
    if let (Some(summary), Some(first)) = (status.hangs.summary(), status.hangs.hanging.first()) {
        let which = if status.hangs.hanging_count == 1 { "it" } else { "one" };
        clauses.push(format!("{summary} (`{}` ends {which})", first.command));
    }
    let verdict = status.standing.verdict.as_ref();
    let lost = verdict.filter(|verdict| matches!(verdict.outcome, DeadlineOutcome::Lost | DeadlineOutcome::Overdue));
    clauses.extend(match (&status.failing, lost) {
        (Some(_), Some(lost)) if lost.outcome == DeadlineOutcome::Lost => {
            vec![format!("all tasks are failing, so it has {}", lost.clause)]
        }
        (failing, lost) => {
            let failing = failing.iter().map(|_| "all tasks are failing".into());
            failing.chain(lost.map(|lost| lost.clause.clone())).collect()
        }
    });
    let chance = status.chance.as_ref().filter(|_| lost.is_none()).map(|chance| format!(", deadline {}", chance.words));
    let chance = chance.unwrap_or_default();
    match &status.forecast {
        Some(forecast) => clauses.push(time_left(forecast, &chance, &clock(status, zone))),
        None if !clauses.is_empty() && status.no_forecast.is_some() => {
            clauses.push(format!("the end is unknown{chance}"))
        }
        None => clauses.push(status.no_forecast.clone().unwrap_or(status.state.to_string())),
    }
    printable(&clauses.join("; "))
}

/// `chance` is a clause on the deadline, or empty.
fn time_left(forecast: &Outlook, chance: &str, clock: &Clock) -> String {
    let [p10, p50, p90] = [forecast.seconds.p10, forecast.seconds.p50, forecast.seconds.p90].map(Seconds);
    if let Some(caveat) = &forecast.caveat {
        return format!("roughly {} to go{chance} (little is known: {caveat})", rough_range(p10, p90));
    }
    let spread = basis::dominant(forecast.cost_share).map(|(word, _)| format!(", spread from {word}"));
    format!(
        "p50 {}, p90 {} ({p50} to go{chance}{})",
        clock.at(p50, p90),
        clock.at(p90, p90),
        spread.unwrap_or_default()
    )
}

pub fn forecast_lines(status: &SweepStatus, zone: &TimeZone) -> String {
    let clock = clock(status, zone);
    let verdict = status.standing.verdict.as_ref().zip(status.deadline);
    let deadline = verdict.map(|(verdict, deadline)| match &status.chance {
        Some(chance) if deadline >= 0.0 => deadline_line(chance, Seconds(deadline), &clock) + "\n",
        _ => {
            let time = clock.at(Seconds(deadline), Seconds(deadline.abs()));
            printable(&format!("Deadline: {time}. {}\n", verdict.sentence))
        }
    });
    let deadline = deadline.unwrap_or_default();
    let Some(forecast) = &status.forecast else {
        let opening = if status.hangs.hanging.is_empty() { "No forecast yet" } else { "No forecast" };
        let reason = status.no_forecast.iter().map(|reason| format!("{opening}: {reason}\n"));
        return printable(&String::from_iter(reason)) + &deadline;
    };
    let [p10, p50, p90] = [forecast.seconds.p10, forecast.seconds.p50, forecast.seconds.p90].map(Seconds);
    let times = match &forecast.caveat {
        Some(caveat) => format!("Forecast: roughly {} to go. Little is known, as {caveat}.\n", rough_range(p10, p90)),
        None => format!("Forecast: p50 {} (in {p50}), p90 {} (in {p90})\n", clock.at(p50, p90), clock.at(p90, p90)),
    };
    printable(&times) + &deadline + &basis::lines(&forecast.basis, forecast.cost_share)
}

fn notice_lines(status: &SweepStatus) -> String {
    printable(&String::from_iter(status.standing.notices.iter().map(|notice| format!("{notice}\n"))))
}

pub fn headline(status: &SweepStatus, zone: &TimeZone) -> String {
    let SweepStatus { name, state, counts, reason, submitted, .. } = status;
    let at = |time: f64| clock(status, zone).at(Seconds(time), Seconds(-time));
    let when = status.ended.map_or_else(
        || format!("submitted {}", at(*submitted)),
        |ended| format!("ended {}, after {}", at(ended), Seconds(ended - submitted)),
    );
    let state = colour::state(&state.to_string());
    let reason = reason.iter().map(|reason| format!(": {reason}"));
    let name = printable(name);
    let reason = printable(&reason.collect::<String>());
    let splits = printable(&String::from_iter(status.splits.iter().map(|it| format!("{}: {it} done\n", it.label))));
    format!("{name} (number {}, {when}) {} {state}{reason}\n{counts}\n{splits}", status.number, status.state.verb())
}

pub fn detail(status: &SweepStatus, zone: &TimeZone) -> String {
    let forecast = forecast_lines(status, zone);
    let is_live = status.ended.is_none();
    let has_records = status.hosts.iter().any(|host| host.records > 0);
    let work: &[&str] = match (has_records, status.counts.total) {
        (false, _) => &["done"],
        (true, 1) => &["records"],
        (true, _) => &["done", "records"],
    };
    let rows = status.hosts.iter().map(|host| {
        let mut row = vec![host.id.clone()];
        if let Some(state) = host.state
            && is_live
        {
            row.extend([state.to_string(), format!("{}/{}", host.running, host.slots)]);
        }
        row.extend(work.iter().map(|&it| if it == "done" { host.done.to_string() } else { host.records.to_string() }));
        row.push(host.problem.clone().unwrap_or_default());
        row
    });
    let hosts = if status.hosts.is_empty() {
        String::new()
    } else if is_live {
        table_of_states(&[&["host", "state", "running"], work, &[""]].concat(), 1, rows)
    } else {
        table(&[&["host"], work, &[""]].concat(), rows)
    };
    let parts = [headline(status, zone) + &unusual_policy(&status.sharing), notice_lines(status), forecast, hosts];
    Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("\n")
}

pub fn list(list: &SweepList, zone: &TimeZone) -> String {
    let rows = list.sweeps.iter().map(|status| {
        let clock = clock(status, zone);
        let counts = status.counts;
        let remarks = status.standing.remarks.iter().map(|remark| printable(remark));
        let end = match (status.ended, status.state) {
            (None, SweepState::Running | SweepState::Waiting) => expected_end(status, zone),
            (ended, _) => {
                let time = ended.map(|ended| clock.at(Seconds(ended), Seconds(-ended).max(Seconds::HOUR)));
                Vec::from_iter(time.into_iter().chain(remarks)).join("; ")
            }
        };
        let done = match &status.splits[..] {
            [split] if counts.total == 1 => format!("{}%", (split.share * 100.0).floor()),
            _ => format!("{}/{}", counts.done + counts.reused, counts.total - counts.skipped),
        };
        vec![
            status.number.to_string(),
            status.name.clone(),
            status.state.to_string(),
            done,
            counts.running.to_string(),
            counts.failed.to_string(),
            end,
        ]
    });
    if list.sweeps.is_empty() {
        "There is no sweep yet. `gleaner run` or `gleaner submit` begins one.\n".into()
    } else {
        table_of_states(&["", "sweep", "state", "done", "running", "failed", "end"], 2, rows)
    }
}

/// If some of the tasks are running, their predicted and CPU times get columns too.
pub fn tasks(tasks: &[TaskStatus]) -> String {
    if tasks.is_empty() {
        return "No task matches; `gleaner status --tasks` lists them all.\n".into();
    }
    let has_running = tasks.iter().filter_map(TaskStatus::telling_attempt).any(|attempt| attempt.end.is_none());
    let rows = tasks.iter().map(|task| {
        let attempt = task.telling_attempt();
        let time = |of: fn(&Attempt) -> Option<f64>| attempt.and_then(of).map(|time| Seconds(time).to_string());
        let mut cells = vec![attempt.map(|attempt| attempt.host.clone()), time(|attempt| Some(attempt.elapsed))];
        if attempt.is_some_and(|it| it.chunk.is_some() && it.reason.is_none()) {
            let hosts = BTreeSet::from_iter(task.attempts.iter().map(|it| &it.host)).len();
            cells[0] = cells[0].take().filter(|_| hosts == 1).or(Some(crate::count(hosts, "host")));
            cells[1] = Some(Seconds(task.attempts.iter().map(|it| it.elapsed).sum()).to_string());
        }
        if has_running {
            cells.extend([time(|attempt| attempt.predicted), time(|attempt| attempt.cpu)]);
        }
        cells.push(attempt.and_then(|attempt| attempt.reason.clone()));
        let first = [task.label.clone(), task.state.to_string(), task.attempts.len().to_string()];
        first.into_iter().chain(cells.into_iter().map(Option::unwrap_or_default)).collect()
    });
    let times: &[&str] = if has_running { &["time", "predicted", "CPU"] } else { &["time"] };
    table_of_states(&[&["task", "state", "attempts", "host"], times, &[""]].concat(), 1, rows)
}

/// The command that ends a host's state, as a clause.
fn remedy(host: &HostStatus) -> Option<String> {
    let verb = match host.state {
        HostState::Drained | HostState::Quarantined => "enable",
        HostState::Reserved => "release",
        _ => return None,
    };
    Some(format!("; `gleaner host {verb} {}` ends that", host.id))
}

pub fn hosts(hosts: &[HostStatus]) -> String {
    let rows = hosts.iter().map(|host| {
        let users =
            Vec::from_iter(host.pooled.then_some("the pool").into_iter().chain(host.sweeps.iter().map(String::as_str)))
                .join(", ");
        let running = format!("{}/{}", host.running, host.slots);
        let owners = host.busy.map_or("-".into(), percent);
        vec![
            host.id.clone(),
            host.state.to_string(),
            running,
            host.queued.to_string(),
            owners,
            users,
            host.reason.clone() + &remedy(host).unwrap_or_default(),
        ]
    });
    table_of_states(&["host", "state", "running", "queued", "owners", "used by", ""], 1, rows)
}
