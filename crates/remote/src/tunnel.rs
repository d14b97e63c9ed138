//! The dashboard's connections, carried inside the client's one connection. So they need no second login, and no server has to allow
//! ssh's own forwarding.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use serde::{Deserialize, Serialize};
use tracing::debug;

use crate::RemoteError;

const PIECE: usize = 64 << 10;

/// Each names a connection by its number.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum TunnelEvent {
    /// Connect to this port on the server's loopback. Only a relay heeds this.
    Open(u64, u16),
    Data(u64),
    Close(u64),
}

type SendEvent = dyn Fn(TunnelEvent, &[u8]) -> Result<(), RemoteError> + Send + Sync;

/// One end of the tunnel.
#[derive(Clone)]
pub(crate) struct Tunnel {
    connections: Arc<Mutex<BTreeMap<u64, Arc<TcpStream>>>>,
    send: Arc<SendEvent>,
}

impl Tunnel {
    pub(crate) fn new(send: impl Fn(TunnelEvent, &[u8]) -> Result<(), RemoteError> + Send + Sync + 'static) -> Self {
        Self { connections: Arc::default(), send: Arc::new(send) }
    }

    fn connections(&self) -> MutexGuard<'_, BTreeMap<u64, Arc<TcpStream>>> {
        self.connections.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Leads each connection to the listener to that port at the other end.
    pub(crate) fn forward(&self, listener: TcpListener, port: u16) {
        let tunnel = self.clone();
        thread::spawn(move || {
            for (number, stream) in (0..).zip(listener.incoming().flatten()) {
                let stream = tunnel.add(number, stream);
                if (tunnel.send)(TunnelEvent::Open(number, port), &[]).is_ok() {
                    tunnel.carry(number, stream);
                }
            }
        });
    }

    /// Does what `Open` asks for.
    pub(crate) fn connect(&self, number: u64, port: u16) {
        match TcpStream::connect((Ipv4Addr::LOCALHOST, port)) {
            Ok(stream) => self.carry(number, self.add(number, stream)),
            Err(error) => {
                debug!(port, %error, "cannot connect to the dashboard");
                (self.send)(TunnelEvent::Close(number), &[]).ok();
            }
        }
    }

    pub(crate) fn handle(&self, event: TunnelEvent, data: &[u8]) {
        match event {
            TunnelEvent::Open(..) => {}
            TunnelEvent::Data(number) => {
                let stream = self.connections().get(&number).cloned();
                // A connection that cannot be written has ended, which its reader reports.
                stream.map(|stream| (&*stream).write_all(data));
            }
            TunnelEvent::Close(number) => {
                self.connections().remove(&number).map(|stream| stream.shutdown(Shutdown::Both));
            }
        }
    }

    fn add(&self, number: u64, stream: TcpStream) -> Arc<TcpStream> {
        // Without this, each small answer would wait for the acknowledgement of the last.
        stream.set_nodelay(true).ok();
        self.connections().entry(number).or_insert(stream.into()).clone()
    }

    fn carry(&self, number: u64, stream: Arc<TcpStream>) {
        let tunnel = self.clone();
        thread::spawn(move || {
            let mut piece = vec![0; PIECE];
            while let Ok(length @ 1..) = (&*stream).read(&mut piece)
                && (tunnel.send)(TunnelEvent::Data(number), &piece[..length]).is_ok()
            {}
            tunnel.connections().remove(&number);
            (tunnel.send)(TunnelEvent::Close(number), &[]).ok();
        });
    }
}
