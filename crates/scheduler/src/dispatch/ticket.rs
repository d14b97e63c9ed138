//! One attempt as the dispatcher follows it, from being issued until it is closed.

use gleaner_model::{AttemptId, GpuGrant, HostId, Instruction, RunVerdict, Seconds, SweepId, TaskId, Urgency};

use super::leases::Lease;
use super::{Command, Dispatcher, Standing, WorkerId};
use crate::engine::{Ending, Fate};

#[derive(Clone, Copy, Debug)]
pub struct Assignment {
    pub sweep: SweepId,
    pub task: TaskId,
    pub host: HostId,
    pub worker: WorkerId,
    pub slots: u32,
    pub stage: Stage,
    pub urgency: Urgency,
    /// Its sweep was urgent when it was issued, so it may take the slots of others.
    pub is_urgent: bool,
    /// When it was issued, or when its collection was last put off.
    pub(super) since: Seconds,
    pub(super) grip: Grip,
    /// What its agent was last asked, to be asked again after a break.
    pub(super) wish: Option<Instruction>,
    /// Its agent was found not to have it while it was being collected.
    pub(super) is_gone: bool,
    pub(super) lease: Lease,
    /// The GPUs that its agent has given it, once that has said so.
    pub(super) gpu_grant: Option<GpuGrant>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Staging,
    /// It is held back until another host has let go of its task.
    Staged,
    Queued,
    Running,
    Ended(RunVerdict),
    Collecting(RunVerdict),
}

/// What keeps the engine from giving its task to another host.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Grip {
    /// Nothing, but it has to be recalled first.
    Loose,
    Held,
    /// The engine's own number for it.
    Attempt(AttemptId),
    /// Nothing, as its host has been away for too long. A result would still be welcome.
    WrittenOff,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Done,
    /// Its task has no tries left.
    Failed,
    /// It failed, and its task runs again.
    Retried,
    /// Another attempt settled its task.
    Beaten,
    Cancelled,
    Evicted,
    Lost,
    /// It never began.
    Dropped,
}

impl Assignment {
    pub(super) fn new(sweep: SweepId, task: TaskId, host: HostId, station: WorkerId, now: Seconds) -> Self {
        let (stage, urgency, grip) = (Stage::Staging, Urgency::IfAlone, Grip::Loose);
        Self {
            sweep,
            task,
            host,
            worker: station,
            slots: 1,
            stage,
            urgency,
            is_urgent: false,
            since: now,
            grip,
            wish: None,
            is_gone: false,
            lease: Lease::default(),
            gpu_grant: None,
        }
    }

    pub fn has_begun(&self) -> bool {
        !matches!(self.stage, Stage::Staging | Stage::Staged | Stage::Queued)
    }

    pub fn is_written_off(&self) -> bool {
        self.grip == Grip::WrittenOff
    }

    /// It has been asked to save its checkpoint, if it has one, and to end.
    pub fn is_leaving(&self) -> bool {
        matches!(self.wish, Some(Instruction::Evict(_)))
    }

    pub(super) fn has_result(&self) -> bool {
        matches!(self.stage, Stage::Ended(RunVerdict::Succeeded) | Stage::Collecting(RunVerdict::Succeeded))
    }

    /// Its agent might start it, though the engine takes its task to be free.
    pub(super) fn is_loose(&self) -> bool {
        self.grip == Grip::Loose && !self.has_begun()
    }

    pub fn is_sent(&self) -> bool {
        !matches!(self.stage, Stage::Staging | Stage::Staged)
    }

    /// Of an active one: its process runs, or is to.
    pub(super) fn needs_slots(&self) -> bool {
        !self.has_begun() || self.stage == Stage::Running
    }

    /// Its sweep is charged for them.
    pub fn holds_slots(&self) -> bool {
        !self.is_written_off() && (self.stage == Stage::Running || !self.has_begun() && self.urgency == Urgency::Now)
    }

    pub(super) fn stands_by(&self) -> bool {
        self.urgency == Urgency::IfAlone && !self.has_begun()
    }
}

impl Dispatcher {
    pub(super) fn issue(&mut self, ticket: Assignment) {
        let id = AttemptId(self.next_attempt);
        self.next_attempt += 1;
        self.file(id, ticket);
        self.make_grant(id, &ticket);
        self.commands.push_back(Command::Stage(id));
    }

    /// Every change to a ticket goes through here or `unfile`, which keep the indexes in step.
    pub(super) fn file(&mut self, id: AttemptId, ticket: Assignment) {
        let Some(tenant) = self.tenants.get_mut(&ticket.sweep) else { return };
        tenant.tickets.insert((ticket.task, id));
        tenant.held += ticket.slots * u32::from(ticket.holds_slots());
        if let Grip::Attempt(attempt) = ticket.grip {
            tenant.attempts.insert(attempt, id);
        }
        let station = self.stations.entry(ticket.worker).or_default();
        if ticket.stands_by() { &mut station.standby } else { &mut station.active }.insert(id);
        self.changed.insert(ticket.worker);
        self.tickets.insert(id, ticket);
        self.lengthen_stored_lease(&ticket);
    }

