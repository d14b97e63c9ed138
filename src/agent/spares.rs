//! A large input that an attempt has left untouched goes on to the next, which saves copying it again.
//!
//! No two attempts ever have one file at the same time.

use std::collections::BTreeSet;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::protocol::{Order, Source};

const WORTH_KEEPING: u64 = 4 << 20;
/// Such inputs are dated 1 January 2000, so that a write shows however coarse the clock is.
const DATE: Duration = Duration::from_secs(946_684_800);

/// Moves a spare copy of the pinned file to `to`, if there is one.
pub(super) fn take(order: &Order, pin: &Path, to: &Path) -> bool {
    let is_taken = |spare: PathBuf| spare.file_stem() == pin.file_name() && fs::rename(spare, to).is_ok();
    !order.is_in_place()
        && fs::metadata(pin).is_ok_and(|pin| pin.len() >= WORTH_KEEPING)
        && spares(order).any(is_taken)
        && fs::metadata(to).is_ok_and(|spare| is_unwritten(&spare))
}

/// The input is in place, and any change from now on is the task's.
pub(super) fn mark(order: &Order, input: &Path) -> io::Result<()> {
    if !order.is_in_place() && fs::metadata(input)?.len() >= WORTH_KEEPING {
        File::open(input)?.set_modified(SystemTime::UNIX_EPOCH + DATE)?;
        fs::write(witness(order), "\n")?;
    }
    Ok(())
}

/// Keeps the attempt's untouched inputs in place of other spares. `wanted` has yet to be fetched, and may link to them.
pub(super) fn keep(order: &Order, wanted: impl Iterator<Item = String>) -> Option<()> {
    let laid_out = order.inputs.first().and_then(|_| fs::metadata(witness(order)).ok())?;
    fs::remove_file(witness(order)).ok()?;
    let wanted = BTreeSet::from_iter(wanted.filter_map(|path| Some(fs::metadata(path).ok()?.ino())));
    // A task can set back the time of a write, but not that of a change.
    let is_untouched = |file: Metadata| {
        is_unwritten(&file)
            && (file.ctime(), file.ctime_nsec()) <= (laid_out.ctime(), laid_out.ctime_nsec())
            && !wanted.contains(&file.ino())
    };
    let copies = Vec::from_iter(order.inputs.iter().filter_map(|input| {
        let Source::Copy { from, .. } = &input.source else { return None };
        let path = order.locate(&input.path);
        fs::symlink_metadata(&path).is_ok_and(is_untouched).then_some((Path::new(from).file_name()?, path))
    }));
    let others = spares(order).filter(|spare| copies.iter().all(|&(hash, _)| spare.file_stem() != Some(hash)));
    others.for_each(|spare| drop(fs::remove_file(spare)));
    fs::create_dir_all(shelf(order)).ok()?;
    for (hash, path) in copies {
        fs::rename(path, shelf(order).join(hash).with_extension(order.attempt.0.to_string())).ok();
    }
    Some(())
}

fn is_unwritten(file: &Metadata) -> bool {
    file.is_file() && file.nlink() == 1 && file.modified().is_ok_and(|time| time == SystemTime::UNIX_EPOCH + DATE)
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
