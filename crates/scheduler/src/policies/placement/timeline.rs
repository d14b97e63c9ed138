//! When each slot is free and each task ends, as a plan is built from the left.

use gleaner_model::{Bar, HostId, PlannedTransfer, Seconds, TaskId, Workload};

use super::free_intervals::FreeIntervals;
use super::resources::ResourceTimeline;
use super::transfers::TransferTimeline;
use crate::policies::{PlanningInput, RunEstimate};

/// All that has been booked so far. Ask `earliest_bar` or `fit` where a task could go, and then `book` one answer.
#[derive(Clone)]
pub(crate) struct Timeline<'a> {
    workload: &'a Workload,
    hosts: Vec<Slots>,
    /// When each gate of the task graph opens, as far as its tasks have been booked.
    gates: Vec<Seconds>,
    /// The transfers booked so far. `None` if files take no time.
    transfers: Option<TransferTimeline<'a>>,
    /// The GPUs and counted resources booked so far. `None` if no task takes any.
    resources: Option<Box<ResourceTimeline>>,
    end: Seconds,
}

/// The slots of one host.
#[derive(Clone)]
struct Slots {
    /// When each slot's last booking ends.
    free: Vec<Seconds>,
    /// The slot that is free first, and when.
    soonest: (u32, Seconds),
    /// Each slot's idle gaps. Empty unless gaps are kept.
    gaps: Vec<FreeIntervals>,
}

impl<'a> Timeline<'a> {
    /// A timeline that holds only the tasks that are already running.
    pub(crate) fn new(input: &PlanningInput<'a>) -> Self {
        let PlanningInput { workload, pool, running, .. } = *input;
        let empty = |slots: u32| Slots {
            free: vec![Seconds::ZERO; slots as usize],
            soonest: (0, Seconds::ZERO),
            gaps: Vec::new(),
        };
        let mut hosts = Vec::from_iter(pool.0.iter().map(|host| empty(host.map_or(0, |capacity| capacity.slots))));
        for bar in running {
            hosts[bar.host.index()].occupy(bar);
        }
        let gates = vec![Seconds::ZERO; workload.graph.gates().len()];
        let transfers =
            workload.file_graph.takes_time().then(|| TransferTimeline::new(&workload.file_graph, workload.len()));
        let resources = workload.matches.uses_consumables().then(|| ResourceTimeline::new(&workload.matches).into());
        Self { workload, hosts, gates, transfers, resources, end: Seconds::ZERO }
    }

    /// From now on `fit` can put a task in idle time that later bookings leave.
    pub(crate) fn keep_gaps(&mut self) {
        for Slots { free, gaps, .. } in &mut self.hosts {
            gaps.extend(free.iter().map(|&free| FreeIntervals::free_from(free)));
        }
    }

