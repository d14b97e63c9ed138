//! Asking hosts how the programs, files and variables that results depend on are now.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use gleaner_model::{Access, Environment, Host, HostId, Observation, Subject, SweepId};
use gleaner_protocol::observe;
use gleaner_transport::{Connection, Dialer, Inbox, RequestError};
use tokio::runtime::Handle;
use tracing::debug;

use crate::workers::probe::with_session;

/// How long a host has for a login, its `setup`, and a look at many files.
const TIMEOUT: Duration = Duration::from_secs(300);
/// How many hosts are tried in place of one that cannot be asked.
const MOST_STAND_INS: usize = 3;

/// Which other hosts can answer for the one where a task ran.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum StandIn {
    /// No host can, and nothing is lost by that: each host has its own system and its own variables.
    Needless,
    /// Any host, as a run from nothing would find the file there.
    AnyHost,
    /// The hosts on the disk of this name.
    OnDisk(String),
    /// No host can, as the file is on a disk that has no name.
    Impossible,
    /// No host can, and nor can the task's own: that is a login host, which has no equal of its nodes' file.
    OnNodesOnly,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Question {
    /// The host where the task ran, unless the sweep no longer has it.
    pub(super) host: Option<HostId>,
    pub(super) subject: Subject,
    pub(super) stand_in: StandIn,
}

pub(super) enum Answer<'a> {
    Found(&'a Observation),
    Absent,
    /// The subject's state cannot be told, and does not matter.
    Unimportant,
    /// The subject's state cannot be told, for this reason.
    Unknown(&'a str),
}

/// How a host finds each subject, or `None` for one that is absent. A subject whose state does not matter is left out.
type Observations = BTreeMap<Subject, Option<Observation>>;

#[derive(Default)]
pub(super) struct Answers {
    /// What each host said of the tasks that ran on it, or why it could not be asked.
    own: BTreeMap<HostId, Result<Observations, String>>,
    /// What other hosts said in place of those that could not be asked.
    stand_ins: BTreeMap<StandIn, Observations>,
}

impl Answers {
    pub(super) fn to(&self, Question { host, subject, stand_in }: &Question) -> Answer<'_> {
        if *stand_in == StandIn::OnNodesOnly {
            return Answer::Unknown("it is the nodes' own, and the login host has none like it");
        }
        let own = host.and_then(|host| self.own.get(&host));
        let observations = own.and_then(|own| own.as_ref().ok()).or(self.stand_ins.get(stand_in));
        match (observations.map(|all| all.get(subject)), own) {
            (Some(Some(Some(seen))), _) => Answer::Found(seen),
            (Some(Some(None)), _) => Answer::Absent,
            (Some(None), _) => Answer::Unimportant,
            _ if *stand_in == StandIn::Needless => Answer::Unimportant,
            (None, Some(Err(reason))) => Answer::Unknown(reason),
            (None, _) => Answer::Unknown("the sweep no longer has that host"),
        }
    }
}

/// The ways to ask a sweep's hosts.
pub(crate) struct HostInspector {
    pub(crate) environment: Arc<Environment>,
    /// A live sweep and its connections, where its `setup` has run already.
    pub(crate) admitted: Option<(SweepId, BTreeMap<HostId, Arc<Connection>>)>,
    /// Opens a session of its own to a host that is not connected. Without it, such a host cannot be asked.
    pub(crate) dialer: Option<Arc<Dialer>>,
}

