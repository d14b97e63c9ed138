//! The handle by which clients and background tasks reach the loop, and how the service is started.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use gleaner_model::{Credential, Seconds};
use gleaner_store::{Store, SweepSettings};
use gleaner_transport::Dialer;
use tokio::sync::{Mutex, RwLock, mpsc, oneshot, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};

use crate::core::Core;
use crate::data::host_cache::TransferLocks;
use crate::events::{ClientRequest, Event, Reply, Waiter};
use crate::provenance::store_old_values;
use crate::queries::View;
use crate::queries::snapshot::{Part, Snapshot, SnapshotPublisher};
use crate::queries::task_list::{LastEnded, LatestListing};
use crate::workers::login::LatestCredentials;
use crate::{ServiceError, Unstored, blocking};

/// A store larger than this takes too long to check at each start. SQLite still refuses damaged pages as it meets them.
const LARGEST_CHECKED: u64 = 256 << 20;
/// How long a client waits for the loop to renew the snapshot, before it makes do with the one that there is.
const TIME_TO_RENEW: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ServiceMode {
    /// The service runs until it is stopped.
    Persistent,
    /// The service leaves when it has nothing to do.
    OnDemand,
}

impl ServiceMode {
    /// For how long a sweep's hosts are still measured after its end.
    pub(crate) fn watch_after(self, settings: &SweepSettings) -> Seconds {
        match self {
            Self::Persistent => Seconds::DAY * 7.0,
            // This outlasts an idle warm interpreter, which would end with its agent.
            Self::OnDemand if settings.is_attended && settings.more_follow => Seconds(10.0),
            Self::OnDemand if settings.is_attended => Seconds::ZERO,
            Self::OnDemand => Seconds::HOUR,
        }
    }
}

/// Keeps the service from counting as idle for as long as it exists.
pub struct Presence(Arc<watch::Sender<usize>>);

impl Drop for Presence {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}

/// A handle on the running service. It may be used from any thread that has a tokio runtime.
#[derive(Clone)]
pub struct Service {
    pub store: Arc<Store>,
    /// Marked whenever something has been stored, and a few times a second while sweeps are live.
    pub changes: watch::Receiver<()>,
    /// Cancel this to stop the service.
    pub stopping: CancellationToken,
    shared: Arc<Shared>,
}

struct Shared {
    events: mpsc::UnboundedSender<Event>,
    snapshot: watch::Receiver<Snapshot>,
    dialer: Arc<Dialer>,
    /// Sweeps are submitted and revised one at a time, so that no task gets into two.
    revision_lock: Arc<Mutex<()>>,
    /// How many requests and background tasks hold a `Presence`.
    presences: Arc<watch::Sender<usize>>,
    /// Read-locked by each removal of a folder that is under way.
    removals: Arc<RwLock<()>>,
    transfer_locks: TransferLocks,
    credentials: LatestCredentials,
    listing: LatestListing,
    last_ended: LastEnded,
}

impl Service {
    /// Takes up the sweeps that are not over. Returns the handle, and the loop, which runs until the service stops.
    /// The loop blocks its thread while it commits and replans, so serve clients from another.
    pub async fn start(store: Store, mode: ServiceMode) -> Result<(Self, impl Future<Output = ()>), ServiceError> {
        let store = Arc::new(store);
        if Store::file_in(store.home()).metadata().is_ok_and(|file| file.len() < LARGEST_CHECKED) {
            let store = store.clone();
            blocking(move || store.check()).await?;
        }
        let (events, inbox) = mpsc::unbounded_channel();
        let (changed, changes) = watch::channel(());
        let publisher = SnapshotPublisher::new();
        let shared = Shared {
            events,
            snapshot: publisher.subscribe(),
            dialer: Dialer::new(store.home()).into(),
            revision_lock: Arc::default(),
            presences: Arc::default(),
            removals: Arc::default(),
            transfer_locks: TransferLocks::default(),
            credentials: LatestCredentials::default(),
            listing: LatestListing::default(),
            last_ended: LastEnded::default(),
        };
        let service = Self { store, changes, stopping: CancellationToken::new(), shared: shared.into() };
        let core = Core::recover(service.clone(), mode, publisher, changed)?;
        if !service.store.results().unread_sweeps()?.is_empty() {
            service.read_old_values().await;
        }
        Ok((service, core.run(inbox)))
    }

    /// Stores the values of results of format 2, in the background.
    async fn read_old_values(&self) {
        // Nothing is submitted meanwhile, so no new result replaces a file before it has been read.
        let lock = self.shared.revision_lock.clone().lock_owned().await;
        let presence = self.presence();
        let store = self.store.clone();
        tokio::task::spawn_blocking(move || {
            if let Err(error) = store_old_values(&store) {
                warn!(%error, "cannot store the values of old results; the next start tries again");
            }
            drop((lock, presence));
        });
    }

    /// Stops the service, while hosts go on with what they hold. With `if_idle`, it stops only if it has nothing to do
    /// and the caller is the only one present. Returns whether it stops.
    pub async fn shut_down(&self, if_idle: bool) -> Result<bool, ServiceError> {
        self.request(|reply| ClientRequest::ShutDown { if_idle, reply }).await
    }

