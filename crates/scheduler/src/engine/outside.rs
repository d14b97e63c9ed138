//! What is decided outside the engine: by a host that works alone, by other sweeps, and by the user.

use gleaner_model::{AttemptId, HostId, Seconds, TaskId};

use super::{Engine, State};
use crate::fairshare::AvailableSlots;

impl Engine {
    /// The host has begun the task unasked. `None` if the task is not one that could run now.
    pub fn handle_start(&mut self, task: TaskId, host: HostId, now: Seconds) -> Option<AttemptId> {
        let is_open =
            self.held.remove(&task) || matches!(self.tasks[task.index()].state, State::Ready | State::Running);
        let id = is_open.then(|| self.start(task, host, now).id)?;
        self.handle_begin(id, now);
        Some(id)
    }

    /// Some host has this ready task in hand, so no other is given it.
    pub fn handle_hold(&mut self, task: TaskId) {
        if self.tasks[task.index()].state == State::Ready {
            self.tasks[task.index()].seat = self.unseat(task);
            self.tasks[task.index()].state = State::Waiting(1);
            self.held.insert(task);
            self.cancel_appointment(task);
        }
    }

    pub fn handle_release(&mut self, mut tasks: Vec<TaskId>, now: Seconds) {
        tasks.retain(|task| self.held.remove(task));
        self.make_ready(tasks, now);
    }

    /// It may take only so much more of the host. The slots beyond are not expected before `until`.
    pub fn handle_room(&mut self, host: HostId, room: AvailableSlots, until: Seconds) {
        let (before, old) = (self.free_slots(host), std::mem::replace(&mut self.rooms[host.index()], room));
        if room.slots > old.slots {
            self.attention.alert();
        }
        if room.slots > old.slots || room.slots > 0 && (old.is_conditional() || room.is_conditional()) {
            self.stirred.insert(host);
        }
        if self.free_slots(host) != before {
            self.timetable.stray();
        }
        let free = self.lanes[host.index()].iter_mut().filter(|lane| lane.running.is_none());
        for (place, lane) in (0..).zip(free) {
            lane.taken_until = if place < room.slots { Seconds::ZERO } else { until };
        }
    }

    pub fn has_room(&self, host: HostId) -> bool {
        self.rooms[host.index()].slots > 0
    }

    /// The task is given up, and so are those that wait for it.
    pub fn handle_cancel(&mut self, task: TaskId) {
        if self.is_unfinished(task) {
            self.unseat(task);
            self.held.remove(&task);
            self.give_up(task, State::Failed);
            Vec::from_iter(self.contenders_of(task).map(|attempt| attempt.id))
                .into_iter()
                .for_each(|id| self.cancel(id));
        }
    }

    /// It failed so many times before this engine was made.
    pub fn handle_past_failures(&mut self, task: TaskId, failures: u32) {
        self.tasks[task.index()].failures = failures;
    }

    /// The same sweep with no task held, no slot taken and no limit. It can then be replayed.
    pub fn left_alone(&self, now: Seconds) -> Self {
        let mut engine = Self { promised: Default::default(), ..self.clone() };
        engine.handle_allowance(u32::MAX);
        (0..engine.rooms.len())
            .for_each(|host| engine.handle_room(HostId::new(host), AvailableSlots::of(u32::MAX), now));
        engine.rations.outside = None;
        engine.handle_release(Vec::from_iter(self.held.iter().copied()), now);
        engine
    }

    /// Ready tasks in about the order in which the host will start them. With one queue, hosts are dealt them in turn.
    pub fn next_up(&self, host: HostId) -> Box<dyn Iterator<Item = TaskId> + '_> {
        if self.has_one_queue() {
            let fits = move |task| self.run(task, host).is_some() && !self.shuns(task, host);
            let (turn, hosts) =
                (self.pool.usable().take_while(|(other, _)| *other != host).count(), self.pool.usable().count());
            let waiting = self.shared.lines(fits).flatten().filter(move |(rank, _)| *rank as usize % hosts == turn);
            return Box::new(waiting.map(|&(_, task)| task).filter(move |&task| fits(task)));
        }
        let mut queues = Vec::from_iter(self.lanes[host.index()].iter().map(|lane| lane.queue.iter().peekable()));
        Box::new(std::iter::from_fn(move || {
            let heads = queues.iter_mut().filter_map(|queue| Some((*queue.peek()?, queue)));
            heads.min_by_key(|(head, _)| *head)?.1.next().map(|&(_, task)| task)
        }))
    }

    /// Gives lanes to attempts that began while none was free, or whose host has changed its size.
    pub(super) fn house(&mut self, host: HostId) {
        while let Some(&(_, id)) = self.unhoused.range((host, AttemptId(0))..=(host, AttemptId(u64::MAX))).next() {
            let width = self.attempts.get(&id).map_or(0, |attempt| self.width(attempt.task, host)) as usize;
            let lanes = &mut self.lanes[host.index()];
            let lacking = width.saturating_sub(lanes.iter().filter(|lane| lane.running == Some(id)).count());
            let free = lanes.iter_mut().filter(|lane| lane.running.is_none());
            if free.take(lacking).map(|lane| lane.running = Some(id)).count() < lacking {
                return;
            }
            self.unhoused.remove(&(host, id));
        }
    }
}
