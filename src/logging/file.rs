//! `service.log`, rotated by size.
//!
//! The crates that rotate files do not serve: this one must be private from the start, be followed by standard error,
//! and be shared for a moment by a service that is stopping and the next one.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

const SIZE_LIMIT: u64 = 4 << 20;
/// `service.log.1` is the newest of the old files.
const OLD_FILES: u32 = 3;

pub(super) struct LogFile {
    path: PathBuf,
    size_limit: u64,
    captures_stderr: bool,
    /// The file that the last line went to, with its inode.
    open: Option<(File, u64)>,
}

impl LogFile {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path, size_limit: SIZE_LIMIT, captures_stderr: false, open: None }
    }

    /// Has the process's standard error follow the log to each new file.
    pub(super) fn capturing_stderr(self) -> Self {
        Self { captures_stderr: true, ..self }
    }

    /// Looks at the path each time, since another service or the user may have written, rotated or removed the file.
    pub(super) fn append(&mut self, line: &[u8]) -> io::Result<()> {
        let mut current = fs::metadata(&self.path).ok();
        if current.as_ref().is_some_and(|file| file.len() >= self.size_limit) {
            self.rotate()?;
            current = None;
        }
        let current_inode = current.map(|file| file.ino());
        let (file, _) = match &mut self.open {
            Some(open) if Some(open.1) == current_inode => open,
            _ => self.open.insert(self.reopen()?),
        };
        file.write_all(line)
    }

    fn rotate(&self) -> io::Result<()> {
        for age in (1..OLD_FILES).rev() {
            match fs::rename(self.old_file(age), self.old_file(age + 1)) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        fs::rename(&self.path, self.old_file(1))
    }

    fn old_file(&self, age: u32) -> PathBuf {
        self.path.with_added_extension(age.to_string())
    }

    fn reopen(&self) -> io::Result<(File, u64)> {
        let file = gleaner_home::private_log(&self.path)?;
        // SAFETY: both descriptors are open, and standard error stays so, whether or not this succeeds.
        if self.captures_stderr && unsafe { libc::dup2(file.as_raw_fd(), libc::STDERR_FILENO) } < 0 {
            return Err(io::Error::last_os_error());
        }
        let inode = file.metadata()?.ino();
        Ok((file, inode))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_writers_rotate_one_log_and_the_newest_lines_are_kept_in_order_and_private() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("service.log");
        let mut writers = [0, 1].map(|_| LogFile { size_limit: 6, ..LogFile::new(path.clone()) });
        for number in 10..=20 {
            writers[number % 2].append(format!("{number}\n").as_bytes()).unwrap();
        }
        let files = ["log.3", "log.2", "log.1", "log"].map(|ending| path.with_extension(ending));
        assert_eq!(fs::read_dir(&folder).unwrap().count(), files.len());
        assert!(files.iter().all(|file| fs::metadata(file).unwrap().mode() & 0o777 == 0o600));
        assert_eq!(files.map(|file| fs::read_to_string(file).unwrap()), ["14\n15\n", "16\n17\n", "18\n19\n", "20\n"]);
    }

    #[test]
    fn a_log_that_could_not_be_written_or_was_removed_begins_again() {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("state");
        let mut log = LogFile::new(folder.join("service.log"));
        assert!(log.append(b"lost\n").is_err());
        fs::create_dir(&folder).unwrap();
        log.append(b"removed\n").unwrap();
        fs::remove_file(&log.path).unwrap();
        log.append(b"kept\n").unwrap();
        assert_eq!(fs::read_to_string(&log.path).unwrap(), "kept\n");
    }
}