    pub(crate) fn transfers(&self) -> Option<&TransferTimeline<'a>> {
        self.transfers.as_ref()
    }

    /// How many transfers have been booked.
    pub(crate) fn shipped(&self) -> usize {
        self.transfers().map_or(0, TransferTimeline::shipped)
    }

    pub(crate) fn into_shipments(self) -> Vec<PlannedTransfer> {
        self.transfers.map(TransferTimeline::into_shipments).unwrap_or_default()
    }

    /// When all that has been booked is done, with its outputs back.
    pub(crate) fn end(&self) -> Seconds {
        self.end
    }

    /// When each of the host's slots is free.
    pub(crate) fn slots(&self, host: HostId) -> &[Seconds] {
        &self.hosts[host.index()].free
    }

    /// When the first of the host's slots is free.
    pub(crate) fn free(&self, host: HostId) -> Seconds {
        self.hosts[host.index()].soonest.1
    }

    /// When all that the task waits for is done.
    pub(crate) fn ready(&self, task: TaskId) -> Seconds {
        let release = self.workload.releases.get(task.index()).copied().unwrap_or_default();
        self.workload.graph.awaited_by(task).iter().map(|gate| self.gates[gate.index()]).fold(release, Seconds::max)
    }

    /// When the GPUs and the counted resources that the task takes there are free.
    pub(crate) fn resources_free(&self, task: TaskId, host: HostId) -> Seconds {
        let (Some(resources), Some(requirements)) = (&self.resources, self.workload.requirements(task)) else {
            return Seconds::ZERO;
        };
        resources.opening(requirements, host, self.workload.allowed_gpus(task, host))
    }

    /// The slot for a task and when that is free, and when the task could start in it if it were.
    #[inline]
    fn opening(&self, task: TaskId, ready: Seconds, host: HostId, width: u32) -> ((u32, Seconds), Seconds) {
        let slots = &self.hosts[host.index()];
        if self.resources.is_none() || !self.workload.uses_consumables(task) {
            return (slots.opening(width), ready);
        }
        // Tasks that take turns at a GPU keep to one slot, and leave the others whole.
        let ready = ready.max(self.resources_free(task, host));
        let latest = slots.openings(width).filter(|&(_, free)| free <= ready).min_by_key(|&(_, free)| ready - free);
        (latest.unwrap_or_else(|| slots.opening(width)), ready)
    }

    /// The earliest bar after all others on that host that starts no sooner than `ready`, and has its inputs.
    #[inline]
    pub(crate) fn earliest_bar(&self, task: TaskId, ready: Seconds, host: HostId, width: u32, time: Seconds) -> Bar {
        let ((slot, free), ready) = self.opening(task, self.inputs_ready(task, ready, host), host, width);
        let start = if free.0 > ready.0 { free } else { ready };
        Bar { task, host, slot, width, start, end: start + time }
    }

    /// The earliest bar that has its inputs, in a gap if gaps are kept, and the idle time that it leaves before it.
    #[inline]
    pub(crate) fn fit(&self, task: TaskId, ready: Seconds, host: HostId, run: RunEstimate) -> (Bar, Seconds) {
        self.gap_for(task, self.inputs_ready(task, ready, host), host, run)
    }

    /// Like `fit`, but without waiting for inputs. A wide task goes after all others.
    #[inline]
    pub(crate) fn gap_for(&self, task: TaskId, ready: Seconds, host: HostId, run: RunEstimate) -> (Bar, Seconds) {
        let slots = &self.hosts[host.index()];
        let ((mut slot, free), ready) = self.opening(task, ready, host, run.width);
        let (mut start, mut idle) = if free.0 > ready.0 { (free, Seconds::ZERO) } else { (ready, ready - free) };
        for (intervals, other) in slots.gaps.iter().zip(0..).filter(|_| run.width == 1) {
            let opening = intervals.opening(ready, run.mean);
            if (opening.0.0, opening.1.0) < (start.0, idle.0) {
                (slot, (start, idle)) = (other, opening);
            }
        }
        (Bar { task, host, slot, width: run.width, start, end: start + run.mean }, idle)
    }

    /// When the task is ready and has its inputs on the host.
    #[inline]
    fn inputs_ready(&self, task: TaskId, ready: Seconds, host: HostId) -> Seconds {
        self.transfers().map_or(ready, |transfers| ready.max(transfers.arrival(task, host, || self.ready(task)).time))
    }

    /// Takes the bar's slots, GPUs and resources, and books the transfers of its files.
    pub(crate) fn book(&mut self, bar: &Bar) {
        self.hosts[bar.host.index()].occupy(bar);
        if let Some(resources) = &mut self.resources
            && let Some(requirements) = self.workload.requirements(bar.task)
        {
            resources.book(requirements, bar, self.workload.allowed_gpus(bar.task, bar.host));
        }
        let ready = self.transfers().map(|_| self.ready(bar.task));
        let done = self.transfers.as_mut().zip(ready).map_or(bar.end, |(transfers, ready)| transfers.book(bar, ready));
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

    /// Takes the bar's slots. A running task may hold slots that the host no longer offers.
    fn occupy(&mut self, bar: &Bar) {
        let taken = self.free.iter_mut().skip(bar.slot as usize).take(bar.width as usize);
        for free in taken {
            free.0 = free.0.max(bar.end.0);
        }
        let gaps = self.gaps.iter_mut().skip(bar.slot as usize).take(bar.width as usize);
        for intervals in gaps {
            intervals.take(bar.start, bar.end);
        }
        let sooner = |best: (u32, Seconds), next: (u32, Seconds)| if next.1.0 < best.1.0 { next } else { best };
        self.soonest = (0..).zip(self.free.iter().copied()).reduce(sooner).unwrap_or_default();
    }
}
