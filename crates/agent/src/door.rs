//! How a connection reaches an agent that it did not start: it hands over its streams through a socket.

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

use super::house::House;
use super::{desk, memory, remains};

/// An agent of another version has to end its guests first.
const TIME_TO_ANSWER: Duration = Duration::from_secs(40);
const KNOCK_EVERY: Duration = Duration::from_millis(3);

pub(super) struct Door(UnixListener);

/// The process that holds a connection open. It lasts until this is dropped.
pub(super) struct Caller(UnixStream);

impl Caller {
    /// Says that its streams are taken.
    pub(super) fn greet(mut self) -> Self {
        writeln!(self.0, "{}", std::process::id()).ok();
        self
    }

    /// Says that the agent goes on, so there is nothing to wait for or to clear up.
    pub(super) fn dismiss(mut self) {
        writeln!(self.0).ok();
    }
}

impl Door {
    /// `None` if the session has an agent already.
    pub(super) fn open(session: &Path) -> io::Result<Option<Self>> {
        DirBuilder::new().recursive(true).mode(0o700).create(session)?;
        let address = address(session)?;
        if let Some(stale) = address.as_pathname().filter(|_| UnixStream::connect_addr(&address).is_err()) {
            std::fs::remove_file(stale).ok();
        }
        match UnixListener::bind_addr(&address) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => Ok(None),
            listener => listener.map(|listener| Some(Self(listener))),
        }
    }

    pub(super) fn admit_callers(self, house: &Arc<House>, hello: &Hello) {
        for stream in self.0.incoming().flatten().filter(is_own) {
            match take_streams(&stream) {
                Ok(Some([input, output])) => {
                    drop(desk::serve(house, hello, Caller(stream), input.into(), output.into()))
                }
                // The service has been upgraded, and its own agent will pick up the results.
                Ok(None) => house.end(),
                Err(_) => {}
            }
        }
    }
}

/// `None` if the caller speaks another protocol.
fn take_streams(stream: &UnixStream) -> io::Result<Option<[OwnedFd; 2]>> {
    let (mut greeting, mut space) = ([0; 64], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))]);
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
    streams.iter().try_for_each(|stream| rustix::io::fcntl_setfd(stream, rustix::io::FdFlags::CLOEXEC))?;
    Ok((&greeting[..length] == GREETING.as_bytes()).then_some(streams))
}

/// Gives this process's streams to the session's agent, which it starts if need be, and waits until that is done with them.
pub fn attach(session: &Path) -> io::Result<()> {
    let (began, mut started) = (Instant::now(), None::<Child>);
    while began.elapsed() < TIME_TO_ANSWER {
        match knock(session) {
            Ok((pid, mut stream)) => {
                memory::shed_code();
                if stream.read(&mut [0]).unwrap_or(0) == 0 {
                    remains::see_out(pid, session);
                }
                return Ok(());
            }
            Err(error) if error.kind() == ErrorKind::PermissionDenied => return Err(error),
            Err(_) => {}
        }
        match started.as_mut().map(Child::try_wait).transpose()? {
            Some(None) => {}
            Some(Some(status)) if !status.success() => {
                let said = started.and_then(|child| io::read_to_string(child.stderr?).ok()).unwrap_or_default();
                return Err(io::Error::other(format!(
                    "the agent did not start: {}",
                    said.trim().trim_start_matches("error: ")
                )));
            }
            _ => started = Some(start(session)?),
        }
        thread::sleep(KNOCK_EVERY.max(began.elapsed() / 10));
    }
    Err(io::Error::other("the agent does not answer"))
}

fn start(session: &Path) -> io::Result<Child> {
    let mut agent = Command::new(env::current_exe()?);
    agent.args(["agent", "live"]).arg(session).current_dir("/");
    agent.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()
}

/// Gives the agent's pid.
fn knock(session: &Path) -> io::Result<(i32, BufReader<UnixStream>)> {
    let stream = UnixStream::connect_addr(&address(session)?)?;
    if !is_own(&stream) {
        return Err(io::Error::new(ErrorKind::PermissionDenied, "another user's process has taken the agent's socket"));
    }
    let (input, output) = (io::stdin(), io::stdout());
    let (streams, mut space) =
        ([input.as_fd(), output.as_fd()], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))]);
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    ancillary.push(SendAncillaryMessage::ScmRights(&streams));
    sendmsg(&stream, &[IoSlice::new(GREETING.as_bytes())], &mut ancillary, SendFlags::empty())?;
    let (mut stream, mut pid) = (BufReader::new(stream), String::new());
    stream.read_line(&mut pid)?;
    Ok((pid.trim().parse().map_err(io::Error::other)?, stream))
}

/// Without a file, it works on any file system and for any length of path.
#[cfg(target_os = "linux")]
fn address(session: &Path) -> io::Result<SocketAddr> {
    let name = blake3::hash(session.as_os_str().as_encoded_bytes()).to_hex();
    <SocketAddr as std::os::linux::net::SocketAddrExt>::from_abstract_name(format!("gleaner-{}", &name[..32]))
}

/// Anybody can reach such a socket, or take its name.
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

/// Only its user can enter the session's folder.
#[cfg(not(target_os = "linux"))]
fn is_own(_: &UnixStream) -> bool {
    true
}
