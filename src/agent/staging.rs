//! An attempt's files: putting its inputs in place, and finding what it wrote.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::{cache, spares};
use crate::domain::Bytes;
use crate::protocol::{Harvest, Input, Kind, Order, Source, hash_of};

pub(super) fn lay_out(order: &Order) -> Result<(), String> {
    if order.is_in_place() && !Path::new(&order.cwd).is_dir() {
        return Err(format!("there is no folder {}", order.cwd));
    }
    // The deepest come first, and make those above them.
    let mut folders = Vec::from_iter(order.folders().into_iter().rev());
    folders.dedup_by(|outer, inner| Path::new(inner).starts_with(outer));
    for folder in folders.into_iter().filter(|folder| !Path::new(folder).is_dir()) {
        fs::create_dir_all(&folder).map_err(|error| format!("cannot make {folder}: {error}"))?;
    }
    for input in &order.inputs {
        place(input, order).map_err(|error| format!("cannot put the input `{}` in place: {error}", input.path))?;
    }
    Ok(())
}

fn place(input: &Input, order: &Order) -> io::Result<()> {
    let target = PathBuf::from(order.locate(&input.path));
    match &input.source {
        Source::Folder => Ok(()),
        Source::Link(_) if target.exists() => Ok(()),
        Source::Link(original) if Path::new(original).exists() => symlink(original, target),
        Source::Link(original) => Err(io::Error::other(format!("its copy {original} does not exist"))),
        Source::Copy { from, .. } if target.exists() => match Path::new(from).ends_with(hash_of(&target)?) {
            true => Ok(()),
            false => Err(io::Error::other(format!(
                "{} is there already and differs; remove it to have the new one sent",
                target.display()
            ))),
        },
        Source::Copy { from, executable, .. } => {
            // Other attempts share a folder where tasks run in place, and must not see half a file.
            let partial = target.with_file_name(format!(".gleaner-{}-{}", std::process::id(), order.attempt.0));
            if !spares::take(order, from.as_ref(), &partial) {
                cache::copy(from.as_ref(), &partial)?;
            }
            fs::set_permissions(&partial, Permissions::from_mode(if *executable { 0o755 } else { 0o644 }))?;
            fs::rename(partial, &target)?;
            spares::mark(order, &target)
        }
    }
}

/// What the task wrote. Inputs that it left as they were may go on to the next attempt.
pub(super) fn harvest(order: &Order) -> Harvest {
    let harvest = order.harvest(survey(order));
    spares::keep(order, harvest.outputs.iter().chain(&harvest.saved).map(|entry| order.locate(&entry.path)));
    harvest
}

/// Every file and folder where the task may have written. A link counts as what it points to.
fn survey(order: &Order) -> impl Iterator<Item = (PathBuf, Kind)> {
    let links = order.inputs.iter().filter(|input| matches!(input.source, Source::Link(_)));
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
    Vec::from_iter(order.search_roots().into_iter().filter(|root| !is_empty(root)))
        .into_iter()
        .flat_map(walk)
        .filter_map(|entry| {
            let path = match entry {
                Ok(entry) => entry.into_path(),
                // Offered as a file, what cannot be read fails to be fetched, and is not passed over in silence.
                Err(error) => {
                    return Some((
                        error.path().filter(|path| path.exists())?.into(),
                        Kind::File { size: Bytes(0), executable: false, modified: None },
                    ));
                }
            };
            let metadata = fs::metadata(&path).ok()?;
            let file = Kind::of_file(&metadata);
            if metadata.is_dir() { Some((path, Kind::Folder)) } else { metadata.is_file().then_some((path, file)) }
        })
}