    pub(super) fn unfile(&mut self, id: AttemptId) -> Option<Assignment> {
        let ticket = self.tickets.remove(&id)?;
        let (tenant, station) = (self.tenants.get_mut(&ticket.sweep)?, self.stations.get_mut(&ticket.worker)?);
        tenant.tickets.remove(&(ticket.task, id));
        tenant.held -= ticket.slots * u32::from(ticket.holds_slots());
        if let Grip::Attempt(attempt) = ticket.grip {
            tenant.attempts.remove(&attempt);
        }
        if ticket.stands_by() { &mut station.standby } else { &mut station.active }.remove(&id);
        self.changed.insert(ticket.worker);
        Some(ticket)
    }

    pub(super) fn amend(&mut self, id: AttemptId, change: impl FnOnce(&mut Assignment)) {
        if let Some(mut ticket) = self.unfile(id) {
            change(&mut ticket);
            self.file(id, ticket);
        }
    }

    /// Tells the engine of a grip that the ticket had: its attempt is over, or it no longer holds its task.
    pub(super) fn let_go(&mut self, ticket: &Assignment, ending: Ending, now: Seconds) -> Option<Fate> {
        let holders = self.ids_for(ticket.sweep, ticket.task, |other| other.grip == Grip::Held);
        let engine = self.engine_mut(ticket.sweep)?;
        let mut fate = None;
        match ticket.grip {
            Grip::Attempt(attempt) => fate = engine.handle_end(attempt, ending, now),
            Grip::Held => engine.handle_release(vec![ticket.task], now),
            Grip::Loose | Grip::WrittenOff => {}
        }
        // After a restart, several hosts that have yet to answer may have one task.
        if !holders.is_empty() {
            engine.handle_hold(ticket.task);
        }
        fate
    }

    /// Closes a ticket that gives no result, and that its task is not to blame for.
    pub(super) fn abandon(&mut self, id: AttemptId, now: Seconds) {
        let Some(ticket) = self.unfile(id) else { return };
        self.let_go(&ticket, Ending::Lost, now);
        if !self.is_connected(ticket.worker) {
            self.fence(id, &ticket);
        }
        self.wind_up_grant(id, &ticket);
        if let Some(station) = self.stations.get_mut(&ticket.worker) {
            station.has_strays |= ticket.is_sent() && station.is_unreachable;
        }
        let outcome = match self.standing(&ticket) {
            _ if !ticket.has_begun() => Outcome::Dropped,
            Standing::Open if !matches!(ticket.wish, Some(Instruction::Stop(_))) => Outcome::Lost,
            Standing::Open | Standing::Done => Outcome::Beaten,
            _ => Outcome::Cancelled,
        };
        self.commands.push_back(Command::Close(id, ticket, outcome));
        self.send_those_waiting(&ticket, now);
    }

    /// Asks the ticket's agent for that. One that no agent has yet is just closed.
    pub(super) fn ask(&mut self, id: AttemptId, wish: fn(AttemptId) -> Instruction, now: Seconds) {
        let Some(&ticket) = self.tickets.get(&id) else { return };
        let is_news = match (ticket.wish, wish(id)) {
            (_, Instruction::Recall(_)) if ticket.has_begun() => false,
            (Some(old), new) => {
                old != new && !matches!(old, Instruction::Stop(_)) && !matches!(new, Instruction::Recall(_))
            }
            (None, _) => true,
        };
        if !ticket.is_sent() {
            self.abandon(id, now);
        } else if is_news && matches!(ticket.stage, Stage::Queued | Stage::Running) {
            self.amend(id, |ticket| ticket.wish = Some(wish(id)));
            self.tell(ticket.worker, wish(id));
        }
    }

    /// Ends an attempt whose task no longer needs it. A cancelled task may run again, so it saves its checkpoint first.
    pub(super) fn dismiss(&mut self, id: AttemptId, now: Seconds) {
        let saves = self.tickets.get(&id).is_some_and(|ticket| {
            self.standing(ticket) == Standing::Cancelled
                && self.needs(ticket).is_some_and(|needs| needs.checkpoint_grace.is_some())
        });
        self.ask(id, if saves { Instruction::Evict } else { Instruction::Stop }, now);
    }

    pub(super) fn ask_all(&mut self, ids: Vec<AttemptId>, wish: fn(AttemptId) -> Instruction, now: Seconds) {
        ids.into_iter().for_each(|id| self.ask(id, wish, now));
    }

    pub(super) fn tell(&mut self, station: WorkerId, instruction: Instruction) {
        if self.is_connected(station) {
            self.commands.push_back(Command::Tell(station, instruction));
        }
    }

    pub(super) fn standing(&self, ticket: &Assignment) -> Standing {
        self.tenants.get(&ticket.sweep).map_or(Standing::Cancelled, |tenant| tenant.standings.of(ticket.task))
    }
}
