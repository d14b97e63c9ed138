//! Keeps one station connected, and passes on what it says.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::timeout;

use super::Service;
use crate::actuators::{Fault, Inbox, Outlook, jittered};
use crate::dispatch::StationId;
use crate::domain::Host;
use crate::spec::Environment;

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(120);
/// Somebody who waits for a sweep waits through pauses up to this long for a host that has been lost.
const LONGEST_PAUSE_AWAITED: Duration = Duration::from_secs(16);
/// A refused key may be loaded again, but frequent tries could get the account locked.
const PAUSE_WHEN_REFUSED: Duration = Duration::from_secs(3600);
/// A session that lasted this long was a success, so the next pause is short again.
const STEADY: Duration = Duration::from_secs(5);

/// How to reach the station. Sending it again cuts a pause short, and dropping the sender ends the keeper.
pub(super) type Directions = watch::Receiver<(Host, Arc<Environment>)>;

pub(super) async fn keep(service: Service, id: StationId, session: String, mut directions: Directions) {
    let mut pause = FIRST_PAUSE;
    loop {
        let (host, environment) = directions.borrow_and_update().clone();
        let opened = tokio::select! {
            opened = service.dialer.connect(&host, &session, service.login(environment)) => opened,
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
                end.await.unwrap_or_else(|error| Fault::new(error.to_string(), Outlook::Passing))
            }
            Err(fault) => fault,
        };
        pause = if was_reached && began.elapsed() > STEADY { FIRST_PAUSE } else { pause };
        let rests = match fault.outlook {
            Outlook::Lasting => vec![LONGEST_PAUSE_AWAITED, PAUSE_WHEN_REFUSED],
            _ => vec![jittered(pause)],
        };
        let is_awaited = fault.outlook != Outlook::Lasting && pause <= LONGEST_PAUSE_AWAITED;
        pause = (pause * 2).min(LONGEST_PAUSE);
        for rest in rests {
            let fault = fault.clone();
            service.post(move |core| core.faulted(id, fault, is_awaited, was_reached));
            match timeout(rest, directions.changed()).await {
                Ok(Err(_)) => return,
                Ok(Ok(())) => {
                    pause = FIRST_PAUSE;
                    break;
                }
                Err(_) => {}
            }
        }
    }
}

async fn dismissal(mut directions: Directions) {
    while directions.changed().await.is_ok() {}
}
