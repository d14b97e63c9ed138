//! Reads what users write (XML, tables, flags and other systems' workflows) into a checked [`Sweep`]. Every error is
//! collected with its [`Position`], not just the first.
//!
//! Start at [`SweepSource::load`], which takes three steps:
//!
//! 1. `source` turns each file, and each command's flags, into a tree of `xml` elements.
//! 2. `hosts`, `files` and `tasks` read the trees. A `<task>` becomes a form with holes for its parameters.
//! 3. `tasks::expansion` fills in every task once, to check it and to build the scheduler's workload.
//!
//! A task's attributes are all in `tasks/form.rs`, and every other element's are listed in `xml/schema.rs`.

mod command;
mod dependencies;
mod environment;
mod files;
mod foreign;
mod growth;
mod history;
mod hosts;
mod matching;
mod params;
mod problem;
mod source;
mod sweep;
mod tables;
mod tasks;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
#[cfg(test)]
mod tests;
mod text;
mod values;
mod xml;

pub use command::{Dependencies, RelativePaths, named_by, relative_paths};
pub use environment::{EnvironmentKind, Recipe, RecipeFile};
pub use growth::{Evidence, Finding, Findings, Ground, Guess, PartKind, PendingPart, StandIn, TaskValues};
pub use history::{FORMULA_MARKS, load_recordings, load_trace, swf};
pub use hosts::{sources, ssh_word};
pub use problem::{Decision, Position, Problem, Problems};
pub use source::{ClientLookups, CommandLine, ImportedHosts, SourcePart, Survey, SweepSource};
pub use sweep::{Sweep, TaskOverride, TaskSetting};
pub use tasks::{Program, command_line_of};
pub use text::{decode_lossy as decode_text, decode_xml, read_lossy as read_text};
pub use values::{deadline, quantity, zone_named};
