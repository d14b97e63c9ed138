//! Keeps one station connected, and passes on what it says.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gleaner_model::{Environment, Host};
use gleaner_scheduler::dispatch::WorkerId;
use gleaner_transport::{ConnectError, Inbox, Retryability, jittered};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::Service;
use crate::workers::login::AgentChoice;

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

/// How to reach the station. Sending it again cuts a pause short, and dropping the sender ends the keeper.
pub(crate) type Directions = watch::Receiver<(Host, Arc<Environment>)>;

pub(crate) async fn keep(service: Service, id: WorkerId, session: String, mut directions: Directions) {
    let mut pause = FIRST_PAUSE;
    let mut agents = AgentChoice::new(&service);
    loop {
        let mut pardons = service.dialer.pardons();
        let (host, environment) = directions.borrow_and_update().clone();
        let opened = tokio::select! {
            opened = service.dialer.connect(&host, &session, agents.environment(&environment)) => opened,
            () = dismissal(directions.clone()) => return,
        };
        let (began, was_reached) = (Instant::now(), opened.is_ok());
        let fault = match opened {
            Ok((connection, Inbox { holdings, mut messages, end })) => {
                let (connection, mut batch) = (Arc::new(connection), Vec::new());
                let link = connection.clone();
                service.post(move |core| core.connected(id, link, holdings));
                while tokio::select! { count = messages.recv_many(&mut batch, 256) => count > 0, () = dismissal(directions.clone()) => false }
                {
                    let batch = std::mem::take(&mut batch);
                    service.post(move |core| batch.into_iter().for_each(|message| core.hear(id, message)));
                }
                connection.close();
                service.post(move |core| core.disconnected(id));
                end.await.unwrap_or_else(|error| ConnectError::new(error.to_string(), Retryability::Passing))
            }
            Err(fault) => fault,
        };
        pause = if was_reached && began.elapsed() > STEADY { FIRST_PAUSE } else { pause };
        let rests = match fault.retryability {
            Retryability::Lasting => vec![LONGEST_PAUSE_AWAITED, PAUSE_WHEN_REFUSED],
            Retryability::HeldBack => vec![jittered(pause.max(SHORTEST_PAUSE_HELD_BACK))],
            Retryability::Momentary | Retryability::Passing => vec![jittered(pause)],
        };
        let is_held_back = fault.retryability == Retryability::HeldBack;
        let is_refused = is_held_back || fault.retryability == Retryability::Lasting;
        let is_awaited = !is_refused && pause <= LONGEST_PAUSE_AWAITED;
        pause = (pause * 2).min(LONGEST_PAUSE);
        for rest in rests {
            let fault = fault.clone();
            service.post(move |core| core.faulted(id, fault, is_awaited, was_reached));
            tokio::select! {
                () = sleep(rest) => continue,
                changed = directions.changed() => if changed.is_err() { return },
                _ = pardons.changed(), if is_held_back => {}
                () = agents.await_untried(&environment), if is_refused => {}
            }
            pause = FIRST_PAUSE;
            break;
        }
    }
}

async fn dismissal(mut directions: Directions) {
    while directions.changed().await.is_ok() {}
}
