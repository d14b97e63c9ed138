//! What a task's command names, as far as that can be told without running it.
//!
//! `shell_words` splits shell text into commands, and `subjects` follows those to the programs, files and variables
//! that they use. `named_files` finds which of those files exist on the submitter, and so are inputs.

pub(crate) mod named_files;
mod shell_words;
mod subjects;

pub use subjects::{Dependencies, RelativePaths, named_by, relative_paths};