    /// Why nothing can be stored, if that is so. This never waits for the loop.
    pub fn store_error(&self) -> Result<Option<Unstored>, ServiceError> {
        Ok(self.snapshot()?.store_error().cloned())
    }

    /// Notes where the latest command had that credential.
    pub fn note_credential(&self, credential: Credential, place: &str) {
        if self.shared.credentials.replace(credential, place) {
            self.post(Event::NewCredential(credential));
        }
    }

    pub fn presence(&self) -> Presence {
        self.shared.presences.send_modify(|count| *count += 1);
        Presence(self.shared.presences.clone())
    }

    pub(crate) fn presences(&self) -> usize {
        *self.shared.presences.borrow()
    }

    pub(crate) fn post(&self, event: Event) {
        if self.shared.events.send(event).is_err() {
            // The next service finds out for itself, from the store and from the hosts.
            debug!("an event came after the loop had stopped");
        }
    }

    /// Has the loop carry out a request. A reply to a change comes once that is safely stored and in the snapshot.
    pub(crate) async fn request<T>(&self, request: impl FnOnce(Reply<T>) -> ClientRequest) -> Result<T, ServiceError> {
        let (reply, replied) = oneshot::channel();
        self.post(Event::Request(Box::new(request(reply))));
        replied.await.unwrap_or(Err(ServiceError::Stopping))
    }

    /// Looks at the loop's state just after a commit, so that the store is not behind what `look` sees. This
    /// waits for as long as the loop is busy, so prefer the snapshot.
    pub(crate) async fn query<T: Send + 'static>(
        &self,
        look: impl FnOnce(&View) -> T + Send + 'static,
    ) -> Result<T, ServiceError> {
        let (reply, replied) = oneshot::channel();
        // An asker that has gone away needs no answer.
        self.post(Event::Query(Box::new(|view| drop(reply.send(look(view))))));
        replied.await.map_err(|_| ServiceError::Stopping)
    }

    /// What the loop last published.
    pub(crate) fn snapshot(&self) -> Result<Snapshot, ServiceError> {
        if self.shared.events.is_closed() {
            return Err(ServiceError::Stopping);
        }
        Ok(self.shared.snapshot.borrow().clone())
    }

    /// The snapshot, with that part as it is now, however long the loop takes to renew it.
    pub(crate) async fn present_snapshot(&self, part: Part) -> Result<Snapshot, ServiceError> {
        self.wait_for(|waiter| Event::RenewSnapshot(part, waiter)).await;
        self.snapshot()
    }

    /// The same as `present_snapshot` unless the loop is busy, and then what it last published.
    pub(crate) async fn recent_snapshot(&self, part: Part) -> Result<Snapshot, ServiceError> {
        timeout(TIME_TO_RENEW, self.present_snapshot(part)).await.unwrap_or_else(|_| self.snapshot())
    }

    /// Returns once all that has happened so far is in the store, or the service stops.
    pub(crate) async fn committed(&self) {
        self.wait_for(Event::AwaitCommit).await;
    }

    async fn wait_for(&self, event: impl FnOnce(Waiter) -> Event) {
        let (waiter, woken) = oneshot::channel();
        self.post(event(waiter));
        let Err(_dropped) = woken.await;
    }

    /// Runs `work` with the revision lock, and to its end even if the client that asked for it goes away.
    pub(crate) async fn exclusively<T: Send + 'static, F>(
        &self,
        work: impl FnOnce(Self) -> F + Send + 'static,
    ) -> Result<T, ServiceError>
    where
        F: Future<Output = Result<T, ServiceError>> + Send,
    {
        let service = self.clone();
        let locked = async move {
            let _lock = service.shared.revision_lock.clone().lock_owned().await;
            let _presence = service.presence();
            work(service).await
        };
        tokio::spawn(locked).await.unwrap_or(Err(ServiceError::Stopping))
    }

    /// Removes a folder in the background, and before the service ends.
    pub(crate) fn remove_folder(&self, folder: PathBuf) {
        let under_way = self.shared.removals.clone().try_read_owned();
        tokio::task::spawn_blocking(move || {
            if let Err(error) = std::fs::remove_dir_all(&folder)
                && error.kind() != ErrorKind::NotFound
            {
                warn!(folder = %folder.display(), %error, "cannot remove a folder that is no longer needed");
            }
            drop(under_way);
        });
    }

    /// Returns once no `remove_folder` is under way.
    pub(crate) async fn folders_removed(&self) {
        drop(self.shared.removals.write().await);
    }

    pub(crate) fn dialer(&self) -> &Arc<Dialer> {
        &self.shared.dialer
    }

    pub(crate) fn transfer_locks(&self) -> &TransferLocks {
        &self.shared.transfer_locks
    }

    pub(crate) fn credentials(&self) -> &LatestCredentials {
        &self.shared.credentials
    }

    pub(crate) fn listing(&self) -> &LatestListing {
        &self.shared.listing
    }

    pub(crate) fn last_ended(&self) -> &LastEnded {
        &self.shared.last_ended
    }
}
