//! Where the service of a state folder is found: its socket, its lock, its token and its log.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::process::geteuid;
use serde::{Deserialize, Serialize};

use crate::{is_on_network, private_file, private_folder, this_machine};

/// Systems allow a little over 100 bytes.
const LONGEST_SOCKET_PATH: usize = 100;
const SHORTEST_TOKEN: usize = 16;

#[derive(Clone)]
pub struct StatePaths {
    pub home: PathBuf,
    pub socket: PathBuf,
}

/// What the lock's file says of the service that has it.
#[derive(Serialize, Deserialize)]
pub struct LockHolder {
    pub pid: u32,
    pub machine: String,
    pub on_demand: bool,
    socket: PathBuf,
}

impl StatePaths {
    pub fn of(home: &Path) -> io::Result<Self> {
        private_folder(home)?;
        let mut socket = home.join("service.sock");
        if socket.as_os_str().len() > LONGEST_SOCKET_PATH || is_on_network(home) {
            let folder = PathBuf::from(format!("/tmp/gleaner-{}", geteuid().as_raw()));
            private_folder(&folder)?;
            let metadata = fs::symlink_metadata(&folder)?;
            if !metadata.is_dir() || metadata.uid() != geteuid().as_raw() || metadata.mode() & 0o077 != 0 {
                return Err(io::Error::other(format!("{} is not this user's alone; remove it", folder.display())));
            }
            socket = folder.join(&blake3::hash(home.canonicalize()?.as_os_str().as_encoded_bytes()).to_hex()[..16]);
        }
        let own = Self { home: home.into(), socket };
        // It may know the folder by a longer or a shorter path.
        Ok(own.lock_holder()?.map_or(own.clone(), |tenant| Self { socket: tenant.socket, ..own }))
    }

    pub fn log(&self) -> PathBuf {
        self.home.join("service.log")
    }

    fn lock(&self) -> io::Result<File> {
        private_file(&self.home.join("service.lock"))
    }

    /// `None` if another has the lock, if only for a glance.
    pub fn claim(&self, on_demand: bool) -> io::Result<Option<File>> {
        let mut lock = self.lock()?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked.map_err(io::Error::from)?,
        }
        // Padded and not truncated, so that a full disk cannot keep the service from starting again.
        let tenant = serde_json::to_string(&LockHolder {
            pid: std::process::id(),
            machine: this_machine(),
            on_demand,
            socket: self.socket.clone(),
        })?;
        lock.write_all(format!("{tenant:400}\n").as_bytes())?;
        Ok(Some(lock))
    }

    /// The service that is running, starting or stopping.
    pub fn lock_holder(&self) -> io::Result<Option<LockHolder>> {
        let lock = self.lock()?;
        Ok(lock.try_lock_shared().is_err().then(|| serde_json::from_reader(io::BufReader::new(&lock)).ok()).flatten())
    }

    pub fn token_file(&self) -> PathBuf {
        self.home.join("token")
    }

    /// It is made on first use.
    pub fn token(&self) -> io::Result<String> {
        let (mut file, mut token) = (private_file(&self.token_file())?, String::new());
        if file.metadata()?.mode() & 0o077 != 0 {
            return Err(io::Error::other(format!(
                "others can read {}; remove it to have a new token made",
                self.token_file().display()
            )));
        }
        if file.read_to_string(&mut token)? == 0 {
            token = crate::secret().map_err(io::Error::other)?;
            writeln!(file, "{token}")?;
        }
        let too_short = || {
            io::Error::other(format!(
                "the token in {} has fewer than {SHORTEST_TOKEN} characters",
                self.token_file().display()
            ))
        };
        Some(token.trim().to_owned()).filter(|token| token.len() >= SHORTEST_TOKEN).ok_or_else(too_short)
    }
}
