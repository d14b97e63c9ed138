//! What happens to a simulation's hosts: guests crowd them, they fail, and they are watched.

use std::cmp::Reverse;

use gleaner_model::{AttemptId, HostId, Seconds};
use gleaner_predict::Random;
use rand::{RngExt, SeedableRng};
use rand_distr::Exp1;

use super::job::Phase;
use super::{Event, SimulatedOutcome, Simulation};
use crate::policies::ExecutionMode;

/// Agents report this often in a typical task's time.
const WATCHES_A_TASK: f64 = 8.0;

impl Simulation<'_> {
    pub(super) fn set_clocks(&mut self, seeds: &mut Random) {
        let Some(detail) = &self.world.detail else { return };
        self.mishaps = self.sites.iter().map(|_| Random::from_rng(seeds)).collect();
        for host in (0..self.sites.len()).map(HostId::new) {
            let Some(site) = &self.sites[host.index()] else { continue };
            self.agenda.extend(site.next_row(self.now).map(|row| Reverse((row, Event::Row(host)))));
            detail.failures.into_iter().for_each(|failures| self.await_mishap(host, failures.up));
        }
        self.watch_and_wait();
    }

    /// A job that begins or stops running is timed, and so are its neighbours if it changes their pace.
    pub(super) fn change_phase(&mut self, id: AttemptId, phase: Phase) {
        let Some(job) = self.jobs.get(&id) else { return };
        let (host, cpus, was_running) = (job.attempt.host, job.cpus, job.phase == Phase::Running);
        let Some(site) = self.sites[host.index()].as_mut().filter(|_| was_running != (phase == Phase::Running)) else {
            return;
        };
        let affected = if site.is_crowdable() { AttemptId(0)..=AttemptId(u64::MAX) } else { id..=id };
        let is_running_there = |job: &&mut super::Job| job.attempt.host == host && job.phase == Phase::Running;
        for job in self.jobs.range_mut(affected.clone()).map(|(_, job)| job).filter(is_running_there) {
            job.mark = (job.done_by(site, self.now), self.now);
        }
        site.guests = if was_running { site.guests - cpus } else { site.guests + cpus };
        self.jobs.entry(id).and_modify(|job| job.phase = phase);
        for job in self.jobs.range_mut(affected).map(|(_, job)| job).filter(is_running_there) {
            job.time(site);
            self.agenda.push(Reverse((job.due, Event::Due(job.attempt.id))));
        }
    }

    pub(super) fn fail_or_recover(&mut self, host: HostId) {
        let (Some(site), Some(failures)) =
            (&mut self.sites[host.index()], self.world.detail.as_ref().and_then(|detail| detail.failures))
        else {
            return;
        };
        site.is_down = !site.is_down;
        let wait = if site.is_down { failures.down } else { failures.up };
        self.engine.handle_host(host, (!site.is_down).then_some(site.capacity), self.origin + self.now);
        let lost = self.jobs.values().filter(|job| job.attempt.host == host).map(|job| job.attempt.id);
        Vec::from_iter(lost).into_iter().for_each(|id| self.end(id, SimulatedOutcome::Lost));
        self.lose_disk_of(host);
        self.await_mishap(host, wait);
    }

    fn await_mishap(&mut self, host: HostId, mean: Seconds) {
        let wait = mean * self.mishaps[host.index()].sample::<f64, _>(Exp1);
        self.agenda.push(Reverse((self.now + wait, Event::Mishap(host))));
    }

    pub(super) fn read_row(&mut self, host: HostId) {
        if let Some(site) = &self.sites[host.index()] {
            self.agenda.extend(site.next_row(self.now).map(|row| Reverse((row, Event::Row(host)))));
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
        let newest = self.jobs.values().next_back().map_or(self.now, |job| self.now - job.began.min(self.now));
        let wait = Seconds(self.world.scale.0.0).max(newest) * (1.0 / WATCHES_A_TASK);
        self.agenda.push(Reverse((self.now + wait.max(Seconds(0.5)), Event::Watch)));
    }

    /// Tells the engine of every host that it would not hear of from a trace's rows.
    pub(super) fn watch(&mut self) {
        let (now, is_myopic) = (self.now, matches!(self.engine.mode(), ExecutionMode::Replanned { .. }));
        for host in (0..self.sites.len()).map(HostId::new) {
            let is_news =
                |site: &super::Site| site.next_row(now).is_none() && (is_myopic || site.capacity.trend.is_some());
            if self.sites[host.index()].as_ref().is_some_and(is_news) {
                self.report_load(host);
            }
        }
        self.report_progress(|_, site| site.next_row(now).is_none());
    }

    fn report_load(&mut self, host: HostId) {
        if let Some(site) = self.sites[host.index()].as_mut().filter(|site| !site.is_down) {
            site.observe(self.now);
            self.engine.handle_host(host, Some(site.capacity), self.origin + self.now);
        }
    }

    fn report_progress(&mut self, is_heard: impl Fn(HostId, &super::Site) -> bool) {
        for job in self.jobs.values().filter(|job| job.phase == Phase::Running) {
            if let Some(site) =
                self.sites[job.attempt.host.index()].as_mut().filter(|site| is_heard(job.attempt.host, site))
            {
                self.engine.handle_progress(
                    job.attempt.id,
                    job.done_by(site, self.now) - job.attempt.head_start,
                    self.now - job.began,
                    self.origin + self.now,
                );
            }
        }
    }
}
