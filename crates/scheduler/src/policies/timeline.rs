//! When each slot is free and each task ends, as a plan is built from the left.

use gleaner_model::{Bar, HostId, Seconds, Shipment, TaskId, Workload};

use super::calendar::Calendar;
use super::rations::Rations;
use super::traffic::Traffic;
use super::{PlanningInput, RunEstimate};

#[derive(Clone)]
pub(super) struct Timeline<'a> {
    workload: &'a Workload,
    hosts: Vec<Slots>,
    /// When each opens, as far as its tasks have been booked.
    gates: Vec<Seconds>,
    /// `None` if files take no time.
    traffic: Option<Traffic<'a>>,
    /// `None` if no task takes GPUs or counted resources.
    rations: Option<Box<Rations>>,
    end: Seconds,
}

#[derive(Clone)]
struct Slots {
    free: Vec<Seconds>,
    soonest: (u32, Seconds),
    /// Empty unless gaps are kept.
    calendars: Vec<Calendar>,
}

impl<'a> Timeline<'a> {
    /// With only what is running.
    pub(super) fn new(situation: &PlanningInput<'a>) -> Self {
        let PlanningInput { workload, pool, running, .. } = *situation;
        let empty = |slots: u32| Slots {
            free: vec![Seconds::ZERO; slots as usize],
            soonest: (0, Seconds::ZERO),
            calendars: Vec::new(),
        };
        let mut hosts = Vec::from_iter(pool.0.iter().map(|host| empty(host.map_or(0, |capacity| capacity.slots))));
        running.iter().for_each(|bar| hosts[bar.host.index()].occupy(bar));
        let gates = vec![Seconds::ZERO; workload.graph.gates().len()];
        let traffic = workload.file_graph.takes_time().then(|| Traffic::new(&workload.file_graph, workload.len()));
        let rations = workload.matches.is_rationed().then(|| Rations::new(&workload.matches).into());
        Self { workload, hosts, gates, traffic, rations, end: Seconds::ZERO }
    }

    /// From now on `fit` can put a task in idle time that later bookings leave.
    pub(super) fn keep_gaps(&mut self) {
        for Slots { free, calendars, .. } in &mut self.hosts {
            calendars.extend(free.iter().map(|&free| Calendar::free_from(free)));
        }
    }

