//! Noticing a connection that has gone silent, as one does behind a firewall that has forgotten it.

use std::io;
use std::pin::Pin;
use std::sync::atomic::{AtomicU32, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, ReadBuf};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);

/// Why the work that carries a session has ended.
#[derive(Debug, PartialEq)]
pub(crate) enum SessionEnd {
    /// One of its ends has closed it.
    Closed,
    /// The host has said nothing for this long.
    Silent(Duration),
}

/// Counts the heartbeats since the host was last heard. Unlike time, they stand still while the service does.
#[derive(Default)]
pub(crate) struct Silence(AtomicU32);

impl Silence {
    /// Every byte counts as a sign of life, since one message can take long on a slow line.
    pub(crate) fn listening_to<R>(&self, input: R) -> Listened<'_, R> {
        Listened { input, silence: self }
    }

    /// Calls `beat` each second, and returns once the `most` have gone unanswered.
    pub(crate) async fn outlasts(&self, most: u32, beat: impl Fn()) -> SessionEnd {
        while self.0.fetch_add(1, Ordering::Relaxed) < most {
            tokio::time::sleep(HEARTBEAT_INTERVAL).await;
            beat();
        }
        SessionEnd::Silent(most * HEARTBEAT_INTERVAL)
    }
}

pub(crate) struct Listened<'a, R> {
    input: R,
    silence: &'a Silence,
}

impl<R: AsyncRead + Unpin> AsyncRead for Listened<'_, R> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, into: &mut ReadBuf) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.input).poll_read(context, into);
        if read.is_ready() {
            self.silence.0.store(0, Ordering::Relaxed);
        }
        read
    }
}
