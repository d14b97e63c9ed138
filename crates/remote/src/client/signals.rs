//! Where the user's signals go. Until the command has started they end the client, and from then on they are the command's.

use std::sync::{Arc, OnceLock};
use std::{process, thread};

use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGINT, SIGTERM, SIGWINCH};
use signal_hook::iterator::Signals;

use super::terminal;
use crate::RemoteError;
use crate::wire::{Sender, ToServer};

const INTERRUPTED: i32 = 130;

#[derive(Clone, Default)]
pub(super) struct SignalRoute {
    ssh: Arc<OnceLock<Pid>>,
    command: Arc<OnceLock<Sender<ToServer>>>,
}

impl SignalRoute {
    pub(super) fn start() -> Result<Self, RemoteError> {
        let signals = Signals::new([SIGINT, SIGTERM, SIGWINCH]).map_err(RemoteError::cannot("catch signals"))?;
        let route = Self::default();
        let own = route.clone();
        thread::spawn(move || own.pass_on(signals));
        Ok(route)
    }

    /// ssh does not hear Ctrl-C, and would go on prompting after the client has ended.
    pub(super) fn end_with_client(&self, ssh: Pid) {
        self.ssh.get_or_init(|| ssh);
    }

    pub(super) fn lead_to_command(&self, sender: Sender<ToServer>) {
        self.command.get_or_init(|| sender);
    }

    fn pass_on(&self, mut signals: Signals) {
        let mut is_stopping = false;
        for signal in &mut signals {
            let (message, sender) = match (signal, self.command.get().cloned()) {
                (SIGWINCH, Some(sender)) => (ToServer::Resize(terminal::size()), sender),
                (SIGWINCH, None) => continue,
                (SIGINT, Some(sender)) if !is_stopping => (ToServer::Interrupt, sender),
                (SIGTERM, Some(sender)) => (ToServer::Terminate, sender),
                _ => {
                    // After this signal, unlike after SIGKILL, ssh gives the terminal its echo back.
                    self.ssh.get().map(|&ssh| kill_process(ssh, Signal::HUP));
                    process::exit(INTERRUPTED);
                }
            };
            is_stopping |= signal != SIGWINCH;
            // A second Ctrl-C has to be heard even if the connection hangs.
            thread::spawn(move || sender.send(message));
        }
    }
}
