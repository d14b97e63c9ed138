//! The process of the command that a client has typed. It has a terminal if the client has one, so that it prints just what
//! it would print there.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use gleaner_model::mirror;
use gleaner_protocol::Frame;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use rustix::io::{FdFlags, fcntl_dupfd_cloexec, fcntl_setfd};
use rustix::process::{Pid, Signal, ioctl_tiocsctty, kill_process_group, setsid};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{OptionalActions, OutputModes, Winsize, tcgetattr, tcsetattr, tcsetwinsize};

use super::handover::own_program;
use crate::Invocation;
use crate::relayed::CHANNEL;
use crate::wire::{Sender, Size, Stream, ToClient, ToServer};

const PIECE: usize = 64 << 10;
/// How soon the command's end is noticed if something that it has started keeps its output open.
const LOOK_AGAIN_AFTER: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };

pub(super) struct RunningCommand {
    group: Pid,
    channel: UnixStream,
    /// Where the client's input goes: the command's standard input, or else its terminal.
    input: Option<File>,
    terminal: Option<File>,
    state: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    has_ended: AtomicBool,
    is_output_closed: AtomicBool,
}

impl RunningCommand {
    pub(super) fn start(invocation: Invocation, root: &Path, sender: &Sender<ToClient>) -> io::Result<Self> {
        let (mut channel, its_channel) = UnixStream::pair()?;
        let (terminal, its_terminal) = invocation.terminal.map(|it| open_terminal(it.size)).transpose()?.unzip();
        let mut child = spawn(&invocation, root, &its_channel, its_terminal)?;
        channel.write_all(&Frame::encode(&(invocation, root.to_owned()), &[]))?;

        let share = || terminal.as_ref().map(File::try_clone).transpose();
        let input = child.stdin.take().map(|pipe| File::from(OwnedFd::from(pipe))).or(share()?);
        let pipes =
            [child.stdout.take().map(OwnedFd::from), child.stderr.take().map(OwnedFd::from), share()?.map(Into::into)];
        let streams = [Stream::Stdout, Stream::Stderr, Stream::Terminal].into_iter().zip(pipes);
        let outputs = streams.filter_map(|(stream, pipe)| Some((stream, File::from(pipe?)))).collect();
        let (group, state) = (Pid::from_child(&child), Arc::new(Shared::default()));
        let (its_state, its_sender) = (state.clone(), sender.clone());
        thread::spawn(move || {
            let code = pass_on_output(child, outputs, &its_state, &its_sender);
            its_state.has_ended.store(true, Ordering::SeqCst);
            its_sender.send(ToClient::Exit(code.unwrap_or(-1)))
        });
        let (mut asks, sender) = (channel.try_clone()?, sender.clone());
        thread::spawn(
            move || while Frame::read(&mut asks).is_ok_and(|ask| sender.send(ToClient::Ask(ask.message)).is_ok()) {},
        );
        Ok(Self { group, channel, input, terminal, state })
    }

    /// The command may have ended by now, so nothing here can fail.
    pub(super) fn handle(&mut self, message: ToServer, data: &[u8]) {
        match message {
            ToServer::Answer(answer) => drop(self.channel.write_all(&Frame::encode(&answer, &[]))),
            ToServer::Interrupt => self.signal(Signal::INT),
            ToServer::Terminate => self.signal(Signal::TERM),
            ToServer::Resize(size) => drop(self.terminal.as_ref().map(|terminal| resize(terminal, size))),
            ToServer::Input if data.is_empty() => self.input = None,
            ToServer::Input => drop(self.input.as_mut().map(|input| input.write_all(data))),
            ToServer::CloseOutput => self.state.is_output_closed.store(true, Ordering::SeqCst),
            ToServer::Hello(_) | ToServer::Mirror(_) | ToServer::Start(_) | ToServer::Tunnel(_) => {}
        }
    }

    fn signal(&self, signal: Signal) {
        if !self.state.has_ended.load(Ordering::SeqCst) {
            kill_process_group(self.group, signal).ok();
        }
    }
}

impl Drop for RunningCommand {
    fn drop(&mut self) {
        self.signal(Signal::HUP);
    }
}

