//! A plan: its Gantt chart in the terminal, why each host is in or out, and its JSON.

use std::borrow::Cow;
use std::collections::BTreeSet;

use gleaner_api::documents::Hangs;
use gleaner_model::{
    Bar, Bytes, FileGraph, HostId, HostSelection, Plan, PlannedTransfer, Probability, Seconds, TaskId,
};
use gleaner_predict::{Capacity, Pool};
use gleaner_service::{PlannedSweep, Strategy, SweepPreview};
use gleaner_spec::Sweep;
use serde_json::{Value, json};

use crate::hosts::capacity_fields;
use crate::render::gantt::{Gantt, Mark};
use crate::render::svg;
use crate::render::text::{percent, table};
use crate::{Clock, count, document, printable};

/// The most tasks of the critical path that are named. Of a longer one, only both ends are.
const MOST_NAMED: usize = 12;
/// A host that is left out, and is off or closed for this share of a plan's time, is said to be left out for that.
const MUCH_AWAY: f64 = 0.25;
/// A smaller share is not shown.
const LEAST_AWAY: f64 = 0.005;

/// A plan and what it was made from.
pub(super) struct Planned<'a> {
    sweep: &'a Sweep,
    pool: &'a Pool,
    plan: &'a Plan,
    /// The plan's own, which takes a pass over every bar.
    makespan: Seconds,
    /// The files that the plan's transfers refer to.
    file_graph: &'a FileGraph,
    strategy: Strategy,
    /// For each host that is not in the pool, why it is not.
    absences: &'a [Option<String>],
    /// Whether every cost has a unit. If not, the plan's times are only in proportion.
    costs_are_known: bool,
    /// Why the plan has no likely end, if it has none.
    obstacle: Option<String>,
    hangs: &'a Hangs,
    /// The number of tasks that are left. Those that no usable host can run have no bar.
    left: usize,
    /// The number of tasks that are done already, and the name of the live sweep that this is about, if it is.
    done: usize,
    live_name: Option<&'a str>,
}

impl<'a> Planned<'a> {
    pub(super) fn new(preview: &'a SweepPreview, planned: &'a PlannedSweep) -> Self {
        Self {
            sweep: &preview.sweep,
            pool: &planned.pool,
            plan: &planned.plan,
            makespan: planned.plan.makespan(),
            file_graph: &preview.model.workload.file_graph,
            strategy: preview.strategy,
            absences: &planned.absences,
            costs_are_known: planned.knows_costs(),
            obstacle: preview.troubles.hangs().summary().or_else(|| planned.obstacle.clone()),
            hangs: preview.troubles.hangs(),
            left: preview.model.workload.len(),
            done: preview.done,
            live_name: preview.live_name.as_deref(),
        }
    }

    /// Whether no task is left to plan.
    pub(super) fn is_empty(&self) -> bool {
        self.left == 0
    }

