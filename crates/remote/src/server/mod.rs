//! The relay: what a client starts on its server. It keeps the client's `mirror`, and runs one `command` in it. `handover`
//! decides which release of gleaner does that.

mod command;
mod handover;
mod mirror;

use std::io::{self, Write};
use std::sync::mpsc;
use std::thread;

use command::RunningCommand;
use gleaner_home::StatePaths;
use gleaner_protocol::Frame;
use mirror::Mirror;

use crate::tunnel::{Tunnel, TunnelEvent};
use crate::wire::{Sender, ToClient, ToServer, Welcome};
use crate::{GREETING, RemoteError};

/// So many pieces of files may wait for the disk, while signals still get through.
const MOST_REQUESTS_WAITING: usize = 8;

/// Serves the client that is on standard input and output, until it leaves. Unless `stays` is true, this process may
/// first become another release's relay.
pub fn attend(paths: Result<StatePaths, String>, stays: bool) -> io::Result<()> {
    let obstacle = paths.as_ref().ok().filter(|_| !stays).and_then(handover::hand_over);
    let mut input = io::stdin().lock();
    writeln!(io::stdout(), "{GREETING}")?;
    let ToServer::Hello(client) = Frame::read(&mut input)?.message else {
        return Err(io::Error::other("the client did not say who it is"));
    };
    let sender = Sender::new(io::stdout());
    let mirror = match paths.map_err(RemoteError::Failed).and_then(|paths| Mirror::open(&paths.home, &client)) {
        Ok(mirror) => mirror,
        Err(error) => return sender.send(ToClient::Welcome(Err(error.to_string()))).map_err(io::Error::other),
    };
    let welcome = Welcome { version: env!("CARGO_PKG_VERSION").into(), mirror: mirror.name().into(), obstacle };
    sender.send(ToClient::Welcome(Ok(welcome))).map_err(io::Error::other)?;

    let root = mirror.root().to_owned();
    let (requests, waiting) = mpsc::sync_channel(MOST_REQUESTS_WAITING);
    let replies = sender.clone();
    thread::spawn(move || mirror.serve(&waiting, &replies));
    let events = sender.clone();
    let tunnel = Tunnel::new(move |event, data| events.send_with(ToClient::Tunnel(event), data));
    let mut command = None;
    // Dropping the command hangs up on it, which leaves its sweep running.
    while let Ok(Frame { message, data }) = Frame::read(&mut input) {
        match (message, &mut command) {
            (ToServer::Mirror(request), _) => requests.send((request, data)).map_err(io::Error::other)?,
            (ToServer::Tunnel(TunnelEvent::Open(number, port)), _) => tunnel.connect(number, port),
            (ToServer::Tunnel(event), _) => tunnel.handle(event, &data),
            (ToServer::Start(invocation), None) => command = Some(RunningCommand::start(*invocation, &root, &sender)?),
            (message, Some(command)) => command.handle(message, &data),
            (_, None) => {}
        }
    }
    Ok(())
}
