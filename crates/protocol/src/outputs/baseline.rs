//! What was in a task's `wd` before it began, so that none of that is taken for its output.
//!
//! A task that goes on from a checkpoint keeps the baseline of its first attempt, as its earlier attempts' files are its
//! own. That baseline waits in a record in the `wd`, which every host that can see the checkpoint can see too. The
//! record is emptied, which a full disk allows, when an attempt's files may have been cut short.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::listing::{FileStatus, Listing, NANOSECONDS};
use crate::{Order, ProducedFiles};

/// gleaner's own files in a `wd` have names that begin like this.
const OWN_PREFIX: &str = ".gleaner-";
/// File systems take their times from a clock that ticks this seldom, or else keep whole seconds, and FAT only even ones.
const FINE_TICK: Duration = Duration::from_millis(20);
const COARSE_TICK: Duration = Duration::from_secs(2);

/// The declared outputs that existed before a task began. The default is that of a fresh folder, where all files are
/// the task's.
#[derive(Default, Serialize, Deserialize)]
pub struct Baseline {
    /// The `Order::lasting_key` of the task that the baseline was taken for.
    task: String,
    outputs: Listing,
    /// The baseline is an earlier attempt's, and the task's checkpoint is in the folder.
    #[serde(skip)]
    is_inherited: bool,
    /// The task has no checkpoint to go on from, so a stream's file holds nothing of its own.
    #[serde(skip)]
    starts_afresh: bool,
}

impl Baseline {
    /// The paths to list before the task starts. There are none if it needs no baseline.
    pub fn roots(order: &Order) -> BTreeSet<String> {
        if !order.is_in_place() || order.outputs.is_empty() {
            return BTreeSet::new();
        }
        let saved = order.checkpoint.iter().flat_map(|checkpoint| &checkpoint.files);
        order.outputs.iter().chain(saved).map(|file| order.locate(file.root())).collect()
    }

    /// Where the record is kept until the task succeeds, if it needs one. The name depends on the task's files alone, so
    /// another command that writes the same files replaces the record.
    pub fn record_path(order: &Order) -> Option<String> {
        let checkpoint = order.checkpoint.as_ref().filter(|_| order.is_in_place() && !order.outputs.is_empty())?;
        let mut hasher = blake3::Hasher::new();
        for file in order.outputs.iter().chain(&checkpoint.files) {
            hasher.update(file.path.as_bytes()).update(b"\0");
        }
        Some(order.locate(&format!("{OWN_PREFIX}{}", &hasher.finalize().to_hex()[..16])))
    }

    /// Makes the baseline from what was found under `roots` before the inputs were put in place, and from the record,
    /// if any. Fails if the task can give no whole result from the checkpoint that is there.
    pub fn new(order: &Order, mut found: Listing, record: Option<&[u8]>) -> Result<Self, String> {
        let task = order.lasting_key();
        let is_state = |path: &str| order.saves(path) && !order.is_stream(path);
        let mut declared = order.checkpoint.iter().flat_map(|checkpoint| &checkpoint.files);
        let needs_state = declared.any(|file| !order.is_stream(&order.locate(&file.path)));
        let has_state = !needs_state || found.iter().any(|(path, file)| !file.is_folder() && is_state(path));
        let saves_stream = order.saves(&order.stdout_file()) || order.saves(&order.stderr_file());
        if record.is_some_and(<[u8]>::is_empty) && needs_state && has_state && saves_stream {
            return Err(format!(
                "what it printed before its checkpoint was cut short; remove the checkpoint's files from {} to begin again",
                order.cwd
            ));
        }
        if let Some(Ok(earlier)) = record.map(serde_json::from_slice::<Self>)
            && earlier.task == task
            && has_state
        {
            return Ok(Self { is_inherited: true, ..earlier });
        }
        let sent = sent_checkpoint(order);
        let is_sent_on = !sent.is_empty() && (has_state || sent.iter().any(|path| is_state(path)));
        found.retain(|path, _| order.is_output(path) && !sent.contains(path));
        Ok(Self { task, outputs: found, is_inherited: false, starts_afresh: !is_sent_on })
    }

