//! The connections that `host login` has opened, for servers that ask for a password or a code.
//!
//! Each is a master of ssh's own, which outlives commands and services. Its record outlives it in turn: a new login to
//! such a server could send its user a push request, so none is tried until they log in again or out.

use std::fs;
use std::io;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use gleaner_home::{private_folder, short_socket_path};
use serde::{Deserialize, Serialize};

use super::remove;
use super::route::Hop;
use crate::{ConnectError, Retryability};

#[derive(Serialize, Deserialize)]
pub(super) struct Master {
    /// What the user gave to `host login`.
    name: String,
    /// What ssh calls this server, which differs for a jump host on the way, and the config file that says so.
    alias: String,
    config: Option<String>,
    socket: PathBuf,
}

impl Master {
    pub(super) fn is_open(&self) -> bool {
        UnixStream::connect(&self.socket).is_ok()
    }

    /// The option that has ssh find it. In that path, ssh would take a `%` for a token.
    pub(super) fn control_path(&self) -> String {
        format!(r#"ControlPath="{}""#, self.socket.display().to_string().replace('%', "%%"))
    }

    pub(super) fn ended(&self) -> ConnectError {
        ConnectError {
            reason: format!("the login to {} has ended", self.name),
            fix: Some(format!(
                "run `gleaner host login {0}` again, or `gleaner host logout {0}` if it no longer asks",
                self.name
            )),
            retryability: Retryability::AwaitsLogin,
        }
    }
}

/// The folder of the records. Each is named by a hash of its server's identity.
#[derive(Clone)]
pub(super) struct MasterStore(PathBuf);

impl MasterStore {
    pub(super) fn new(folder: &Path) -> Self {
        Self(folder.join("logins"))
    }

    pub(super) fn folder(&self) -> &Path {
        &self.0
    }

    fn file_of(&self, identity: &str) -> PathBuf {
        self.0.join(&blake3::hash(identity.as_bytes()).to_hex()[..16])
    }

    pub(super) fn get(&self, identity: &str) -> Option<Master> {
        serde_json::from_slice(&fs::read(self.file_of(identity)).ok()?).ok()
    }

    /// The config file by which a server of that name was logged in to.
    pub(super) fn config_of(&self, name: &str) -> Option<String> {
        let files = fs::read_dir(&self.0).ok()?.flatten();
        let mut masters = files.filter_map(|file| serde_json::from_slice::<Master>(&fs::read(file.path()).ok()?).ok());
        masters.find(|master| master.name == name || master.alias == name)?.config
    }

    /// A master that has yet to be opened, and then recorded.
    pub(super) fn prepare(&self, identity: &str, name: &str, hop: &Hop) -> io::Result<Master> {
        private_folder(&self.0)?;
        let socket = short_socket_path(&self.0, identity)?;
        // A master that was killed leaves its socket, and ssh would then open none.
        remove(&socket)?;
        Ok(Master { name: name.into(), alias: hop.alias().into(), config: hop.config_file().map(String::from), socket })
    }

    pub(super) fn record(&self, identity: &str, master: &Master) -> io::Result<()> {
        fs::write(self.file_of(identity), serde_json::to_vec(master)?)
    }

    pub(super) fn forget(&self, identity: &str) -> io::Result<()> {
        remove(&self.file_of(identity))
    }
}
