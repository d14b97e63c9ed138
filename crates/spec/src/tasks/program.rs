//! What makes tasks runs of one program, in one sweep and from one sweep to the next.

use std::fs;
use std::os::unix::fs::MetadataExt;

use gleaner_model::{Task, normalize};

use crate::xml::reader::{Scope, find};

/// A first argument that ends in one of these says what is run. Any other file is data, as in `gzip notes.txt`.
pub(crate) const SCRIPT_EXTENSIONS: [&str; 24] = [
    "awk", "bash", "csh", "do", "exe", "gp", "groovy", "ipynb", "jar", "jl", "js", "lua", "m", "mjs", "php", "pl",
    "py", "r", "rb", "sage", "sh", "tcl", "ts", "wls",
];

/// A program, as the store knows it from one sweep to the next. This is a stored format.
#[derive(Clone, Debug, PartialEq)]
pub struct Program {
    pub folder: String,
    pub command: String,
    /// The path of the program's own file or of its script, if the submitter has that.
    pub script: Option<String>,
    /// That file's size and time, which change when the file does.
    pub version: String,
}

/// The text that a `<task>`'s program is known by. A sweep's tasks run one program. So do listed tasks with one
/// executable and one script.
pub(super) fn command_of(scope: &Scope, has_params: bool) -> String {
    let written = |name| find(scope, name).map_or("", |attribute| attribute.value.as_str());
    let command = format!("{} {} {}", written("shell"), written("executable"), written("arguments"));
    if has_params {
        return command.trim().into();
    }
    let mut words = command.split_whitespace();
    let is_script = |word: &&str| {
        let extension = word.trim_end_matches(['\'', '"']).rsplit_once('.').map_or("", |(_, extension)| extension);
        SCRIPT_EXTENSIONS.iter().any(|known| known.eq_ignore_ascii_case(extension))
            && !word.contains(|letter: char| letter.is_ascii_digit())
    };
    format!("{} {}", words.next().unwrap_or_default(), words.next().filter(is_script).unwrap_or_default()).trim().into()
}

impl Program {
    /// `written` is what `command_of` gave for the task's `<task>`.
    pub(crate) fn of(task: &Task, written: &str) -> Self {
        // A parameter may choose the executable.
        let is_shown = task.argv[0] == "sh" || written.contains(&task.argv[0]);
        let command = if is_shown { written.to_owned() } else { format!("{}: {written}", task.argv[0]) };
        let mut program =
            Self { folder: task.base.display().to_string(), command, script: None, version: String::new() };
        for word in written.split_whitespace().take(2) {
            let path = normalize(&task.base.join(word.trim_matches(['\'', '"'])));
            if let Ok(file) = fs::metadata(&path)
                && file.is_file()
            {
                program.script = Some(path.display().to_string());
                program.version = format!("{} {}", file.len(), file.mtime());
                break;
            }
        }
        program
    }
}
