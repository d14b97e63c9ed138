//! What a result was made from, in named parts. These types are a stored format.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

/// Something that a result depends on.
///
/// The paths and names of those that a host has to look at are host text: `${NAME}` stands for a variable of that
/// host, and `$$` for a dollar sign.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    /// A declared input, by its path from the task's folder.
    Input(String),
    /// Where the `<copy>` of a declared input is on the host.
    Location(String),
    /// The text of the host's `setup`.
    Setup,
    /// The task's `environment` file, with the files that it pulls in.
    Environment,
    /// The files of the task's project that every task depends on. The state of this and of the next two is the name of
    /// a stored listing.
    Project,
    /// The names of the project's other files, such as logs and other sweeps' outputs. These are *incidental*.
    ProjectIncidentals,
    /// Those of the incidental files that the task read or named, and the folders that it listed.
    ProjectReads,
    /// A column of a table that the task does not use, but could read from its environment.
    Column(String),
    /// A program as a shell finds it, with `search` in place of the host's `PATH` if the task sets that.
    Program {
        name: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        search: Option<String>,
    },
    /// A file on the host that the command names, by its absolute path.
    File(String),
    /// A folder on the host that an argument names, by its absolute path.
    Folder(String),
    /// The files on the host that a pattern in the command matches.
    Matches(String),
    /// A declared file or folder that stays on the host, by its absolute path there.
    Resident(String),
    /// An environment variable that shell text names.
    Variable(String),
}

/// The state in which a subject was found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Observation {
    /// A hash, or a size and a time. It is only ever compared.
    pub state: String,
    /// Where the program or the files were found.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    #[serde(default, skip_serializing_if = "ChangeDuringRun::is_unchanged")]
    pub meanwhile: ChangeDuringRun,
    /// Whether the file may hold code that reads parameters from the environment.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reads_parameters: bool,
    /// The state of each file of code that a script loads, by its path from the script's folder.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub modules: BTreeMap<String, String>,
    /// A batch job found this on its node, and the login host has none like it. So the login host cannot answer for it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_nodes_own: bool,
}

/// What became of a program or a named file while the attempt ran.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeDuringRun {
    #[default]
    Unchanged,
    /// The file changed as it does when a task writes it: it was made, added to or removed, or it is a database.
    Written,
    /// The file got other contents, from the task or from somebody's editor.
    Rewritten,
}

