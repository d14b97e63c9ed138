//! All that the loop can be told: by connections, by background tasks, and by clients.

use std::convert::Infallible;
use std::sync::Arc;

use gleaner_api::documents::{AccountChange, HostList, Queue, SharingChange, SweepStatus};
use gleaner_model::{AttemptId, Credential, Environment, HostId, Moment, ResourceUsage, SweepId, TaskId};
use gleaner_protocol::{FromAgent, HeldAttempt};
use gleaner_scheduler::dispatch::WorkerId;
use gleaner_scheduler::engine::PlanReply;
use gleaner_spec::{ImportedHosts, Sweep};
use gleaner_store::{Flaws, StoreError, SweepEnd, SweepRecord};
use gleaner_transport::{ConnectError, Connection, RequestError};
use tokio::sync::oneshot;

use crate::ServiceError;
use crate::attempts::staging::StagingResult;
use crate::data::fetch::{FetchError, FetchedResult, Fetcher};
use crate::data::inputs::InputEntry;
use crate::handle::Presence;
use crate::queries::View;
use crate::queries::snapshot::Part;
use crate::splits::collecting::CollectedChunk;
use crate::splits::setup::ReadySplit;
use crate::submit::growth::GrowthOutcome;
use crate::submit::revision::{Installed, Prepared, SweepCopy};
use crate::submit::version::SweepVersion;
use crate::sweeps::folders::FolderState;
use crate::sweeps::forecasts::NewForecast;
use crate::sweeps::hosts::Admitted;
use crate::sweeps::live::Fault;
use crate::sweeps::notify::DeliveryReport;

pub(crate) enum Event {
    Worker(WorkerId, WorkerEvent),
    Attempt(AttemptId, Box<AttemptEvent>),
    /// Ignored if the sweep has had a new version since the work began.
    Sweep(Arc<SweepVersion>, Box<SweepEvent>),
    /// The sweep has to end with tasks open.
    SweepFailed(SweepId, Fault),
    /// A revision that `ClientRequest::BeginRevision` may have announced has been installed or given up.
    RevisionEnded(SweepId),
    /// This is not tied to a version, as it still holds after the sweep has grown.
    Forecast(SweepId, Box<NewForecast>),
    /// A step of the sweep's growth is over. It was to make all findings anew if it `starts_afresh`.
    GrowthEnded {
        id: SweepId,
        starts_afresh: bool,
        outcome: Result<GrowthOutcome, ServiceError>,
    },
    /// These running attempts have other inputs than the sweep's new version.
    AttemptsOutdated(SweepId, Vec<AttemptId>),
    /// A plan is ready to be stored for the sweep's charts.
    PlanEncoded {
        id: SweepId,
        sweep: Arc<Sweep>,
        json: String,
        presence: Presence,
    },
    /// A line for whoever follows the sweep.
    Note(SweepId, String),
    Notified(DeliveryReport),
    /// A command has come from a login with another ssh agent, or other Kerberos tickets.
    NewCredential(Credential),
    /// Discard the unused checkpoints of that sweep, or of all.
    CleanCheckpoints(Option<SweepId>),
    AwaitCommit(Waiter),
    /// A client would like that part of the snapshot as it is after the next commit.
    RenewSnapshot(Part, Waiter),
    Request(Box<ClientRequest>),
    Query(Query),
}

/// Dropping this wakes whoever waits at its other end.
pub(crate) type Waiter = oneshot::Sender<Infallible>;

/// A look at the loop's state, which can change nothing.
pub(crate) type Query = Box<dyn FnOnce(&View) + Send>;

/// What a worker's connection supervisor reports.
pub(crate) enum WorkerEvent {
    /// Comes with the attempts that the agent holds from earlier sessions.
    Connected(Arc<Connection>, Vec<HeldAttempt>),
    Messages(Vec<FromAgent>),
    Disconnected,
    /// A try to connect has failed or, with `was_reached`, a session has ended. With `is_awaited`, the next try is soon.
    Failed {
        error: ConnectError,
        is_awaited: bool,
        was_reached: bool,
    },
}

/// What an attempt's transfers report.
pub(crate) enum AttemptEvent {
    Staged(StagingResult),
    OutputsFetched(Fetcher, Result<FetchedResult, FetchError>),
    CheckpointFetched(Fetcher, Result<Vec<InputEntry>, FetchError>),
    /// Comes with what the chunk took.
    ChunkFetched(Fetcher, ResourceUsage, Result<CollectedChunk, FetchError>),
}

/// What background work on one version of a sweep reports.
pub(crate) enum SweepEvent {
    /// The sweep's folder and `setup` on a host are ready, or have failed.
    Admitted {
        host: HostId,
        connection: Arc<Connection>,
        result: Result<Admitted, RequestError>,
    },
    /// The version's first plan.
    Planned(PlanReply),
    SplitSetUp(TaskId, Result<ReadySplit, String>),
    /// The final check is over.
    Checked(Result<(Flaws, FolderState), StoreError>),
    /// The tasks that the final check found out of date could not be run again, so its findings stand.
    RerunFailed(Flaws),
    /// The hosts have tidied up, or have had their time to.
    HostsReleased(SweepEnd),
}

pub(crate) type Reply<T> = oneshot::Sender<Result<T, ServiceError>>;

/// What the functions in `commands` and `submit` ask of the loop. They say what each request means to a user.
pub(crate) enum ClientRequest {
    /// Keeps a live sweep from ending until `Event::RevisionEnded`. The reply is false if it is too late for that.
    BeginRevision(SweepId, Reply<bool>),
    Install(Box<Prepared>, Reply<Option<Installed>>),
    /// Stops the sweep from storing results under a folder that has moved.
    HoldForFolder(SweepId, FolderState, Reply<()>),
    Pause {
        record: SweepRecord,
        is_paused: bool,
        evict: bool,
        reply: Reply<SweepStatus>,
    },
    /// Cancels those `tasks`, or with `None` the whole sweep.
    Cancel {
        id: SweepId,
        tasks: Option<Vec<TaskId>>,
        reply: Reply<()>,
    },
    Forget(SweepRecord, Reply<()>),
    /// The reply is the live sweeps, which have yet to be given the hosts.
    AddToPool(ImportedHosts, Environment, Reply<Vec<SweepCopy>>),
    RemoveFromPool(String, Reply<HostList>),
    Drain {
        host: String,
        evict: bool,
        reply: Reply<HostList>,
    },
    Enable(String, Reply<HostList>),
    ChangeSharing(SweepRecord, SharingChange, Reply<SweepStatus>),
    ChangeAccount(String, AccountChange, Reply<Queue>),
    RemoveAccount(String, Reply<Queue>),
    Reserve(NewReservation, Reply<Queue>),
    EndReservations(String, Reply<Queue>),
    ShutDown {
        if_idle: bool,
        reply: Reply<bool>,
    },
}

pub(crate) struct NewReservation {
    pub(crate) host: String,
    pub(crate) from: Moment,
    pub(crate) until: Moment,
    pub(crate) sweep: Option<SweepRecord>,
    pub(crate) account: Option<String>,
}

impl Event {
    pub(crate) fn sweep(version: Arc<SweepVersion>, event: SweepEvent) -> Self {
        Self::Sweep(version, event.into())
    }

    pub(crate) fn attempt(id: AttemptId, event: AttemptEvent) -> Self {
        Self::Attempt(id, event.into())
    }
}
