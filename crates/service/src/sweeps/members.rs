//! One host as one sweep has it: admitted there, appraised, and in use or not.

use std::sync::Arc;

use gleaner_api::documents::HostState;
use gleaner_model::{Bytes, HostId, MatchTable, Moment, Seconds, SweepId};
use gleaner_predict::{CapacityEstimate, CapacityEstimator};
use gleaner_scheduler::dispatch::{Trust, WorkerId};
use gleaner_transport::{RequestError, Workspace};

use crate::core::Core;
use crate::now;
use crate::sweeps::matching::gpu_lists;

/// History as recent as this stands in for a probe.
const FRESH: Seconds = Seconds(300.0);
const LONGEST_SETUP: Seconds = Seconds(300.0);
const ADMIT_AGAIN_AFTER: Seconds = Seconds(60.0);

pub(crate) struct Member {
    pub(crate) station: WorkerId,
    pub(crate) admission: Admission,
    /// The values of `CUDA_VISIBLE_DEVICES` that hold for the sweep there, once it has been admitted.
    pub(crate) gpu_lists: Vec<String>,
    pub(crate) appraiser: CapacityEstimator,
    /// While it is in use.
    pub(crate) appraisal: Option<CapacityEstimate>,
    pub(crate) was_used: bool,
    /// What the user was last told keeps it out of use.
    pub(crate) told: Option<HostState>,
    pub(crate) done: usize,
}

pub(crate) enum Admission {
    Pending,
    Granted(Arc<Workspace>),
    /// With when to try again.
    Refused(String, Moment),
}

impl Member {
    pub(crate) fn workspace(&self) -> Option<&Workspace> {
        if let Admission::Granted(workspace) = &self.admission { Some(workspace) } else { None }
    }
}

impl Core {
    pub(crate) fn member(&mut self, sweep: SweepId, host: HostId) -> Option<&mut Member> {
        self.sweeps.get_mut(&sweep)?.members.get_mut(host.index())
    }

    /// Makes the sweep's folder on a connected host, runs its `setup`, and looks for the programs.
    pub(crate) fn admit(&mut self, sweep: SweepId, host: HostId) {
        let Some(live) = self.sweeps.get(&sweep).filter(|live| !live.is_ending) else { return };
        let Some(connection) = self.connection(live.members[host.index()].station).cloned() else { return };
        let (edition, service) = (live.edition.clone(), self.service.clone());
        self.member(sweep, host).into_iter().for_each(|member| member.admission = Admission::Pending);
        tokio::spawn(async move {
            let (description, programs) = (&edition.sweep.hosts[host.index()], edition.programs.0.clone());
            let admitting = async {
                let environment = &edition.environment;
                let (workspace, missing) =
                    connection.admit((sweep, &edition.run), description, environment, programs).await?;
                Ok((workspace, missing, gpu_lists(&connection, sweep, description, environment).await?))
            };
            let admitted = tokio::time::timeout(LONGEST_SETUP.duration(), admitting).await;
            let admitted = admitted
                .unwrap_or_else(|_| Err(RequestError::Failed(format!("its `setup` took over {LONGEST_SETUP}"))));
            // A plain shell can fail to log in again while its first login lasts.
            if matches!(admitted, Err(RequestError::Lost)) {
                connection.close();
            }
            service.post(move |core| {
                let live = core.sweeps.get(&sweep).filter(|live| Arc::ptr_eq(&live.edition, &edition));
                if live
                    .and_then(|live| core.connection(live.members[host.index()].station))
                    .is_some_and(|now| Arc::ptr_eq(now, &connection))
                {
                    core.admitted(
                        sweep,
                        host,
                        admitted,
                        connection.fallback.iter().chain(&connection.hello.discourtesies).cloned().collect(),
                    );
                }
            });
        });
    }

    fn admitted(
        &mut self,
        sweep: SweepId,
        host: HostId,
        admitted: Result<(Workspace, Vec<String>, Vec<String>), RequestError>,
        mut remarks: Vec<String>,
    ) -> Option<()> {
        const FIX: &str =
            "install it, put it on the PATH in `setup`, or send it along by giving a relative path such as ./sim";
        let live = self.sweeps.get_mut(&sweep)?;
        let ((programs, are_all), member) = (&live.edition.programs, &mut live.members[host.index()]);
        let lack = |missing: &[String]| {
            format!("`{}` {} not installed there", missing.join("`, `"), if missing.len() == 1 { "is" } else { "are" })
        };
        member.admission = match admitted {
            Err(RequestError::Lost) => return None,
            Err(RequestError::Failed(reason) | RequestError::DiskFull(reason)) => {
                Admission::Refused(reason, now() + ADMIT_AGAIN_AFTER)
            }
            Ok((_, missing, _)) if *are_all && missing.len() == programs.len() => {
                Admission::Refused(format!("{} ({FIX})", lack(&missing)), now() + ADMIT_AGAIN_AFTER * 10.0)
            }
            Ok((workspace, missing, gpu_lists)) => {
                member.gpu_lists = gpu_lists;
                remarks.extend((!missing.is_empty()).then(|| lack(&missing)));
                // The sweep's folder may have gone while no host of that disk was connected.
                live.edition.pins.doubt(&workspace.disk);
                let link = self.stations.get(&member.station).and_then(|station| station.link.as_ref());
                if let Some(link) = link.filter(|_| workspace.limit != Some(Bytes(0))) {
                    self.batch.hosts().keep(link.logbook.key, workspace.cache.clone());
                }
                Admission::Granted(workspace.into())
            }
        };
        let station = member.station;
        if matches!(member.admission, Admission::Granted(_)) && !member.was_used {
            let name = live.edition.sweep.hosts[host.index()].name.clone();
            remarks.into_iter().for_each(|remark| self.note(sweep, format!("{name}: {remark}")));
        }
        self.show_disks(sweep);
        self.show_attributes(sweep, host);
        if self.dispatcher.market(sweep).is_some_and(MatchTable::wants_gpus) {
            self.send_terms(station);
        }
        self.refresh(sweep, host)
    }

