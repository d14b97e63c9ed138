//! All that a host is sent for one build: an archive of the scripts and the small files, and each large file by itself.
//! A wheel then stays in the disk's cache, and is not sent again for an edit of the code beside it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use gleaner_model::{Bytes, Environment};
use gleaner_protocol::{EntryKind, content_of, find_program, hash_of};
use gleaner_spec::EnvironmentKind;
use tempfile::NamedTempFile;

use super::BUILDS_SH;
use super::files::EnvironmentFiles;
use crate::data::host_cache::{FileToSend, FilesToSend};

const INSTALL_SH: &str = include_str!("shell/install.sh");
const LARGEST_IN_ARCHIVE: Bytes = Bytes(1 << 20);
/// The time of every file in the archive. A wheel cannot be built from files older than 1980.
const FILE_TIME: u64 = 1_000_000_000;

pub(super) struct Parcel {
    pub(super) files: FilesToSend,
    /// The archive's name among those.
    pub(super) archive: String,
}

impl Parcel {
    /// `snapshots` holds each of the `files` under its hash, and `tool` is a program of this machine's that the host
    /// lacks.
    pub(super) fn pack(
        kind: EnvironmentKind,
        files: &EnvironmentFiles,
        snapshots: &Path,
        tool: Option<(String, PathBuf)>,
    ) -> io::Result<Self> {
        let mut archive = tar::Builder::new(NamedTempFile::new_in(snapshots)?);
        let root = files.root();
        let mut large = Vec::new();
        for entry in files.entries.iter() {
            let EntryKind::File { size, executable, .. } = entry.kind else { continue };
            let path = files.place_of(&entry.path, root);
            let local = snapshots.join(&entry.hash);
            if size > LARGEST_IN_ARCHIVE && !executable && !path.contains('\n') || kind.is_image() {
                let hash = entry.hash.clone();
                large.push((path, FileToSend { hash, size, is_lasting: !kind.is_image(), local, remote: None }));
            } else {
                append(&mut archive, &path, size.0, executable, File::open(local)?)?;
            }
        }
        if let Some((name, local)) = tool {
            let hash = content_of(&local, &fs::metadata(&local)?)?.hash.to_string();
            large.push((name, passing_file(local, hash)?));
        }
        let list = String::from_iter(large.iter().map(|(path, file)| format!("{} {path}\n", file.hash)));
        for (name, text) in scripts(kind).into_iter().chain([("large.list", &*list)]) {
            append(&mut archive, name, text.len() as u64, false, text.as_bytes())?;
        }

        let archive = archive.into_inner()?;
        let hash = hash_of(archive.path())?;
        archive.persist(snapshots.join(&hash))?;
        let mut files = FilesToSend::from_iter(large.into_iter().map(|(_, file)| (file.hash.clone(), file)));
        files.insert(hash.clone(), passing_file(snapshots.join(&hash), hash.clone())?);
        Ok(Self { files, archive: hash })
    }
}

/// The scripts that make and enter a build, by their names in it.
pub(super) fn scripts(kind: EnvironmentKind) -> [(&'static str, &'static str); 3] {
    let launcher =
        if kind.is_image() { include_str!("shell/run-image.sh") } else { include_str!("shell/run-packages.sh") };
    [("builds.sh", BUILDS_SH), ("install.sh", INSTALL_SH), ("run", launcher)]
}

/// A file that is of no use in a disk's cache, as the build keeps it.
fn passing_file(local: PathBuf, hash: String) -> io::Result<FileToSend> {
    Ok(FileToSend { hash, size: Bytes(fs::metadata(&local)?.len()), is_lasting: false, local, remote: None })
}

fn append(
    archive: &mut tar::Builder<NamedTempFile>,
    path: &str,
    size: u64,
    is_executable: bool,
    contents: impl Read,
) -> io::Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_size(size);
    header.set_mode(if is_executable { 0o755 } else { 0o644 });
    header.set_mtime(FILE_TIME);
    header.set_uid(0);
    header.set_gid(0);
    archive.append_data(&mut header, path, contents)
}

/// The user's own copy of a tool, if a host whose `uname -sm` is `system` might run it. The host tries it first.
pub(super) fn own_tool(name: &str, system: &str, environment: &Environment) -> Option<PathBuf> {
    let own = rustix::system::uname();
    if system != format!("{} {}", own.sysname().to_string_lossy(), own.machine().to_string_lossy()) {
        return None;
    }
    // Where micromamba's shell function is set up, the program itself is often not on the PATH.
    let of_shell =
        environment.get("MAMBA_EXE").map(PathBuf::from).filter(|path| path.ends_with(name) && path.is_file());
    find_program(name, Path::new("/"), environment.get("PATH").map(Into::into)).or(of_shell)
}
