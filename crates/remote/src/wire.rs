//! The messages between a client, the relay and the command. Every path in them is absolute, and is the client's.

use std::io::{self, Write};
use std::marker::PhantomData;
use std::sync::{Arc, Mutex, PoisonError};

use gleaner_api::documents::charts::Dashboard;
use gleaner_protocol::Frame;
use gleaner_spec::{ClientLookups, SourcePart};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::RemoteError;
use crate::tree::{Change, Entry, Outcome};
use crate::tunnel::TunnelEvent;

/// The first line from a relay. A client and a relay of different releases work together if they agree on it, so raise the
/// number in a release that changes a message by more than a field with a default.
pub const GREETING: &str = "gleaner relay 1";
/// A message lists at most so many files, which keeps it far below the limit of a frame.
pub(crate) const MOST_LISTED: usize = 5000;

#[derive(Serialize, Deserialize)]
pub(crate) enum ToServer {
    /// The client's id, which names its mirror.
    Hello(String),
    Mirror(Request),
    Start(Box<Invocation>),
    /// The answer to the command's latest [`Ask`].
    Answer(Result<ClientAnswer, RemoteError>),
    Interrupt,
    Terminate,
    Resize(Size),
    /// The data is for the command's terminal or standard input. None ends the input.
    Input,
    /// Nobody reads the command's standard output any more.
    CloseOutput,
    Tunnel(TunnelEvent),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum ToClient {
    Welcome(Result<Welcome, String>),
    Mirror(Reply),
    /// The data is what the command has printed.
    Printed(Stream),
    Ask(Ask),
    /// The command's exit status, as a shell would give it.
    Exit(i32),
    Tunnel(TunnelEvent),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Welcome {
    pub(crate) version: String,
    /// A name that no other mirror has, not even a later one in the same place.
    pub(crate) mirror: String,
    /// Why the relay must not touch the server's state folder, if it must not.
    pub(crate) obstacle: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Stream {
    Stdout,
    Stderr,
    Terminal,
}

/// What a client has the relay do with its mirror. The replies to each but `Piece` end with `Done` or `Failed`.
#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// Gives `Listed`, with each of the paths.
    Look(Vec<String>),
    /// Gives `Listed`, with the outputs and the removals whose paths begin with one of these texts.
    Outputs { starts: Vec<String>, only_news: bool },
    /// Gives `Received` for these hashes.
    Prepare(Vec<(String, u64)>),
    /// The data is a part of the file with that hash.
    Piece { hash: String, offset: u64 },
    /// Gives the `Piece`s of these files.
    Send(Vec<Remainder>),
    /// Gives `Placed`.
    Place(Vec<Change>),
    /// The client has heard that these outputs were removed.
    ForgetRemovals(Vec<String>),
    /// Gives `Cleaned`, after removing those of the paths that still have that content.
    Remove(Vec<(String, String)>),
    /// Gives `Cleaned`, after removing broken transfers and unused programs.
    Tidy,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    Listed(Vec<Listed>),
    /// How many bytes of each file need not be sent.
    Received(Vec<u64>),
    Piece {
        hash: String,
        offset: u64,
    },
    Placed(Vec<Outcome>),
    /// The bytes that were freed.
    Cleaned(u64),
    Done,
    Failed(String),
}

/// What a mirror has at a path.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Listed {
    pub(crate) path: String,
    pub(crate) entry: Option<Entry>,
    /// The entry is just what a task has written.
    pub(crate) is_output: bool,
    /// A result has removed an earlier one's file from this path.
    pub(crate) was_removed: bool,
}

/// The part of a file that is still to be sent.
#[derive(Serialize, Deserialize)]
pub(crate) struct Remainder {
    pub(crate) path: String,
    pub(crate) hash: String,
    pub(crate) offset: u64,
    /// The file's size when it was hashed. So a log that has grown since arrives as it was then.
    pub(crate) end: u64,
}

/// A command, with all that it gets of the client's surroundings. It goes by this way and not as arguments, which other
/// users of the server could read.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Invocation {
    /// The command line, without the program's name.
    pub words: Vec<String>,
    pub folder: String,
    pub lookups: ClientLookups,
    /// The client's time zone, as `TZ` would name it.
    pub zone: Option<String>,
    /// The server's name, if the user has to type it for each command.
    pub typed_server: Option<String>,
    /// Whether standard output and standard error are to be coloured.
    pub has_colors: [bool; 2],
    pub(crate) terminal: Option<Terminal>,
    /// Whether the command's standard input is the client's.
    pub(crate) has_input: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Terminal {
    pub(crate) size: Size,
    pub(crate) is_dumb: bool,
    pub(crate) has_stdout: bool,
    pub(crate) has_stderr: bool,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Size {
    pub(crate) rows: u16,
    pub(crate) columns: u16,
}

/// What a command asks of its client. A sweep is given by the parts of its source.
#[derive(Serialize, Deserialize)]
pub(crate) enum Ask {
    /// Gives `Fetched`.
    Fetch(Vec<SourcePart>, FetchMode),
    /// Bring the mirror up to date for this sweep.
    Send(Vec<SourcePart>),
    /// The same for the command's own files and flags. Gives `Changed`.
    SendAgain,
    /// Which of these names are in the sweep's folder, and were not sent? Gives `Names`.
    Unsent(Vec<SourcePart>, Vec<String>),
    /// Write the text to a file that the command line names.
    Write { path: String, text: String },
    /// Open a tunnel to this dashboard, and show it.
    Show(Dashboard),
    /// Remove what the client has a copy of. Gives `Cleaned`.
    Clean,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum ClientAnswer {
    Done,
    Fetched(Fetched),
    Changed(bool),
    Names(Vec<String>),
    Cleaned(u64),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum FetchMode {
    /// The sweep is being followed, so only news counts and nothing is shown.
    Meanwhile,
    /// Another sweep is about to be read in the same folder. Its --force is not meant for these outputs.
    Beforehand,
    /// The sweep has ended, and `run` goes on to check its results.
    AfterRunning,
    /// The sweep has ended, and the user is to hear of inputs that have changed.
    AfterWaiting,
    /// The user has asked for the outputs, so those that they have removed come again. They hear of inputs too.
    OnRequest,
}

/// What a fetch has done. Paths are from the client's working folder, if they are inside it.
#[derive(Default, Serialize, Deserialize)]
pub struct Fetched {
    /// How many files were put in place, and how many bytes travelled for them.
    pub files: usize,
    pub bytes: u64,
    /// How many files of earlier results were removed.
    pub removed: usize,
    /// The user's files that are in the way of new outputs.
    pub in_the_way: Vec<String>,
    /// The outputs that were fetched earlier, and that the user has edited since.
    pub edited: Vec<String>,
    /// The inputs that the user has changed since they were sent.
    pub changed_inputs: Vec<String>,
}

/// The sending half of a connection, which threads share.
pub(crate) struct Sender<T> {
    writer: Arc<Mutex<dyn Write + Send>>,
    message: PhantomData<fn(T)>,
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self { writer: self.writer.clone(), message: PhantomData }
    }
}

impl<T: Serialize + DeserializeOwned> Sender<T> {
    pub(crate) fn new(writer: impl Write + Send + 'static) -> Self {
        Self { writer: Arc::new(Mutex::new(writer)), message: PhantomData }
    }

    pub(crate) fn send(&self, message: T) -> Result<(), RemoteError> {
        self.send_with(message, &[])
    }

    pub(crate) fn send_with(&self, message: T, data: &[u8]) -> Result<(), RemoteError> {
        let frame = Frame::encode(&message, data);
        let mut writer = self.writer.lock().unwrap_or_else(PoisonError::into_inner);
        let written: io::Result<()> = writer.write_all(&frame).and_then(|()| writer.flush());
        written.map_err(|_| RemoteError::Disconnected)
    }
}
