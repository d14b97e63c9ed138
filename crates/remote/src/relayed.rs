//! The side of a command that a relay has started for a client.

use std::io::{self, Write};
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use gleaner_api::documents::charts::Dashboard;
use gleaner_model::mirror;
use gleaner_protocol::Frame;
use gleaner_spec::SourcePart;
use rustix::io::{FdFlags, fcntl_setfd};

use crate::wire::{Ask, ClientAnswer};
use crate::{FetchMode, Fetched, Invocation, RemoteError};

/// The descriptor on which a command finds its relay.
pub(crate) const CHANNEL: RawFd = 3;

/// A command's line to its client. Each method waits until the client has done what it asks.
pub struct Relayed {
    channel: Mutex<UnixStream>,
    pub invocation: Invocation,
    /// The root of the client's mirror.
    pub root: PathBuf,
}

impl Relayed {
    /// Takes up the channel that the relay has given this process. Call it once, before any file is opened.
    pub fn from_relay() -> io::Result<Self> {
        // SAFETY: a descriptor that is not open fails here, and nothing else in this process uses one that is.
        let mut channel = match unsafe { libc::fcntl(CHANNEL, libc::F_GETFD) } {
            -1 => return Err(io::Error::other("no relay has started this command")),
            _ => unsafe { UnixStream::from_raw_fd(CHANNEL) },
        };
        fcntl_setfd(&channel, FdFlags::CLOEXEC)?;
        let (invocation, root) = Frame::read(&mut channel)?.message;
        Ok(Self { channel: channel.into(), invocation, root })
    }

    /// The mirror of the client's working folder. It exists only if the command has files.
    pub fn folder(&self) -> PathBuf {
        mirror::under(&self.root, self.invocation.folder.as_ref())
    }

    /// Has the client fetch the outputs of the sweep with those parts.
    pub fn fetch(&self, parts: &[SourcePart], mode: FetchMode) -> Result<Fetched, RemoteError> {
        match self.ask(&Ask::Fetch(self.on_client(parts), mode))? {
            ClientAnswer::Fetched(fetched) => Ok(fetched),
            _ => Err(RemoteError::Disconnected),
        }
    }

    /// Has the client send the files of the sweep with those parts, as they are now.
    pub fn send(&self, parts: &[SourcePart]) -> Result<(), RemoteError> {
        self.ask(&Ask::Send(self.on_client(parts))).map(drop)
    }

    /// Has the client send this command's files again. Says whether the user has changed any since it began.
    pub fn send_again(&self) -> Result<bool, RemoteError> {
        Ok(matches!(self.ask(&Ask::SendAgain)?, ClientAnswer::Changed(true)))
    }

    /// Those of the names that the client has in the folder of the sweep with those parts, and has not sent.
    pub fn unsent(&self, parts: &[SourcePart], names: Vec<String>) -> Result<Vec<String>, RemoteError> {
        match self.ask(&Ask::Unsent(self.on_client(parts), names))? {
            ClientAnswer::Names(names) => Ok(names),
            _ => Err(RemoteError::Disconnected),
        }
    }

    /// Writes a file on the client.
    pub fn write(&self, file: &Path, text: String) -> Result<(), RemoteError> {
        let path = self.path_on_client(&self.folder().join(file)).display().to_string();
        self.ask(&Ask::Write { path, text }).map(drop)
    }

    /// Has the client open a tunnel to the dashboard, and show its own address for it.
    pub fn show(&self, dashboard: Dashboard) -> Result<(), RemoteError> {
        self.ask(&Ask::Show(dashboard)).map(drop)
    }

    /// Removes the mirror's copies of what the client has, and gives their size.
    pub fn clean(&self) -> Result<u64, RemoteError> {
        match self.ask(&Ask::Clean)? {
            ClientAnswer::Cleaned(bytes) => Ok(bytes),
            _ => Err(RemoteError::Disconnected),
        }
    }

    /// The parts as the user typed them. Those that came from elsewhere are left out.
    fn on_client(&self, parts: &[SourcePart]) -> Vec<SourcePart> {
        let on_client = |part: &SourcePart| {
            let files = part.files.iter().map(|file| self.path_on_client(&part.folder.join(file))).collect();
            Some(SourcePart { folder: mirror::on_client(&self.root, &part.folder)?, files, flags: part.flags.clone() })
        };
        parts.iter().filter_map(on_client).collect()
    }

    fn path_on_client(&self, path: &Path) -> PathBuf {
        mirror::on_client(&self.root, path).unwrap_or_else(|| path.into())
    }

    fn ask(&self, ask: &Ask) -> Result<ClientAnswer, RemoteError> {
        let mut channel = self.channel.lock().unwrap_or_else(PoisonError::into_inner);
        let answer = channel.write_all(&Frame::encode(ask, &[])).and_then(|()| Frame::read(&mut *channel));
        let answer: Result<ClientAnswer, RemoteError> = answer.map_err(|_| RemoteError::Disconnected)?.message;
        answer
    }
}