impl ChangeDuringRun {
    pub fn is_unchanged(&self) -> bool {
        *self == Self::Unchanged
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProvenanceEntry {
    pub subject: Subject,
    #[serde(flatten)]
    pub seen: Observation,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Provenance(pub Vec<ProvenanceEntry>);

impl Subject {
    /// Whether only a host can tell the subject's state. The submitter knows that of the others.
    pub fn is_on_host(&self) -> bool {
        !matches!(self, Self::Input(_) | Self::Location(_) | Self::Setup | Self::Environment | Self::Column(_))
            && !self.is_of_the_project()
    }

    pub fn is_of_the_project(&self) -> bool {
        matches!(self, Self::Project | Self::ProjectIncidentals | Self::ProjectReads)
    }

    /// Whether the subject's absence is recorded. Under a `wd` any word could name a file, but a number hardly does.
    pub fn counts_if_absent(&self) -> bool {
        match self {
            Self::File(path) => path.rsplit('/').next().is_some_and(|name| name.parse::<f64>().is_err()),
            Self::Matches(_) => true,
            _ => false,
        }
    }

    /// Host text that stands for just these letters.
    pub fn host_text(literal: &str) -> String {
        literal.replace('$', "$$")
    }

    /// Host text with its variables filled in by `value_of`, and the rest passed through `literal`.
    pub fn expand(text: &str, literal: impl Fn(&str) -> String, value_of: impl Fn(&str) -> String) -> String {
        let mut expanded = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once('$') {
            expanded += &literal(before);
            if let Some((name, after)) = after.strip_prefix('{').and_then(|after| after.split_once('}')) {
                expanded += &value_of(name);
                rest = after;
            } else {
                expanded += &literal("$");
                rest = after.strip_prefix('$').unwrap_or(after);
            }
        }
        expanded + &literal(rest)
    }
}

impl Observation {
    /// What the state of a file begins with on a host with no agent.
    pub const CHECKSUM: &str = "cksum ";

    pub fn of(state: impl Into<String>) -> Self {
        Self { state: state.into(), ..Self::default() }
    }

    /// An observation of text that is not to be stored itself, such as a variable that holds a password.
    pub fn of_secret(text: &[u8]) -> Self {
        Self::of(&blake3::hash(text).to_hex()[..16])
    }

    /// Whether the two states can be compared. A host with no agent gives checksums, which say nothing of hashes.
    pub fn is_comparable_with(&self, other: &Self) -> bool {
        self.path.is_none()
            || other.path.is_none()
            || self.state.starts_with(Self::CHECKSUM) == other.state.starts_with(Self::CHECKSUM)
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        self.state == other.state && self.path == other.path && self.modules == other.modules
    }
}

impl ProvenanceEntry {
    /// Whether this is a file that the command names, and that was not there or was empty.
    pub fn is_absent(&self) -> bool {
        matches!(self.subject, Subject::File(_) | Subject::Matches(_)) && self.seen.path.is_none()
    }

    /// Whether the entry is the same for tasks that run alike. Unused columns and files that tasks write are not.
    pub fn is_of_the_version(&self) -> bool {
        !matches!(self.subject, Subject::Column(_) | Subject::ProjectIncidentals)
            && self.seen.meanwhile.is_unchanged()
            && !self.is_absent()
    }

    pub fn is_the_users_program(&self) -> bool {
        matches!(self.subject, Subject::Program { .. }) && !self.is_of_the_system()
    }

    /// Whether the file's name says that it is a script or settings, which people edit and tasks do not write.
    pub fn is_source(&self) -> bool {
        const OTHER_ENDINGS: [&str; 9] = ["cfg", "conf", "ini", "ipynb", "jar", "nml", "toml", "yaml", "yml"];
        let path = self.seen.path.as_deref().map(Path::new);
        path.is_some_and(|path| code_ending(path).or(ending_among(path, &OTHER_ENDINGS)).is_some())
    }

    pub fn is_of_the_system(&self) -> bool {
        self.seen.path.as_deref().is_some_and(|path| is_of_the_system(path.as_ref()))
    }
}

/// Whether the path is a program or file of the host's own system, which each host has its own copy of.
pub fn is_of_the_system(path: &Path) -> bool {
    const SYSTEM: [&str; 7] = ["/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr/lib", "/usr/share", "/etc"];
    SYSTEM.iter().any(|folder| path.starts_with(folder))
}

/// The file's ending in lower case, if that is a scripting language's.
pub fn code_ending(path: &Path) -> Option<&'static str> {
    ending_among(path, &["awk", "bash", "do", "jl", "js", "lua", "m", "pl", "pm", "py", "r", "rb", "sh", "sql"])
}

fn ending_among(path: &Path, endings: &[&'static str]) -> Option<&'static str> {
    let own = path.extension()?;
    endings.iter().copied().find(|ending| own.eq_ignore_ascii_case(ending))
}

impl Provenance {
    pub fn of(&self, subject: &Subject) -> Option<&Observation> {
        self.0.iter().find(|part| part.subject == *subject).map(|part| &part.seen)
    }

    /// A short name that all results with these parts share.
    pub fn version(&self) -> String {
        let mut hasher = blake3::Hasher::new();
        for ProvenanceEntry { subject, seen } in self.0.iter().filter(|part| part.is_of_the_version()) {
            // Strings and maps with string keys always serialize.
            hasher.update(&serde_json::to_vec(&(subject, &seen.state, &seen.path, &seen.modules)).unwrap_or_default());
        }
        // A letter comes first, so that no spreadsheet takes it for a number.
        format!("v{}", &hasher.finalize().to_hex()[..7])
    }
}

/// Whether this path, from an input folder down, is something that tools and editors leave there by themselves.
pub fn is_cache(path: &Path) -> bool {
    const NAMES: [&str; 10] = [
        "__pycache__",
        ".ipynb_checkpoints",
        ".pytest_cache",
        ".mypy_cache",
        ".ruff_cache",
        ".Rproj.user",
        ".Rhistory",
        ".DS_Store",
        "Thumbs.db",
        ".directory",
    ];
    let mut names = path.iter().map(|name| name.to_string_lossy());
    while let Some(name) = names.next() {
        if name == ".git" {
            // Looking at a repository rewrites its index, so only what says which commits it has counts.
            return names.next().is_some_and(|inner| !["HEAD", "refs", "packed-refs"].contains(&&*inner));
        }
        let is_an_editors = name.ends_with('~')
            || name.starts_with('#') && name.ends_with('#')
            || name.starts_with('.') && (name.ends_with(".swp") || name.ends_with(".swo"))
            || [".#", ".~lock.", "~$", "._", ".nfs"].iter().any(|start| name.starts_with(start));
        if is_an_editors || NAMES.contains(&&*name) {
            return true;
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn host_text_keeps_literal_dollars_apart_from_variables() {
        let text = format!("${{HOME}}/{}", Subject::host_text("a${HOME}$b$"));
        assert_eq!(Subject::expand(&text, str::to_owned, |name| format!("<{name}>")), "<HOME>/a${HOME}$b$");
    }

    #[test]
    fn caches_are_told_from_sources() {
        for cache in ["lib/__pycache__/a.pyc", ".sim.py.swp", "sim.py~", ".git/index", "a/.DS_Store"] {
            assert!(is_cache(Path::new(cache)), "{cache}");
        }
        for source in ["lib/a.py", "a.pyc", ".env", ".git/refs/heads/main", "cache/table.bin", ""] {
            assert!(!is_cache(Path::new(source)), "{source}");
        }
    }
}
