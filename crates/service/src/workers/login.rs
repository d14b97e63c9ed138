//! Which ssh agent a worker logs in with. A sweep outlasts the login that it came from, and that login's ssh agent.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use gleaner_model::Environment;
use tokio::sync::watch;

pub const SSH_AGENT: &str = "SSH_AUTH_SOCK";

/// The socket of the ssh agent that the latest command had.
#[derive(Default)]
pub(crate) struct LatestSshAgent(watch::Sender<Option<String>>);

impl LatestSshAgent {
    /// Returns whether the socket exists, and is another than before.
    pub(crate) fn replace(&self, socket: &str) -> bool {
        let is_new = |known: &mut Option<String>| known.replace(socket.into()).is_none_or(|known| known != socket);
        Path::new(socket).exists() && self.0.send_if_modified(is_new)
    }
}

pub(super) fn has_lost_its_ssh_agent(environment: &Environment) -> bool {
    environment.get(SSH_AGENT).is_none_or(|socket| !Path::new(socket).exists())
}

/// Chooses the ssh agent for one worker: the sweep's own, or a later login's if that one has gone or was refused.
pub(crate) struct SshAgentChoice {
    latest: watch::Receiver<Option<String>>,
    /// The sockets that have had their try, so that commands from two terminals do not make a login each.
    tried: BTreeSet<String>,
    /// Used in place of the sweep's own until it is refused too.
    stand_in: Option<String>,
}

impl SshAgentChoice {
    pub(crate) fn new(latest: &LatestSshAgent) -> Self {
        Self { latest: latest.0.subscribe(), tried: BTreeSet::new(), stand_in: None }
    }

    /// The environment for the next login.
    pub(crate) fn environment(&mut self, own: &Arc<Environment>) -> Arc<Environment> {
        let stand_in = self.stand_in.clone().filter(|socket| Path::new(socket).exists());
        let successor = self.latest.borrow().clone().filter(|_| has_lost_its_ssh_agent(own));
        let Some(socket) = successor.or(stand_in) else {
            self.tried.extend(own.get(SSH_AGENT).cloned());
            return own.clone();
        };
        self.tried.insert(socket.clone());
        let mut environment = Environment::clone(own);
        environment.insert(SSH_AGENT.into(), socket);
        environment.into()
    }

    /// After a refusal, returns once a command comes with an agent that has not been tried. A worker whose own agent
    /// has gone is reconnected by the loop instead.
    pub(crate) async fn await_untried(&mut self, own: &Environment) {
        self.stand_in = None;
        let is_untried = |socket: &Option<String>| {
            !has_lost_its_ssh_agent(own) && socket.as_ref().is_some_and(|socket| !self.tried.contains(socket))
        };
        match self.latest.wait_for(is_untried).await.map(|socket| socket.clone()) {
            Ok(socket) => self.stand_in = socket,
            Err(_) => std::future::pending().await,
        }
    }
}
