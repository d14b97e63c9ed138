//! Paths in a mirror, which is a server's copy of the files that one client's sweeps need.
//!
//! A client's file `/a/b` is at `ROOT/a/b`. The root is known by its name, so a stored sweep needs no mark that it came
//! from a client.

use std::path::{Path, PathBuf};

use crate::normalize;

/// The folder in the state folder that holds all mirrors.
const MIRRORS: &str = "mirrors";
const PREFIX: &str = "client-";
pub const CLIENT_ID_LENGTH: usize = 16;

/// The root of a client's mirror, or `None` if no client can have that id.
pub fn root_for(state_folder: &Path, client: &str) -> Option<PathBuf> {
    is_client_id(client).then(|| state_folder.join(MIRRORS).join(format!("{PREFIX}{client}")))
}

fn is_client_id(text: &str) -> bool {
    text.len() == CLIENT_ID_LENGTH && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The root of the mirror that holds the absolute path, if one does.
pub fn root_of(path: &Path) -> Option<&Path> {
    path.ancestors().find(|folder| {
        let client = folder.file_name().and_then(|name| name.to_str()?.strip_prefix(PREFIX));
        client.is_some_and(is_client_id) && folder.parent().is_some_and(|parent| parent.ends_with(MIRRORS))
    })
}

/// Where a path that the user wrote in the folder `base` leads. In a mirror, an absolute path is one of the client's.
pub fn resolve(base: &Path, written: &Path) -> PathBuf {
    match root_of(base) {
        Some(root) if written.is_absolute() && !written.starts_with(root) && !is_stream(written) => {
            under(root, written)
        }
        _ => normalize(&base.join(written)),
    }
}

/// Where the client's absolute path is in the mirror with that root. No `..` leads out of the mirror.
pub fn under(root: &Path, path: &Path) -> PathBuf {
    PathBuf::from_iter(root.components().chain(normalize(&Path::new("/").join(path)).components().skip(1)))
}

/// The client's name for a path in the mirror with that root.
pub fn on_client(root: &Path, path: &Path) -> Option<PathBuf> {
    Some(normalize(&Path::new("/").join(path.strip_prefix(root).ok()?)))
}

/// The folder and those above it, as far as the user who named it can see. The folders above a mirror are the server's.
pub fn ancestors(folder: &Path) -> impl Iterator<Item = &Path> {
    let top = root_of(folder).unwrap_or(Path::new(""));
    folder.ancestors().take_while(move |above| above.starts_with(top))
}

/// Whether the absolute path names a pipe, a terminal or the like, which each process has its own of.
pub fn is_stream(path: &Path) -> bool {
    path.starts_with("/proc") || path.starts_with("/dev") && !path.starts_with("/dev/shm")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_absolute_path_stays_in_the_mirror_that_it_was_written_in() {
        let root = root_for("/state".as_ref(), "0123456789abcdef").unwrap();
        let base = root.join("home/me");
        let resolved = |base: &Path, written: &str| resolve(base, written.as_ref());
        assert_eq!(resolved(&base, "/data/../../s.csv"), root.join("s.csv"));
        assert_eq!(resolved(&base, "../s.csv"), root.join("home/s.csv"));
        assert_eq!(resolved(&base, "/dev/stdin"), Path::new("/dev/stdin"));
        assert_eq!(resolved("/state/mirrors/client-a".as_ref(), "/s.csv"), Path::new("/s.csv"));
        assert_eq!(on_client(&root, &base), Some("/home/me".into()));
        assert_eq!(ancestors(&base).last(), Some(&*root));
        assert_eq!(ancestors("/a/b".as_ref()).count(), 3);
        assert_eq!(root_for("/state".as_ref(), "../../0123456789"), None);
    }
}
