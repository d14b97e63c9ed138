//! An attempt's files: putting its inputs in place, and finding what it wrote.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{io, thread};

use gleaner_protocol::{Baseline, Exit, FileStatus, Input, InputSource, Listing, Order, ProducedFiles, hash_of};
use walkdir::WalkDir;

use super::cache::{self, InputError};
use super::input_reuse;

/// Makes the task's folders and puts its inputs there. Gives what was there before, or how the attempt ends
/// instead.
pub(crate) fn lay_out(order: &Order) -> Result<Baseline, Exit> {
    if order.is_in_place() && !Path::new(&order.cwd).is_dir() {
        return Err(Exit::Refused(format!(
            "there is no folder {} on the host; make it there, or correct the task's `wd`",
            order.cwd
        )));
    }
    let baseline = take_baseline(order).map_err(Exit::Refused)?;
    // The deepest come first, and make those above them.
    let mut folders = Vec::from_iter(order.folders().into_iter().rev());
    folders.dedup_by(|outer, inner| Path::new(inner).starts_with(outer));
    for folder in folders.into_iter().filter(|folder| !Path::new(folder).is_dir()) {
        fs::create_dir_all(&folder).map_err(|error| Exit::Refused(format!("cannot make {folder}: {error}")))?;
    }
    for input in &order.inputs {
        let target = order.locate(&input.path);
        if baseline.keeps(order, &target) && Path::new(&target).exists() {
            continue;
        }
        if let Err(error) = place(input, order) {
            let reason = format!("cannot put the input `{}` in place: {error}", input.path);
            return Err(match error {
                InputError::Damaged => Exit::DamagedInput(reason),
                InputError::Io(_) => Exit::Refused(reason),
            });
        }
    }
    Ok(baseline)
}

fn take_baseline(order: &Order) -> Result<Baseline, String> {
    let roots = Baseline::roots(order);
    if roots.is_empty() {
        return Ok(Baseline::default());
    }
    let record = Baseline::record_path(order).and_then(|path| fs::read(path).ok());
    let baseline = Baseline::new(order, list_files(order, roots), record.as_deref())?;
    if let Some((path, text)) = baseline.new_record(order) {
        // The record has to outlast a power cut, as the task's checkpoint may.
        let written = fs::write(&path, text).and_then(|()| File::open(&path)?.sync_all());
        written.map_err(|error| format!("cannot note in {path} which outputs were there before: {error}"))?;
    }
    thread::sleep(baseline.settling_time());
    Ok(baseline)
}

/// Removes the baseline's record after a success, as the outputs are then old ones for whatever runs there next. Empties it
/// if the attempt's files `are_cut`.
pub(crate) fn settle_baseline(order: &Order, has_succeeded: bool, are_cut: bool) {
    let Some(path) = Baseline::record_path(order) else { return };
    // Either fails if the task has removed the record, which does as well.
    if has_succeeded {
        fs::remove_file(path).ok();
    } else if are_cut {
        File::options().write(true).truncate(true).open(path).ok();
    }
}

fn place(input: &Input, order: &Order) -> Result<(), InputError> {
    let target = PathBuf::from(order.locate(&input.path));
    match &input.source {
        InputSource::Folder => Ok(()),
        InputSource::Link(_) if target.exists() => Ok(()),
        InputSource::Link(original) if Path::new(original).exists() => Ok(symlink(original, target)?),
        InputSource::Link(original) => Err(io::Error::other(format!(
            "its copy {original} does not exist on the host; put it there, or correct the <copy>"
        ))
        .into()),
        InputSource::Copy { from, .. } if target.exists() => match Path::new(from).ends_with(hash_of(&target)?) {
            true => Ok(()),
            false => Err(io::Error::other(format!(
                "{} is there already and differs; remove it to have the new one sent",
                target.display()
            ))
            .into()),
        },
        InputSource::Copy { from, executable, modified } => {
            // Other attempts share a folder where tasks run in place, and must not see half a file.
            let partial = target.with_file_name(format!(".gleaner-{}-{}", std::process::id(), order.attempt.0));
            if !input_reuse::take(order, from.as_ref(), &partial) {
                cache::copy(from.as_ref(), &partial, *executable)?;
            }
            fs::set_permissions(&partial, Permissions::from_mode(if *executable { 0o755 } else { 0o644 }))?;
            File::open(&partial)?.set_modified(modified.map_or_else(SystemTime::now, time_of))?;
            fs::rename(partial, &target)?;
            Ok(input_reuse::mark(order, &target)?)
        }
    }
}

pub(crate) fn time_of(nanoseconds: i64) -> SystemTime {
    let distance = Duration::from_nanos(nanoseconds.unsigned_abs());
    if nanoseconds < 0 { SystemTime::UNIX_EPOCH - distance } else { SystemTime::UNIX_EPOCH + distance }
}

/// What the task wrote, and a note on old files that are left out. Inputs that it left as they were may go on to the next
/// attempt.
pub(crate) fn produced_files(order: &Order, baseline: &Baseline) -> (ProducedFiles, Option<String>) {
    let (produced, left_out) = baseline.produced_files(order, &list_files(order, order.search_roots()));
    input_reuse::keep(order, produced.outputs.iter().chain(&produced.saved).map(|entry| order.locate(&entry.path)));
    (produced, left_out)
}

/// Every file and folder at or under `roots`, but for the inputs that live on the host.
pub(crate) fn list_files(order: &Order, roots: BTreeSet<String>) -> Listing {
    let links = order.inputs.iter().filter(|input| matches!(input.source, InputSource::Link(_)));
    let resident: Vec<PathBuf> = links.map(|input| order.locate(&input.path).into()).collect();
    let walk = move |root: String| {
        let resident = resident.clone();
        // To follow links safely takes a look at every folder above, so it is done only where there are some.
        let has_links = WalkDir::new(&root).into_iter().any(|entry| entry.is_ok_and(|entry| entry.path_is_symlink()));
        WalkDir::new(root)
            .follow_links(has_links)
            .into_iter()
            .filter_entry(move |entry| !resident.iter().any(|link| link == entry.path()))
    };
    let is_empty =
        |root: &String| !order.is_in_place() && fs::read_dir(root).is_ok_and(|mut entries| entries.next().is_none());
    let mut listing = Listing::new();
    for entry in roots.into_iter().filter(|root| !is_empty(root)).flat_map(walk) {
        match entry {
            Ok(entry) => {
                let Ok(metadata) = fs::metadata(entry.path()) else { continue };
                if !metadata.is_dir() && !metadata.is_file() {
                    continue;
                }
                let mut status = FileStatus::of(&metadata);
                if entry.path_is_symlink()
                    && let Ok(link) = fs::symlink_metadata(entry.path())
                {
                    status.link_changed = FileStatus::of(&link).changed;
                }
                listing.insert(entry.path().to_string_lossy().into_owned(), status);
            }
            // Offered as a file, what cannot be read fails to be fetched, and is not passed over in silence.
            Err(error) => {
                if let Some(path) = error.path().filter(|path| path.exists()) {
                    listing.insert(path.to_string_lossy().into_owned(), FileStatus::default());
                }
            }
        }
    }
    listing
}
