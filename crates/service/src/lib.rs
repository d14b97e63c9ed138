//! The service: the tokio driver that ties the dispatcher, the actuators and the store together.
//!
//! One `Core` owns all that changes, and waits only for the store. Whatever takes time is a task that reports back to it.

mod attempts;
mod core;
mod data;
mod lifetime;
mod provenance;
mod queries;
mod sharing;
mod submit;
mod sweeps;
mod workers;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use gleaner_model::Moment;
use gleaner_scheduler::policies::TooManyHosts;
use gleaner_spec::{Problem, Problems};
use gleaner_store::{Store, StoreError};
use gleaner_transport::Dialer;
pub use lifetime::ServiceMode;
pub use provenance::RerunPolicy;
pub use queries::host_status::Metrics;
pub use queries::logs::{LogQuery, Stream};
pub use queries::preview::{PlannedSweep, SweepPreview, needs_visit, read, tasks_left, visit_undescribed};
pub use queries::results::ValueQuery;
pub use queries::task_list::TaskList;
pub use submit::intake::no_tasks;
pub use submit::origin::{own_environment, uploaded_folder};
pub use submit::strategy::Strategy;
use tokio::sync::{Mutex, RwLock, mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;
pub use workers::login::SSH_AGENT;
pub use workers::monitoring;
pub use workers::probe::{HostProbe, ProbeResult, most_guests, survey};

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
    turns: Arc<data::host_cache::Turns>,
    ssh_agent: Arc<watch::Sender<Option<String>>>,
    listing: queries::listing::LatestListing,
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
