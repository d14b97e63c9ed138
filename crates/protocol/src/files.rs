//! Hashing and moving files, as both the service and the agent do.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

/// The hash of a file's bytes, which is its name in a cache of inputs.
pub fn hash_of(file: &Path) -> io::Result<String> {
    Ok(blake3::Hasher::new().update_reader(File::open(file)?)?.finalize().to_string())
}

/// Moves a file or folder so that it appears whole or not at all. Across file systems it is copied, and the original
/// stays.
pub fn move_atomically(from: &Path, to: &Path) -> io::Result<()> {
    let folder = to.parent().unwrap_or(to);
    fs::create_dir_all(folder)?;
    match fs::rename(from, to) {
        Err(error) if error.kind() == ErrorKind::CrossesDevices => {
            let beside = tempfile::Builder::new().prefix(".gleaner-").tempdir_in(folder)?;
            let copy = beside.path().join("new");
            for entry in WalkDir::new(from).follow_links(true) {
                let original = entry?.into_path();
                let inside = original.strip_prefix(from).unwrap_or(&original);
                copy_with_time(&original, &PathBuf::from_iter(copy.components().chain(inside.components())))?;
            }
            fs::rename(copy, to)
        }
        result => result,
    }
}

fn copy_with_time(from: &Path, to: &Path) -> io::Result<()> {
    if from.is_dir() {
        // A private folder stays so.
        return fs::DirBuilder::new().mode(fs::metadata(from)?.mode() | 0o700).create(to);
    }
    fs::copy(from, to)?;
    File::open(to)?.set_modified(fs::metadata(from)?.modified()?)
}
