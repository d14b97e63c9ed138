//! A plan: its Gantt chart in the terminal, why each host is in or out, and its JSON.

use std::collections::BTreeMap;

use console::{Alignment, measure_text_width, pad_str};
use serde_json::{Value, json};

use super::text::{indented, percent, ruler, table};
use super::{Clock, count, document, printable};
use crate::domain::{Bar, HostId, Plan, Probability, Seconds, Verdict};
use crate::predict::Pool;
use crate::service::Strategy;
use crate::spec::Sweep;

/// With more slots than this, each host gets one row.
const MOST_ROWS: usize = 48;

/// A plan and what it was made from.
pub(crate) struct Planned<'a> {
    pub(crate) sweep: &'a Sweep,
    pub(crate) pool: &'a Pool,
    pub(crate) plan: &'a Plan,
    pub(crate) strategy: Strategy,
    /// Why each host that is not in the pool is not, by id.
    pub(crate) absences: &'a [Option<String>],
    /// If not, its times are only in proportion.
    pub(crate) costs_are_known: bool,
}

impl Planned<'_> {
    fn task_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.sweep.hosts.len()];
        self.plan.bars.iter().for_each(|bar| counts[bar.host.index()] += 1);
        counts
    }

    pub(super) fn headline(&self) -> String {
        let (all, used) = (self.sweep.hosts.len(), self.task_counts().iter().filter(|&&tasks| tasks > 0).count());
        let hosts = if used == all { count(all, "host") } else { format!("{used} of {}", count(all, "host")) };
        format!("{} on {hosts}, policy {}", count(self.sweep.workload.len(), "task"), self.strategy.policy.name)
    }

    pub(super) fn time(&self, time: Seconds) -> String {
        if self.costs_are_known { time.to_string() } else { format!("{}", (time.0 * 10.0).round() / 10.0) }
    }

    pub(super) fn bound(&self) -> String {
        let bound = self.plan.lower_bound;
        match self.plan.makespan() / bound - 1.0 {
            excess if excess.is_finite() && excess >= 5e-5 => {
                format!("The plan is {:.2}% over the lower bound of {}.", excess * 100.0, self.time(bound))
            }
            _ => format!("The lower bound is {}.", self.time(bound)),
        }
    }

    pub(super) fn why(&self, host: HostId) -> String {
        let compared = |with: Seconds, without: Seconds| match (with.to_string(), without.to_string()) {
            (with, without) if with == without => format!("the expected end is about {with} with it or without"),
            (with, without) => format!("the expected end is {with} with it and {without} without"),
        };
        match self.plan.verdicts[host.index()] {
            Verdict::Needed => "used: some tasks can run nowhere else".into(),
            Verdict::Used => "used: the policy gave it tasks".into(),
            Verdict::Unused => "left out: the policy gave it no task".into(),
            Verdict::Helps { with, without: Some(without) } => format!("used: {}", compared(with, without)),
            Verdict::Helps { .. } => "used: its tasks would end later on any other".into(),
            Verdict::Hinders { with: Some(with), without } => {
                format!("left out: its owners are too unpredictable; {}", compared(with, without))
            }
            Verdict::Hinders { .. } => "left out: its owners are too unpredictable for the work that it adds".into(),
            Verdict::Outrun => "left out: every task ends as soon on another host".into(),
            Verdict::Unsuitable => "left out: no task is allowed on it, or fits in its CPUs and memory".into(),
            Verdict::Absent => {
                format!("left out: {}", self.absences[host.index()].as_deref().unwrap_or("it cannot be used"))
            }
        }
    }

    /// Each slot's bars, in order of time.
    pub(super) fn lanes(&self) -> BTreeMap<(HostId, u32), Vec<&Bar>> {
        let mut lanes: BTreeMap<_, Vec<&Bar>> = BTreeMap::new();
        for bar in &self.plan.bars {
            (bar.slot..bar.slot + bar.width).for_each(|slot| lanes.entry((bar.host, slot)).or_default().push(bar));
        }
        lanes
    }

    /// What the documents of a plan and of a forecast share.
    pub(super) fn fields(&self) -> Value {
        let hosts = self.sweep.hosts.iter().zip(self.task_counts()).enumerate().map(|(index, (host, tasks))| {
            let id = HostId::new(index);
            let mut fields = self.pool.get(id).map_or_else(|| json!({}), super::hosts::capacity_fields);
            fields["id"] = json!(host.name);
            fields["used"] = json!(tasks > 0);
            fields["tasks"] = json!(tasks);
            fields["reason"] = json!(self.why(id));
            fields
        });
        let Strategy { policy, model, .. } = self.strategy;
        json!({ "policy": policy.name, "model": model.name(), "task_count": self.sweep.workload.len(), "hosts": Vec::from_iter(hosts) })
    }
}

