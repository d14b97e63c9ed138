//! The files at one end of a connection: the client's own, or its mirror. Both ends look at, send and place files alike.
//!
//! A file arrives under its hash in the folder `incoming`, where a transfer that broke off goes on. It is put in place
//! only when it is whole, and only if its path still has what the other end was told.

mod index;
#[cfg(test)]
mod tests;

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use gleaner_home::{private_file, private_folder};
use gleaner_model::mirror;
use gleaner_protocol::{FileVersion, MOST_DATA, hash_of, nanoseconds};
use gleaner_service::flush;
use index::HashIndex;
use serde::{Deserialize, Serialize};

use crate::RemoteError;
use crate::wire::Remainder;

/// The content of every folder. No file has this hash.
pub(crate) const FOLDER: &str = "folder";
/// Files are flushed in groups, as the parts of a group can be written side by side.
const FLUSHED_TOGETHER: usize = 500;

/// A file or a folder. A link counts as what it leads to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    /// A file's hash, or `FOLDER`.
    pub(crate) content: String,
    pub(crate) size: u64,
    /// In nanoseconds since the epoch.
    modified: i64,
    is_executable: bool,
    /// Only its owner may use it.
    is_private: bool,
}

/// What a path is to have.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Change {
    pub(crate) path: String,
    /// The content that the path must still have.
    pub(crate) from: Option<String>,
    pub(crate) to: Option<Entry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Outcome {
    Done,
    /// One of the two files has changed since it was looked at.
    Overtaken,
    /// The folder that was to go holds something, or is needed.
    InUse,
    Failed(String),
}

impl Change {
    /// The file that the path is to have, if its content is new there.
    pub(crate) fn new_file(&self) -> Option<&Entry> {
        self.to.as_ref().filter(|entry| !entry.is_folder() && self.from.as_ref() != Some(&entry.content))
    }
}

impl Entry {
    fn of(content: String, found: &Metadata) -> Self {
        let is_private = found.mode() & 0o077 == 0;
        if found.is_dir() {
            return Self { content, size: 0, modified: 0, is_executable: true, is_private };
        }
        let modified = nanoseconds(found.mtime(), found.mtime_nsec()).unwrap_or_default();
        Self { content, size: found.len(), modified, is_executable: found.mode() & 0o100 != 0, is_private }
    }

    #[cfg(test)]
    pub(crate) fn example(content: &str) -> Self {
        Self {
            content: content.into(),
            size: content.len() as u64,
            modified: 0,
            is_executable: false,
            is_private: false,
        }
    }

    pub(crate) fn is_folder(&self) -> bool {
        self.content == FOLDER
    }

    /// The mode to make it with, from which the umask then takes its part.
    fn mode(&self) -> u32 {
        (if self.is_executable { 0o777 } else { 0o666 }) & (if self.is_private { 0o700 } else { 0o777 })
    }
}

pub(crate) fn content_of(entry: Option<&Entry>) -> Option<&str> {
    entry.map(|entry| entry.content.as_str())
}

