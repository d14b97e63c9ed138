//! What a host is asked to do in one attempt, and where that attempt's files are.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gleaner_model::{
    AttemptId, Bytes, Checkpoint, FileRef, GpuGrant, GpuSet, Gpus, Provenance, Seconds, Subject, SweepId, normalize,
};
use serde::{Deserialize, Serialize};

use super::report::{EntryKind, OutputEntry, ProducedFiles};
use crate::Claim;
use crate::outputs::FileStatus;

/// The variable that lists a task's GPUs. It is empty for a task that was granted none.
pub const VISIBLE_GPUS: &str = GpuSet::VARIABLE;
const GPU_ORDER: &str = "CUDA_DEVICE_ORDER";
/// These variables can differ between the attempts of one task.
const OF_THE_ATTEMPT: [&str; 5] = [VISIBLE_GPUS, GPU_ORDER, "GLEANER_HOST", "GLEANER_CPUS", "GLEANER_TASK"];
/// Runs `$1` in bash where there is one. Where its variables show that sshd started it, bash would read `~/.bashrc`.
const RUN_SHELL_TEXT: &str = r#"! command -v bash >/dev/null || exec bash --norc -c "$1"; exec sh -c "$1""#;
const STRAYS_NAMED: usize = 5;
/// Each of these libraries starts a thread for every core unless told otherwise.
const THREAD_LIMITS: [&str; 7] = [
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "RAYON_NUM_THREADS",
];

/// All that a host needs to run one attempt. Paths of the task's own files are relative to `cwd`. An agent keeps the
/// order in `result.json`, where a later version must be able to read it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub attempt: AttemptId,
    pub sweep: SweepId,
    /// The slots that the attempt takes, and those that its sweep may have here.
    pub slots: u32,
    pub limit: u32,
    /// Other attempts are suspended to make room for an urgent one.
    #[serde(default)]
    pub is_urgent: bool,
    /// The attempt's own folder. It holds `cwd` unless the task runs in place.
    pub folder: String,
    pub cwd: String,
    /// The snapshot that `cwd` is to show, if the task runs in a project.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    pub argv: Vec<String>,
    /// `argv` is `sh -c` with the task's `shell` text, which runs in bash where the host has one.
    #[serde(default)]
    pub is_shell: bool,
    /// A program and its first arguments, which enter the task's environment and then run the rest of their arguments.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub launcher: Vec<String>,
    pub env: Vec<(String, String)>,
    pub inputs: Vec<Input>,
    pub outputs: Vec<FileRef>,
    pub stdin: Option<String>,
    pub stdout: Option<String>,
    pub stderr: Option<String>,
    pub timeout: Option<Seconds>,
    /// The factor of a timeout such as `5x`, which a restarted service needs for new limits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout_factor: Option<f64>,
    /// What such a timeout comes to, once the task's time can be predicted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_limit: Option<TimeLimit>,
    /// How long the attempt should take, if that was known when it was sent.
    pub expected: Option<Seconds>,
    /// The agent drops or ends the attempt once the service has been silent for this long.
    #[serde(default)]
    pub lease: Option<Seconds>,
    pub cpus: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpus: Option<Gpus>,
    /// The GPUs that the attempt may be granted, if it takes any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allowed_gpus: Option<GpuSet>,
    /// The memory that the task declares, or zero.
    pub memory: Bytes,
    pub checkpoint: Option<Checkpoint>,
    /// A hash of the task's inputs, which a restarted service could not work out again.
    pub digest: String,
    /// The parts of the result's provenance that the submitter knows, and the git commit. A restarted service could not
    /// work these out again either.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provenance: Option<Provenance>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    /// What the host is to observe for the other parts of the provenance.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub subjects: Vec<Subject>,
}

/// The fields of an [`Order`] that say when its attempt is out of time. They can be replaced while it runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Timeouts {
    pub fixed: Option<Seconds>,
    pub factor: Option<f64>,
    pub predicted: Option<TimeLimit>,
}

