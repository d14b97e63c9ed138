//! Telling a broken host from broken tasks: one of the tasks that failed there in a row is tried elsewhere.

use gleaner_model::{HostId, Seconds, SweepId, TaskId};

use super::{Assignment, Command, Dispatcher, Standing};

/// So many failures in a row raise suspicion. It takes twice as many each time that the host was not to blame.
const FIRST_PATIENCE: usize = 5;
/// A quarantine lasts this long, and twice as long each time.
const FIRST_TERM: Seconds = Seconds(600.0);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Trust {
    #[default]
    Trusted,
    /// It gets no work until this task has been tried elsewhere.
    Suspect(TaskId),
    Quarantined {
        until: Seconds,
    },
}

#[derive(Default)]
pub(super) struct Record {
    pub(super) trust: Trust,
    /// The tasks that have failed there since the last success.
    streak: Vec<TaskId>,
    acquittals: u32,
    terms: i32,
}

impl Record {
    pub(super) fn renumber(&mut self, renumber: impl Fn(TaskId) -> Option<TaskId>) {
        self.streak = self.streak.iter().filter_map(|&task| renumber(task)).collect();
        if let Trust::Suspect(probe) = self.trust {
            self.trust = renumber(probe).map_or(Trust::Trusted, Trust::Suspect);
        }
    }
}

impl Dispatcher {
    pub fn trust(&self, sweep: SweepId, host: HostId) -> Trust {
        self.berth(sweep, host).map_or(Trust::Trusted, |berth| berth.record.trust)
    }

    pub fn handle_pardon(&mut self, sweep: SweepId, host: HostId, now: Seconds) {
        if self.trust(sweep, host) != Trust::Trusted {
            self.judge(sweep, host, now, |record| {
                record.acquittals += u32::from(matches!(record.trust, Trust::Suspect(_)));
                record.streak.clear();
                Trust::Trusted
            });
        }
    }

    pub(super) fn note_failure(
        &mut self,
        &Assignment { sweep, task, host, .. }: &Assignment,
        now: Seconds,
    ) -> Option<()> {
        self.suspects(sweep, task, host).into_iter().for_each(|suspect| self.handle_pardon(sweep, suspect, now));
        let tenant = self.tenants.get_mut(&sweep)?;
        let (engine, record) = (tenant.engine.as_ref()?, &mut tenant.berths.get_mut(host.index())?.record);
        record.streak.extend((!record.streak.contains(&task)).then_some(task));
        match record.trust {
            Trust::Trusted if record.streak.len() >= FIRST_PATIENCE << record.acquittals.min(8) => {
                let situation = engine.planning_input();
                if situation.pool.usable().any(|(other, _)| other != host && situation.run(task, other).is_some()) {
                    self.judge(sweep, host, now, |_| Trust::Suspect(task));
                    self.reopen(sweep, vec![task], now);
                } else {
                    record.streak.remove(0);
                }
            }
            // It was still running when the host was found out.
            Trust::Quarantined { .. } => self.reopen_streak(sweep, host, now),
            _ => {}
        }
        Some(())
    }

    pub(super) fn note_success(&mut self, &Assignment { sweep, task, host, .. }: &Assignment, now: Seconds) {
        if let Some(record) = self.record(sweep, host).filter(|record| record.trust == Trust::Trusted) {
            record.streak.clear();
        }
        for suspect in self.suspects(sweep, task, host) {
            self.judge(sweep, suspect, now, |record| {
                record.terms += 1;
                Trust::Quarantined { until: now + FIRST_TERM * 2_f64.powi(record.terms - 1) }
            });
            self.reopen_streak(sweep, suspect, now);
        }
    }

    /// A quarantine ends with its term, or when it holds up the whole sweep.
    pub(super) fn review_quarantines(&mut self, now: Seconds) {
        let mut pardoned = Vec::new();
        for (&sweep, tenant) in &self.tenants {
            let is_over = |trust| match trust {
                Trust::Trusted => false,
                Trust::Suspect(probe) if tenant.standings.of(probe) != Standing::Open => true,
                Trust::Quarantined { until } if until <= now => true,
                _ => tenant.engine.as_ref().is_some_and(|engine| engine.is_at_rest()),
            };
            let hosts = tenant.berths.iter().enumerate().filter(|(_, berth)| is_over(berth.record.trust));
            pardoned.extend(hosts.map(|(host, _)| (sweep, HostId::new(host))));
        }
        pardoned.into_iter().for_each(|(sweep, host)| self.handle_pardon(sweep, host, now));
    }

    /// The hosts whose fate hangs on how the task fares at `elsewhere`.
    fn suspects(&self, sweep: SweepId, task: TaskId, elsewhere: HostId) -> Vec<HostId> {
        let berths = self.tenants.get(&sweep).into_iter().flat_map(|tenant| tenant.berths.iter().enumerate());
        let suspects = berths.filter(|(_, berth)| berth.record.trust == Trust::Suspect(task));
        suspects.map(|(host, _)| HostId::new(host)).filter(|&host| host != elsewhere).collect()
    }

    fn record(&mut self, sweep: SweepId, host: HostId) -> Option<&mut Record> {
        Some(&mut self.berth_mut(sweep, host)?.record)
    }

    fn judge(&mut self, sweep: SweepId, host: HostId, now: Seconds, verdict: impl FnOnce(&mut Record) -> Trust) {
        let Some(record) = self.record(sweep, host) else { return };
        record.trust = verdict(record);
        self.show_host(sweep, host, now);
        self.commands.push_back(Command::Judge(sweep, host));
    }

    fn reopen_streak(&mut self, sweep: SweepId, host: HostId, now: Seconds) {
        let streak = self.record(sweep, host).map(|record| std::mem::take(&mut record.streak));
        self.reopen(sweep, streak.unwrap_or_default(), now);
        self.commands.push_back(Command::Judge(sweep, host));
    }

    fn reopen(&mut self, sweep: SweepId, mut tasks: Vec<TaskId>, now: Seconds) {
        let Some(tenant) = self.tenants.get_mut(&sweep) else { return };
        tasks.retain(|&task| tenant.standings.of(task) == Standing::Failed);
        tenant.reopen(&tasks, now);
    }
}
