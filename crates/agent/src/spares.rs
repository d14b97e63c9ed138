//! A large input that an attempt has left untouched goes on to the next, which saves copying it again.
//!
//! No two attempts ever have one file at the same time.

use std::collections::BTreeSet;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use gleaner_protocol::{FileStatus, InputSource, Order};

const WORTH_KEEPING: u64 = 4 << 20;
/// The most by which a file system rounds a time, in nanoseconds.
const ROUNDING: u64 = 2_000_000_000;
/// A spare is dated 1 January 2000 while it waits, so that a write to it shows however coarse the clock is.
const SHELF_DATE: Duration = Duration::from_secs(946_684_800);

/// Moves a spare copy of the pinned file to `to`, if there is one.
pub(super) fn take(order: &Order, pin: &Path, to: &Path) -> bool {
    let is_taken = |spare: PathBuf| spare.file_stem() == pin.file_name() && fs::rename(spare, to).is_ok();
    !order.is_in_place()
        && fs::metadata(pin).is_ok_and(|pin| pin.len() >= WORTH_KEEPING)
        && spares(order).any(is_taken)
        && fs::metadata(to).is_ok_and(|spare| is_alone(&spare) && spare.modified().ok() == Some(shelf_date()))
}

/// The input is in place, and any change from now on is the task's.
pub(super) fn mark(order: &Order, input: &Path) -> io::Result<()> {
    if !order.is_in_place() && fs::metadata(input)?.len() >= WORTH_KEEPING {
        fs::write(witness(order), "\n")?;
    }
    Ok(())
}

/// Keeps the attempt's untouched inputs in place of other spares. `wanted` has yet to be fetched, and may link to them.
pub(super) fn keep(order: &Order, wanted: impl Iterator<Item = String>) -> Option<()> {
    let laid_out = order.inputs.first().and_then(|_| fs::metadata(witness(order)).ok())?;
    fs::remove_file(witness(order)).ok()?;
    let wanted = BTreeSet::from_iter(wanted.filter_map(|path| Some(fs::metadata(path).ok()?.ino())));
    let laid_out = FileStatus::of(&laid_out);
    let is_untouched = |file: &Metadata, given: Option<i64>| {
        let FileStatus { modified, changed, size, inode, .. } = FileStatus::of(file);
        // A file system may round the time that the input was given.
        let has_given_time = given.zip(modified).is_none_or(|(given, found)| given.abs_diff(found) < ROUNDING);
        // A write would be dated no earlier than the witness. A task can set back that time, but not the time of change.
        let is_unwritten = has_given_time && modified < laid_out.modified && changed <= laid_out.changed;
        is_alone(file) && size >= WORTH_KEEPING && is_unwritten && !wanted.contains(&inode)
    };
    let copies = Vec::from_iter(order.inputs.iter().filter_map(|input| {
        let InputSource::Copy { from, modified, .. } = &input.source else { return None };
        let path = order.locate(&input.path);
        let is_spare = fs::symlink_metadata(&path).is_ok_and(|file| is_untouched(&file, *modified));
        is_spare.then_some((Path::new(from).file_name()?, path))
    }));
    let others = spares(order).filter(|spare| copies.iter().all(|&(hash, _)| spare.file_stem() != Some(hash)));
    others.for_each(|spare| drop(fs::remove_file(spare)));
    fs::create_dir_all(shelf(order)).ok()?;
    for (hash, path) in copies {
        if File::open(&path).and_then(|file| file.set_modified(shelf_date())).is_ok() {
            fs::rename(path, shelf(order).join(hash).with_extension(order.attempt.0.to_string())).ok();
        }
    }
    Some(())
}

/// Whether it is a plain file with no second name.
fn is_alone(file: &Metadata) -> bool {
    file.is_file() && file.nlink() == 1
}

fn shelf_date() -> SystemTime {
    SystemTime::UNIX_EPOCH + SHELF_DATE
}

/// It tells by the disk's own clock when the inputs were in place.
fn witness(order: &Order) -> PathBuf {
    Path::new(&order.folder).join("laid-out")
}

fn shelf(order: &Order) -> PathBuf {
    Path::new(&order.folder).with_file_name("spares")
}

fn spares(order: &Order) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(shelf(order)).into_iter().flatten().flatten().map(|entry| entry.path())
}