fn spawn(invocation: &Invocation, root: &Path, channel: &UnixStream, terminal: Option<File>) -> io::Result<Child> {
    let folder = mirror::under(root, invocation.folder.as_ref());
    let mut command = Command::new(own_program());
    command.args(["agent", "relayed"]).current_dir(if folder.is_dir() { &folder } else { root });
    // A home that is shared with the client may name this very server, and tasks here must not go back through it.
    command.env_remove("GLEANER_SERVER");
    let stream = |is_terminal: bool| match terminal.as_ref().filter(|_| is_terminal) {
        Some(terminal) => terminal.try_clone().map(Stdio::from),
        None => Ok(Stdio::piped()),
    };
    command.stdin(if invocation.has_input { Stdio::piped() } else { Stdio::null() });
    command.stdout(stream(invocation.terminal.is_some_and(|it| it.has_stdout))?);
    command.stderr(stream(invocation.terminal.is_some_and(|it| it.has_stderr))?);
    if let Some(terminal) = invocation.terminal {
        command.env("TERM", if terminal.is_dumb { "dumb" } else { "xterm" });
    }
    // `dup2` keeps close-on-exec if its two descriptors are the same.
    let channel = fcntl_dupfd_cloexec(channel, CHANNEL + 1)?;
    let prepare = move || {
        setsid()?;
        terminal.as_ref().map(ioctl_tiocsctty).transpose()?;
        // SAFETY: the channel is open, and whatever else has that number is closed by `exec` anyway.
        if unsafe { libc::dup2(channel.as_raw_fd(), CHANNEL) } == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
    };
    // SAFETY: `prepare` only makes system calls.
    unsafe { command.pre_exec(prepare) }.spawn()
}

/// Gives the relay's end of a new terminal, and then the command's.
fn open_terminal(size: Size) -> io::Result<(File, File)> {
    let own = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY)?;
    fcntl_setfd(&own, FdFlags::CLOEXEC)?;
    grantpt(&own)?;
    unlockpt(&own)?;
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let other = rustix::fs::open(ptsname(&own, Vec::new())?, flags, Mode::empty())?;
    // The client's terminal turns line feeds into line ends, and that must not be done twice.
    let mut settings = tcgetattr(&other)?;
    settings.output_modes.remove(OutputModes::OPOST);
    tcsetattr(&other, OptionalActions::Now, &settings)?;
    resize(&own, size)?;
    Ok((own.into(), other.into()))
}

fn resize(terminal: impl AsFd, Size { rows, columns }: Size) -> io::Result<()> {
    Ok(tcsetwinsize(terminal, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 })?)
}

/// Sends the client all that the command prints, and gives its exit status.
fn pass_on_output(
    mut child: Child,
    mut outputs: Vec<(Stream, File)>,
    state: &Shared,
    sender: &Sender<ToClient>,
) -> io::Result<i32> {
    let mut piece = vec![0; PIECE];
    while !outputs.is_empty() {
        let has_ended = child.try_wait()?.is_some();
        let mut polled = Vec::from_iter(outputs.iter().map(|(_, file)| PollFd::new(file, PollFlags::IN)));
        let timeout = if has_ended { Timespec::default() } else { LOOK_AGAIN_AFTER };
        if rustix::io::retry_on_intr(|| poll(&mut polled, Some(&timeout)))? == 0 && has_ended {
            break;
        }
        let mut readiness = Vec::from_iter(polled.iter().map(|it| !it.revents().is_empty())).into_iter();
        outputs.retain_mut(|(stream, file)| {
            let is_ready = readiness.next().unwrap_or_default();
            if *stream == Stream::Stdout && state.is_output_closed.load(Ordering::SeqCst) {
                return false;
            }
            // A terminal that nobody has open gives an error, where a pipe gives nothing.
            !is_ready
                || file.read(&mut piece).is_ok_and(|length| {
                    length > 0 && sender.send_with(ToClient::Printed(*stream), &piece[..length]).is_ok()
                })
        });
    }
    let status = child.wait()?;
    Ok(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or_default()))
}
