//! When the service starts and stops.

use std::sync::Arc;
use std::time::Duration;

use gleaner_model::Seconds;
use gleaner_store::Store;
use gleaner_transport::Dialer;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, timeout};

use super::core::Core;
use super::provenance::store_old_values;
use super::{Service, ServiceError, blocking};

/// A service that was started on demand waits this long for the next command.
const LINGER: Duration = Duration::from_secs(20);
/// A store larger than this takes too long to check at each start. SQLite still refuses damaged pages as it meets them.
const LARGEST_CHECKED: u64 = 256 << 20;
const TIME_TO_HANG_UP: Duration = Duration::from_secs(25);

#[derive(Clone, Copy, PartialEq)]
pub enum ServiceMode {
    /// It runs until it is stopped.
    Standing,
    /// It leaves when it has nothing to do.
    OnDemand,
}

impl ServiceMode {
    /// For how long a sweep's hosts are measured after its end.
    pub(super) fn watch_after(self, is_attended: bool) -> Seconds {
        match self {
            Self::Standing => Seconds::DAY * 7.0,
            Self::OnDemand if is_attended => Seconds::ZERO,
            Self::OnDemand => Seconds::HOUR,
        }
    }
}

/// While one exists, the service is not idle.
pub struct Presence(Arc<watch::Sender<usize>>);

impl Drop for Presence {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}

impl Service {
    /// Takes up the sweeps that are not over. Gives the service, and the work that it does until it stops.
    pub async fn start(store: Store, tenure: ServiceMode) -> Result<(Self, impl Future<Output = ()>), ServiceError> {
        let store = Arc::new(store);
        if Store::file_in(store.home()).metadata().is_ok_and(|file| file.len() < LARGEST_CHECKED) {
            let store = store.clone();
            blocking(move || store.check()).await?;
        }
        let ((jobs, mut posted), (changed, changes)) = (mpsc::unbounded_channel(), watch::channel(()));
        let (dialer, intake, stopping, presences) =
            (Dialer::new(store.home()).into(), Arc::default(), Default::default(), Arc::default());
        let (discarding, listing, ssh_agent, turns) = Default::default();
        let service =
            Self { jobs, store, dialer, intake, changes, stopping, presences, discarding, listing, ssh_agent, turns };
        let mut core = Core::new(service.clone(), tenure, changed)?;
        core.recover()?;
        if !service.store.results().unread_sweeps()?.is_empty() {
            // Nothing is taken in meanwhile, so no new result replaces a file before it has been read.
            let (turn, presence) = (service.intake.clone().lock_owned().await, service.presence());
            let store = service.store.clone();
            // If the store cannot be written, the next service tries again.
            tokio::task::spawn_blocking(move || drop((store_old_values(&store), turn, presence)));
        }
        let work = async move {
            core.work(&mut posted).await;
            drop(posted);
            core.save_usage();
            core.settle();
            Vec::from_iter(core.stations.keys().copied()).into_iter().for_each(|station| core.retire(station));
            timeout(TIME_TO_HANG_UP, core.keepers.join_all()).await.ok();
            drop(core.service.discarding.write().await);
        };
        Ok((service, work))
    }

    /// Removes a folder in the background, and before the service ends.
    pub(super) fn discard(&self, folder: std::path::PathBuf) {
        let under_way = self.discarding.clone().try_read_owned();
        tokio::task::spawn_blocking(move || (std::fs::remove_dir_all(folder).ok(), drop(under_way)));
    }

    pub fn presence(&self) -> Presence {
        self.presences.send_modify(|count| *count += 1);
        Presence(self.presences.clone())
    }

    /// Hosts go on with what they hold. With `if_idle`, the asker is to be the only one present. Says whether it stops.
    pub async fn shut_down(&self, if_idle: bool) -> Result<bool, ServiceError> {
        self.call(move |core| {
            let stops = !if_idle || core.is_idle() && *core.service.presences.borrow() <= 1;
            if stops {
                core.service.stopping.cancel();
            }
            Ok(stops)
        })
        .await
    }

    /// Why nothing can be stored.
    pub async fn trouble(&self) -> Result<Option<String>, ServiceError> {
        self.call(|core| Ok(core.trouble.clone())).await
    }
}

impl Core {
    fn is_idle(&self) -> bool {
        self.tenure == ServiceMode::OnDemand
            && self.sweeps.is_empty()
            && self.stations.is_empty()
            && self.batch.is_empty()
    }

    pub(super) fn leave_if_idle(&mut self) {
        if !self.is_idle() || *self.service.presences.borrow() > 0 {
            self.idle_since = Instant::now();
        }
        // Without its state it can neither be reached nor keep anything.
        let is_homeless = Store::file_in(self.service.store.home()).try_exists().is_ok_and(|exists| !exists);
        if self.idle_since.elapsed() > LINGER || is_homeless {
            self.service.stopping.cancel();
        }
    }
}
