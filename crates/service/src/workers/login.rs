//! Which ssh agent and Kerberos tickets a worker logs in with. A sweep outlasts the login that it came from, and those too.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use gleaner_model::{Credential, Environment};
use tokio::sync::watch;

type Credentials = BTreeMap<Credential, String>;

/// Where the latest commands had their credentials.
#[derive(Default)]
pub(crate) struct LatestCredentials(watch::Sender<Credentials>);

impl LatestCredentials {
    /// Returns whether the credential is there, and is another than before.
    pub(crate) fn replace(&self, credential: Credential, place: &str) -> bool {
        let is_new =
            |known: &mut Credentials| known.insert(credential, place.into()).is_none_or(|known| known != place);
        exists(place) && self.0.send_if_modified(is_new)
    }
}

/// Tickets may be in the kernel's keyring or with a daemon, and are then taken to be there.
fn exists(place: &str) -> bool {
    let path = place.strip_prefix("FILE:").or(place.strip_prefix("DIR:")).unwrap_or(place);
    !path.starts_with('/') || Path::new(path).exists()
}

/// With no variable, there is no ssh agent, while Kerberos has a usual place for tickets.
pub(super) fn is_lost(credential: Credential, environment: &Environment) -> bool {
    environment.get(credential.variable()).map_or(credential == Credential::SshAgent, |place| !exists(place))
}

/// Chooses the credentials for one worker: the sweep's own, or a later login's if those have gone or were refused.
pub(crate) struct CredentialChoice {
    latest: watch::Receiver<Credentials>,
    /// The places that have had their try, so that commands from two terminals do not make a login each.
    tried: BTreeSet<String>,
    /// Used in place of the sweep's own until they are refused too.
    stand_ins: Credentials,
}

impl CredentialChoice {
    pub(crate) fn new(latest: &LatestCredentials) -> Self {
        Self { latest: latest.0.subscribe(), tried: BTreeSet::new(), stand_ins: Credentials::new() }
    }

    /// The environment for the next login.
    pub(crate) fn environment(&mut self, own: &Arc<Environment>) -> Arc<Environment> {
        let mut environment = own.clone();
        for credential in Credential::ALL {
            let stand_in = self.stand_ins.get(&credential).filter(|place| exists(place)).cloned();
            let successor = self.latest.borrow().get(&credential).filter(|_| is_lost(credential, own)).cloned();
            if let Some(place) = successor.or(stand_in) {
                Arc::make_mut(&mut environment).insert(credential.variable().into(), place);
            }
            self.tried.extend(environment.get(credential.variable()).cloned());
        }
        environment
    }

    /// After a refusal, returns once a command comes with a credential that has not been tried. A worker whose own has
    /// gone is reconnected by the loop instead.
    pub(crate) async fn await_untried(&mut self, own: &Environment) {
        self.stand_ins.clear();
        let untried = |latest: &Credentials| {
            let mut untried = latest.clone();
            untried.retain(|&credential, place| !is_lost(credential, own) && !self.tried.contains(place));
            untried
        };
        match self.latest.wait_for(|latest| !untried(latest).is_empty()).await.map(|latest| untried(&latest)) {
            Ok(stand_ins) => self.stand_ins = stand_ins,
            Err(_) => std::future::pending().await,
        }
    }
}
