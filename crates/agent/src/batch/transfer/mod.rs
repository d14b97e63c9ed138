//! Pilot jobs on nodes that see none of the login host's files, as is usual with HTCondor.
//!
//! HTCondor's file transfer brings this program to the node. From then on the pilot reaches its job's folder on the login
//! host through `chirp`, so its mailbox works as on a shared disk. The `login_host` end puts an attempt's inputs in that
//! folder, and takes its results from there. The `node` end runs the attempt in the job's scratch folder.
//!
//! A job is given no access outside the folder for jobs, so all that it needs has a hard link in there:
//!
//! ```text
//! pilots/SESSION/SNAPSHOT/HASH                 a project's listing, and each of its files
//! pilots/SESSION/JOB/attempts/ATTEMPT/HASH     an input
//! pilots/SESSION/JOB/attempts/ATTEMPT/results  what the attempt wrote, as a tar file
//! ```

mod chirp;
mod login_host;
mod node;

use std::path::{Path, PathBuf};

pub(super) use chirp::Chirp;
use gleaner_protocol::{AttemptReport, Exit, Order, OutputEntry, ProducedFiles};
pub(super) use login_host::LoginHostEnd;
pub(super) use node::NodeEnd;

/// A job's folder has this folder only if the job's files are transferred.
pub(super) const ATTEMPTS: &str = "attempts";
const RESULTS: &str = "results";

/// The folder through which the attempt's files pass, from its job's folder.
fn exchange_folder(order: &Order) -> PathBuf {
    Path::new(ATTEMPTS).join(order.attempt.0.to_string())
}

/// The folder with a snapshot's files, from a job's folder.
fn snapshot_folder(snapshot: &str) -> PathBuf {
    Path::new("..").join(hash_in(snapshot))
}

/// The hash that names an input in a cache, or a snapshot.
fn hash_in(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// All that the service may fetch of an attempt, besides its streams.
fn reported_entries(produced: &ProducedFiles) -> impl Iterator<Item = &OutputEntry> {
    produced.outputs.iter().chain(&produced.saved).chain(&produced.in_project)
}

/// Corrects the report of an attempt whose files have not arrived. A success ends with `exit` instead, and any other end
/// keeps its own cause.
fn without_files(mut report: AttemptReport, exit: Exit) -> AttemptReport {
    if report.exit == Exit::Code(0) {
        report.exit = exit;
    }
    AttemptReport { produced: ProducedFiles::default(), ..report }
}
