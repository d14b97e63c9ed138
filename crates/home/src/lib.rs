//! The state folder, which the command and the service share: where things are in it, and how they stay private.
//!
//! Start at [`StatePaths`].

mod paths;

use std::fs::{DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

pub use paths::{LockHolder, StatePaths, short_socket_path};

/// Opens a file that only its user can read, and makes it if need be.
pub fn private_file(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}

/// Opens a file that only its user can read for appending, and makes it if need be.
pub fn private_log(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).mode(0o600).open(path)
}

/// Makes a folder, and those above it, that only their user can enter. Those that exist stay as they are.
pub fn private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// The random name in this file, which is made on first use. It has 64 hexadecimal digits.
pub fn lasting_name(path: &Path) -> io::Result<String> {
    let mut file = private_file(path)?;
    file.lock()?;
    let mut name = String::new();
    if file.read_to_string(&mut name)? == 0 {
        name = secret().map_err(io::Error::other)?;
        file.write_all(name.as_bytes())?;
        file.sync_all()?;
    }
    match blake3::Hash::from_hex(name.trim()) {
        Ok(name) => Ok(name.to_string()),
        Err(_) => Err(io::Error::other(format!("{} is damaged; remove it", path.display()))),
    }
}

/// This machine's host name.
pub fn this_machine() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// This machine's system and processor, as `uname -sm` prints them.
pub fn this_system() -> String {
    let uname = rustix::system::uname();
    format!("{} {}", uname.sysname().to_string_lossy(), uname.machine().to_string_lossy())
}

/// Whether a folder is on a network file system, where sockets and shared memory do not work.
#[cfg(target_os = "linux")]
pub fn is_on_network(folder: &Path) -> bool {
    // NFS, SMB, CIFS, SMB2, AFS, kAFS, Lustre, GPFS, Ceph, BeeGFS, 9P and FUSE.
    const NETWORKED: [u32; 12] = [
        0x6969,
        0x517b,
        0xff53_4d42,
        0xfe53_4d42,
        0x5346_414f,
        0x6b41_4653,
        0x0bd0_0bd0,
        0x4750_4653,
        0x00c3_6400,
        0x1983_0326,
        0x0102_1997,
        0x6573_5546,
    ];
    rustix::fs::statfs(folder).is_ok_and(|stats| NETWORKED.contains(&(stats.f_type as u32)))
}

#[cfg(not(target_os = "linux"))]
pub fn is_on_network(folder: &Path) -> bool {
    rustix::fs::statfs(folder).is_ok_and(|stats| stats.f_flags as u64 & libc::MNT_LOCAL as u64 == 0)
}

#[derive(Debug, thiserror::Error)]
#[error("the system gives no random numbers: {0}")]
pub struct NoRandomness(getrandom::Error);

/// 256 random bits in hexadecimal, for a token, a key or a nonce.
pub fn secret() -> Result<String, NoRandomness> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(NoRandomness)?;
    Ok(blake3::Hash::from(bytes).to_string())
}