    /// Its connection has gone.
    pub(crate) fn expel(&mut self, sweep: SweepId, host: HostId) {
        if let Some(member) = self.member(sweep, host) {
            (member.admission, member.appraisal) = (Admission::Pending, None);
        }
    }

    pub(crate) fn tend_members(&mut self, sweep: SweepId) {
        self.tell_of_fences(sweep);
        let members = self.sweeps.get(&sweep).into_iter().flat_map(|live| live.members.iter().enumerate());
        let due =
            members.filter(|(_, member)| matches!(member.admission, Admission::Refused(_, again) if again <= now()));
        Vec::from_iter(due.map(|(host, _)| HostId::new(host))).into_iter().for_each(|host| self.admit(sweep, host));
    }

    /// Tells the dispatcher what the host can do now, and the user if it has gone out of use or come back.
    pub(crate) fn refresh(&mut self, sweep: SweepId, host: HostId) -> Option<()> {
        let ((state, problem), clock) = (self.host_state(sweep, host)?, self.clock());
        let live = self.sweeps.get_mut(&sweep).filter(|live| !live.is_ending)?;
        let (description, member) = (&live.edition.sweep.hosts[host.index()], &mut live.members[host.index()]);
        let station = self.stations.get(&member.station)?;
        let link = station.link.as_ref().filter(|link| {
            let is_fresh = link.logbook.measured.history.0.last().is_some_and(|last| now() - last.end < FRESH);
            let is_probed = !live.needs_probe
                || link.has_load
                || is_fresh
                || description.is_described()
                || !link.connection.hello.measures;
            let is_open = station.full.is_none()
                && state != HostState::Unusable
                && link.closure.as_ref().is_none_or(|closure| closure.is_scheduled);
            is_probed && is_open && state != HostState::Drained && matches!(member.admission, Admission::Granted(_))
        });
        member.appraisal = link.map(|link| member.appraiser.appraise(description, Some(&link.logbook.measured), now()));
        self.dispatcher.handle_host(sweep, host, member.appraisal.as_ref().map(|appraisal| appraisal.capacity), clock);

        let remark = match (problem, member.told) {
            (Some(_), told)
                if told == Some(state) || told == Some(HostState::Disconnected) && state == HostState::Connecting =>
            {
                None
            }
            (Some(problem), _) => Some((Some(state), format!("{}: {problem}", headline(state, member.was_used)))),
            (None, Some(_)) if member.appraisal.is_some() => {
                Some((None, if member.was_used { "in use again" } else { "in use after all" }.into()))
            }
            (None, _) => None,
        };
        member.was_used |= member.appraisal.is_some();
        let (told, remark) = remark?;
        member.told = told;
        self.batch.sweeps().note(sweep, now(), format!("{}: {remark}", description.name));
        Some(())
    }

    /// With why it is out of use, if it is.
    pub(crate) fn host_state(&self, sweep: SweepId, host: HostId) -> Option<(HostState, Option<String>)> {
        let member = self.sweeps.get(&sweep)?.members.get(host.index())?;
        let quarantine = |reason: String| (HostState::Quarantined, Some(reason));
        Some(match (self.station_state(member.station)?, &member.admission, self.dispatcher.trust(sweep, host)) {
            ((HostState::Connected | HostState::Closed, _), Admission::Refused(reason, _), _) => {
                (HostState::Unusable, Some(reason.clone()))
            }
            ((HostState::Connected, _), _, Trust::Suspect(_)) => {
                quarantine("several tasks in a row failed there, and one is being tried elsewhere".into())
            }
            ((HostState::Connected, _), _, Trust::Quarantined { until }) => quarantine(format!(
                "tasks failed there that succeed elsewhere, so it rests for {}; `gleaner host enable` ends that",
                until - self.clock()
            )),
            ((HostState::Connected, _), ..) if member.appraisal.is_none() && member.told.is_none() => {
                (HostState::Connecting, None)
            }
            (state, ..) => state,
        })
    }

    /// The sweep has reason to wait for a host that it cannot use now.
    pub(crate) fn awaits(&self, sweep: SweepId, is_brief: bool) -> bool {
        let Some(live) = self.sweeps.get(&sweep) else { return false };
        live.members.iter().enumerate().any(|(host, member)| match self.host_state(sweep, HostId::new(host)) {
            Some((HostState::Connecting, _)) => true,
            Some((HostState::Connected, _)) => member.appraisal.is_none(),
            Some((HostState::Closed | HostState::Quarantined, _)) => !is_brief,
            Some((HostState::Disconnected | HostState::Lost, _)) => {
                self.stations.get(&member.station).is_some_and(|station| station.is_awaited)
            }
            _ => false,
        })
    }
}

fn headline(state: HostState, was_used: bool) -> String {
    match state {
        HostState::Disconnected | HostState::Lost | HostState::Unusable if !was_used => "left out".into(),
        state => state.to_string(),
    }
}
