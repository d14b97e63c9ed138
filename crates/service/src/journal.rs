//! Store, then send: the writes of one turn of the loop, and all that must wait until they are committed.

use std::path::PathBuf;
use std::sync::Arc;

use gleaner_model::SweepId;
use gleaner_protocol::{Request, ToAgent};
use gleaner_store::{StoreError, WriteBatch};
use gleaner_transport::Connection;
use tracing::{debug, error, info};

use crate::events::Waiter;
use crate::{Service, Unstored, now};

#[derive(Default)]
pub(crate) struct Journal {
    batch: WriteBatch,
    /// Messages that hosts must not hear before the batch is stored.
    outbox: Vec<(Arc<Connection>, ToAgent)>,
    /// Folders on this machine, and paths on hosts, that the store refers to until the batch is stored.
    obsolete_folders: Vec<PathBuf>,
    obsolete_on_hosts: Vec<(Arc<Connection>, Vec<String>)>,
    waiters: Vec<Waiter>,
    /// Why the last commit failed. The batch is kept for the next try.
    error: Option<Arc<StoreError>>,
}

/// What came of `Journal::commit`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Commit {
    NothingToWrite,
    Written,
    /// The batch was written after earlier tries had failed.
    Recovered,
    Failed,
}

impl Journal {
    pub(crate) fn writes(&mut self) -> &mut WriteBatch {
        &mut self.batch
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.batch.is_empty()
    }

    /// Adds a line for whoever follows the sweep.
    pub(crate) fn note(&mut self, sweep: SweepId, text: String) {
        self.batch.sweeps().note(sweep, now(), text);
    }

    /// Makes the next commit outlast a power cut too, as a user is to be told that it is safe.
    pub(crate) fn require_sync(&mut self) {
        self.batch.is_durable = true;
    }

    pub(crate) fn send_after_commit(&mut self, connection: Arc<Connection>, message: ToAgent) {
        self.outbox.push((connection, message));
    }

    pub(crate) fn remove_after_commit(&mut self, folder: PathBuf) {
        self.obsolete_folders.push(folder);
    }

    pub(crate) fn remove_on_host_after_commit(&mut self, connection: Arc<Connection>, paths: Vec<String>) {
        self.obsolete_on_hosts.push((connection, paths));
    }

    pub(crate) fn wake_after_commit(&mut self, waiter: Waiter) {
        self.waiters.push(waiter);
    }

    /// Fails for as long as commits do.
    pub(crate) fn check(&self) -> Result<(), Unstored> {
        match &self.error {
            Some(cause) => Err(Unstored { cause: cause.clone(), is_pending: false }),
            None => Ok(()),
        }
    }

    pub(crate) fn is_failing(&self) -> bool {
        self.error.is_some()
    }

    /// Writes the batch and, unless that fails, does all that waited for it.
    pub(crate) fn commit(&mut self, service: &Service) -> Commit {
        let commit = self.write(service);
        if commit != Commit::Failed {
            self.release(service);
        }
        commit
    }

    fn write(&mut self, service: &Service) -> Commit {
        if self.batch.is_empty() && self.error.is_none() {
            return Commit::NothingToWrite;
        }
        match service.store.commit(&mut self.batch) {
            Ok(()) if self.error.take().is_some() => {
                info!("the store can be written again");
                Commit::Recovered
            }
            Ok(()) => Commit::Written,
            Err(error) => {
                if self.error.is_none() {
                    error!(%error, "cannot write to the store; nothing more starts until that is possible");
                }
                self.error = Some(error.into());
                Commit::Failed
            }
        }
    }

    fn release(&mut self, service: &Service) {
        for (connection, message) in self.outbox.drain(..) {
            connection.executor.tell(message);
        }
        for folder in self.obsolete_folders.drain(..) {
            service.remove_folder(folder);
        }
        for (connection, paths) in self.obsolete_on_hosts.drain(..) {
            let presence = service.presence();
            tokio::spawn(async move {
                if let Err(error) = connection.executor.ask(Request::Remove(paths)).await {
                    debug!(%error, "files on a host stay until their sweep's folder is removed");
                }
                drop(presence);
            });
        }
        self.waiters.clear();
    }
}
