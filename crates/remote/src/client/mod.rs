//! The client: the user's own machine, which has a server carry out one command.
//!
//! | Job | File |
//! |---|---|
//! | Logging in, and installing the relay | `login` |
//! | Telling the server's messages apart, and passing on what the command prints | `link` |
//! | Passing on what the user types, and signals | `terminal`, `signals` |
//! | Keeping the mirror and the user's files alike | `files` |

mod files;
mod link;
mod login;
mod signals;
mod terminal;

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use files::{Files, Sent};
use gleaner_api::documents::charts::Dashboard;
use gleaner_home::{lasting_name, private_folder};
use gleaner_model::{Environment, mirror, normalize};
use gleaner_spec::{Problem, SourcePart};
use link::{Event, Link};
pub use login::Server;
use signals::SignalRoute;
pub use terminal::Keyboard;

use crate::wire::{Ask, ClientAnswer, ToServer};
use crate::{Invocation, RemoteError};

/// A command as its client sees it. The server can have the client do only what is named here.
#[derive(Default)]
pub struct Errand {
    pub invocation: Invocation,
    /// The files and flags that describe its sweep or its hosts.
    pub parts: Vec<SourcePart>,
    /// The variables that those may name.
    pub environment: Environment,
    /// The other files that it reads, by their absolute paths.
    pub reads: Vec<PathBuf>,
    /// The file that it writes, or for a report with no name, the folder that it writes in.
    pub writes: Option<PathBuf>,
    pub keyboard: Keyboard,
    /// Outputs may replace the files that are in their way now.
    pub is_forced: bool,
    pub is_quiet: bool,
    /// The port for a tunnel to the dashboard, where 0 stands for any.
    pub tunnel_port: Option<u16>,
    /// It is how the user gets rid of another release on the server, so it runs even if one is there.
    pub stops_service: bool,
    /// It puts this release in the place of the one that the server runs.
    pub upgrades_service: bool,
}

/// A connection to a server, for one command.
pub struct Visit {
    server: String,
    errand: Errand,
    link: Link,
    signals: SignalRoute,
    files: Files,
    /// What the command's own files were when it began.
    sent: Sent,
    say: fn(&str),
}

impl Visit {
    /// Logs in, and sends what the command needs. `say` tells the user something.
    pub fn open(server: &Server, errand: Errand, state_folder: &Path, say: fn(&str)) -> Result<Self, RemoteError> {
        let began = SystemTime::now();
        let folder = state_folder.join("servers");
        let client = private_folder(&folder).and_then(|()| lasting_name(&folder.join("client")));
        let client = client.map_err(RemoteError::cannot(format!("use {}", folder.display())))?;
        let signals = SignalRoute::start()?;
        let relay = server.log_in(errand.upgrades_service, &signals, say)?;
        let (link, welcome) = Link::open(relay, &client[..mirror::CLIENT_ID_LENGTH])?;
        let name = &server.name;
        let refuse = |reason| RemoteError::Failed(format!("cannot use the server {name}: {reason}"));
        let welcome = welcome.map_err(refuse)?;
        if let Some(obstacle) = welcome.obstacle.filter(|_| !errand.stops_service) {
            return Err(refuse(obstacle));
        }
        let own = env!("CARGO_PKG_VERSION");
        if welcome.version != own && !errand.is_quiet {
            say(&format!(
                "{name} runs gleaner {}, and this is {own}. It keeps that until its service stops with no live sweep.",
                welcome.version
            ));
        }
        let hash = blake3::hash(welcome.mirror.as_bytes()).to_hex();
        let files = Files::open(&folder.join(&hash[..16]), state_folder, &errand, began, say)?;
        let sent = files.send_own(&link, &errand, None)?;
        let visit = Self { server: name.clone(), errand, link, signals, files, sent, say };
        visit.tell_of(&visit.sent);
        Ok(visit)
    }

    /// Runs the command, and gives its exit status. `show` is given the address of a tunnel to the dashboard.
    pub fn run(mut self, show: impl Fn(Dashboard)) -> Result<i32, RemoteError> {
        let mut invocation = self.errand.invocation.clone();
        invocation.lookups.absorb(&self.sent.lookups);
        let _terminal = terminal::attach(&mut invocation, self.errand.keyboard, &self.link)?;
        self.signals.lead_to_command(self.link.sender().clone());
        loop {
            match self.link.next_event()? {
                Event::Exit(code) => return Ok(code),
                // If the connection has gone, the next event says why.
                Event::Ask(ask) => {
                    let answer = self.answer(ask, &show);
                    self.link.sender().send(ToServer::Answer(answer)).ok();
                }
            }
        }
    }

    fn answer(&mut self, ask: Ask, show: &impl Fn(Dashboard)) -> Result<ClientAnswer, RemoteError> {
        match ask {
            Ask::Fetch(parts, mode) => {
                return self.files.fetch_for(&self.link, &parts, mode).map(ClientAnswer::Fetched);
            }
            Ask::Send(parts) => {
                let sent = self.files.send_for(&self.link, &parts)?;
                self.tell_of(&sent);
            }
            Ask::SendAgain => {
                let now = self.files.send_own(&self.link, &self.errand, Some(&self.sent))?;
                return Ok(ClientAnswer::Changed(now.differs_from(&self.sent)));
            }
            Ask::Unsent(parts, names) => return self.files.unsent(&self.link, &parts, names).map(ClientAnswer::Names),
            Ask::Write { path, text } => self.write(&normalize(path.as_ref()), &text)?,
            Ask::Show(dashboard) => show(self.open_tunnel(dashboard)?),
            Ask::Clean => return self.files.clean(&self.link).map(ClientAnswer::Cleaned),
        }
        Ok(ClientAnswer::Done)
    }

    fn tell_of(&self, sent: &Sent) {
        for omission in sent.omissions.iter().filter(|_| sent.has_changed_mirror) {
            (self.say)(omission);
        }
        if let Some(traffic) = sent.traffic.in_words().filter(|_| !self.errand.is_quiet) {
            (self.say)(&format!("Sent {traffic} to {}", self.server));
        }
    }

    fn write(&self, file: &Path, text: &str) -> Result<(), RemoteError> {
        let is_report_in = |folder| file.parent() == Some(folder) && file.to_string_lossy().ends_with("-report.html");
        if !self.errand.writes.as_deref().is_some_and(|named| named == file || is_report_in(named)) {
            return Err(RemoteError::Failed(format!("this command does not name {}", file.display())));
        }
        fs::write(file, text).map_err(RemoteError::cannot(format!("write {}", file.display())))
    }

    fn open_tunnel(&self, dashboard: Dashboard) -> Result<Dashboard, RemoteError> {
        let page = dashboard.url.strip_prefix(&format!("http://127.0.0.1:{}/", dashboard.port));
        let Some((page, wanted)) = page.zip(self.errand.tunnel_port) else {
            return Err(RemoteError::Failed("this command shows no dashboard".into()));
        };
        let listen =
            || TcpListener::bind((Ipv4Addr::LOCALHOST, wanted)).and_then(|it| Ok((it.local_addr()?.port(), it)));
        let refusal =
            |error| Problem::new(format!("cannot listen on port {wanted}: {error}")).suggest("give another --port");
        let (port, listener) = listen().map_err(refusal)?;
        self.link.tunnel().forward(listener, dashboard.port);
        Ok(Dashboard { port, url: format!("http://127.0.0.1:{port}/{page}"), head: dashboard.head })
    }
}
