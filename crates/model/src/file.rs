//! How tasks name files.

use std::path::{Component, Path, PathBuf};

use glob::{MatchOptions, Pattern};
use serde::{Deserialize, Serialize};

use super::Bytes;

/// A file, folder or glob, by a relative path that has `..` only at its start.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FileRef {
    pub path: String,
    /// Only what the user wrote makes a glob: a parameter's value never does.
    pub is_glob: bool,
}

impl FileRef {
    /// As in a shell: `*` matches neither `/` nor a leading dot.
    pub const GLOBBING: MatchOptions =
        MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

    pub fn literal(path: impl Into<String>) -> Self {
        Self { path: path.into(), is_glob: false }
    }

    /// The longest leading part with no wildcard: everything that this covers is at or under it.
    pub fn root(&self) -> &str {
        match self.path.find(['*', '?', '[']).filter(|_| self.is_glob) {
            Some(wildcard) => &self.path[..self.path[..wildcard].rfind('/').unwrap_or(0)],
            None => &self.path,
        }
    }

    /// The path's text before its first wildcard.
    pub fn fixed_start(&self) -> &str {
        self.path.split(['*', '?', '[']).next().filter(|_| self.is_glob).unwrap_or(&self.path)
    }

    /// The name that a pattern spells, if its wildcards are taken as plain letters. It undoes `Pattern::escape`.
    pub fn unescape(pattern: &str) -> String {
        let mut name = String::new();
        let mut rest = pattern;
        while let Some(letter) = rest.chars().next() {
            if let [b'[', escaped @ (b'*' | b'?' | b'[' | b']'), b']', ..] = *rest.as_bytes() {
                name.push(escaped.into());
                rest = &rest[3..];
            } else {
                name.push(letter);
                rest = &rest[letter.len_utf8()..];
            }
        }
        name
    }

    /// Whether `path` is something that this names, or lies inside it. A glob also names the file that is spelled
    /// just as it is, since nobody can know beforehand whether a task will write `r[ab].txt` or `ra.txt`.
    pub fn covers(&self, path: &str) -> bool {
        if !self.is_glob {
            return Path::new(path).starts_with(&self.path);
        }
        let matches = |pattern: &str| {
            let Ok(pattern) = Pattern::new(pattern) else { return false };
            let mut parts = Path::new(path).ancestors().filter(|part| !part.as_os_str().is_empty());
            parts.any(|part| pattern.matches_path_with(part, Self::GLOBBING))
        };
        matches(&self.path) || path.contains('[') && matches(&self.with_plain_names_of(path))
    }

    /// This glob with each part escaped that spells one of the names in `path`.
    fn with_plain_names_of(&self, path: &str) -> String {
        let parts = self.path.split('/').map(|part| {
            let name = Self::unescape(part);
            if path.split('/').any(|other| other == name) { Pattern::escape(&name) } else { part.to_owned() }
        });
        Vec::from_iter(parts).join("/")
    }

    /// Whether this glob could match something inside `folder`.
    pub fn reaches_into(&self, folder: &str) -> bool {
        let mut leads = Path::new(&self.path).ancestors().skip(1).filter_map(|lead| Pattern::new(lead.to_str()?).ok());
        self.is_glob && leads.any(|lead| lead.matches_with(folder, Self::GLOBBING))
    }

    /// The same files, named by an absolute path. `base` is the folder that this path is relative to.
    pub fn under(&self, base: &Path) -> Self {
        let base = base.to_string_lossy();
        let base = if self.is_glob { Pattern::escape(&base) } else { base.into_owned() };
        Self { path: normalize(&Path::new(&base).join(&self.path)).to_string_lossy().into_owned(), ..*self }
    }
}

/// What a `<file>` element says about where a file is kept.
#[derive(Clone, Debug, PartialEq)]
pub struct FilePlacement {
    pub size: Option<Bytes>,
    pub transfer: bool,
    pub download: bool,
    /// The disks that hold the file already, each with the file's path under the disk's `datadir`.
    pub copies: Vec<(String, String)>,
}

impl FilePlacement {
    /// Whether this is no real file, and only makes one task wait for another.
    pub fn only_orders(&self) -> bool {
        !self.transfer && !self.download && self.copies.is_empty()
    }

    pub fn copy_on(&self, disk: &str) -> Option<&str> {
        self.copies.iter().find(|(name, _)| name == disk).map(|(_, path)| path.as_str())
    }
}

/// Resolves `.` and `..` without looking at the file system.
pub fn normalize(path: &Path) -> PathBuf {
    let text = path.as_os_str().as_encoded_bytes();
    let mut parts = text.strip_prefix(b"/").unwrap_or(text).split(|&byte| byte == b'/');
    // Most paths are normal already, and a sweep can have millions.
    let is_normal = parts.all(|part| !matches!(part, b"" | b"." | b".."));
    if is_normal {
        return path.into();
    }
    let mut normal = PathBuf::new();
    for part in path.components() {
        match (part, normal.components().next_back()) {
            (Component::CurDir, _) | (Component::ParentDir, Some(Component::RootDir)) => {}
            (Component::ParentDir, Some(Component::Normal(_))) => {
                normal.pop();
            }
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
    fn a_glob_covers_the_name_that_is_spelled_as_it_is() {
        let glob = FileRef { path: "d[old]/r[ab].txt".into(), is_glob: true }.under(Path::new("/a[1]"));
        let paths = ["do/ra.txt", "d[old]/r[ab].txt", "d[old]/rb.txt", "do/r[ab].txt/x", "d[old]/r[a].txt"];
        assert_eq!(paths.map(|path| glob.covers(&format!("/a[1]/{path}"))), [true, true, true, true, false]);
    }

    #[test]
    fn dots_are_resolved_but_leading_parents_stay() {
        assert_eq!(normalize(Path::new("./a/../../b/./c/")), Path::new("../b/c"));
        assert_eq!(normalize(Path::new("/a/../../b")), Path::new("/b"));
    }
}
