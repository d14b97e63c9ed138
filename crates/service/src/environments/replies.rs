//! What the functions of `builds.sh` print.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use gleaner_transport::RequestError;

/// An error that is longer loses its middle.
const LONGEST_ERROR: usize = 800;
const LONGEST_PROGRESS: usize = 100;

/// The answer of `find_build`.
#[derive(Default)]
pub(super) struct Search {
    /// The environment's folder, in which builds are known by their numbers.
    folder: String,
    ready: Option<String>,
    running: Option<String>,
    next: String,
    /// A build has been changed since it was made.
    pub(super) found_spoiled: bool,
    /// The tool that a build would need and that the host lacks, with the host's `uname -sm`.
    pub(super) lacks: Option<String>,
    pub(super) system: String,
    /// What the ready build holds. Each package has its version.
    pub(super) programs: BTreeSet<String>,
    pub(super) packages: BTreeMap<String, String>,
}

impl Search {
    pub(super) fn parse(lines: &[String]) -> Result<Self, RequestError> {
        let mut search = Self::default();
        for (word, value) in lines.iter().filter_map(|line| line.split_once(' ')) {
            match word {
                "folder" => search.folder = value.into(),
                "ready" => search.ready = Some(value.into()),
                "running" => search.running = Some(value.into()),
                "next" => search.next = value.into(),
                "spoiled" => search.found_spoiled = true,
                "lacks" => search.lacks = Some(value.into()),
                "system" => search.system = value.into(),
                "program" => drop(search.programs.insert(value.into())),
                "package" => search.packages.extend(value.split_once(' ').map(|(name, it)| (name.into(), it.into()))),
                _ => {}
            }
        }
        if search.folder.is_empty() || search.next.is_empty() {
            return Err(RequestError::Failed("its `setup` ends the shell that runs it".into()));
        }
        Ok(search)
    }

    /// The folder of a build that can be used.
    pub(super) fn ready(&self) -> Option<String> {
        Some(format!("{}/{}", self.folder, self.ready.as_ref()?))
    }

    /// The folder of a build that has not ended.
    pub(super) fn running(&self) -> Option<String> {
        Some(format!("{}/{}", self.folder, self.running.as_ref()?))
    }

    /// The folder for a new build.
    pub(super) fn next(&self) -> String {
        format!("{}/{}", self.folder, self.next)
    }
}

/// The answer of `follow_build`.
pub(super) struct BuildState {
    /// The installer's exit status, once it has ended.
    pub(super) status: Option<i32>,
    /// This changes as long as the builder lives.
    pub(super) beat: String,
    /// The last lines of the log that are not blank, with paths as the user knows them.
    log: Vec<String>,
}

impl BuildState {
    /// `originals` is the folder here of which the build has a copy.
    pub(super) fn parse(lines: &[String], build: &str, originals: &Path) -> Self {
        let originals = originals.to_string_lossy();
        let copies = format!("{build}/source");
        let log = lines.iter().skip(2).map(|line| {
            let line = console::strip_ansi_codes(line).replace(&copies, originals.trim_end_matches('/'));
            Vec::from_iter(line.split_whitespace()).join(" ")
        });
        Self {
            status: lines.first().and_then(|status| status.trim().parse().ok()),
            beat: lines.get(1).cloned().unwrap_or_default(),
            log: log.filter(|line| line.contains(char::is_alphanumeric)).collect(),
        }
    }

    /// What the installer printed last.
    pub(super) fn progress(&self) -> Option<String> {
        Some(console::truncate_str(self.log.last()?, LONGEST_PROGRESS, "...").into())
    }

    /// The log from its first error on, in one line. With no line that looks like an error, it is the last few.
    pub(super) fn error(&self) -> String {
        let is_error =
            |line: &String| ["error", "fatal", "critical", "×"].iter().any(|it| line.to_lowercase().starts_with(it));
        let first = self.log.iter().position(is_error).unwrap_or(self.log.len().saturating_sub(5));
        let text = self.log[first..].join(" ");
        let letters = Vec::from_iter(text.strip_prefix("error: ").unwrap_or(&text).chars());
        match letters.len() {
            0 => format!("it printed nothing, and its exit code was {}", self.status.unwrap_or_default()),
            1..=LONGEST_ERROR => String::from_iter(letters),
            length => {
                let start = String::from_iter(&letters[..LONGEST_ERROR / 4]);
                format!("{start} ... {}", String::from_iter(&letters[length - 3 * LONGEST_ERROR / 4..]))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn state(log: &str) -> BuildState {
        BuildState::parse(
            &Vec::from_iter(format!("1\nbeat 3\n{log}").lines().map(String::from)),
            "/h/e/1",
            Path::new("/p"),
        )
    }

    #[test]
    fn an_error_begins_at_its_first_line_and_has_the_users_own_paths() {
        let log = "Using CPython\n\u{1b}[31merror\u{1b}[0m: Failed to parse\n\n  cause: /h/e/1/source/r.txt:2\n───\n";
        assert_eq!(state(log).error(), "Failed to parse cause: /p/r.txt:2");
        assert_eq!(state("").error(), "it printed nothing, and its exit code was 1");
    }

    #[test]
    fn a_long_error_keeps_what_failed_and_why() {
        let error = state(&format!("error: Failed to build x\n{}gcc: not found", "é frame\n".repeat(500))).error();
        assert!(error.starts_with("Failed to build x") && error.ends_with("gcc: not found"), "{error}");
        assert_eq!(error.chars().count(), LONGEST_ERROR + " ... ".len());
    }
}