    fn task_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.sweep.hosts.len()];
        for bar in self.plan.bars.iter().chain(&self.plan.duplicates) {
            counts[bar.host.index()] += 1;
        }
        counts
    }

    pub(super) fn headline(&self) -> String {
        let all = self.sweep.hosts.len();
        let used = self.task_counts().iter().filter(|&&tasks| tasks > 0).count();
        let hosts = if used == all { count(all, "host") } else { format!("{used} of {}", count(all, "host")) };
        let tasks = count(self.left, "task");
        let whose = self.live_name.map(|name| format!(" of the live sweep {name}")).unwrap_or_default();
        let done = match self.done {
            0 => String::new(),
            1 => "; 1 more is done already".into(),
            done => format!("; {done} more are done already"),
        };
        format!("{tasks}{whose} on {hosts}, policy {}{done}", self.strategy.policy.name)
    }

    fn gantt(&self) -> Gantt<'_> {
        let path = BTreeSet::from_iter(self.critical_path());
        let plan = self.plan;
        let own = plan.bars.iter().map(|bar| if path.contains(&bar.task) { Mark::Critical } else { Mark::Plain });
        let marks = own.chain(plan.duplicates.iter().map(|_| Mark::Duplicate)).collect();
        let bars: Cow<[Bar]> = if plan.duplicates.is_empty() {
            plan.bars[..].into()
        } else {
            [&plan.bars[..], &plan.duplicates].concat().into()
        };
        Gantt::new(self.sweep, self.pool, bars, marks, self.costs_are_known)
    }

    /// The share of the plan's time in which the host is expected to be closed or off.
    fn share_away(&self, host: HostId) -> f64 {
        let trend = self.pool.get(host).filter(|capacity| !capacity.is_batch()).and_then(|capacity| capacity.trend);
        trend.map_or(0.0, |trend| 1.0 - trend.open_share(self.makespan))
    }

    /// The host's capacity over the plan's time, with the load of its owners alone.
    fn while_open(&self, host: HostId) -> Option<Capacity> {
        let capacity = *self.pool.get(host)?;
        Some(if capacity.is_batch() { capacity } else { capacity.while_open(self.makespan) })
    }

    /// A sentence on when the plan ends. With a `clock`, it also gives the time of day or says how to find that out.
    fn end(&self, clock: Option<&Clock>) -> String {
        let makespan = self.makespan;
        match (&self.obstacle, clock) {
            (Some(obstacle), _) => printable(&format!("It has no likely end, as {obstacle}.")),
            (None, _) if self.costs_are_known => {
                let at = clock.map(|clock| format!(" ({})", clock.at(makespan, makespan)));
                format!("At mean load it ends in {makespan}{}.", at.unwrap_or_default())
            }
            (None, Some(_)) => "Some costs have no unit, so lengths are only in proportion. \
                                Give a time, as in --cost 90s, or add --pilot."
                .into(),
            (None, None) => "Lengths are only in proportion.".into(),
        }
    }

    fn bound(&self) -> String {
        let bound = self.plan.lower_bound;
        if self.pool.has_hours() {
            return format!("If every host were always there, the lower bound would be {}.", self.gantt().time(bound));
        }
        match self.makespan / bound - 1.0 {
            excess if excess.is_finite() && excess >= 5e-5 => {
                format!("The plan is {:.2}% over the lower bound of {}.", excess * 100.0, self.gantt().time(bound))
            }
            _ => format!("The lower bound is {}.", self.gantt().time(bound)),
        }
    }

    /// Why the host is in the plan or left out of it.
    fn why(&self, host: HostId) -> String {
        let compared = |with: Seconds, without: Seconds| match (with.to_string(), without.to_string()) {
            (with, without) if with == without => format!("the expected end is about {with} with it or without"),
            (with, without) => format!("the expected end is {with} with it and {without} without"),
        };
        let away = self.share_away(host);
        match self.plan.selections[host.index()] {
            HostSelection::Hinders { .. } | HostSelection::Outrun | HostSelection::Unused if away >= MUCH_AWAY => {
                format!("left out: it is expected to be off or closed for {} of this time", percent(away))
            }
            HostSelection::Needed => "used: some tasks can run nowhere else".into(),
            HostSelection::Used => "used: the policy gave it tasks".into(),
            HostSelection::Running => "used: its tasks have begun, and it gets no more".into(),
            HostSelection::Unused => "left out: the policy gave it no task".into(),
            HostSelection::Helps { with, without: Some(without) } => format!("used: {}", compared(with, without)),
            HostSelection::Helps { .. } => "used: its tasks would end later on any other".into(),
            HostSelection::Hinders { with: Some(with), without } => {
                format!("left out: its owners are too unpredictable; {}", compared(with, without))
            }
            HostSelection::Hinders { .. } => {
                "left out: its owners are too unpredictable for the work that it adds".into()
            }
            HostSelection::Outrun => "left out: every task ends as soon on another host".into(),
            HostSelection::Unsuitable if self.is_empty() => "left out: no task is left".into(),
            HostSelection::Unsuitable => "left out: no task is allowed on it, or fits what it has".into(),
            HostSelection::Outranked => "left out: hosts of a higher rank have room for every task".into(),
            HostSelection::Absent => {
                format!("left out: {}", self.absences[host.index()].as_deref().unwrap_or("it cannot be used"))
            }
        }
    }

    /// What the documents of a plan and of a forecast share.
    pub(super) fn fields(&self) -> Value {
        let hosts = self.sweep.hosts.iter().zip(self.task_counts()).enumerate().map(|(index, (host, tasks))| {
            let id = HostId::new(index);
            let mut fields = self.while_open(id).as_ref().map_or_else(|| json!({}), capacity_fields);
            fields["away"] = json!(self.share_away(id));
            fields["id"] = json!(host.name);
            fields["used"] = json!(tasks > 0);
            fields["tasks"] = json!(tasks);
            fields["reason"] = json!(self.why(id));
            fields
        });
        let Strategy { policy, model, .. } = self.strategy;
        json!({
            "policy": policy.name,
            "model": model.name(),
            "task_count": self.left,
            "done": self.done,
            "sweep": self.live_name,
            "hosts": Vec::from_iter(hosts),
        })
    }

    fn critical_path(&self) -> Vec<TaskId> {
        self.plan.critical_path(&self.sweep.workload)
    }

    fn bytes_moved(&self) -> Bytes {
        self.plan.transfers.iter().map(|shipment| self.file_graph.file(shipment.transfer.file).size).sum()
    }

    /// A sentence each on the critical path, the transfers and the duplicates, where there are any.
    fn graph_notes(&self) -> Vec<String> {
        let mut names = Vec::from_iter(self.critical_path().into_iter().map(|task| printable(&self.sweep.name(task))));
        if names.len() > MOST_NAMED {
            let middle = MOST_NAMED / 2..names.len() - MOST_NAMED / 2;
            names.splice(middle.clone(), [format!("({} more)", middle.len())]);
        }
        let transfers = self.plan.transfers.len();
        let duplicates = self.plan.duplicates.len();
        let notes = [
            (!names.is_empty(), format!("The critical path is {}.", names.join(" -> "))),
            (transfers > 0, format!("It moves {} in {}.", self.bytes_moved(), count(transfers, "transfer"))),
            (duplicates > 0, format!("It saves transfers with {}.", count(duplicates, "duplicate task"))),
        ];
        notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)).collect()
    }

    fn add_graph_fields(&self, fields: &mut Value) {
        let disks = self.sweep.disk_names();
        let transfers = self.plan.transfers.iter().map(|&PlannedTransfer { transfer, start, arrival, .. }| {
            let file = self.file_graph.file(transfer.file);
            let disk = disks[transfer.disk.index()];
            json!({ "file": file.path, "bytes": file.size, "disk": disk, "way": transfer.direction, "start": start, "end": arrival })
        });
        fields["transfers"] = transfers.collect();
        fields["bytes_moved"] = json!(self.bytes_moved());
        fields["critical_path"] = self.critical_path().into_iter().map(|task| self.sweep.name(task)).collect();
    }
}

