//! One attempt: what a host is asked to do, and what it reports.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::domain::{AttemptId, Bytes, FileRef, Seconds, Took, normalize};

const STRAYS_NAMED: usize = 5;

/// Paths of the task's own files are relative to `cwd`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Order {
    pub(crate) attempt: AttemptId,
    /// The attempt's own folder. It holds `cwd` unless the task runs in place.
    pub(crate) folder: String,
    pub(crate) cwd: String,
    pub(crate) argv: Vec<String>,
    pub(crate) env: Vec<(String, String)>,
    /// Set only where the host's environment has no value.
    pub(crate) default_env: Vec<(String, String)>,
    pub(crate) inputs: Vec<Input>,
    pub(crate) outputs: Vec<FileRef>,
    pub(crate) stdin: Option<String>,
    pub(crate) stdout: Option<String>,
    pub(crate) stderr: Option<String>,
    pub(crate) timeout: Option<Seconds>,
    pub(crate) cpus: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Input {
    pub(crate) path: String,
    pub(crate) source: Source,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Source {
    Folder,
    /// Copied, so that no task can spoil it for the next.
    Copy {
        from: String,
        executable: bool,
    },
    /// Something that lives on the host already.
    Link(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) exit: Exit,
    pub(crate) elapsed: Seconds,
    pub(crate) cpu: Option<Seconds>,
    /// For how long it waited for a CPU, if it ran long enough to be sampled.
    pub(crate) held: Option<Seconds>,
    pub(crate) peak_memory: Option<Bytes>,
    pub(crate) harvest: Harvest,
    pub(crate) stdout: Excerpt,
    pub(crate) stderr: Excerpt,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Exit {
    Code(i32),
    Signal(i32),
    TimedOut,
    /// The submitter asked for it.
    Stopped,
    /// It never began, for this reason.
    Refused(String),
}

/// The end of what a task printed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Excerpt {
    pub(crate) text: String,
    /// The text is not all of it, or the bytes were not text.
    pub(crate) is_partial: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Harvest {
    pub(crate) outputs: Vec<Entry>,
    /// Declared outputs that are not there.
    pub(crate) missing: Vec<String>,
    /// The first few files that the task wrote without declaring them.
    pub(crate) strays: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) path: String,
    pub(crate) kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Kind {
    Folder,
    File { size: Bytes, executable: bool },
}

impl Excerpt {
    pub(crate) const LONGEST: u64 = 64 << 10;

    /// From the last `LONGEST + 1` bytes, or all of them if there are fewer.
    pub(crate) fn of_tail(bytes: &[u8]) -> Self {
        let is_partial = bytes.len() as u64 > Self::LONGEST || str::from_utf8(bytes).is_err();
        Self { text: String::from_utf8_lossy(bytes).into_owned(), is_partial }
    }
}

impl Report {
    pub(crate) fn unstarted(exit: Exit) -> Self {
        let (harvest, stdout, stderr) = Default::default();
        Self { exit, elapsed: Seconds::ZERO, cpu: None, held: None, peak_memory: None, harvest, stdout, stderr }
    }

    /// What it would have taken without owners. `spare` is the share of a CPU that they are leaving, which
    /// has to do where nothing better was measured.
    pub(crate) fn took(&self, cpus: u32, spare: f64) -> Took {
        let Some(cpu) = self.cpu else { return Took { idle: self.elapsed * spare, waiting: Seconds::ZERO } };
        let computing = (cpu * (1.0 / f64::from(cpus))).min(self.elapsed);
        let held = self.held.unwrap_or(computing * (1.0 / spare - 1.0));
        let waiting = (self.elapsed - held - computing).max(Seconds::ZERO);
        Took { idle: computing + waiting, waiting }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Code(code) => write!(out, "exit code {code}"),
            Self::Signal(number) => match signal_hook::low_level::signal_name(*number) {
                Some(name) => write!(out, "killed by signal {number} ({name})"),
                None => write!(out, "killed by signal {number}"),
            },
            Self::TimedOut => write!(out, "timed out"),
            Self::Stopped => write!(out, "stopped"),
            Self::Refused(reason) => write!(out, "{reason}"),
        }
    }
}

impl Order {
    pub(crate) fn is_in_place(&self) -> bool {
        !Path::new(&self.cwd).starts_with(&self.folder)
    }

    /// Where one of the task's files is on the host.
    pub(crate) fn locate(&self, path: &str) -> String {
        normalize(&Path::new(&self.cwd).join(path)).to_string_lossy().into_owned()
    }

    pub(crate) fn stdout_file(&self) -> String {
        self.stdout.as_ref().map_or_else(|| format!("{}/stdout", self.folder), |path| self.locate(path))
    }

    pub(crate) fn stderr_file(&self) -> String {
        self.stderr.as_ref().map_or_else(|| format!("{}/stderr", self.folder), |path| self.locate(path))
    }

    /// Folders to make before the task starts: those that its inputs and outputs go in.
    pub(crate) fn folders(&self) -> BTreeSet<String> {
        let parent = |path: &str| Path::new(path).parent().unwrap_or(Path::new("")).to_string_lossy().into_owned();
        let inputs = self
            .inputs
            .iter()
            .map(|input| if input.source == Source::Folder { input.path.clone() } else { parent(&input.path) });
        let outputs =
            self.outputs.iter().map(|output| if output.is_glob { output.root().into() } else { parent(&output.path) });
        let own = inputs.chain(outputs).chain([String::new()]).map(|folder| self.locate(&folder));
        own.chain([self.folder.clone()]).collect()
    }

    /// Where to look for what the task wrote. In place, only declared outputs are looked for.
    pub(crate) fn search_roots(&self) -> BTreeSet<String> {
        match self.is_in_place() {
            true => self.outputs.iter().map(|output| self.locate(output.root())).collect(),
            false => [format!("{}/task", self.folder)].into(),
        }
    }

    /// Sorts what was found under `search_roots` into outputs and strays.
    pub(crate) fn harvest(&self, found: impl Iterator<Item = (PathBuf, Kind)>) -> Harvest {
        let cwd = Path::new(&self.cwd);
        let declared: Vec<FileRef> = self.outputs.iter().map(|output| output.under(cwd)).collect();
        let inputs: BTreeSet<String> = self.inputs.iter().map(|input| self.locate(&input.path)).collect();
        let mut harvest = Harvest::default();
        let mut is_there = vec![false; declared.len()];
        for (path, kind) in found {
            let path = path.to_string_lossy();
            let covering: Vec<usize> = (0..declared.len()).filter(|&index| declared[index].covers(&path)).collect();
            let is_input = inputs.contains(&*path);
            if !covering.is_empty() && (!is_input || kind == Kind::Folder) {
                covering.into_iter().for_each(|index| is_there[index] = true);
                harvest.outputs.push(Entry { path: relative(Path::new(&*path), cwd), kind });
            } else if !is_input
                && kind != Kind::Folder
                && !self.is_in_place()
                && !is_byproduct(&path)
                && harvest.strays.len() < STRAYS_NAMED
            {
                harvest.strays.push(relative(Path::new(&*path), cwd));
            }
        }
        harvest.outputs.sort_by(|one, other| one.path.cmp(&other.path));
        harvest.outputs.dedup();
        let absent = self.outputs.iter().zip(is_there).filter(|(_, is_there)| !is_there);
        harvest.missing = absent.map(|(output, _)| output.path.clone()).collect();
        harvest
    }
}

/// Python writes these whenever it imports, and nobody wants a folder kept for each task's.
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
