//! A large input that an attempt has left untouched goes on to the next, which saves copying it again.
//!
//! Such a file is a *spare* while it waits. No two attempts ever have one file at the same time. If a spare cannot be
//! kept or taken, its input is only copied again, so that is not reported.

use std::collections::BTreeSet;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use gleaner_protocol::{FileStatus, InputSource, Order};

use super::entries;

const WORTH_KEEPING: u64 = 4 << 20;
/// The most by which a file system rounds a time, in nanoseconds.
const ROUNDING: u64 = 2_000_000_000;
/// A spare is dated 1 January 2000 while it waits, so that a write to it shows however coarse the clock is.
const SPARE_DATE: Duration = Duration::from_secs(946_684_800);

/// Moves a spare copy of the pinned file to `to`, and says whether there was one.
pub(super) fn take(order: &Order, pin: &Path, to: &Path) -> bool {
    let is_taken = |spare: PathBuf| spare.file_stem() == pin.file_name() && fs::rename(spare, to).is_ok();
    !order.is_in_place()
        && fs::metadata(pin).is_ok_and(|pin| pin.len() >= WORTH_KEEPING)
        && spares(order).any(is_taken)
        && fs::metadata(to).is_ok_and(|spare| has_one_name(&spare) && spare.modified().ok() == Some(spare_date()))
}

/// Notes that the input is in place, so that any change from now on is the task's.
pub(super) fn mark(order: &Order, input: &Path) -> io::Result<()> {
    if !order.is_in_place() && fs::metadata(input)?.len() >= WORTH_KEEPING {
        fs::write(marker(order), "\n")?;
    }
    Ok(())
}

/// Keeps the attempt's untouched inputs in place of other spares. `wanted` has yet to be fetched, and may link to them.
pub(super) fn keep(order: &Order, wanted: impl Iterator<Item = String>) {
    if order.inputs.is_empty() {
        return;
    }
    // Without a marker, the attempt had no large input.
    let Ok(laid_out) = fs::metadata(marker(order)) else { return };
    if fs::remove_file(marker(order)).is_err() {
        return;
    }
    let wanted = BTreeSet::from_iter(wanted.filter_map(|path| Some(fs::metadata(path).ok()?.ino())));
    let laid_out = FileStatus::of(&laid_out);
    let is_untouched = |file: &Metadata, given: Option<i64>| {
        let FileStatus { modified, changed, size, inode, .. } = FileStatus::of(file);
        // A file system may round the time that the input was given.
        let has_given_time = given.zip(modified).is_none_or(|(given, found)| given.abs_diff(found) < ROUNDING);
        // A write would be dated no earlier than the marker. A task can set back that time, but not the time of change.
        let is_unwritten = has_given_time && modified < laid_out.modified && changed <= laid_out.changed;
        has_one_name(file) && size >= WORTH_KEEPING && is_unwritten && !wanted.contains(&inode)
    };
    let copies = Vec::from_iter(order.inputs.iter().filter_map(|input| {
        let InputSource::Copy { from, modified, .. } = &input.source else { return None };
        let path = order.locate(&input.path);
        let is_spare = fs::symlink_metadata(&path).is_ok_and(|file| is_untouched(&file, *modified));
        is_spare.then_some((Path::new(from).file_name()?, path))
    }));
    // A spare only saves a copy, so nothing depends on its being kept or removed.
    let others = spares(order).filter(|spare| copies.iter().all(|&(hash, _)| spare.file_stem() != Some(hash)));
    for spare in others {
        fs::remove_file(spare).ok();
    }
    if fs::create_dir_all(spares_folder(order)).is_err() {
        return;
    }
    for (hash, path) in copies {
        if File::open(&path).and_then(|file| file.set_modified(spare_date())).is_ok() {
            fs::rename(path, spares_folder(order).join(hash).with_extension(order.attempt.0.to_string())).ok();
        }
    }
}

/// Whether the file is a plain one with no second name.
fn has_one_name(file: &Metadata) -> bool {
    file.is_file() && file.nlink() == 1
}

fn spare_date() -> SystemTime {
    SystemTime::UNIX_EPOCH + SPARE_DATE
}

/// A file whose time tells, by the disk's own clock, when the inputs were in place.
fn marker(order: &Order) -> PathBuf {
    Path::new(&order.folder).join("laid-out")
}

fn spares_folder(order: &Order) -> PathBuf {
    Path::new(&order.folder).with_file_name("spares")
}

fn spares(order: &Order) -> impl Iterator<Item = PathBuf> {
    entries(spares_folder(order))
}
