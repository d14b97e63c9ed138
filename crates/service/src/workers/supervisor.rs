//! The connection supervisor: a task that keeps one worker connected, and passes on what its agent says.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gleaner_model::{Environment, Host};
use gleaner_scheduler::dispatch::WorkerId;
use gleaner_transport::{ConnectError, Connection, Inbox, Retryability, jittered};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::Service;
use crate::events::{Event, WorkerEvent};
use crate::workers::login::CredentialChoice;

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(120);
/// Somebody who waits for a sweep waits through pauses up to this long for a host that has been lost.
const LONGEST_PAUSE_AWAITED: Duration = Duration::from_secs(16);
/// A refused key may be loaded again, but frequent tries could get the account locked.
const PAUSE_WHEN_REFUSED: Duration = Duration::from_secs(3600);
/// A host that is held back looks for a new key no more often than this.
const SHORTEST_PAUSE_HELD_BACK: Duration = Duration::from_secs(8);
/// A session that lasted this long was a success, so the next pause is short again.
const STEADY: Duration = Duration::from_secs(5);
const MESSAGES_AT_ONCE: usize = 256;

/// What to connect to, and with which variables.
#[derive(Clone)]
pub(super) struct Target {
    pub(super) host: Host,
    pub(super) environment: Arc<Environment>,
}

/// Sending `target` again cuts a pause short, and dropping its sender ends the supervisor.
pub(super) async fn supervise(service: Service, id: WorkerId, session: String, mut target: watch::Receiver<Target>) {
    let report = |event| service.post(Event::Worker(id, event));
    let mut pause = FIRST_PAUSE;
    let mut credentials = CredentialChoice::new(service.credentials());
    loop {
        let mut pardons = service.dialer().refusals_cleared();
        let Target { host, environment } = target.borrow_and_update().clone();
        let opened = tokio::select! {
            opened = service.dialer().connect(&host, &session, credentials.environment(&environment)) => opened,
            () = retirement(target.clone()) => return,
        };
        let began = Instant::now();
        let was_reached = opened.is_ok();
        let error = match opened {
            Ok((connection, inbox)) => relay_session(connection, inbox, &target, report).await,
            Err(error) => error,
        };
        if was_reached && began.elapsed() > STEADY {
            pause = FIRST_PAUSE;
        }
        let rests = match error.retryability {
            Retryability::Lasting => vec![LONGEST_PAUSE_AWAITED, PAUSE_WHEN_REFUSED],
            Retryability::HeldBack | Retryability::AwaitsLogin => vec![jittered(pause.max(SHORTEST_PAUSE_HELD_BACK))],
            Retryability::Momentary | Retryability::Passing => vec![jittered(pause)],
        };
        let is_held_back = matches!(error.retryability, Retryability::HeldBack | Retryability::AwaitsLogin);
        let is_refused = is_held_back || error.retryability == Retryability::Lasting;
        let is_awaited = !is_refused && pause <= LONGEST_PAUSE_AWAITED;
        pause = (pause * 2).min(LONGEST_PAUSE);
        for rest in rests {
            report(WorkerEvent::Failed { error: error.clone(), is_awaited, was_reached });
            tokio::select! {
                () = sleep(rest) => continue,
                changed = target.changed() => if changed.is_err() { return },
                _ = pardons.changed(), if is_held_back => {}
                () = credentials.await_untried(&environment), if is_refused => {}
            }
            pause = FIRST_PAUSE;
            break;
        }
    }
}

/// Passes on the agent's messages until the session ends or the worker is retired. Returns why it ended.
async fn relay_session(
    connection: Connection,
    Inbox { held: holdings, mut messages, end }: Inbox,
    target: &watch::Receiver<Target>,
    report: impl Fn(WorkerEvent),
) -> ConnectError {
    let connection = Arc::new(connection);
    report(WorkerEvent::Connected(connection.clone(), holdings));
    loop {
        let mut batch = Vec::new();
        tokio::select! {
            count = messages.recv_many(&mut batch, MESSAGES_AT_ONCE) => if count == 0 { break },
            () = retirement(target.clone()) => break,
        }
        report(WorkerEvent::Messages(batch));
    }
    connection.close();
    report(WorkerEvent::Disconnected);
    end.await.unwrap_or_else(|error| ConnectError::new(error.to_string(), Retryability::Passing))
}

/// Returns once the worker has been retired.
async fn retirement(mut target: watch::Receiver<Target>) {
    while target.changed().await.is_ok() {}
}