    pub(super) fn traffic(&self) -> Option<&Traffic<'a>> {
        self.traffic.as_ref()
    }

    /// How many transfers have been booked.
    pub(super) fn shipped(&self) -> usize {
        self.traffic().map_or(0, |traffic| traffic.shipments.len())
    }

    pub(super) fn into_shipments(self) -> Vec<Shipment> {
        self.traffic.map(|traffic| traffic.shipments).unwrap_or_default()
    }

    /// When all that has been booked is done, with its outputs back.
    pub(super) fn end(&self) -> Seconds {
        self.end
    }

    /// When each of the host's slots is free.
    pub(super) fn slots(&self, host: HostId) -> &[Seconds] {
        &self.hosts[host.index()].free
    }

    /// When the first of them is.
    pub(super) fn free(&self, host: HostId) -> Seconds {
        self.hosts[host.index()].soonest.1
    }

    /// When all that the task waits for is done.
    pub(super) fn ready(&self, task: TaskId) -> Seconds {
        let release = self.workload.releases.get(task.index()).copied().unwrap_or_default();
        self.workload.graph.awaited_by(task).iter().map(|gate| self.gates[gate.index()]).fold(release, Seconds::max)
    }

    /// When the GPUs and the counted resources that the task takes there are free.
    pub(super) fn rationed(&self, task: TaskId, host: HostId) -> Seconds {
        let (Some(rations), Some(wish)) = (&self.rations, self.workload.wish(task)) else { return Seconds::ZERO };
        rations.opening(wish, host, self.workload.allowed_gpus(task, host))
    }

    /// The slot for a task and when that is free, and when the task could start in it if it were.
    #[inline]
    fn opening(&self, task: TaskId, ready: Seconds, host: HostId, width: u32) -> ((u32, Seconds), Seconds) {
        let slots = &self.hosts[host.index()];
        if self.rations.is_none() || !self.workload.is_rationed(task) {
            return (slots.opening(width), ready);
        }
        // Tasks that take turns at a GPU keep to one slot, and leave the others whole.
        let ready = ready.max(self.rationed(task, host));
        let latest = slots.openings(width).filter(|&(_, free)| free <= ready).min_by_key(|&(_, free)| ready - free);
        (latest.unwrap_or_else(|| slots.opening(width)), ready)
    }

    /// The earliest bar after all others on that host that starts no sooner than `ready`, and has its inputs.
    #[inline]
    pub(super) fn offer(&self, task: TaskId, ready: Seconds, host: HostId, width: u32, time: Seconds) -> Bar {
        let ((slot, free), ready) = self.opening(task, self.supplied(task, ready, host), host, width);
        let start = if free.0 > ready.0 { free } else { ready };
        Bar { task, host, slot, width, start, end: start + time }
    }

    /// The same, or one in a gap, and the idle time that it leaves before it.
    #[inline]
    pub(super) fn fit(&self, task: TaskId, ready: Seconds, host: HostId, run: RunEstimate) -> (Bar, Seconds) {
        self.gap_for(task, self.supplied(task, ready, host), host, run)
    }

    /// The same, whether or not its inputs are there. A wide task goes after all others.
    #[inline]
    pub(super) fn gap_for(&self, task: TaskId, ready: Seconds, host: HostId, run: RunEstimate) -> (Bar, Seconds) {
        let slots = &self.hosts[host.index()];
        let ((mut slot, free), ready) = self.opening(task, ready, host, run.width);
        let (mut start, mut idle) = if free.0 > ready.0 { (free, Seconds::ZERO) } else { (ready, ready - free) };
        for (calendar, other) in slots.calendars.iter().zip(0..).filter(|_| run.width == 1) {
            let opening = calendar.opening(ready, run.mean);
            if (opening.0.0, opening.1.0) < (start.0, idle.0) {
                (slot, (start, idle)) = (other, opening);
            }
        }
        (Bar { task, host, slot, width: run.width, start, end: start + run.mean }, idle)
    }

    #[inline]
    fn supplied(&self, task: TaskId, ready: Seconds, host: HostId) -> Seconds {
        self.traffic().map_or(ready, |traffic| ready.max(traffic.arrival(task, host, || self.ready(task)).time))
    }

    pub(super) fn book(&mut self, bar: &Bar) {
        self.hosts[bar.host.index()].occupy(bar);
        if let Some(rations) = &mut self.rations
            && let Some(wish) = self.workload.wish(bar.task)
        {
            rations.book(wish, bar, self.workload.allowed_gpus(bar.task, bar.host));
        }
        let ready = self.traffic().map(|_| self.ready(bar.task));
        let done = self.traffic.as_mut().zip(ready).map_or(bar.end, |(traffic, ready)| traffic.book(bar, ready));
        self.end.0 = self.end.0.max(done.0);
        for gate in self.workload.graph.held_by(bar.task) {
            self.gates[gate.index()].0 = self.gates[gate.index()].0.max(done.0);
        }
    }
}

impl Slots {
    /// The first of the `width` neighbouring slots that are free soonest, and when.
    #[inline]
    fn opening(&self, width: u32) -> (u32, Seconds) {
        if width <= 1 { self.soonest } else { self.wide_opening(width) }
    }

    fn wide_opening(&self, width: u32) -> (u32, Seconds) {
        self.openings(width).min_by_key(|&(_, free)| free).unwrap_or_default()
    }

    fn openings(&self, width: u32) -> impl Iterator<Item = (u32, Seconds)> {
        let blocks = self.free.chunks_exact(width.max(1) as usize).zip(0..);
        blocks.map(move |(block, index)| (index * width, block.iter().copied().max().unwrap_or_default()))
    }

    /// A running task may hold slots that the host no longer offers.
    fn occupy(&mut self, bar: &Bar) {
        let taken = self.free.iter_mut().skip(bar.slot as usize).take(bar.width as usize);
        taken.for_each(|free| free.0 = free.0.max(bar.end.0));
        let calendars = self.calendars.iter_mut().skip(bar.slot as usize).take(bar.width as usize);
        calendars.for_each(|calendar| calendar.take(bar.start, bar.end));
        let sooner = |best: (u32, Seconds), next: (u32, Seconds)| if next.1.0 < best.1.0 { next } else { best };
        self.soonest = (0..).zip(self.free.iter().copied()).reduce(sooner).unwrap_or_default();
    }
}
