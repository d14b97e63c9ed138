//! A plan with waits is followed by the clock: a slot is kept for a task that is not ready yet, until that is overdue.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use gleaner_model::{Bar, HostId, Plan, Seconds, TaskId};

use super::carrier::Turn;
use super::lane::Slot;
use super::{Engine, State};

/// With more tasks than this, no one task matters enough.
const MOST_TASKS: usize = 100_000;
/// Something is on time within this share of the time planned until then, and this much more.
const LEEWAY: (f64, Seconds) = (0.04, Seconds(0.25));

/// Empty if the plan is only an order.
#[derive(Clone, Debug, Default)]
pub(super) struct Timetable {
    /// By task.
    pub(super) entries: Vec<Entry>,
    /// As the plan gave them.
    pub(super) turns: Vec<TaskId>,
    /// When it was made, and when it ends.
    pub(super) made: Seconds,
    pub(super) end: Seconds,
    /// By rank: when each runs out, and the slots that it keeps.
    appointments: BTreeMap<u32, (Seconds, HostId, Range<u32>)>,
    expiries: BTreeSet<(Seconds, u32)>,
    /// The run has departed from this plan.
    pub(super) is_astray: bool,
    /// It has departed from some plan, or owners may make it.
    pub(super) is_in_doubt: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Entry {
    pub(super) start: Seconds,
    pub(super) end: Seconds,
    /// The longest chain of tasks that wait for it.
    pub(super) tail: Seconds,
}

impl Timetable {
    pub(super) fn stray(&mut self) {
        (self.is_astray, self.is_in_doubt) = (true, true);
    }

    pub(super) fn leeway(&self, planned: Seconds) -> Seconds {
        (planned - self.made) * LEEWAY.0 + LEEWAY.1
    }

    pub(super) fn timeout(&self) -> Option<Seconds> {
        self.expiries.first().map(|&(expiry, _)| expiry)
    }
}

impl Engine {
    /// The plan's times count from `now`, and no task of it is in a queue.
    pub(super) fn adopt(&mut self, plan: &Plan, now: Seconds) {
        while let Some((&rank, _)) = self.timetable.appointments.first_key_value() {
            self.lift_appointment(rank);
        }
        let has_waits = self.workload.has_dependencies() || self.do_files_take_time();
        let is_timed = has_waits && !self.has_one_queue() && self.workload.len() <= MOST_TASKS && self.knows_costs();
        let is_in_doubt = self.timetable.is_in_doubt || self.pool.usable().any(|(_, host)| !host.is_certain());
        let (entries, turns) =
            if is_timed { (self.entries(plan, now), plan.turns.clone()) } else { Default::default() };
        self.timetable =
            Timetable { entries, turns, made: now, end: now + plan.makespan(), is_in_doubt, ..Timetable::default() };

        let (mut bars, mut duplicates) = (plan.bars.iter().peekable(), plan.duplicates.iter().peekable());
        for rank in 1.. {
            let duplicate =
                duplicates.next_if(|it| bars.peek().is_none_or(|bar| (it.start, it.end) < (bar.start, bar.end)));
            let Some(bar) = duplicate.or_else(|| bars.next()) else { break };
            let seat = Slot { host: bar.host, slot: bar.slot };
            if duplicate.is_some() {
                self.duplicates.insert((bar.task, rank), seat);
                self.lanes[bar.host.index()][bar.slot as usize].duplicates.insert((rank, bar.task));
                self.stirred.insert(bar.host);
            } else {
                (self.tasks[bar.task.index()].rank, self.tasks[bar.task.index()].seat) = (rank, Some(seat));
            }
            if is_timed && !self.held.contains(&bar.task) {
                self.make_appointment(rank, bar, now);
            }
        }
        // A queue does not know where a task will run, so it sends nothing ahead.
        if !self.has_one_queue() {
            plan.shipments.iter().for_each(|it| self.carrier.want(it.transfer, Turn::Planned(now + it.start)));
        }
    }

    fn make_appointment(&mut self, rank: u32, bar: &Bar, now: Seconds) {
        let (start, slots) = (now + bar.start, bar.slot..bar.slot + bar.width);
        let expiry = start + self.timetable.leeway(start);
        slots.clone().for_each(|slot| _ = self.lanes[bar.host.index()][slot as usize].kept_for.insert(rank));
        self.timetable.appointments.insert(rank, (expiry, bar.host, slots));
        self.timetable.expiries.insert((expiry, rank));
    }

    fn entries(&self, plan: &Plan, now: Seconds) -> Vec<Entry> {
        let mut entries = vec![Entry { start: now, end: now, tail: Seconds::ZERO }; self.workload.len()];
        for bar in &plan.bars {
            entries[bar.task.index()] = Entry { start: now + bar.start, end: now + bar.end, tail: Seconds::ZERO };
        }
        for (left, task) in self.running_ends(0.0, now) {
            entries[task.index()] = Entry { start: now + left, end: now + left, tail: Seconds::ZERO };
        }
        self.workload.backwards(|task, later: Option<Seconds>| {
            let entry = &mut entries[task.index()];
            entry.tail = later.unwrap_or_default();
            entry.end - entry.start + entry.tail
        });
        entries
    }

    pub(super) fn lift_overdue_appointments(&mut self, now: Seconds) {
        while let Some(&(_, rank)) = self.timetable.expiries.first().filter(|(expiry, _)| *expiry <= now) {
            self.lift_appointment(rank);
            self.timetable.stray();
            self.attention.alert();
        }
    }

    pub(super) fn cancel_appointment(&mut self, task: TaskId) {
        self.lift_appointment(self.tasks[task.index()].rank);
    }

    pub(super) fn lift_appointment(&mut self, rank: u32) {
        let Some((expiry, host, slots)) = self.timetable.appointments.remove(&rank) else { return };
        self.timetable.expiries.remove(&(expiry, rank));
        let lanes = self.lanes[host.index()].iter_mut().take(slots.end as usize).skip(slots.start as usize);
        lanes.for_each(|lane| _ = lane.kept_for.remove(&rank));
        self.stirred.insert(host);
    }

    /// Notes whether a task that ends at `end` keeps to the plan.
    pub(super) fn check_punctuality(&mut self, task: TaskId, end: Seconds) {
        let Some(entry) = self.timetable.entries.get(task.index()) else { return };
        if self.tasks[task.index()].state == State::Running
            && (end - entry.end).0.abs() > self.timetable.leeway(entry.end).0
        {
            self.timetable.stray();
        }
    }
}
