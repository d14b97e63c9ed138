//! What makes tasks runs of one program, in one sweep and from one sweep to the next.

use std::fs;
use std::os::unix::fs::MetadataExt;

use gleaner_model::{TaskId, normalize};

use super::Sweep;
use super::reader::{Scope, find};

/// This is a stored format.
#[derive(Clone, Debug, PartialEq)]
pub struct Program {
    pub folder: String,
    pub command: String,
    /// Its own file or its script, if the submitter has that.
    pub script: Option<String>,
    /// It changes when that file does.
    pub version: String,
}

/// A sweep's tasks run one program. So do listed tasks with one executable and one script.
pub(super) fn command_of(scope: &Scope, params: &[String]) -> String {
    let written = |name| find(scope, name).map_or("", |attribute| attribute.value.as_str());
    let command = format!("{} {} {}", written("shell"), written("executable"), written("arguments"));
    if !params.is_empty() {
        return command.trim().into();
    }
    let mut words = command.split_whitespace();
    let is_script = |word: &&str| word.contains('.') && !word.contains(|letter: char| letter.is_ascii_digit());
    format!("{} {}", words.next().unwrap_or_default(), words.next().filter(is_script).unwrap_or_default()).trim().into()
}

impl Sweep {
    pub fn program(&self, id: TaskId) -> Program {
        let (task, written) = (self.task(id), &self.block(id).form.program);
        // A parameter may choose the executable.
        let is_shown = task.argv[0] == "sh" || written.contains(&task.argv[0]);
        let command = if is_shown { written.clone() } else { format!("{}: {written}", task.argv[0]) };
        let files =
            written.split_whitespace().take(2).map(|word| normalize(&task.base.join(word.trim_matches(['\'', '"']))));
        let script =
            files.into_iter().find_map(|path| Some((fs::metadata(&path).ok().filter(|file| file.is_file())?, path)));
        Program {
            folder: task.base.display().to_string(),
            command,
            version: script.as_ref().map(|(file, _)| format!("{} {}", file.len(), file.mtime())).unwrap_or_default(),
            script: script.map(|(_, path)| path.display().to_string()),
        }
    }
}
