//! Where the service of a state folder is found: its socket, its lock, its token and its log.

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::process::geteuid;
use serde::{Deserialize, Serialize};

use crate::{is_on_network, private_file, private_folder, this_machine};

/// Systems allow a little over 100 bytes in the path of a socket.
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
    /// Makes the state folder if there is none.
    pub fn of(home: &Path) -> io::Result<Self> {
        private_folder(home)?;
        let mut socket = home.join("service.sock");
        if socket.as_os_str().len() > LONGEST_SOCKET_PATH || is_on_network(home) {
            socket = short_socket_path(home, "")?;
        }
        let mut paths = Self { home: home.into(), socket };
        // A running service may know the folder by a longer or a shorter path, and so have its socket elsewhere.
        if let Some(holder) = paths.lock_holder()? {
            paths.socket = holder.socket;
        }
        Ok(paths)
    }

    pub fn log(&self) -> PathBuf {
        self.home.join("service.log")
    }

    fn open_lock(&self) -> io::Result<File> {
        private_file(&self.home.join("service.lock"))
    }

    /// Takes the service's lock, which is held while the file is open. `None` if another process has it, which may be
    /// a command that is only in [`Self::lock_holder`].
    pub fn try_lock(&self, on_demand: bool) -> io::Result<Option<File>> {
        let mut lock = self.open_lock()?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(error),
        }
        let holder =
            LockHolder { pid: std::process::id(), machine: this_machine(), on_demand, socket: self.socket.clone() };
        // The file is padded and not truncated, so that a full disk cannot keep the service from starting again.
        lock.write_all(format!("{:400}\n", serde_json::to_string(&holder)?).as_bytes())?;
        Ok(Some(lock))
    }

    /// The service that is running, starting or stopping.
    pub fn lock_holder(&self) -> io::Result<Option<LockHolder>> {
        let lock = self.open_lock()?;
        if lock.try_lock_shared().is_ok() {
            return Ok(None);
        }
        // A service that has only just taken the lock may not have written the file yet.
        Ok(serde_json::from_reader(io::BufReader::new(&lock)).ok())
    }

    fn program_record(&self) -> PathBuf {
        self.home.join("service.program")
    }

    /// The program that last ran as the service. Clients use it for as long as it has sweeps to finish.
    pub fn last_program(&self) -> Option<PathBuf> {
        Some(OsString::from_vec(fs::read(self.program_record()).ok()?).into())
    }

    /// Makes this program the [`Self::last_program`]. Hold the service's lock.
    pub fn record_program(&self) -> io::Result<()> {
        let program = std::env::current_exe()?;
        if self.last_program().as_ref() == Some(&program) {
            return Ok(());
        }
        let mut record = private_file(&self.program_record())?;
        record.set_len(0)?;
        record.write_all(program.as_os_str().as_encoded_bytes())
    }

    pub fn token_file(&self) -> PathBuf {
        self.home.join("token")
    }

    /// The token that clients give over TCP. It is made on first use.
    pub fn token(&self) -> io::Result<String> {
        let path = self.token_file();
        let name = path.display();
        let mut file = private_file(&path)?;
        if file.metadata()?.mode() & 0o077 != 0 {
            return Err(io::Error::other(format!("others can read {name}; remove it to have a new token made")));
        }
        let mut token = String::new();
        if file.read_to_string(&mut token)? == 0 {
            token = crate::secret().map_err(io::Error::other)?;
            writeln!(file, "{token}")?;
        }
        if token.trim().len() < SHORTEST_TOKEN {
            return Err(io::Error::other(format!(
                "the token in {name} has fewer than {SHORTEST_TOKEN} characters; remove it to have a new one made"
            )));
        }
        Ok(token.trim().into())
    }
}

/// A short and local path for a socket of that name, for a folder that may not be able to hold one.
pub fn short_socket_path(home: &Path, name: &str) -> io::Result<PathBuf> {
    let user = geteuid().as_raw();
    let folder = PathBuf::from(format!("/tmp/gleaner-{user}"));
    private_folder(&folder)?;
    let metadata = fs::symlink_metadata(&folder)?;
    if !metadata.is_dir() || metadata.uid() != user || metadata.mode() & 0o077 != 0 {
        return Err(io::Error::other(format!("{} is not this user's alone; remove it", folder.display())));
    }
    let hash = blake3::hash(&[home.canonicalize()?.as_os_str().as_encoded_bytes(), name.as_bytes()].concat());
    Ok(folder.join(&hash.to_hex()[..16]))
}
