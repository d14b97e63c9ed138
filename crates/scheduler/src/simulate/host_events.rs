//! What happens to a simulation's hosts: guests crowd them, they fail or go off, and they are watched.

use std::cmp::Reverse;

use gleaner_model::{AttemptId, EndReason, HostId, Seconds};
use gleaner_predict::{OutageKind, Random};
use rand::{RngExt, SeedableRng};
use rand_distr::Exp1;

use super::process::Step;
use super::{Event, Simulation};
use crate::policies::ExecutionMode;

/// Agents report this often in a typical task's time.
const WATCHES_A_TASK: f64 = 8.0;

impl Simulation<'_> {
    pub(super) fn set_clocks(&mut self, seeds: &mut Random) {
        let Some(detail) = &self.world.detail else { return };
        self.failure_draws = self.machines.iter().map(|_| Random::from_rng(seeds)).collect();
        for host in (0..self.machines.len()).map(HostId::new) {
            let Some(machine) = &self.machines[host.index()] else { continue };
            self.agenda.extend(machine.next_row(self.now).map(|row| Reverse((row, Event::Row(host)))));
            if let Some(failures) = detail.failures {
                self.schedule_failure_or_recovery(host, failures.up);
            }
        }
        self.watch_and_wait();
    }

    /// A process that begins or stops running is timed, and so are its neighbours if it changes their pace.
    pub(super) fn change_step(&mut self, id: AttemptId, step: Step) {
        let Some(process) = self.processes.get(&id) else { return };
        let (host, cpus, was_running) = (process.attempt.host, process.cpus, process.step == Step::Running);
        let Some(machine) = self.machines[host.index()].as_mut().filter(|_| was_running != (step == Step::Running))
        else {
            return;
        };
        let affected = if machine.is_crowdable() { AttemptId(0)..=AttemptId(u64::MAX) } else { id..=id };
        let is_running_there =
            |process: &&mut super::Process| process.attempt.host == host && process.step == Step::Running;
        for process in self.processes.range_mut(affected.clone()).map(|(_, process)| process).filter(is_running_there) {
            process.mark = (process.done_by(machine, self.now), self.now);
        }
        machine.guests = if was_running { machine.guests - cpus } else { machine.guests + cpus };
        if let Some(process) = self.processes.get_mut(&id) {
            process.step = step;
        }
        for process in self.processes.range_mut(affected).map(|(_, process)| process).filter(is_running_there) {
            process.time(machine);
            self.agenda.push(Reverse((process.due, Event::Due(process.attempt.id))));
        }
    }

    pub(super) fn fail_or_recover(&mut self, host: HostId) {
        let (Some(machine), Some(failures)) =
            (&mut self.machines[host.index()], self.world.detail.as_ref().and_then(|detail| detail.failures))
        else {
            return;
        };
        machine.has_failed = !machine.has_failed;
        let wait = if machine.has_failed { failures.down } else { failures.up };
        if !machine.is_off {
            machine.renew_outlook(self.now);
            self.report_presence(host);
        }
        self.schedule_failure_or_recovery(host, wait);
    }

    /// Has a host go off or come back as its outages say, and sets the time to look again.
    pub(super) fn follow_outages(&mut self, host: HostId) {
        let now = self.now;
        let Some(machine) = &mut self.machines[host.index()] else { return };
        let outage = machine.next_outage(now);
        let is_off = outage.as_ref().is_some_and(|outage| outage.start <= now);
        let has_changed = std::mem::replace(&mut machine.is_off, is_off) != is_off;
        if has_changed && machine.has_trace() {
            machine.observe(now);
        }
        let had_outlook = !machine.has_trace() && machine.capacity.outlook().is_some();
        let renewal = if is_off { None } else { machine.renew_outlook(now) };
        let change = outage.map(|outage| if is_off { outage.end } else { outage.start });
        self.agenda.extend(change.into_iter().chain(renewal).min().map(|time| Reverse((time, Event::Outage(host)))));
        if (has_changed || had_outlook) && !machine.has_failed {
            self.report_presence(host);
        }
    }

    /// Tells the engine whether the host can be used. If not, its attempts end.
    fn report_presence(&mut self, host: HostId) {
        let Some(machine) = &mut self.machines[host.index()] else { return };
        let is_down = machine.is_off || machine.has_failed;
        if is_down {
            if !machine.is_down {
                self.lose_host(host);
            }
            return;
        }
        let was_down = std::mem::replace(&mut machine.is_down, false);
        self.engine.handle_host(host, Some(machine.capacity), self.origin + self.now);
        if was_down {
            self.regain_host(host);
        }
    }

    /// Takes a host that has just gone off from the engine, and ends its attempts.
    fn lose_host(&mut self, host: HostId) {
        let now = self.origin + self.now;
        let Some(machine) = &mut self.machines[host.index()] else { return };
        machine.is_down = true;
        let kind = machine.outage_kind(self.now);
        // What a host holds that is off from the start is known, and is in the world's `held`.
        let keeps_tasks = kind != OutageKind::Closure && self.now > Seconds::ZERO;
        // A lease counts the night that is about to begin, so it needs what would be expected at this hour.
        if keeps_tasks && kind == OutageKind::Shutdown && machine.renew_hours(self.now) {
            self.engine.handle_host(host, Some(machine.capacity), now);
        }
        let held = if keeps_tasks { self.tasks_leased_to(host) } else { Vec::new() };
        // Tasks on standby are held first, which saves placing them on other hosts.
        self.hold(&held);
        self.engine.handle_host(host, None, now);
        let workload = self.engine.planning_input().workload;
        let ending = self.processes.values().filter(|process| process.attempt.host == host).map(|process| {
            (process.attempt.id, process.step == Step::Running && workload.demand(process.attempt.task).needs.may_move)
        });
        for (id, saves) in Vec::from_iter(ending) {
            match kind {
                OutageKind::Closure if saves => self.end(id, EndReason::Checkpointed),
                OutageKind::Shutdown if saves => self.end_leaving_checkpoint(id),
                _ => self.end(id, EndReason::Lost),
            }
        }
        self.hold(&held);
        self.lose_disk_of(host);
    }

    fn schedule_failure_or_recovery(&mut self, host: HostId, mean: Seconds) {
        let wait = mean * self.failure_draws[host.index()].sample::<f64, _>(Exp1);
        self.agenda.push(Reverse((self.now + wait, Event::FailureOrRecovery(host))));
    }

    pub(super) fn read_row(&mut self, host: HostId) {
        if let Some(machine) = &self.machines[host.index()] {
            self.agenda.extend(machine.next_row(self.now).map(|row| Reverse((row, Event::Row(host)))));
        }
        self.report_load(host);
        self.report_progress(|other, _| other == host);
    }

    pub(super) fn watch_and_wait(&mut self) {
        if !self.engine.is_adaptive() {
            return;
        }
        self.watch();
        // A long wait for one task needs no more than a look now and then.
        let newest =
            self.processes.values().next_back().map_or(self.now, |process| self.now - process.began.min(self.now));
        let wait = Seconds(self.world.scale.0.0).max(newest) * (1.0 / WATCHES_A_TASK);
        self.agenda.push(Reverse((self.now + wait.max(Seconds(0.5)), Event::Watch)));
    }

    /// Tells the engine of every host that it would not hear of from a trace's rows.
    pub(super) fn watch(&mut self) {
        let (now, is_myopic) = (self.now, matches!(self.engine.mode(), ExecutionMode::Replanned { .. }));
        for host in (0..self.machines.len()).map(HostId::new) {
            let is_news = |machine: &super::VirtualHost| {
                machine.next_row(now).is_none() && (is_myopic || machine.capacity.trend.is_some())
            };
            if self.machines[host.index()].as_ref().is_some_and(is_news) {
                self.report_load(host);
            }
        }
        self.report_progress(|_, machine| machine.next_row(now).is_none());
    }

    fn report_load(&mut self, host: HostId) {
        if let Some(machine) = self.machines[host.index()].as_mut().filter(|machine| !machine.is_down) {
            machine.observe(self.now);
            self.engine.handle_host(host, Some(machine.capacity), self.origin + self.now);
        }
    }

    fn report_progress(&mut self, is_heard: impl Fn(HostId, &super::VirtualHost) -> bool) {
        for process in self.processes.values().filter(|process| process.step == Step::Running) {
            if let Some(machine) = self.machines[process.attempt.host.index()]
                .as_mut()
                .filter(|machine| is_heard(process.attempt.host, machine))
            {
                self.engine.handle_progress(
                    process.attempt.id,
                    process.done_by(machine, self.now) - process.attempt.head_start,
                    self.now - process.began,
                    self.origin + self.now,
                );
            }
        }
    }
}