impl HostInspector {
    /// Puts each question to its own host, or else to a stand-in. This waits for the network, so it is for a thread
    /// that may block. `is_expected` says whether an observation of a variable is the one that the results have.
    pub(super) fn answer(
        &self,
        hosts: &[Host],
        questions: &BTreeSet<Question>,
        is_expected: impl Fn(&Subject, &Observation) -> bool,
    ) -> Answers {
        let mut by_host = BTreeMap::<HostId, BTreeSet<&Subject>>::new();
        for question in questions {
            let Some(host) = question.host else { continue };
            // A login host has another system than its nodes, and lacks what is their own.
            if !matches!(question.stand_in, StandIn::Needless | StandIn::OnNodesOnly)
                || hosts[host.index()].batch.is_none()
            {
                by_host.entry(host).or_default().insert(&question.subject);
            }
        }
        let is_expected = &is_expected;
        let asked = by_host
            .into_iter()
            .map(async |(host, subjects)| (host, self.ask(host, hosts, subjects, is_expected).await));
        let own = BTreeMap::from_iter(Handle::current().block_on(join_all(asked)));

        let mut unanswered = BTreeMap::<&StandIn, BTreeSet<&Subject>>::new();
        for question in
            questions.iter().filter(|it| it.host.is_none_or(|host| own.get(&host).is_some_and(Result::is_err)))
        {
            unanswered.entry(&question.stand_in).or_default().insert(&question.subject);
        }
        let mut stand_ins = BTreeMap::new();
        for (stand_in, subjects) in unanswered {
            let fits = |host: &HostId| match stand_in {
                StandIn::AnyHost => true,
                StandIn::OnDisk(name) => hosts[host.index()].disk.as_ref().is_some_and(|disk| disk.name == *name),
                StandIn::Needless | StandIn::Impossible | StandIn::OnNodesOnly => false,
            };
            let mut candidates = Vec::from_iter((0..hosts.len()).map(HostId::new).filter(fits));
            candidates.retain(|host| own.get(host).is_none_or(Result::is_ok));
            candidates.sort_by_key(|host| !own.contains_key(host));
            for &host in candidates.iter().take(MOST_STAND_INS) {
                if let Ok(observations) =
                    Handle::current().block_on(self.ask(host, hosts, subjects.clone(), is_expected))
                {
                    stand_ins.insert(stand_in.clone(), observations);
                    break;
                }
            }
        }
        Answers { own, stand_ins }
    }

    /// Observes the subjects on one host. The error is a clause for the user.
    async fn ask(
        &self,
        id: HostId,
        hosts: &[Host],
        subjects: BTreeSet<&Subject>,
        is_expected: &impl Fn(&Subject, &Observation) -> bool,
    ) -> Result<Observations, String> {
        let subjects = Vec::from_iter(subjects.into_iter().cloned());
        let mut host = hosts[id.index()].clone();
        if subjects.iter().all(is_plain_path) {
            host.setup = None;
        }
        if host.access == Access::Local && host.setup.is_none() && host.agent.is_none() {
            let look = |subject: &Subject| observe(subject, &|name| self.environment.get(name).map(Into::into));
            return Ok(subjects.iter().map(|subject| (subject.clone(), look(subject))).collect());
        }
        let asking = async {
            if let Some((sweep, connections)) = &self.admitted
                && let Some(connection) = connections.get(&id)
            {
                let observed = self.observe_on(connection, *sweep, &host, &subjects, is_expected).await;
                return observed.map_err(|error| error.to_string());
            }
            let Some(dialer) = &self.dialer else { return Err("it is not connected".into()) };
            let work = async |connection: &Connection, _: &mut Inbox| {
                self.observe_on(connection, SweepId::default(), &host, &subjects, is_expected).await
            };
            with_session(&host, dialer, self.environment.clone(), work).await.map_err(|error| error.reason)
        };
        let observed = tokio::time::timeout(TIMEOUT, asking).await.unwrap_or_else(|_| Err("it does not answer".into()));
        // The reason may quote what `setup` printed.
        observed.inspect_err(|_| debug!(host = host.name, "cannot inspect a host"))
    }

    /// `sweep` is the one whose `setup` has run on the connection, or else the default id.
    async fn observe_on(
        &self,
        connection: &Connection,
        sweep: SweepId,
        host: &Host,
        subjects: &[Subject],
        is_expected: &impl Fn(&Subject, &Observation) -> bool,
    ) -> Result<Observations, RequestError> {
        let seen = connection.inspect(sweep, host, &self.environment, subjects.to_vec()).await?;
        let mut observations = Observations::from_iter(subjects.iter().cloned().zip(seen));
        // A `setup` can give a variable a new value each time, such as a temporary folder. That is no change.
        let is_new = |(subject, seen): &(&Subject, &Option<Observation>)| {
            matches!(subject, Subject::Variable(_)) && seen.as_ref().is_some_and(|seen| !is_expected(subject, seen))
        };
        let new = Vec::from_iter(observations.iter().filter(is_new).map(|(subject, _)| subject.clone()));
        if host.setup.is_some() && !new.is_empty() {
            let again = connection.inspect(SweepId::default(), host, &self.environment, new.clone()).await?;
            for (subject, seen) in new.iter().zip(again) {
                if observations.get(subject) != Some(&seen) {
                    observations.remove(subject);
                }
            }
        }
        Ok(observations)
    }
}

/// Whether the subject is found without any variable, so that no `setup` has to run first.
fn is_plain_path(subject: &Subject) -> bool {
    match subject {
        Subject::File(path) | Subject::Folder(path) | Subject::Matches(path) | Subject::Resident(path) => {
            !path.contains('$')
        }
        Subject::Program { name, .. } => name.starts_with('/') && !name.contains('$'),
        _ => false,
    }
}
