//! The hashes of files that are looked at again and again, such as programs. Each version is read once.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime};

/// What every parameter's variable begins with.
const PARAMETER_PREFIX: &[u8] = b"GLEANER_PARAM";
/// The start of a zip archive, such as a jar, whose code cannot be searched.
const ARCHIVE_MARK: &[u8] = b"PK\x03\x04";
const MOST_REMEMBERED: usize = 20_000;
const PIECE: u64 = 64 << 10;

static REMEMBERED: Mutex<BTreeMap<FileVersion, Content>> = Mutex::new(BTreeMap::new());

/// One state of a file. Any write changes it, even one that puts the size and the modification time back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileVersion {
    device: u64,
    inode: u64,
    size: u64,
    modified: (i64, i64),
    changed: (i64, i64),
}

#[derive(Clone, Copy)]
pub struct Content {
    pub hash: blake3::Hash,
    /// The file may hold code that reads parameters from the environment.
    pub reads_parameters: bool,
}

impl FileVersion {
    pub fn of(file: &Metadata) -> Self {
        Self {
            device: file.dev(),
            inode: file.ino(),
            size: file.len(),
            modified: (file.mtime(), file.mtime_nsec()),
            changed: (file.ctime(), file.ctime_nsec()),
        }
    }

    pub(super) fn size(self) -> u64 {
        self.size
    }

    pub(super) fn has_grown_from(self, before: Self) -> bool {
        (self.device, self.inode) == (before.device, before.inode) && self.size > before.size
    }

    /// Whether the next write is sure to change the version. File systems keep times coarsely, so a second write within
    /// one tick of their clock would go unseen.
    pub fn is_settled(self) -> bool {
        let (seconds, nanoseconds) = self.changed;
        let tick = if nanoseconds == 0 { Duration::from_secs(2) } else { Duration::from_millis(20) };
        let changed = Duration::new(seconds.max(0).cast_unsigned(), nanoseconds as u32);
        SystemTime::UNIX_EPOCH.elapsed().is_ok_and(|now| now > changed.saturating_add(tick))
    }
}

/// Reads the file, unless this version of it is remembered. `metadata` is the file's, from a moment ago.
pub fn content_of(path: &Path, metadata: &Metadata) -> io::Result<Content> {
    let version = FileVersion::of(metadata);
    if let Some(&known) = REMEMBERED.lock().unwrap_or_else(PoisonError::into_inner).get(&version) {
        return Ok(known);
    }
    let is_settled = version.is_settled();
    let file = File::open(path)?;
    let content = read(&file)?;
    if is_settled && FileVersion::of(&file.metadata()?) == version {
        let mut remembered = REMEMBERED.lock().unwrap_or_else(PoisonError::into_inner);
        if remembered.len() >= MOST_REMEMBERED {
            remembered.clear();
        }
        remembered.insert(version, content);
    }
    Ok(content)
}

fn read(file: &File) -> io::Result<Content> {
    let mut hasher = blake3::Hasher::new();
    let mut reads_parameters = false;
    // The end of each piece stays at the front, as the prefix can lie across two.
    let mut window = Vec::with_capacity(PIECE as usize + PARAMETER_PREFIX.len());
    loop {
        let kept = window.len();
        if file.take(PIECE).read_to_end(&mut window)? == 0 {
            return Ok(Content { hash: hasher.finalize(), reads_parameters });
        }
        reads_parameters |= hasher.count() == 0 && window.starts_with(ARCHIVE_MARK);
        reads_parameters = reads_parameters || memchr::memmem::find(&window, PARAMETER_PREFIX).is_some();
        hasher.update(&window[kept..]);
        window.drain(..window.len().saturating_sub(PARAMETER_PREFIX.len()));
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn an_edit_that_keeps_size_and_time_is_seen_and_so_is_a_parameter_across_two_pieces() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("sim");
        let look = |text: &str| {
            let bytes = " ".repeat(PIECE as usize - 5) + text;
            fs::write(&path, &bytes).unwrap();
            File::open(&path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
            let content = content_of(&path, &fs::metadata(&path).unwrap()).unwrap();
            assert_eq!(content.hash, blake3::hash(bytes.as_bytes()));
            content.reads_parameters
        };
        assert_eq!(["GLEANER_PARAM_x", "GLEANER_CPUS__x"].map(look), [true, false]);
    }
}
