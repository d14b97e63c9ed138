//! A task in full: what to run, and on which files.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{FileRef, Seconds, Split};

#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    /// The user's id, or one made from the program and the task's position.
    pub name: String,
    /// Whether `name` is the user's. A made-up one is no part of the task's identity.
    pub is_named: bool,
    /// The folder of the file that describes the task. The task's paths are relative to this.
    pub base: Arc<Path>,
    /// The program and its arguments. It is never empty.
    pub argv: Vec<String>,
    /// Whether `argv` is `sh -c` with the task's `shell` text, and not a program that the user named.
    pub is_shell: bool,
    pub params: Vec<(String, String)>,
    pub env: Vec<(String, String)>,
    /// The files that the task reads, including `stdin` and a program given by a relative path.
    pub inputs: Vec<FileRef>,
    /// The files that the task writes, including `stdout` and `stderr`.
    pub outputs: Vec<FileRef>,
    pub stdin: Option<String>,
    pub stdout: Option<String>,
    pub stderr: Option<String>,
    /// The folder on the host to run in, in place of a fresh one.
    pub wd: Option<String>,
    pub folder: TaskFolder,
    /// The file that describes the software environment to run in, or the address of an image.
    pub environment: Option<String>,
    pub timeout: Option<Timeout>,
    /// Labels by which `after` and commands select the task.
    pub groups: Vec<String>,
    pub checkpoint: Option<Checkpoint>,
    /// What the task divides into chunks, if anything. All else here is as if one process did the whole of it.
    pub split: Option<Split>,
}

/// What the folder that a task runs in has to do with its folder on the submitter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TaskFolder {
    /// It is a fresh folder or the task's `wd`, and only inputs and outputs are moved.
    Own,
    /// It is a snapshot of `base`, and all that the task writes there comes back.
    Project,
    /// It is `base` itself, which the host shares, so nothing is moved. The task's `wd` is then `.`.
    InPlace,
}

/// When an attempt is ended for taking too long.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Timeout {
    Fixed(Seconds),
    /// So many times the task's predicted time.
    Relative(f64),
}

impl Timeout {
    pub fn fixed(self) -> Option<Seconds> {
        if let Self::Fixed(time) = self { Some(time) } else { None }
    }

    pub fn factor(self) -> Option<f64> {
        if let Self::Relative(factor) = self { Some(factor) } else { None }
    }
}

/// How a task is asked to save its state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub files: Vec<FileRef>,
    /// One of `SIGNALS`. Their numbers differ between systems.
    pub signal: String,
    /// How long the task may take to save.
    pub grace: Seconds,
}

impl Checkpoint {
    pub const SIGNALS: [&str; 8] = ["TERM", "INT", "HUP", "QUIT", "USR1", "USR2", "ALRM", "XCPU"];
}

/// The time that a finished task took.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ResourceUsage {
    /// The task's time on its host, less the time for which owners held it up.
    pub idle: Seconds,
    /// The part of `idle` in which the task slept, or waited for a disk or a network.
    pub waiting: Seconds,
}

impl Task {
    /// The environment variable that carries a parameter.
    pub fn variable_for(param: &str) -> String {
        format!("GLEANER_PARAM_{}", param.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_"))
    }

    /// The input that the task divides into chunks, if it has one.
    pub fn split_file(&self) -> Option<&str> {
        self.stdin.as_deref().filter(|_| matches!(self.split, Some(Split::Input(_))))
    }

    /// The task's name, with its parameters where the name does not show them.
    pub fn label(&self) -> String {
        if self.is_named || self.params.is_empty() {
            return self.name.clone();
        }
        let params: Vec<String> = self.params.iter().map(|(name, value)| format!("{name}={value}")).collect();
        format!("{} ({})", self.name, params.join(" "))
    }

    /// What makes this the same task in another sweep: a hash of its id if it has one, its folder, command, variables,
    /// parameters, outputs, streams and where it runs. This is a stored format: changing it would forget every result.
    pub fn identity(&self) -> [u8; 32] {
        let mut hasher = blake3::Hasher::new();
        hasher.update(self.base.as_os_str().as_encoded_bytes());
        let mut add = |field: &str, text: &str| {
            hasher.update(b"\0").update(field.as_bytes()).update(b"\0").update(text.as_bytes());
        };
        add("id", if self.is_named { &self.name } else { "" });
        for word in &self.argv {
            add("argument", word);
        }
        for (field, pairs) in [("parameter", &self.params), ("variable", &self.env)] {
            let by_name: BTreeMap<&String, &String> = pairs.iter().map(|(name, value)| (name, value)).collect();
            for (name, value) in by_name {
                add(field, &format!("{name}={value}"));
            }
        }
        for output in &self.outputs {
            add("output", &output.path);
        }
        let paths = [("stdin", &self.stdin), ("stdout", &self.stdout), ("stderr", &self.stderr), ("wd", &self.wd)];
        for (field, path) in paths {
            if let Some(path) = path {
                add(field, path);
            }
        }
        if let Some(split) = &self.split {
            add("split", &split.identity());
        }
        match self.folder {
            TaskFolder::Own => {}
            TaskFolder::Project => add("folder", "project"),
            TaskFolder::InPlace => add("folder", "in place"),
        }
        hasher.finalize().into()
    }
}
