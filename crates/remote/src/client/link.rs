//! The client's end of its connection. A thread reads all that the server sends, and prints the command's output at once.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Read, Write};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;

use gleaner_protocol::Frame;

use super::login::{Login, Ssh};
use crate::RemoteError;
use crate::tunnel::Tunnel;
use crate::wire::{Ask, Reply, Request, Sender, Stream, ToClient, ToServer, Welcome};

/// So many pieces of files may wait for the disk.
const MOST_REPLIES_WAITING: usize = 8;

pub(super) enum Event {
    Ask(Ask),
    Exit(i32),
}

pub(super) struct Link {
    sender: Sender<ToServer>,
    replies: Receiver<(Reply, Vec<u8>)>,
    events: Receiver<Result<Event, RemoteError>>,
    tunnel: Tunnel,
    _ssh: Ssh,
}

impl Link {
    pub(super) fn open(login: Login, client: &str) -> Result<(Self, Result<Welcome, String>), RemoteError> {
        let Login { input, mut output, ssh } = login;
        let sender = Sender::new(input);
        sender.send(ToServer::Hello(client.into()))?;
        let Ok(Frame { message: ToClient::Welcome(welcome), .. }) = Frame::read(&mut output) else {
            return Err(RemoteError::Disconnected);
        };
        let its_sender = sender.clone();
        let tunnel = Tunnel::new(move |event, data| its_sender.send_with(ToServer::Tunnel(event), data));
        let ((reply, replies), (event, events)) = (mpsc::sync_channel(MOST_REPLIES_WAITING), mpsc::channel());
        let reader = Reader { sender: sender.clone(), tunnel: tunnel.clone(), reply, event };
        thread::spawn(move || reader.read(output));
        Ok((Self { sender, replies, events, tunnel, _ssh: ssh }, welcome))
    }

    pub(super) fn sender(&self) -> &Sender<ToServer> {
        &self.sender
    }

    pub(super) fn tunnel(&self) -> &Tunnel {
        &self.tunnel
    }

    pub(super) fn next_event(&self) -> Result<Event, RemoteError> {
        self.events.recv().unwrap_or(Err(RemoteError::Disconnected))
    }

    /// Makes a request, and gives `take` each reply with its data.
    pub(super) fn request(
        &self,
        request: Request,
        mut take: impl FnMut(Reply, &[u8]) -> Result<(), RemoteError>,
    ) -> Result<(), RemoteError> {
        self.sender.send(ToServer::Mirror(request))?;
        // Even after an error all replies are read, or the next request would get them.
        let mut taken = Ok(());
        loop {
            match self.replies.recv().map_err(|_| RemoteError::Disconnected)? {
                (Reply::Done, _) => return taken,
                (Reply::Failed(reason), _) => return Err(RemoteError::Failed(format!("on the server: {reason}"))),
                (reply, data) => taken = taken.and_then(|()| take(reply, &data)),
            }
        }
    }
}

struct Reader {
    sender: Sender<ToServer>,
    tunnel: Tunnel,
    reply: SyncSender<(Reply, Vec<u8>)>,
    event: mpsc::Sender<Result<Event, RemoteError>>,
}

impl Reader {
    /// Ends with the command or the connection. A request that is under way then fails. Nothing that is sent here can
    /// fail unless the client is ending anyway.
    fn read(self, mut output: impl Read) {
        let mut unwritten = None;
        while let Ok(Frame { message, data }) = Frame::read(&mut output) {
            match message {
                ToClient::Mirror(reply) => drop(self.reply.send((reply, data))),
                ToClient::Ask(ask) => drop(self.event.send(Ok(Event::Ask(ask)))),
                ToClient::Tunnel(event) => self.tunnel.handle(event, &data),
                ToClient::Printed(stream) => {
                    if let Err(error) = print(stream, &data)
                        && stream == Stream::Stdout
                    {
                        self.sender.send(ToServer::CloseOutput).ok();
                        unwritten = unwritten.or((error.kind() != ErrorKind::BrokenPipe).then_some(error));
                    }
                }
                ToClient::Exit(code) => {
                    let failure = unwritten.map(RemoteError::cannot("write the result"));
                    return drop(self.event.send(failure.map_or(Ok(Event::Exit(code)), Err)));
                }
                ToClient::Welcome(_) => {}
            }
        }
    }
}

fn print(stream: Stream, data: &[u8]) -> io::Result<()> {
    let to_stdout = || io::stdout().write_all(data).and_then(|()| io::stdout().flush());
    match stream {
        Stream::Stdout => to_stdout(),
        Stream::Stderr => io::stderr().write_all(data),
        Stream::Terminal if io::stderr().is_terminal() => io::stderr().write_all(data),
        Stream::Terminal if io::stdout().is_terminal() => to_stdout(),
        Stream::Terminal => File::options().write(true).open("/dev/tty")?.write_all(data),
    }
}
