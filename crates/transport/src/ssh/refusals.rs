//! The logins that gateways have refused lately. They are files in the state folder, so that the service, its
//! successors and commands such as `host doctor` all hold back alike.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use gleaner_home::private_folder;
use serde::{Deserialize, Serialize};

use super::remove;

/// A key may be installed on the gateway meanwhile, but frequent tries could get the account locked.
const REMEMBERED: Duration = Duration::from_secs(3600);
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Serialize, Deserialize)]
pub(super) struct LoginRefusal {
    pub(super) at: SystemTime,
    /// What ssh said.
    pub(super) reason: String,
    /// The names of the hosts that the refusal has held back.
    pub(super) hosts: BTreeSet<String>,
}

impl LoginRefusal {
    /// The refusal in the file, unless there is none or it is too old to count.
    fn read(file: &Path) -> Option<Self> {
        let refusal: Self = serde_json::from_slice(&fs::read(file).ok()?).ok()?;
        refusal.at.elapsed().is_ok_and(|age| age < REMEMBERED).then_some(refusal)
    }
}

/// Holds a folder for each gateway, with a lock and a file for each set of credentials that was refused.
pub(super) struct RefusalStore(PathBuf);

/// The right to try one gateway with one set of credentials. No other process tries it while this lives.
pub(super) struct GatewayLock {
    file: PathBuf,
    _lock: File,
}

impl RefusalStore {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self(folder)
    }

    /// Waits until no other process is trying the gateway.
    pub(super) async fn lock(&self, gateway: &str, credentials: blake3::Hash) -> io::Result<GatewayLock> {
        let folder = self.0.join(&blake3::hash(gateway.as_bytes()).to_hex()[..16]);
        private_folder(&folder)?;
        let lock = File::create(folder.join("lock"))?;
        // A file system without locks leaves each process to make its own one try.
        while let Err(TryLockError::WouldBlock) = lock.try_lock() {
            tokio::time::sleep(LOCK_POLL_INTERVAL).await;
        }
        for file in records_in(&folder).filter(|file| LoginRefusal::read(file).is_none()) {
            remove(&file)?;
        }
        Ok(GatewayLock { file: folder.join(format!("{}.json", &credentials.to_hex()[..16])), _lock: lock })
    }

    /// Forgets the refusals that hold back this host, and says whether there were any.
    pub(super) fn forget(&self, host: &str) -> io::Result<bool> {
        let folders = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let mut was_held_back = false;
        for file in folders.flat_map(|folder| records_in(&folder.path())) {
            if LoginRefusal::read(&file).is_some_and(|refusal| refusal.hosts.contains(host)) {
                remove(&file)?;
                was_held_back = true;
            }
        }
        Ok(was_held_back)
    }
}

fn records_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let files = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    files.filter(|file| file.extension().is_some_and(|ending| ending == "json"))
}

impl GatewayLock {
    pub(super) fn refusal(&self) -> Option<LoginRefusal> {
        LoginRefusal::read(&self.file)
    }

    pub(super) fn record(&self, refusal: &LoginRefusal) -> io::Result<()> {
        let draft = self.file.with_extension("draft");
        fs::write(&draft, serde_json::to_vec(refusal)?)?;
        fs::rename(draft, &self.file)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_refusal_holds_for_an_hour_and_only_for_its_credentials() {
        let folder = tempfile::tempdir().unwrap();
        let refusals = RefusalStore(folder.path().into());
        let is_refused = async |keys: &[u8]| refusals.lock("gw", blake3::hash(keys)).await.unwrap().refusal().is_some();
        for (age, holds) in [(3500, true), (3700, false)] {
            let at = SystemTime::now() - Duration::from_secs(age);
            let refusal = LoginRefusal { at, reason: String::new(), hosts: ["n1".into()].into() };
            refusals.lock("gw", blake3::hash(b"old")).await.unwrap().record(&refusal).unwrap();
            assert_eq!((is_refused(b"old").await, is_refused(b"new").await), (holds, false));
            assert_eq!(["n2", "n1", "n1"].map(|host| refusals.forget(host).unwrap()), [false, holds, false]);
        }
    }
}
