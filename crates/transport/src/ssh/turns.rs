//! How many logins may be under way at one server. By default, sshd turns some away once ten are.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio_util::sync::{CancellationToken, DropGuard};

const AT_ONCE: usize = 8;

/// The turns at each server, by its host name and port.
#[derive(Default)]
pub(super) struct LoginTurns(Mutex<BTreeMap<String, Arc<Semaphore>>>);

impl LoginTurns {
    /// Waits for a turn, which lasts until the guard is dropped or for the `longest` time. A login that takes longer is
    /// past that server, and waits for a host behind it, which may be off.
    pub(super) async fn take(&self, server: String, longest: Duration) -> DropGuard {
        let new = || Semaphore::new(AT_ONCE).into();
        let turns = self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(server).or_insert_with(new).clone();
        let turn = turns.acquire_owned().await;
        let over = CancellationToken::new();
        let guard = over.clone().drop_guard();
        tokio::spawn(async move {
            over.run_until_cancelled(tokio::time::sleep(longest)).await;
            drop(turn);
        });
        guard
    }
}
