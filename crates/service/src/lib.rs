//! The service: the tokio driver that ties the dispatcher, the actuators and the store together.
//!
//! One `Core` owns all that changes, and waits only for the store. Whatever takes time is a task that reports back to it.

mod attempts;
mod batch_hosts;
mod cargo;
mod checkpoints;
mod clean;
mod collect;
mod control;
mod core;
mod dossier;
mod edition;
mod ending;
mod fences;
mod fetch;
mod flush;
mod folders;
mod gather;
mod grants;
mod host_status;
mod identity;
mod inputs;
mod intake;
mod intermediates;
mod keeper;
mod layout;
mod lifetime;
mod links;
mod listing;
mod live;
mod load;
mod logbook;
mod login;
mod logs;
mod matching;
mod members;
pub mod monitoring;
mod notify;
mod orders;
mod origin;
mod outlook;
mod parking;
mod pilot;
mod pool;
mod profiles;
mod provenance;
mod publish;
mod recovery;
mod relay;
mod replay;
mod reservations;
mod residents;
mod results;
mod revision;
mod roll;
mod scratch;
mod selection;
mod series;
mod sharing;
mod staging;
mod stations;
mod status;
mod strategy;
mod study;
mod summary;
mod survey;
mod timeline;
mod turn;
mod values;
mod virtual_environments;
mod why;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use gleaner_model::Moment;
use gleaner_scheduler::policies::TooManyHosts;
use gleaner_spec::{Problem, Problems};
use gleaner_store::{Store, StoreError};
use gleaner_transport::Dialer;
pub use host_status::Metrics;
pub use intake::no_tasks;
pub use lifetime::ServiceMode;
pub use login::SSH_AGENT;
pub use logs::{LogQuery, Stream};
pub use origin::{own_environment, uploaded_folder};
pub use provenance::RerunPolicy;
pub use results::ValueQuery;
pub use roll::TaskList;
pub use strategy::Strategy;
pub use study::{PlannedSweep, SweepPreview, needs_visit, read, tasks_left, visit_undescribed};
pub use survey::{HostProbe, ProbeResult, most_guests, survey};
use tokio::sync::{Mutex, RwLock, mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use self::core::Core;

type Job = Box<dyn FnOnce(&mut Core) + Send>;

/// A handle on the running service.
#[derive(Clone)]
pub struct Service {
    jobs: mpsc::UnboundedSender<Job>,
    pub store: Arc<Store>,
    dialer: Arc<Dialer>,
    /// Sweeps are taken in and changed one at a time, so that no task gets into two.
    intake: Arc<Mutex<()>>,
    /// Marked whenever something has been stored, and a few times a second while sweeps are live.
    pub changes: watch::Receiver<()>,
    pub stopping: CancellationToken,
    /// How many requests and errands are under way.
    presences: Arc<watch::Sender<usize>>,
    /// Read-locked while a folder is being removed.
    discarding: Arc<RwLock<()>>,
    turns: Arc<cargo::Turns>,
    ssh_agent: Arc<watch::Sender<Option<String>>>,
    listing: listing::LatestListing,
}

#[derive(Debug, thiserror::Error)]
pub enum ServiceError {
    #[error("{}", .0.first().map_or("", |problem| &problem.message))]
    Input(Vec<Problem>),
    /// No such sweep, task or host.
    #[error("{}", .0.message)]
    Unknown(Problem),
    /// It cannot be done as things stand.
    #[error("{}", .0.message)]
    Conflict(Problem),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("cannot use {0}: {1}")]
    Folder(PathBuf, io::Error),
    #[error("{0}")]
    Unstored(String),
    #[error("the service is stopping")]
    Stopping,
}

impl From<Problem> for ServiceError {
    fn from(problem: Problem) -> Self {
        Self::Input(vec![problem])
    }
}

impl From<Problems> for ServiceError {
    fn from(problems: Problems) -> Self {
        Self::Input(problems.errors.iter().cloned().collect())
    }
}

impl From<TooManyHosts> for ServiceError {
    fn from(error: TooManyHosts) -> Self {
        Problem::new(error.to_string()).into()
    }
}

impl Service {
    fn post(&self, job: impl FnOnce(&mut Core) + Send + 'static) {
        // If the core has stopped, the next one finds out for itself.
        self.jobs.send(Box::new(job)).ok();
    }

    async fn call<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Core) -> Result<T, ServiceError> + Send + 'static,
    ) -> Result<T, ServiceError> {
        let (reply, replied) = oneshot::channel();
        self.post(|core| drop(reply.send(job(core))));
        replied.await.unwrap_or(Err(ServiceError::Stopping))
    }

    /// The same for something that a user asked for. It returns once that is safely stored.
    async fn change<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Core) -> Result<T, ServiceError> + Send + 'static,
    ) -> Result<T, ServiceError> {
        self.call(|core| {
            core.check_store()?;
            let value = job(core)?;
            core.batch.is_precious = true;
            core.settle();
            let pending = |error| format!("that takes effect when there is room, if the service still runs; {error}");
            core.check_store().map(|()| value).map_err(|error| ServiceError::Unstored(pending(error)))
        })
        .await
    }

    /// Returns once all that has happened so far is in the store, or the service stops.
    async fn stored(&self) {
        let mut changes = self.changes.clone();
        while self.trouble().await.is_ok_and(|trouble| trouble.is_some()) && changes.changed().await.is_ok() {}
    }

    /// Runs `work` to its end, in its turn, even if the client that asked for it goes away.
    async fn in_turn<T: Send + 'static, F>(
        &self,
        work: impl FnOnce(Self) -> F + Send + 'static,
    ) -> Result<T, ServiceError>
    where
        F: Future<Output = Result<T, ServiceError>> + Send,
    {
        let service = self.clone();
        let turn = async move {
            let (_turn, _presence) = (service.intake.clone().lock_owned().await, service.presence());
            work(service).await
        };
        tokio::spawn(turn).await.unwrap_or(Err(ServiceError::Stopping))
    }
}

pub fn now() -> Moment {
    Moment(jiff::Timestamp::now().as_duration().as_secs_f64())
}

/// The same as `blocking`, for slow work that also waits for the network.
async fn apart<T: Send + 'static>(work: impl AsyncFnOnce() -> T + Send + 'static) -> T {
    blocking(|| tokio::runtime::Handle::current().block_on(work())).await
}

/// Runs slow work off the thread that serves the hosts.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down.
        Err(Err(_)) => std::future::pending().await,
    }
}
