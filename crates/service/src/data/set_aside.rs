//! What a task wrote in an earlier run, and would not write now that it is skipped. Left in place, that would pass for a
//! result of this run, so it is moved to the state folder.

use std::fs;
use std::path::{Path, PathBuf};

use gleaner_api::documents::count;
use gleaner_model::{SweepId, TaskId, mirror};
use gleaner_spec::Problem;
use gleaner_store::{PublishStage, Store};

use crate::ServiceError;
use crate::data::inputs::stashed_path;
use crate::data::project::originals::Originals;
use crate::data::publish::place;
use crate::provenance::is_in_place;
use crate::submit::version::LoadedSweep;

/// The folder for such files, in the state folder. It has one for each sweep.
const SET_ASIDE: &str = "set-aside";

/// Moves the files of those `skipped` tasks that are as gleaner wrote them. Gives a sentence on it, if there were any.
pub(crate) fn set_aside(
    LoadedSweep { sweep, identities }: &LoadedSweep,
    skipped: impl Iterator<Item = TaskId>,
    id: SweepId,
    store: &Store,
) -> Result<Option<String>, ServiceError> {
    let folder = store.home().join(SET_ASIDE).join(id.0.to_string());
    let mut moved = Vec::<(PathBuf, PathBuf)>::new();
    for id in skipped.filter(|&id| sweep.has_outputs(id)) {
        let task = sweep.task(id);
        let mut files = store.outputs().of_task(&identities.of(id))?;
        for output in task.outputs.iter().map(|output| output.under(&task.base)) {
            // An earlier form of the task's command may have written it.
            let mut others = store.outputs().with_prefix(output.fixed_start())?;
            others.retain(|file| file.output.as_ref() == Some(&output.path));
            files.extend(others);
        }
        files.sort_by(|one, other| other.stamp.path.cmp(&one.stamp.path));
        let originals = Originals::of(store.home(), &task.base);
        for file in files.iter().filter(|file| file.stage != PublishStage::Kept && is_in_place(file)) {
            let path = Path::new(&file.stamp.path);
            let inside = path.strip_prefix(&task.base).ok();
            let has_original = inside.and_then(Path::to_str).is_some_and(|it| originals.path_of(it).is_file());
            let writers = store.outputs().at_path(&file.stamp.path)?;
            if has_original || writers.iter().any(|other| identities.contains(&other.task)) {
                continue;
            }
            if file.is_folder() {
                // A folder stays if the user keeps something in it.
                fs::remove_dir(path).ok();
            } else {
                let target = inside.map_or_else(|| stashed_path(&folder, path), |inside| folder.join(inside));
                place(path, &target).map_err(|error| {
                    Problem::new(format!(
                        "cannot move {}, which a task that is now skipped wrote: {error}",
                        path.display()
                    ))
                })?;
                moved.push((inside.unwrap_or(path).into(), task.base.to_path_buf()));
            }
            store.outputs().forget(&[&file.stamp.path])?;
        }
    }
    let Some((first, base)) = moved.first() else { return Ok(None) };
    let place =
        if mirror::root_of(base).is_some() { "the server's state folder".into() } else { folder.display().to_string() };
    let files = count(moved.len(), "output");
    Ok(Some(format!("Moved {files} of tasks that are now skipped to {place}, such as `{}`", first.display())))
}