/// Whether the error says that nothing is at a path.
pub(crate) fn is_absence(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

pub(crate) struct Tree {
    root: PathBuf,
    incoming: PathBuf,
    index: HashIndex,
    /// The permissions that this process's umask lets new files have.
    allowed_mode: u32,
}

impl Tree {
    /// `state` is a folder for the tree's own records.
    pub(crate) fn open(root: &Path, state: &Path) -> Result<Self, RemoteError> {
        let incoming = state.join("incoming");
        let allowed_mode = private_folder(&incoming).and_then(|()| allowed_mode(&incoming));
        let allowed_mode = allowed_mode.map_err(RemoteError::cannot(format!("write in {}", state.display())))?;
        Ok(Self { root: root.into(), incoming, index: HashIndex::open(&state.join("hashes.db"))?, allowed_mode })
    }

    pub(crate) fn full_path(&self, path: &str) -> PathBuf {
        mirror::under(&self.root, path.as_ref())
    }

    /// What is at the path. A socket or the like counts as nothing.
    pub(crate) fn look(&mut self, path: &str) -> Result<Option<Entry>, RemoteError> {
        let file = self.full_path(path);
        let unreadable = || RemoteError::cannot(format!("read {path}"));
        let found = match fs::metadata(&file) {
            Ok(found) if found.is_dir() => return Ok(Some(Entry::of(FOLDER.into(), &found))),
            Ok(found) if found.is_file() => found,
            Err(error) if !is_absence(&error) => return Err(unreadable()(error)),
            _ => return Ok(None),
        };
        if let Some(hash) = self.index.hash_of(path, &found)? {
            return Ok(Some(Entry::of(hash, &found)));
        }
        let version = FileVersion::of(&found);
        let is_settled = version.is_settled();
        let hash = match hash_of(&file) {
            Err(error) if is_absence(&error) => return Ok(None),
            hashed => hashed.map_err(unreadable())?,
        };
        if is_settled && fs::metadata(&file).is_ok_and(|now| FileVersion::of(&now) == version) {
            self.index.note(path, &found, &hash);
        }
        Ok(Some(Entry::of(hash, &found)))
    }

    /// Stores the hashes that `look` has worked out.
    pub(crate) fn save(&mut self) -> Result<(), RemoteError> {
        Ok(self.index.save()?)
    }

    /// How many bytes of a file of that hash and size are here already.
    pub(crate) fn received(&self, hash: &str, size: u64) -> Result<u64, RemoteError> {
        if self.copy_of(hash)?.is_some() {
            return Ok(size);
        }
        Ok(fs::metadata(self.arrival(hash)?).map_or(0, |part| part.len().min(size)))
    }

    fn copy_of(&self, hash: &str) -> Result<Option<PathBuf>, RemoteError> {
        for path in self.index.paths_with(hash)? {
            let file = self.full_path(&path);
            if let Ok(found) = fs::metadata(&file)
                && self.index.hash_of(&path, &found)?.is_some_and(|own| own == hash)
            {
                return Ok(Some(file));
            }
        }
        Ok(None)
    }

    fn arrival(&self, hash: &str) -> Result<PathBuf, RemoteError> {
        let hash = blake3::Hash::from_hex(hash).map_err(|_| RemoteError::Failed(format!("`{hash}` is no hash")))?;
        Ok(self.incoming.join(hash.to_string()))
    }

    pub(crate) fn receive(&self, hash: &str, offset: u64, data: &[u8]) -> Result<(), RemoteError> {
        let written = private_file(&self.arrival(hash)?).and_then(|part| part.write_all_at(data, offset));
        written.map_err(RemoteError::cannot(format!("write in {}", self.incoming.display())))
    }

    /// Gives `send` each piece with its offset. If the file has changed or gone, its receiver finds that out by the hash.
    pub(crate) fn send(
        &self,
        Remainder { path, offset, .. }: &Remainder,
        mut send: impl FnMut(u64, &[u8]) -> Result<(), RemoteError>,
    ) -> Result<(), RemoteError> {
        let unreadable = || RemoteError::cannot(format!("read {path}"));
        let mut file = match File::open(self.full_path(path)) {
            Err(error) if is_absence(&error) => return Ok(()),
            opened => opened.map_err(unreadable())?,
        };
        let mut offset = file.seek(SeekFrom::Start(*offset)).map_err(unreadable())?;
        let mut piece = Vec::new();
        while (&file).take(MOST_DATA as u64).read_to_end(&mut piece).map_err(unreadable())? > 0 {
            send(offset, &piece)?;
            offset += piece.len() as u64;
            piece.clear();
        }
        Ok(())
    }

    /// Makes the changes in order, and returns once they are on the disk.
    pub(crate) fn place(&mut self, changes: &[Change]) -> Result<Vec<Outcome>, RemoteError> {
        let mut outcomes = Vec::new();
        for group in changes.chunks(FLUSHED_TOGETHER) {
            let mut written = Vec::new();
            for change in group {
                let outcome = self.apply(change).unwrap_or_else(|error| Outcome::Failed(error.to_string()));
                written.extend((outcome == Outcome::Done && change.to.is_some()).then(|| self.full_path(&change.path)));
                outcomes.push(outcome);
            }
            flush(written.iter().map(PathBuf::as_path), &self.root)
                .map_err(RemoteError::cannot("flush what was sent"))?;
        }
        self.save()?;
        Ok(outcomes)
    }

    fn apply(&mut self, change @ Change { path, from, to }: &Change) -> Result<Outcome, RemoteError> {
        let target = self.full_path(path);
        let unwritable = || RemoteError::cannot(format!("write {path}"));
        // A large file takes long to check and to copy, so the path is looked at only after that.
        let new_file = match change.new_file().map(|entry| self.whole_file(entry, &target, path)).transpose()? {
            Some(None) => return Ok(Outcome::Overtaken),
            file => file.flatten(),
        };
        let found = self.look(path)?;
        let [had, gets] = [&found, to].map(|entry| content_of(entry.as_ref()));
        if had != from.as_deref() && had != gets {
            return Ok(Outcome::Overtaken);
        }
        if had == Some(FOLDER) && gets != had {
            if target.is_symlink() || fs::remove_dir(&target).is_err() {
                return Ok(Outcome::InUse);
            }
        } else if had.is_some() && had != gets && new_file.is_none() {
            fs::remove_file(&target).map_err(unwritable())?;
        }
        match (to, new_file) {
            (None, _) => self.index.forget(path),
            (Some(entry), _) if entry.is_folder() => {
                let make = || fs::DirBuilder::new().recursive(true).mode(entry.mode()).create(&target);
                fs::create_dir_all(target.parent().unwrap_or(&target)).and_then(|()| make()).map_err(unwritable())?;
            }
            (Some(entry), new_file) => {
                let file = new_file.as_deref().unwrap_or(&target);
                self.set_metadata(file, entry).map_err(unwritable())?;
                if let Some(file) = new_file {
                    file.persist(&target).map_err(|failure| unwritable()(failure.error))?;
                }
                self.index.note(path, &fs::metadata(&target).map_err(unwritable())?, &entry.content);
            }
        }
        Ok(Outcome::Done)
    }

    /// A hidden file beside `target` with the entry's content, or `None` if that has not arrived.
    fn whole_file(&self, entry: &Entry, target: &Path, path: &str) -> Result<Option<tempfile::TempPath>, RemoteError> {
        let arrival = self.arrival(&entry.content)?;
        let copy = self.copy_of(&entry.content)?;
        let folder = target.parent().unwrap_or(target);
        let make = || {
            fs::create_dir_all(folder)?;
            let mut file = tempfile::Builder::new().prefix(".gleaner-").tempfile_in(folder)?;
            let source = copy.as_ref().unwrap_or(&arrival);
            // The state folder may be on another file system than the target.
            if source.exists() && (copy.is_some() || fs::rename(source, file.path()).is_err()) {
                io::copy(&mut File::open(source)?, file.as_file_mut())?;
            }
            fs::remove_file(&arrival).or_else(|error| if is_absence(&error) { Ok(()) } else { Err(error) })?;
            Ok((hash_of(file.path())? == entry.content).then(|| file.into_temp_path()))
        };
        make().map_err(RemoteError::cannot(format!("write {path}")))
    }

    fn set_metadata(&self, file: &Path, entry: &Entry) -> io::Result<()> {
        let file = File::open(file)?;
        file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_nanos(entry.modified.max(0).cast_unsigned()))?;
        // Some file systems have no permissions to set.
        file.set_permissions(Permissions::from_mode(entry.mode() & self.allowed_mode)).ok();
        Ok(())
    }

    /// Removes what broken transfers have left, and gives its size.
    pub(crate) fn drop_arrivals(&self) -> u64 {
        let parts = fs::read_dir(&self.incoming).into_iter().flatten().flatten();
        parts
            .filter_map(|part| part.metadata().ok().filter(|_| fs::remove_file(part.path()).is_ok()))
            .map(|it| it.len())
            .sum()
    }
}

/// The umask can be read only by changing it, which other threads would see. So this makes a file and looks at that.
fn allowed_mode(folder: &Path) -> io::Result<u32> {
    let make = |path: &Path| File::options().write(true).create_new(true).mode(0o777).open(path);
    Ok(tempfile::Builder::new().make_in(folder, make)?.as_file().metadata()?.mode() & 0o777)
}
