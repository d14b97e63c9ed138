//! What the user does while a command runs on the server: signals, a window's new size, and input.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::{env, process, thread};

use rustix::termios::{LocalModes, OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use signal_hook::consts::{SIGINT, SIGTERM, SIGWINCH};
use signal_hook::iterator::Signals;

use super::link::Link;
use crate::wire::{Sender, Size, Terminal, ToServer};
use crate::{Invocation, RemoteError};

const INTERRUPTED: i32 = 130;

/// What a command reads from the user.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Keyboard {
    #[default]
    Unused,
    StandardInput,
    /// Answers to prompts, at the terminal.
    Prompts,
}

/// The user's terminal while each key goes straight to the server's, which does the echoing. Dropping this restores it.
pub(super) struct PassThrough {
    terminal: File,
    settings: Termios,
}

impl PassThrough {
    fn of(terminal: File) -> io::Result<Self> {
        let settings = tcgetattr(&terminal)?;
        let mut raw = settings.clone();
        raw.make_raw();
        raw.output_modes = settings.output_modes;
        // Ctrl-C is then a signal at the server's terminal alone, so this process lives to restore the settings.
        raw.local_modes.remove(LocalModes::ISIG);
        tcsetattr(&terminal, OptionalActions::Now, &raw)?;
        Ok(Self { terminal, settings })
    }
}

impl Drop for PassThrough {
    fn drop(&mut self) {
        tcsetattr(&self.terminal, OptionalActions::Now, &self.settings).ok();
    }
}

/// Starts the command with a terminal like this one, and passes on to it what the user does.
pub(super) fn attach(
    invocation: &mut Invocation,
    keyboard: Keyboard,
    link: &Link,
) -> Result<Option<PassThrough>, RemoteError> {
    let unusable = || RemoteError::cannot("use the terminal");
    let prompts = (keyboard == Keyboard::Prompts).then(|| File::open("/dev/tty").ok()).flatten();
    let (has_stdout, has_stderr) = (io::stdout().is_terminal(), io::stderr().is_terminal());
    let is_dumb = env::var_os("TERM").is_none_or(|name| name == "dumb");
    let is_wanted = has_stdout || has_stderr || prompts.is_some();
    invocation.terminal = is_wanted.then(|| Terminal { size: size(), is_dumb, has_stdout, has_stderr });
    invocation.has_input = keyboard == Keyboard::StandardInput;

    let signals = Signals::new([SIGINT, SIGTERM, SIGWINCH]).map_err(unusable())?;
    let pass_through = prompts.map(PassThrough::of).transpose().map_err(unusable())?;
    link.sender().send(ToServer::Start(invocation.clone().into()))?;
    let sender = link.sender().clone();
    thread::spawn(move || pass_on_signals(signals, &sender));
    let sender = link.sender().clone();
    if let Some(PassThrough { terminal, .. }) = &pass_through {
        let keys = terminal.try_clone().map_err(unusable())?;
        thread::spawn(move || pass_on_input(keys, &sender));
    } else if invocation.has_input {
        thread::spawn(move || pass_on_input(io::stdin(), &sender));
    }
    Ok(pass_through)
}

fn size() -> Size {
    let size = tcgetwinsize(io::stdout()).or_else(|_| tcgetwinsize(io::stderr()));
    size.map(|size| Size { rows: size.ws_row, columns: size.ws_col }).unwrap_or_default()
}

/// A second Ctrl-C leaves at once, even if the connection hangs. So each message is sent by a thread of its own.
fn pass_on_signals(mut signals: Signals, sender: &Sender<ToServer>) {
    let mut is_stopping = false;
    for signal in &mut signals {
        let message = match signal {
            SIGWINCH => ToServer::Resize(size()),
            SIGINT if is_stopping => process::exit(INTERRUPTED),
            SIGINT => ToServer::Interrupt,
            _ => ToServer::Terminate,
        };
        is_stopping |= signal != SIGWINCH;
        let sender = sender.clone();
        thread::spawn(move || sender.send(message));
    }
}

fn pass_on_input(mut input: impl Read, sender: &Sender<ToServer>) -> Result<(), RemoteError> {
    let mut piece = vec![0; 64 << 10];
    while let Ok(length @ 1..) = input.read(&mut piece) {
        sender.send_with(ToServer::Input, &piece[..length])?;
    }
    sender.send(ToServer::Input)
}
