//! The service's sweeps, tasks and hosts, for people.

use gleaner_api::documents::{HostStatus, SweepList, SweepState, SweepStatus, TaskStatus, basis};
use gleaner_model::{Moment, Probability, Seconds};
use jiff::tz::TimeZone;

use crate::prediction::deadline_line;
use crate::render::colour;
use crate::render::text::{percent, table, table_of_states};
use crate::sharing::unusual_policy;
use crate::{Clock, printable};

fn clock(status: &SweepStatus, zone: &TimeZone) -> Clock {
    Clock { now: Moment(status.head.at), zone: zone.clone() }
}

/// When the sweep should end, in a few words.
pub fn expected_end(status: &SweepStatus, zone: &TimeZone) -> String {
    let Some(forecast) = &status.forecast else {
        return status.no_forecast.clone().unwrap_or(status.state.to_string());
    };
    let clock = clock(status, zone);
    let p50 = Seconds(forecast.seconds.p50);
    let p90 = Seconds(forecast.seconds.p90);
    let chance = forecast.deadline_probability.map(|chance| format!(", deadline {}", Probability::new(chance)));
    let spread = basis::dominant(forecast.cost_share).map(|(word, _)| format!(", spread from {word}"));
    format!(
        "p50 {}, p90 {} ({p50} to go{})",
        clock.at(p50, p90),
        clock.at(p90, p90),
        chance.into_iter().chain(spread).collect::<String>()
    )
}

pub fn forecast_lines(status: &SweepStatus, zone: &TimeZone) -> String {
    let Some(forecast) = &status.forecast else {
        return status.no_forecast.iter().map(|reason| format!("No forecast yet: {reason}\n")).collect();
    };
    let clock = clock(status, zone);
    let p50 = Seconds(forecast.seconds.p50);
    let p90 = Seconds(forecast.seconds.p90);
    let deadline = forecast
        .deadline_probability
        .zip(status.deadline)
        .map(|(chance, deadline)| deadline_line(Probability::new(chance), Seconds(deadline), &clock) + "\n");
    let times = format!("Forecast: p50 {} (in {p50}), p90 {} (in {p90})\n", clock.at(p50, p90), clock.at(p90, p90));
    times + &deadline.unwrap_or_default() + &basis::lines(&forecast.basis, forecast.cost_share)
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
    format!("{name} (number {}, {when}) is {state}{reason}\n{counts}\n", status.number)
}

pub fn detail(status: &SweepStatus, zone: &TimeZone) -> String {
    let forecast = forecast_lines(status, zone);
    let is_live = status.ended.is_none();
    let rows = status.hosts.iter().map(|host| {
        let mut row = vec![host.id.clone()];
        if let Some(state) = host.state
            && is_live
        {
            row.extend([state.to_string(), format!("{}/{}", host.running, host.slots)]);
        }
        row.extend([host.done.to_string(), host.problem.clone().unwrap_or_default()]);
        row
    });
    let hosts = if status.hosts.is_empty() {
        String::new()
    } else if is_live {
        table_of_states(&["host", "state", "running", "done", ""], 1, rows)
    } else {
        table(&["host", "done", ""], rows)
    };
    let parts = [headline(status, zone) + &unusual_policy(&status.sharing), forecast, hosts];
    Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("\n")
}

pub fn list(list: &SweepList, zone: &TimeZone) -> String {
    let rows = list.sweeps.iter().map(|status| {
        let clock = clock(status, zone);
        let counts = status.counts;
        let end = match (status.ended, status.state) {
            (Some(ended), _) => clock.at(Seconds(ended), Seconds(-ended).max(Seconds::HOUR)),
            (None, SweepState::Running | SweepState::Waiting) => expected_end(status, zone),
            (None, _) => String::new(),
        };
        let done = format!("{}/{}", counts.done + counts.reused, counts.total);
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
        "There is no sweep yet.\n".into()
    } else {
        table_of_states(&["", "sweep", "state", "done", "running", "failed", "end"], 2, rows)
    }
}

pub fn tasks(tasks: &[TaskStatus]) -> String {
    let rows = tasks.iter().map(|task| {
        let attempt = task
            .attempts
            .iter()
            .rfind(|attempt| attempt.outcome.to_string() == task.state.to_string())
            .or(task.attempts.last());
        let host = attempt.map(|attempt| attempt.host.clone());
        let time = attempt.and_then(|attempt| Some(Seconds(attempt.end? - attempt.start).to_string()));
        let reason = attempt.and_then(|attempt| attempt.reason.clone());
        [task.label.clone(), task.state.to_string(), task.attempts.len().to_string()]
            .into_iter()
            .chain([host, time, reason].map(Option::unwrap_or_default))
            .collect()
    });
    if tasks.is_empty() {
        "No task matches.\n".into()
    } else {
        table_of_states(&["task", "state", "attempts", "host", "time", ""], 1, rows)
    }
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
            host.problem.clone().or(host.pilots.as_ref().map(ToString::to_string)).unwrap_or_default(),
        ]
    });
    table_of_states(&["host", "state", "running", "queued", "owners", "used by", ""], 1, rows)
}
