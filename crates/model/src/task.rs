//! A task in full: what to run, and on which files.

use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{FileRef, Seconds};

#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    /// The user's id, or one made from the program and the task's position.
    pub name: String,
    /// Whether `name` is the user's. A made-up one is no part of the task's identity.
    pub is_named: bool,
    /// The folder of the file that describes it. Its paths are relative to this.
    pub base: Arc<Path>,
    /// Never empty.
    pub argv: Vec<String>,
    /// Whether `argv` is `sh -c` with the task's `shell` text, and not a program that the user named.
    pub is_shell: bool,
    pub params: Vec<(String, String)>,
    pub env: Vec<(String, String)>,
    /// These include `stdin`, and a program given by a relative path.
    pub inputs: Vec<FileRef>,
    /// These include `stdout` and `stderr`.
    pub outputs: Vec<FileRef>,
    pub stdin: Option<String>,
    pub stdout: Option<String>,
    pub stderr: Option<String>,
    /// Run in this folder on the host, not in a fresh one.
    pub wd: Option<String>,
    pub timeout: Option<Seconds>,
    /// Labels for selecting it.
    pub groups: Vec<String>,
    pub checkpoint: Option<Checkpoint>,
}

/// How a task is asked to save its state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub files: Vec<FileRef>,
    /// One of `SIGNALS`. Their numbers differ between systems.
    pub signal: String,
    /// How long it may take to save.
    pub grace: Seconds,
}

impl Checkpoint {
    pub const SIGNALS: [&str; 8] = ["TERM", "INT", "HUP", "QUIT", "USR1", "USR2", "ALRM", "XCPU"];
}

/// What a finished task took.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ResourceUsage {
    /// Its time on that host, less what owners held it up.
    pub idle: Seconds,
    /// The part of that in which it slept, or waited for a disk or a network.
    pub waiting: Seconds,
}

impl Task {
    /// The environment variable that carries a parameter.
    pub fn variable_for(param: &str) -> String {
        format!("GLEANER_PARAM_{}", param.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_"))
    }

    /// Its name, with its parameters where the name does not show them.
    pub fn label(&self) -> String {
        if self.is_named || self.params.is_empty() {
            return self.name.clone();
        }
        let params: Vec<String> = self.params.iter().map(|(name, value)| format!("{name}={value}")).collect();
        format!("{} ({})", self.name, params.join(" "))
    }
}
