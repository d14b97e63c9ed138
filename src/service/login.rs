//! A sweep outlasts the login that it came from, and so the ssh agent that had the user's keys.

use std::path::Path;
use std::sync::Arc;

use super::Service;
use crate::spec::Environment;

pub(crate) const SSH_AGENT: &str = "SSH_AUTH_SOCK";

fn has_lost_its_agent(environment: &Environment) -> bool {
    environment.get(SSH_AGENT).is_none_or(|socket| !Path::new(socket).exists())
}

impl Service {
    /// The socket of the ssh agent that the latest command had.
    pub(crate) fn take_note_of_login(&self, socket: &str) {
        let is_new = |known: &mut Option<String>| known.replace(socket.into()).is_none_or(|known| known != socket);
        if Path::new(socket).exists() && self.ssh_agent.send_if_modified(is_new) {
            self.post(|core| {
                let stations = core.stations.values_mut();
                stations
                    .filter(|station| has_lost_its_agent(&station.environment()))
                    .for_each(|station| station.hail());
            });
        }
    }

    /// The environment for ssh: the sweep's own, but with a later agent in place of one that has gone.
    pub(super) fn login(&self, environment: Arc<Environment>) -> Arc<Environment> {
        match self.ssh_agent.borrow().clone().filter(|_| has_lost_its_agent(&environment)) {
            Some(socket) => Environment::clone(&environment)
                .into_iter()
                .chain([(SSH_AGENT.into(), socket)])
                .collect::<Environment>()
                .into(),
            None => environment,
        }
    }
}
