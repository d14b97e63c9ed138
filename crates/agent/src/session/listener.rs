//! How a connection reaches an agent that it did not start. The login's shell runs [`attach`], which hands its standard
//! streams to the agent through a Unix socket, and stays as the *client* that holds the login open.

use std::fs::DirBuilder;
use std::io::{self, BufRead, BufReader, ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, thread};

use gleaner_protocol::{GREETING, Hello};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};

use super::record;
use crate::agent::Agent;
use crate::diagnostics::warn_on_error;
use crate::platform::memory;

/// How long a client waits for an agent. One of another version has to end its guests first.
const TIME_TO_ANSWER: Duration = Duration::from_secs(40);
const RETRY_INTERVAL: Duration = Duration::from_millis(3);

/// The socket of a session's agent. Only one process can hold it, so it is also the session's lock.
pub(crate) struct Listener(UnixListener);

/// The agent's socket to the process that holds a connection open. That process lasts until this is dropped.
pub(crate) struct AttachedService(UnixStream);

impl AttachedService {
    /// Tells the client that its streams are taken, and by which process.
    pub(crate) fn confirm(&mut self) {
        // A client that has gone has ended its connection, which the connection's reader notices.
        writeln!(self.0, "{}", std::process::id()).ok();
    }

    /// Tells the client that the agent goes on, so there is nothing to wait for or to clear up.
    pub(crate) fn release(mut self) {
        // A client that has gone needs no telling.
        writeln!(self.0).ok();
    }
}

impl Listener {
    /// Takes the session's socket, or gives `None` if the session has an agent already.
    pub(crate) fn bind(session: &Path) -> io::Result<Option<Self>> {
        DirBuilder::new().recursive(true).mode(0o700).create(session)?;
        let address = address(session)?;
        if let Some(stale) = address.as_pathname().filter(|_| UnixStream::connect_addr(&address).is_err()) {
            // Mostly there is no such file. If one stays, the session counts as taken.
            std::fs::remove_file(stale).ok();
        }
        match UnixListener::bind_addr(&address) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => Ok(None),
            listener => listener.map(|listener| Some(Self(listener))),
        }
    }

    /// Serves each client that connects, for as long as the agent lives.
    pub(crate) fn accept_clients(self, agent: &Arc<Agent>, hello: &Hello) {
        for stream in self.0.incoming().flatten().filter(is_own) {
            match take_streams(&stream) {
                Ok(Some([input, output])) => {
                    let served = super::serve(agent, hello, AttachedService(stream), input.into(), output.into());
                    warn_on_error(served, "cannot serve a connection");
                }
                // The service has been upgraded, and its own agent will pick up the results.
                Ok(None) => agent.begin_shutdown(),
                // A client tries again. Any other process only wanted to see whether the socket is in use.
                Err(_) => {}
            }
        }
    }
}

/// Receives a client's standard input and output, or `None` if it speaks another protocol.
fn take_streams(stream: &UnixStream) -> io::Result<Option<[OwnedFd; 2]>> {
    let mut greeting = [0; 64];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut ancillary = RecvAncillaryBuffer::new(&mut space);
    #[cfg(target_os = "linux")]
    let flags = RecvFlags::CMSG_CLOEXEC;
    #[cfg(not(target_os = "linux"))]
    let flags = RecvFlags::empty();
    let length = recvmsg(stream, &mut [IoSliceMut::new(&mut greeting)], &mut ancillary, flags)?.bytes;
    let Some(RecvAncillaryMessage::ScmRights(streams)) = ancillary.drain().next() else {
        return Err(ErrorKind::InvalidData.into());
    };
    let streams = <[OwnedFd; 2]>::try_from(Vec::from_iter(streams)).map_err(|_| ErrorKind::InvalidData)?;
    for stream in &streams {
        rustix::io::fcntl_setfd(stream, rustix::io::FdFlags::CLOEXEC)?;
    }
    Ok((&greeting[..length] == GREETING.as_bytes()).then_some(streams))
}

/// Gives this process's streams to the session's agent, which it starts if need be, and waits until that is done with them.
pub fn attach(session: &Path) -> io::Result<()> {
    let began = Instant::now();
    let mut child: Option<Child> = None;
    while began.elapsed() < TIME_TO_ANSWER {
        match hand_over_streams(session) {
            Ok((pid, mut stream)) => {
                memory::release_code_pages();
                if stream.read(&mut [0]).unwrap_or(0) == 0 {
                    record::clean_up_after(pid, session);
                }
                return Ok(());
            }
            Err(error) if error.kind() == ErrorKind::PermissionDenied => return Err(error),
            // No agent listens yet, or the one that does is ending.
            Err(_) => {}
        }
        match child.as_mut().map(Child::try_wait).transpose()? {
            Some(None) => {}
            Some(Some(status)) if !status.success() => {
                let said = child.and_then(|child| io::read_to_string(child.stderr?).ok()).unwrap_or_default();
                return Err(io::Error::other(format!(
                    "the agent did not start: {}",
                    said.trim().trim_start_matches("error: ")
                )));
            }
            _ => child = Some(start_agent(session)?),
        }
        thread::sleep(RETRY_INTERVAL.max(began.elapsed() / 10));
    }
    Err(io::Error::other("the agent does not answer"))
}

fn start_agent(session: &Path) -> io::Result<Child> {
    let mut agent = Command::new(env::current_exe()?);
    agent.args(["agent", "live"]).arg(session).current_dir("/");
    agent.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()
}

/// Sends this process's streams to the agent. Gives the agent's pid, and the socket on which it says when it is done.
fn hand_over_streams(session: &Path) -> io::Result<(i32, BufReader<UnixStream>)> {
    let stream = UnixStream::connect_addr(&address(session)?)?;
    if !is_own(&stream) {
        return Err(io::Error::new(ErrorKind::PermissionDenied, "another user's process has taken the agent's socket"));
    }
    let input = io::stdin();
    let output = io::stdout();
    let streams = [input.as_fd(), output.as_fd()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    ancillary.push(SendAncillaryMessage::ScmRights(&streams));
    sendmsg(&stream, &[IoSlice::new(GREETING.as_bytes())], &mut ancillary, SendFlags::empty())?;
    let mut stream = BufReader::new(stream);
    let mut pid = String::new();
    stream.read_line(&mut pid)?;
    Ok((pid.trim().parse().map_err(io::Error::other)?, stream))
}

/// An abstract socket has no file, so it works on any file system and for any length of path.
#[cfg(target_os = "linux")]
fn address(session: &Path) -> io::Result<SocketAddr> {
    let name = blake3::hash(session.as_os_str().as_encoded_bytes()).to_hex();
    <SocketAddr as std::os::linux::net::SocketAddrExt>::from_abstract_name(format!("gleaner-{}", &name[..32]))
}

/// Whether the peer is this user's. Anybody can reach an abstract socket, or take its name.
#[cfg(target_os = "linux")]
fn is_own(stream: &UnixStream) -> bool {
    rustix::net::sockopt::socket_peercred(stream).is_ok_and(|peer| peer.uid == rustix::process::geteuid())
}

#[cfg(not(target_os = "linux"))]
fn address(session: &Path) -> io::Result<SocketAddr> {
    // A whole path may be too long for a socket.
    env::set_current_dir(session)?;
    SocketAddr::from_pathname("door")
}

/// The peer is always this user's, as nobody else can enter the session's folder.
#[cfg(not(target_os = "linux"))]
fn is_own(_: &UnixStream) -> bool {
    true
}
