//! Observes what a task depends on, on the machine where it runs. Start reading at [`observe`] and [`SubjectWatch`].
//!
//! Results store these observations, so a change to how a state is worked out makes every result count as changed.

mod folders;
mod hashing;
mod modules;
mod observing;
mod scripts;

pub use hashing::{FileVersion, content_of};
pub use modules::{MOST_SCRIPT_BYTES, ModuleSearch};
pub use observing::{SubjectWatch, find_program, observe};
