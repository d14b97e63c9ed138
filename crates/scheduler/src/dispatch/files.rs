//! What the service finds out about files and memory, passed on to the engines.

use std::collections::BTreeSet;

use gleaner_model::{Bytes, HostId, Instruction, Link, Seconds, SweepId, TaskId};

use super::{Assignment, Dispatcher, Standing};

impl Dispatcher {
    /// A reader cannot get what the task made, so that runs again. False unless it was done.
    pub fn handle_loss(&mut self, sweep: SweepId, task: TaskId, now: Seconds) -> bool {
        let is_done = |standing| matches!(standing, Standing::Done | Standing::Reused);
        let Some(tenant) = self.tenants.get_mut(&sweep).filter(|tenant| is_done(tenant.standings.of(task))) else {
            return false;
        };
        tenant.standings.set(task, Standing::Open);
        tenant.engine.iter_mut().for_each(|engine| engine.handle_lack(task, now));
        let readers = BTreeSet::from_iter(tenant.workload.after(task).iter().copied());
        let theirs = self.assignments_of(sweep).filter(|(_, ticket)| readers.contains(&ticket.task));
        self.ask_all(theirs.map(|(id, _)| id).collect(), Instruction::Recall, now);
        true
    }

    /// The most that the attempt held.
    pub fn handle_memory(&mut self, ticket: &Assignment, peak: Bytes, now: Seconds) {
        if let Some(engine) = self.engine_mut(ticket.sweep) {
            engine.handle_memory(engine.planning_input().workload.demand(ticket.task).needs.program, peak, now);
        }
    }

    pub fn handle_link(&mut self, sweep: SweepId, host: HostId, link: Link) {
        self.engine_mut(sweep).into_iter().for_each(|engine| engine.handle_link(host, link));
    }

    /// The host turns out to be on the other's disk.
    pub fn handle_disk(&mut self, sweep: SweepId, host: HostId, other: HostId, now: Seconds) {
        self.engine_mut(sweep).into_iter().for_each(|engine| engine.handle_disk(host, other, now));
    }
}
