//! A task in full: what to run, and on which files.

use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{FileRef, Seconds};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Task {
    /// The user's id, or one made from the program and the task's position.
    pub(crate) name: String,
    /// Whether `name` is the user's. A made-up one is no part of the task's identity.
    pub(crate) is_named: bool,
    /// The folder of the file that describes it. Its paths are relative to this.
    pub(crate) base: Arc<Path>,
    /// Never empty.
    pub(crate) argv: Vec<String>,
    /// Whether `argv` is `sh -c` with the task's `shell` text, and not a program that the user named.
    pub(crate) is_shell: bool,
    pub(crate) params: Vec<(String, String)>,
    pub(crate) env: Vec<(String, String)>,
    /// These include `stdin`, and a program given by a relative path.
    pub(crate) inputs: Vec<FileRef>,
    /// These include `stdout` and `stderr`.
    pub(crate) outputs: Vec<FileRef>,
    pub(crate) stdin: Option<String>,
    pub(crate) stdout: Option<String>,
    pub(crate) stderr: Option<String>,
    /// Run in this folder on the host, not in a fresh one.
    pub(crate) wd: Option<String>,
    pub(crate) timeout: Option<Seconds>,
    /// Labels for selecting it.
    pub(crate) groups: Vec<String>,
    pub(crate) checkpoint: Option<Checkpoint>,
}

/// How a task is asked to save its state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    pub(crate) files: Vec<FileRef>,
    /// One of `SIGNALS`. Their numbers differ between systems.
    pub(crate) signal: String,
    /// How long it may take to save.
    pub(crate) grace: Seconds,
}

impl Checkpoint {
    pub(crate) const SIGNALS: [&str; 8] = ["TERM", "INT", "HUP", "QUIT", "USR1", "USR2", "ALRM", "XCPU"];
}

/// What a finished task took.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Took {
    /// Its time on that host, less what owners held it up.
    pub(crate) idle: Seconds,
    /// The part of that in which it slept, or waited for a disk or a network.
    pub(crate) waiting: Seconds,
}

impl Task {
    /// The environment variable that carries a parameter.
    pub(crate) fn variable_for(param: &str) -> String {
        format!("GLEANER_PARAM_{}", param.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_"))
    }

    /// Its name, with its parameters where the name does not show them.
    pub(crate) fn label(&self) -> String {
        if self.is_named || self.params.is_empty() {
            return self.name.clone();
        }
        let params: Vec<String> = self.params.iter().map(|(name, value)| format!("{name}={value}")).collect();
        format!("{} ({})", self.name, params.join(" "))
    }
}