pub(super) fn text(planned: &Planned, clock: &Clock, columns: usize) -> String {
    if planned.is_empty() {
        return "No task is left to run, so there is nothing to plan. --rerun counts those that are done.\n".into();
    }
    if planned.plan.bars.is_empty() {
        return format!(
            "No host that is in use now can run the {} left; `gleaner why` says why.\n",
            count(planned.left, "task")
        );
    }
    let end = planned.end(Some(clock));
    let rows = planned.sweep.hosts.iter().zip(planned.task_counts()).enumerate().map(|(index, (host, tasks))| {
        let away = Some(planned.share_away(HostId::new(index))).filter(|&away| away >= LEAST_AWAY);
        let figures = planned.while_open(HostId::new(index)).map_or_else(
            || ["-"; 3].map(String::from),
            |capacity| {
                let owners = if capacity.is_batch() { "-".into() } else { percent(capacity.queue.utilization()) };
                let away = away.map(|away| format!(" (away {})", percent(away))).unwrap_or_default();
                [capacity.slots.to_string(), format!("{:.2}", capacity.speed.0), owners + &away]
            },
        );
        [host.name.clone()]
            .into_iter()
            .chain(figures)
            .chain([tasks.to_string(), planned.why(HostId::new(index))])
            .collect()
    });
    let hosts = table(&["host", "slots", "speed", "owners", "tasks", "why"], rows);
    let note = if hosts.contains("expected end") {
        "\nAn expected end allows for some slot being unlucky, so it can be later than the end at mean load.\n"
    } else {
        ""
    };
    let hours = if planned.sweep.hosts.iter().any(|host| host.hours.is_some()) {
        "\nA plan may count closed hours as load that is spread evenly. `gleaner forecast` does not.\n"
    } else {
        ""
    };
    let graph = String::from_iter(planned.graph_notes().into_iter().map(|note| note + "\n"));
    let hangs = printable(&String::from_iter(planned.hangs.sentences().into_iter().map(|sentence| sentence + "\n")));
    format!(
        "{}. {end}\n{hangs}{}\n{graph}\n{}\n{hosts}{note}{hours}",
        planned.headline(),
        planned.bound(),
        planned.gantt().text(columns)
    )
}

pub(super) fn svg(planned: &Planned) -> String {
    let reasons = planned
        .sweep
        .hosts
        .iter()
        .enumerate()
        .map(|(id, host)| format!("{} is {}", host.name, planned.why(HostId::new(id))));
    svg::gantt(
        &planned.gantt(),
        &planned.headline(),
        &format!("{} {}", planned.end(None), planned.bound()),
        &Vec::from_iter(planned.graph_notes().into_iter().chain(reasons)),
    )
}

pub(super) fn json(planned: &Planned, deadline_chance: Option<Probability>, clock: &Clock) -> Value {
    let gantt = planned.gantt();
    let assignments = gantt.marked_bars().map(|(bar, mark)| {
        let task = planned.sweep.name(bar.task);
        let host = &planned.sweep.hosts[bar.host.index()].name;
        let mut fields = json!({ "task": task, "host": host, "slot": bar.slot, "slots": bar.width, "start": bar.start, "end": bar.end });
        match mark {
            Mark::Critical => fields["critical"] = json!(true),
            Mark::Duplicate => fields["duplicate"] = json!(true),
            _ => {}
        }
        fields
    });
    let mut fields = planned.fields();
    fields["makespan"] = json!(planned.obstacle.is_none().then_some(planned.makespan));
    fields["obstacle"] = json!(planned.obstacle);
    fields["lower_bound"] = json!(planned.plan.lower_bound);
    fields["relative"] = json!(!planned.costs_are_known);
    fields["assignments"] = assignments.collect();
    planned.add_graph_fields(&mut fields);
    if let Some(chance) = deadline_chance {
        fields["deadline_probability"] = json!(chance);
    }
    document(clock.now, fields)
}
