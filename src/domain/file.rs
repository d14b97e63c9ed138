//! How tasks name files.

use std::path::{Component, Path, PathBuf};

use glob::{MatchOptions, Pattern};
use serde::{Deserialize, Serialize};

use super::Bytes;

/// A file, folder or glob, by a relative path that has `..` only at its start.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct FileRef {
    pub(crate) path: String,
    /// Only what the user wrote makes a glob: a parameter's value never does.
    pub(crate) is_glob: bool,
}

impl FileRef {
    /// As in a shell: `*` matches neither `/` nor a leading dot.
    pub(crate) const GLOBBING: MatchOptions =
        MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

    pub(crate) fn literal(path: impl Into<String>) -> Self {
        Self { path: path.into(), is_glob: false }
    }

    /// The longest leading part with no wildcard: everything that this covers is at or under it.
    pub(crate) fn root(&self) -> &str {
        match self.path.find(['*', '?', '[']).filter(|_| self.is_glob) {
            Some(wildcard) => &self.path[..self.path[..wildcard].rfind('/').unwrap_or(0)],
            None => &self.path,
        }
    }

    /// Whether `path` is something that this names, or lies inside it.
    pub(crate) fn covers(&self, path: &str) -> bool {
        if !self.is_glob {
            return Path::new(path).starts_with(&self.path);
        }
        let Ok(pattern) = Pattern::new(&self.path) else { return false };
        Path::new(path)
            .ancestors()
            .any(|part| !part.as_os_str().is_empty() && pattern.matches_path_with(part, Self::GLOBBING))
    }

    /// Whether this glob could match something inside `folder`.
    pub(crate) fn reaches_into(&self, folder: &str) -> bool {
        let mut leads = Path::new(&self.path).ancestors().skip(1).filter_map(|lead| Pattern::new(lead.to_str()?).ok());
        self.is_glob && leads.any(|lead| lead.matches_with(folder, Self::GLOBBING))
    }

    /// The same files, named from the root of the file system.
    pub(crate) fn under(&self, base: &Path) -> Self {
        let base = base.to_string_lossy();
        let base = if self.is_glob { Pattern::escape(&base) } else { base.into_owned() };
        Self { path: normalize(&Path::new(&base).join(&self.path)).to_string_lossy().into_owned(), ..*self }
    }
}

/// What a `<file>` element says about where a file is kept.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Custody {
    pub(crate) size: Option<Bytes>,
    pub(crate) transfer: bool,
    pub(crate) download: bool,
    /// Disks that hold it already, each with its path under the disk's `datadir`.
    pub(crate) copies: Vec<(String, String)>,
}

impl Custody {
    /// It is no real file, and only makes one task wait for another.
    pub(crate) fn only_orders(&self) -> bool {
        !self.transfer && !self.download && self.copies.is_empty()
    }

    pub(crate) fn copy_on(&self, disk: &str) -> Option<&str> {
        self.copies.iter().find(|(name, _)| name == disk).map(|(_, path)| path.as_str())
    }
}

/// Resolves `.` and `..` without looking at the file system.
pub(crate) fn normalize(path: &Path) -> PathBuf {
    let text = path.as_os_str().as_encoded_bytes();
    let mut parts = text.strip_prefix(b"/").unwrap_or(text).split(|&byte| byte == b'/');
    // Most paths are, and a sweep can have millions.
    let is_normal = parts.all(|part| !matches!(part, b"" | b"." | b".."));
    if is_normal {
        return path.into();
    }
    let mut normal = PathBuf::new();
    for part in path.components() {
        match (part, normal.components().next_back()) {
            (Component::CurDir, _) | (Component::ParentDir, Some(Component::RootDir)) => {}
            (Component::ParentDir, Some(Component::Normal(_))) => drop(normal.pop()),
            _ => normal.push(part),
        }
    }
    normal
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_covers_what_is_inside_it_and_not_its_namesakes() {
        let folder = FileRef::literal("out");
        assert_eq!(["out", "out/a/b", "outer"].map(|path| folder.covers(path)), [true, true, false]);
    }

    #[test]
    fn a_glob_matches_as_in_a_shell() {
        let glob = FileRef { path: "out/r*.csv".into(), is_glob: true };
        assert_eq!(glob.root(), "out");
        assert_eq!(["out/r1.csv", "out/r/1.csv", "out/r2.csv/x"].map(|path| glob.covers(path)), [true, false, true]);
        assert!(!FileRef { path: "*".into(), is_glob: true }.covers(".git/config"));
        assert!(glob.under(Path::new("/a[1]")).covers("/a[1]/out/r1.csv"));
    }

    #[test]
    fn dots_are_resolved_but_leading_parents_stay() {
        assert_eq!(normalize(Path::new("./a/../../b/./c/")), Path::new("../b/c"));
        assert_eq!(normalize(Path::new("/a/../../b")), Path::new("/b"));
    }
}