/// A timeout that was worked out from a prediction.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TimeLimit {
    /// The most of its own time that the attempt may take, as [`Activity`](crate::Activity) counts that.
    pub time: Seconds,
    /// Words that say how the time was worked out.
    pub basis: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Input {
    pub path: String,
    pub source: InputSource,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum InputSource {
    Folder,
    /// A file that is copied from the disk's cache, so that no task can spoil it for the next.
    Copy {
        from: String,
        executable: bool,
        /// The modification time to give the copy, in nanoseconds since the epoch.
        #[serde(default)]
        modified: Option<i64>,
    },
    /// A link to a file or folder that lives on the host already.
    Link(String),
}

impl Order {
    pub fn claim(&self) -> Claim {
        Claim {
            sweep: self.sweep,
            slots: self.slots,
            limit: self.limit,
            is_urgent: self.is_urgent,
            gpus: self.gpus.unwrap_or_default(),
            allowed_gpus: self.allowed_gpus.unwrap_or_default(),
            lease: self.lease,
        }
    }

    pub fn timeouts(&self) -> Timeouts {
        Timeouts { fixed: self.timeout, factor: self.timeout_factor, predicted: self.time_limit.clone() }
    }

    pub fn set_timeouts(&mut self, Timeouts { fixed, factor, predicted }: Timeouts) {
        self.timeout = fixed;
        self.timeout_factor = factor;
        self.time_limit = predicted;
    }

    /// The order with the variables that give the task those GPUs.
    pub fn granted(self: Arc<Self>, grant: Option<GpuGrant>) -> Arc<Self> {
        let Some(grant) = grant else { return self };
        let indexes = Vec::from_iter(grant.indexes().map(|index| index.to_string())).join(",");
        // By default CUDA numbers GPUs from the fastest, and `nvidia-smi` by their place on the bus.
        let own = [(VISIBLE_GPUS.into(), indexes), (GPU_ORDER.into(), "PCI_BUS_ID".into())];
        Self { env: self.env.iter().cloned().chain(own).collect(), ..Self::clone(&self) }.into()
    }

    /// A key that is the same for every attempt of one task, within one process. It only has to tell tasks apart, so
    /// settings such as the timeout are left out, here and in `lasting_key`.
    pub fn task_key(&self) -> u64 {
        BuildHasherDefault::<DefaultHasher>::new().hash_one((
            self.sweep.0,
            &self.argv,
            Vec::from_iter(self.env.iter().filter(|(name, _)| name != VISIBLE_GPUS && name != GPU_ORDER)),
            &self.stdin,
            &self.stdout,
        ))
    }

    /// A key that is the same for every attempt of one task with the same inputs, on any host and in any process.
    pub(crate) fn lasting_key(&self) -> String {
        let mut hasher = blake3::Hasher::new();
        let variables = self.env.iter().filter(|(name, _)| !OF_THE_ATTEMPT.contains(&name.as_str()));
        for word in self.argv.iter().chain(variables.flat_map(|(name, value)| [name, value])).chain([&self.digest]) {
            hasher.update(word.as_bytes()).update(b"\0");
        }
        hasher.finalize().to_string()
    }

    /// The command for a host that leaves it to `sh` to find the program, as one must that has a `launcher`.
    /// `expand_home` is given the program's name.
    pub fn command_through_sh(&self, expand_home: impl Fn(&str) -> String) -> Vec<String> {
        let mut words = self.launcher.clone();
        if let (true, [_, _, text]) = (self.is_shell, &self.argv[..]) {
            words.extend(["sh", "-c", RUN_SHELL_TEXT, "sh", text].map(String::from));
            return words;
        }
        if words.is_empty() {
            // `env` would take a program with `=` in its name for a variable.
            words.extend(["sh", "-c", "exec \"$@\"", "sh"].map(String::from));
        }
        words.extend(self.argv.first().map(|program| expand_home(program)));
        words.extend(self.argv.iter().skip(1).cloned());
        words
    }

    /// Variables to be set only where the host's environment has no value for them.
    pub fn default_env(&self) -> impl Iterator<Item = (&'static str, String)> {
        THREAD_LIMITS.into_iter().map(|name| (name, self.cpus.to_string()))
    }

    /// Whether this file, by its full path, is part of the task's checkpoint.
    pub fn saves(&self, path: &str) -> bool {
        let mut files = self.checkpoint.iter().flat_map(|checkpoint| &checkpoint.files);
        files.any(|file| file.under(Path::new(&self.cwd)).covers(path))
    }

    /// Whether this file, by its full path, is a declared output or lies in one.
    pub fn is_output(&self, path: &str) -> bool {
        self.outputs.iter().any(|output| output.under(Path::new(&self.cwd)).covers(path))
    }

    /// Whether the task runs in a project, and this file, by its full path, is inside that.
    pub fn is_in_project(&self, path: &str) -> bool {
        self.project.is_some() && Path::new(path).starts_with(&self.cwd)
    }

    /// Whether a result of the attempt can have files.
    pub fn may_have_outputs(&self) -> bool {
        !self.outputs.is_empty() || self.project.is_some()
    }

    /// Whether this file, by its full path, takes the task's standard output or error.
    pub fn is_stream(&self, path: &str) -> bool {
        path == self.stdout_file() || path == self.stderr_file()
    }

    /// Whether the task has an output or a checkpoint that it writes by itself, and not through a stream.
    pub fn writes_files(&self) -> bool {
        self.checkpoint.is_some()
            || self.project.is_some()
            || self.outputs.iter().any(|output| !self.is_stream(&self.locate(&output.path)))
    }

    /// What the task calls the file with this full path.
    pub(crate) fn name_of(&self, path: &str) -> String {
        relative(Path::new(path), Path::new(&self.cwd))
    }

    /// gleaner's own folder on the attempt's disk, and the name of the sweep's folders. The attempt's folder is
    /// `root/work/run/sessions/name/number`.
    pub fn root_and_run(&self) -> Option<(&Path, &Path)> {
        let run = Path::new(&self.folder).ancestors().nth(3)?;
        Some((run.parent()?.parent()?, run.file_name()?.as_ref()))
    }

    /// The folder for those of the sweep's attempts that stay until `gleaner clean`.
    pub fn kept_folder(&self) -> Option<String> {
        self.root_and_run().map(|(root, run)| root.join("kept").join(run).display().to_string())
    }

    pub fn is_in_place(&self) -> bool {
        !Path::new(&self.cwd).starts_with(&self.folder)
    }

    /// Where one of the task's files is on the host.
    pub fn locate(&self, path: &str) -> String {
        normalize(&Path::new(&self.cwd).join(path)).to_string_lossy().into_owned()
    }

    pub fn stdout_file(&self) -> String {
        self.stdout.as_ref().map_or_else(|| format!("{}/stdout", self.folder), |path| self.locate(path))
    }

    pub fn stderr_file(&self) -> String {
        self.stderr.as_ref().map_or_else(|| format!("{}/stderr", self.folder), |path| self.locate(path))
    }

    /// Folders to make before the task starts: those that its inputs and outputs go in.
    pub fn folders(&self) -> BTreeSet<String> {
        let parent = |path: &str| Path::new(path).parent().unwrap_or(Path::new("")).to_string_lossy().into_owned();
        let inputs = self
            .inputs
            .iter()
            .map(|input| if input.source == InputSource::Folder { input.path.clone() } else { parent(&input.path) });
        let saved = self.checkpoint.iter().flat_map(|checkpoint| &checkpoint.files);
        let outputs = self
            .outputs
            .iter()
            .chain(saved)
            .map(|output| if output.is_glob { output.root().into() } else { parent(&output.path) });
        // The task may write `d[new]/f` under that very name. A folder too many does no harm, except in place.
        let spelled_out = self.outputs.iter().filter(|output| output.is_glob && !self.is_in_place());
        let spelled_out = spelled_out.map(|output| parent(&FileRef::unescape(&output.path)));
        let outputs = outputs.chain(spelled_out.filter(|folder| !folder.contains(['*', '?'])));
        let own = inputs.chain(outputs).chain([String::new()]).map(|folder| self.locate(&folder));
        own.chain([self.folder.clone()]).collect()
    }

    /// Where to look for what the task wrote. In place, only declared outputs are looked for.
    pub fn search_roots(&self) -> BTreeSet<String> {
        match self.is_in_place() {
            true => self.outputs.iter().map(|output| self.locate(output.root())).collect(),
            false => [format!("{}/task", self.folder)].into(),
        }
    }

    /// Sorts what was found under `search_roots` into outputs and strays.
    pub(crate) fn classify_files(&self, found: impl Iterator<Item = (PathBuf, FileStatus)>) -> ProducedFiles {
        let cwd = Path::new(&self.cwd);
        let declared: Vec<FileRef> = self.outputs.iter().map(|output| output.under(cwd)).collect();
        let inputs: BTreeSet<String> = self.inputs.iter().map(|input| self.locate(&input.path)).collect();
        let mut produced = ProducedFiles::default();
        let mut is_there = vec![false; declared.len()];
        for (path, status) in found {
            let path = path.to_string_lossy();
            let kind = status.kind();
            // The files of the streams are made before the task starts, so their modes say nothing of its wishes.
            let is_private = status.is_private() && path != self.stdout_file() && path != self.stderr_file();
            let entry = || OutputEntry { path: self.name_of(&path), kind, is_private };
            let covering: Vec<usize> = (0..declared.len()).filter(|&index| declared[index].covers(&path)).collect();
            let is_saved = self.saves(&path);
            let is_input = inputs.contains(&*path) && !is_saved;
            if is_saved {
                produced.saved.push(entry());
            }
            if !covering.is_empty() && (!is_input || kind == EntryKind::Folder) {
                for index in covering {
                    is_there[index] = true;
                }
                produced.outputs.push(entry());
            } else if !is_input
                && !is_saved
                && kind != EntryKind::Folder
                && !self.is_in_place()
                && !self.is_in_project(&path)
                && !is_byproduct(&path)
                && produced.strays.len() < STRAYS_NAMED
            {
                produced.strays.push(self.name_of(&path));
            }
        }
        produced.outputs.sort_by(|one, other| one.path.cmp(&other.path));
        produced.outputs.dedup();
        let absent = self.outputs.iter().zip(is_there).filter(|(_, is_there)| !is_there);
        produced.missing = absent.map(|(output, _)| output.path.clone()).collect();
        produced
    }
}

/// Python writes its caches whenever it imports, and nobody wants a folder kept for each task's.
fn is_byproduct(path: &str) -> bool {
    path.contains("/__pycache__/")
}

fn relative(path: &Path, to: &Path) -> String {
    let (climbs, rest) = to
        .ancestors()
        .enumerate()
        .find_map(|(climbs, folder)| Some((climbs, path.strip_prefix(folder).ok()?)))
        .unwrap_or((0, path));
    format!("{}{}", "../".repeat(climbs), rest.display())
}
