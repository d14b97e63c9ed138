//! What the service and an agent share: their messages, and the rules that both ends apply to a host's files. The
//! rules are here because the service applies them itself, through plain `sh`, on a host where no agent can run.
//!
//! - `messages`: all that goes over a connection. Start reading at [`ToAgent`] and [`FromAgent`].
//! - `queue`: which of a host's attempts starts next.
//! - `activity`: whether a running task is starved or silent.
//! - `outputs`: which files are an attempt's outputs, and whether they are whole.
//! - `project`: the snapshots of projects that hosts keep.
//! - `provenance`: the state of the programs, files and variables that a task depends on.
//! - [`shell`]: the functions that a host's `sh` is given.

mod activity;
mod files;
mod messages;
mod outputs;
mod project;
mod provenance;
mod queue;
pub mod shell;

pub use activity::{Activity, ActivityMeter};
pub use files::{hash_of, move_atomically};
pub use messages::*;
pub use outputs::{Baseline, FileStatus, LeftoverScan, Leftovers, Listing, nanoseconds};
pub use project::{Assembly, SnapshotFile, SnapshotListing, SnapshotReads, belongs_to_tools};
pub use provenance::{FileVersion, MOST_SCRIPT_BYTES, ModuleSearch, SubjectWatch, content_of, find_program, observe};
pub use queue::{AgentQueue, Claim};