    /// The path and the text of the record to write before the task starts.
    pub fn new_record(&self, order: &Order) -> Option<(String, String)> {
        let path = Self::record_path(order).filter(|_| !self.is_inherited)?;
        Some((path, serde_json::to_string(self).ok()?))
    }

    /// Whether the folder's own checkpoint file at `path` stands, as it is no older than the one that was sent.
    pub fn keeps(&self, order: &Order, path: &str) -> bool {
        self.is_inherited && order.saves(path)
    }

    /// Whether the stream's file at `path` goes on from where it was.
    pub fn appends_to(&self, order: &Order, path: &str) -> bool {
        !self.starts_afresh && order.saves(path)
    }

    /// How long the task must wait for its writes to get a later time than the files have now.
    pub fn settling_time(&self) -> Duration {
        let Some(newest) = self.outputs.values().filter_map(|file| file.changed).max() else { return Duration::ZERO };
        let tick = if newest % NANOSECONDS == 0 { COARSE_TICK } else { FINE_TICK };
        let newest = SystemTime::UNIX_EPOCH + Duration::from_nanos(newest.try_into().unwrap_or_default());
        tick.saturating_sub(newest.elapsed().unwrap_or_default())
    }

    /// What the task wrote, of all that was `found` under the order's search roots, and a note on what is left out.
    pub fn produced_files(&self, order: &Order, found: &Listing) -> (ProducedFiles, Option<String>) {
        let entry = |(path, file): (&String, &FileStatus)| (path.into(), *file);
        if !order.is_in_place() {
            return (order.classify_files(found.iter().map(entry)), None);
        }
        let inputs: BTreeSet<String> = order.inputs.iter().map(|input| order.locate(&input.path)).collect();
        let mut written = BTreeSet::new();
        let mut old = Vec::new();
        for (path, file) in found {
            let is_input = inputs.contains(path) && !order.saves(path) && !file.is_folder();
            if is_input || is_own(path) || !order.is_output(path) {
                continue;
            }
            if self.is_written(order, path, found) {
                written.extend(Path::new(path).ancestors());
            } else if !file.is_folder() {
                old.push(path);
            }
        }
        let produced =
            order.classify_files(found.iter().filter(|(path, _)| written.contains(Path::new(path))).map(entry));
        let note = match old[..] {
            [] => None,
            [only] => Some(format!("{only} was there before and was not written, so it is no output")),
            [first, ..] => Some(format!(
                "{} files, such as {first}, were there before and were not written, so they are no outputs",
                old.len()
            )),
        };
        (produced, note)
    }

    /// A folder that was there before and is not empty counts only through what is written in it.
    fn is_written(&self, order: &Order, path: &str, found: &Listing) -> bool {
        let (Some(before), Some(now)) = (self.outputs.get(path), found.get(path)) else { return true };
        let is_new_link = |path: &str| match (self.outputs.get(path), found.get(path)) {
            (Some(before), Some(now)) => now.link_changed != before.link_changed,
            _ => false,
        };
        if order.is_stream(path) || Path::new(path).ancestors().filter_map(Path::to_str).any(is_new_link) {
            return true;
        }
        if !now.is_folder() {
            return now.is_written_since(before);
        }
        let inside = format!("{path}/");
        let is_empty = found.range(inside.clone()..).next().is_none_or(|(next, _)| !next.starts_with(&inside));
        // `mkdir -p` leaves no trace on a folder that exists, and an empty one holds nothing stale.
        let is_declared = order.outputs.iter().any(|output| order.locate(&output.path) == path);
        is_empty && (is_declared || now.is_written_since(before))
    }
}

/// The full paths of the checkpoint's files that come with the order.
fn sent_checkpoint(order: &Order) -> BTreeSet<String> {
    order.inputs.iter().map(|input| order.locate(&input.path)).filter(|path| order.saves(path)).collect()
}

fn is_own(path: &str) -> bool {
    path.rsplit('/').next().is_some_and(|name| name.starts_with(OWN_PREFIX))
}
