//! The hosts of a run: which are connected, and what they can do.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::context::Context;
use super::keeper::{Brief, Change, keep};
use super::survey::{most_guests, programs};
use super::{News, Strategy};
use crate::actuators::Connection;
use crate::domain::{HostId, Workload};
use crate::predict::{Appraisal, Capacity, Costs, Pool, Prospect};
use crate::store::HostKey;

/// Once one host is ready, the others get this long before work starts without them.
const HEAD_START: Duration = Duration::from_millis(1500);

pub(super) struct Fleet {
    members: Vec<Member>,
    changes: UnboundedReceiver<(HostId, Change)>,
    keepers: JoinSet<()>,
    dismissed: CancellationToken,
}

#[derive(Default)]
struct Member {
    link: Option<(Arc<Connection>, HostKey)>,
    appraisal: Option<Appraisal>,
    problem: Option<String>,
    /// It is not connected, and is no longer expected soon.
    is_given_up: bool,
    was_up: bool,
}

impl Member {
    fn capacity(&self) -> Option<Capacity> {
        self.appraisal.as_ref().map(|appraisal| appraisal.capacity)
    }
}

impl Fleet {
    pub(super) fn summon(context: &Arc<Context>, workload: &Workload, costs: &Costs, strategy: &Strategy) -> Self {
        let (sender, changes) = mpsc::unbounded_channel();
        let dismissed = CancellationToken::new();
        let brief = Arc::new(Brief {
            context: context.clone(),
            model: strategy.model,
            programs: programs(&context.sweep, &context.left),
            most_guests: most_guests(workload),
            needs_probe: costs.cover(workload) || !strategy.policy.conduct.takes_latecomers(),
            changes: sender,
            dismissed: dismissed.clone(),
        });
        let hosts = 0..context.sweep.hosts.len();
        let keepers = hosts.clone().map(|host| keep(HostId::new(host), brief.clone())).collect();
        Self { members: hosts.map(|_| Member::default()).collect(), changes, keepers, dismissed }
    }

    /// Waits until there are hosts to plan for. Unless the policy can give latecomers work, it waits for all.
    pub(super) async fn assemble(&mut self, waits_for_all: bool, tell: &mut impl FnMut(News)) -> Pool {
        let mut patience = None;
        while self.awaits_any() {
            let is_in_time = match patience {
                Some(until) => timeout_at(until, self.next(tell)).await.is_ok(),
                None => self.next(tell).map(|_| true).await,
            };
            if !is_in_time {
                break;
            }
            if !waits_for_all && self.members.iter().any(|member| member.link.is_some()) {
                patience.get_or_insert(Instant::now() + HEAD_START);
            }
        }
        Pool(self.members.iter().map(Member::capacity).collect())
    }

    pub(super) fn prospects(&self) -> Vec<Option<Prospect>> {
        self.members.iter().map(|member| Some(member.appraisal.as_ref()?.prospect.clone())).collect()
    }

    /// Waits for a host to change, and gives what it can do now.
    pub(super) async fn next(&mut self, tell: &mut impl FnMut(News)) -> (HostId, Option<Capacity>) {
        let Some((host, change)) = self.changes.recv().await else { return std::future::pending().await };
        let member = &mut self.members[host.index()];
        match change {
            Change::Up { connection, key, appraisal, remarks } => {
                if member.problem.is_some() {
                    tell(News::Host(host, if member.was_up { "connected again" } else { "connected after all" }));
                }
                remarks.iter().filter(|_| !member.was_up).for_each(|remark| tell(News::Host(host, remark)));
                *member = Member {
                    link: Some((connection, key)),
                    appraisal: Some(appraisal),
                    was_up: true,
                    ..Member::default()
                };
            }
            Change::Load(appraisal) => member.appraisal = member.appraisal.take().and(Some(appraisal)),
            Change::Down { fault, is_awaited } => {
                if member.problem.is_none() {
                    let what = if member.was_up { "disconnected, so its tasks will run again" } else { "left out" };
                    tell(News::Host(host, &format!("{what}: {fault}")));
                }
                *member = Member {
                    problem: Some(fault.to_string()),
                    is_given_up: !is_awaited,
                    was_up: member.was_up,
                    ..Member::default()
                };
            }
        }
        (host, member.capacity())
    }

    pub(super) fn link(&self, host: HostId) -> Option<(Arc<Connection>, HostKey)> {
        self.members[host.index()].link.clone()
    }

    /// Ends a connection that has failed, so that its keeper makes a new one. False if it is an old one.
    pub(super) fn drop_link(&mut self, host: HostId, failed: &Arc<Connection>) -> bool {
        failed.close();
        let member = &mut self.members[host.index()];
        let is_current = member.link.take_if(|(connection, _)| Arc::ptr_eq(connection, failed)).is_some();
        member.appraisal.take_if(|_| is_current);
        is_current
    }

    /// Whether a host that is not connected is expected to be soon.
    pub(super) fn awaits_any(&self) -> bool {
        self.members.iter().any(|member| member.link.is_none() && !member.is_given_up)
    }

    /// For each host that is out of use, why.
    pub(super) fn problems(&self) -> impl Iterator<Item = Option<&str>> {
        self.members.iter().map(|member| member.problem.as_deref())
    }

    /// Ends every session, and gives each host's problem, if it had one.
    pub(super) async fn dismiss(self, tell: &mut impl FnMut(News)) -> Vec<Option<String>> {
        const SILENT: &str = "left out: it was not ready before the run ended";
        self.dismissed.cancel();
        self.keepers.join_all().await;
        let problem = |(host, member): (usize, Member)| {
            let is_silent = !member.was_up && member.problem.is_none();
            if is_silent {
                tell(News::Host(HostId::new(host), SILENT));
            }
            member.problem.or_else(|| is_silent.then(|| SILENT.into()))
        };
        self.members.into_iter().enumerate().map(problem).collect()
    }
}