pub(crate) fn text(planned: &Planned, clock: &Clock, columns: usize) -> String {
    let makespan = planned.plan.makespan();
    let end = match planned.costs_are_known {
        true => format!("At mean load it ends in {makespan} ({}).", clock.at(makespan, makespan)),
        false => "Some costs have no unit, so lengths are only in proportion.".into(),
    };
    let rows = planned.sweep.hosts.iter().zip(planned.task_counts()).enumerate().map(|(index, (host, tasks))| {
        let figures = planned.pool.get(HostId::new(index)).map_or_else(
            || ["-"; 3].map(String::from),
            |capacity| {
                [capacity.slots.to_string(), format!("{:.2}", capacity.speed.0), percent(capacity.queue.utilization())]
            },
        );
        [host.name.clone()]
            .into_iter()
            .chain(figures)
            .chain([tasks.to_string(), planned.why(HostId::new(index))])
            .collect()
    });
    let hosts = table(&["host", "slots", "speed", "owners", "tasks", "why"], rows);
    let note = match hosts.contains("expected end") {
        true => "\nAn expected end allows for some slot being unlucky, so it can be later than the end at mean load.\n",
        false => "",
    };
    format!("{}. {end}\n{}\n\n{}\n{hosts}{note}", planned.headline(), planned.bound(), gantt(planned, columns))
}

fn gantt(planned: &Planned, columns: usize) -> String {
    let mut lanes = Vec::from_iter(planned.lanes());
    let is_crowded = lanes.len() > MOST_ROWS;
    if is_crowded {
        let end = |bars: &[&Bar]| bars.last().map(|bar| bar.end);
        lanes.sort_by_key(|((host, _), bars)| (*host, std::cmp::Reverse(end(bars))));
        lanes.dedup_by_key(|((host, _), _)| *host);
    }
    let label = |&(host, slot): &(HostId, u32)| {
        let name = printable(&planned.sweep.hosts[host.index()].name);
        if is_crowded || planned.pool.get(host).is_some_and(|capacity| capacity.slots == 1) {
            name
        } else {
            format!("{name}/{slot}")
        }
    };
    let margin = lanes.iter().map(|(lane, _)| measure_text_width(&label(lane))).max().unwrap_or(0).min(24);
    let (width, makespan) = (columns.saturating_sub(margin + 2).clamp(30, 160), planned.plan.makespan());
    let mut text = String::new();
    for (lane, bars) in &lanes {
        let cells = (0..width).map(|column| {
            let time = makespan * ((column as f64 + 0.5) / width as f64);
            let index = bars.partition_point(|bar| bar.end <= time);
            match bars.get(index).filter(|bar| bar.start <= time) {
                None => '·',
                // Shades that alternate faster than the columns would only make noise.
                Some(bar) if (bar.end - bar.start) * width as f64 <= makespan => '▓',
                Some(_) => ['█', '▒'][index % 2],
            }
        });
        text +=
            &format!("{} {}\n", pad_str(&label(lane), margin, Alignment::Left, Some("…")), cells.collect::<String>());
    }
    text += &indented(&ruler(width, |share| planned.time(makespan * share)), &" ".repeat(margin + 1));
    text + if is_crowded { "Each row is the host's slot that ends last.\n" } else { "" }
}

pub(crate) fn json(planned: &Planned, deadline_chance: Option<Probability>, clock: &Clock) -> Value {
    let assignments = planned.plan.bars.iter().map(|bar| {
        let (task, host) = (planned.sweep.name(bar.task), &planned.sweep.hosts[bar.host.index()].name);
        json!({ "task": task, "host": host, "slot": bar.slot, "slots": bar.width, "start": bar.start, "end": bar.end })
    });
    let mut fields = planned.fields();
    fields["makespan"] = json!(planned.plan.makespan());
    fields["lower_bound"] = json!(planned.plan.lower_bound);
    fields["relative"] = json!(!planned.costs_are_known);
    fields["assignments"] = assignments.collect();
    if let Some(chance) = deadline_chance {
        fields["deadline_probability"] = json!(chance);
    }
    document(clock.now, fields)
}
