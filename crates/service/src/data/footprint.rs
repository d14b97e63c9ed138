//! The files on a client that a sweep reads and writes. A server's mirror must have these as the client has them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use gleaner_model::{FileRef, TaskFolder, normalize};
use gleaner_spec::{Problem, Recipe, Survey, Sweep};

use super::inputs::{files_of, sendable, unreadable};
use super::project::files_for_mirror;
use super::virtual_environments;

/// All paths are absolute.
#[derive(Default)]
pub struct Footprint {
    /// The files and folders that the sweep reads, and those that are in its outputs' places.
    pub paths: BTreeSet<PathBuf>,
    /// The declared outputs.
    pub outputs: BTreeSet<FileRef>,
    /// The folders in which tasks may write anything.
    pub projects: BTreeSet<PathBuf>,
    /// What the user is to be told of the files that were left out.
    pub omissions: Vec<String>,
}

impl Footprint {
    pub fn of(survey: &Survey, state_folder: &Path) -> Result<Self, Problem> {
        let mut footprint = Self { paths: survey.paths.clone(), ..Self::default() };
        if let Some(sweep) = &survey.sweep {
            refuse_in_place(sweep)?;
            footprint.paths.extend(sweep.folders().iter().map(|folder| folder.to_path_buf()));
            footprint.add_declared(sweep)?;
            footprint.add_environments(sweep)?;
            footprint.add_projects(sweep, state_folder).map_err(|error| Problem::new(error.to_string()))?;
        }
        Ok(footprint)
    }

    fn add_declared(&mut self, sweep: &Sweep) -> Result<(), Problem> {
        let mut inputs = BTreeSet::new();
        for id in sweep.workload.tasks().filter(|&id| sweep.names_files(id)) {
            let task = sweep.task(id);
            if let Some(name) = task.inputs.iter().find_map(|it| virtual_environments::holding(sweep, &task, &it.path))
            {
                let problem = Problem::new(format!("the environment `{name}` works only on this machine"));
                let advice = "name the program alone, and have hosts build its packages with --environment";
                return Err(problem.at(sweep.position(id)).suggest(advice));
            }
            inputs.extend(sendable(sweep, &task).map(|input| (task.base.clone(), input.clone())));
            self.outputs.extend(task.outputs.iter().map(|output| output.under(&task.base)));
        }
        for (base, input) in inputs {
            let files = files_of(&input, &base).map_err(|error| unreadable(&input.path, error).to_string());
            self.paths.extend(files.map_err(Problem::new)?.into_iter().map(|(_, path)| path));
        }
        for output in &self.outputs {
            // Fetching looks again before it replaces anything, so no file that is missed here is lost.
            self.paths.extend(files_of(output, Path::new("/")).into_iter().flatten().map(|(_, path)| path));
        }
        Ok(())
    }

    fn add_environments(&mut self, sweep: &Sweep) -> Result<(), Problem> {
        for task in sweep.tasks_by_environment().into_iter().map(|id| sweep.task(id)) {
            let recipe = Recipe::read(&task.base, task.environment.as_deref().unwrap_or_default())?;
            self.paths.extend(recipe.files.keys().map(|name| normalize(&task.base.join(name))));
        }
        Ok(())
    }

    fn add_projects(&mut self, sweep: &Sweep, state_folder: &Path) -> io::Result<()> {
        for base in sweep.folders_of_kind(TaskFolder::Project).into_iter().filter(|base| base.is_dir()) {
            let (paths, omission) = files_for_mirror(&base, &sweep.files_named_in(&base), state_folder)?;
            self.paths.extend(paths);
            self.omissions.extend(omission);
            self.projects.insert(base.to_path_buf());
        }
        self.paths.extend(sweep.folders().iter().flat_map(|folder| repository_files(folder)));
        Ok(())
    }
}

fn refuse_in_place(sweep: &Sweep) -> Result<(), Problem> {
    let Some(id) = sweep.workload.tasks().find(|&id| sweep.folder_kind(id) == TaskFolder::InPlace) else {
        return Ok(());
    };
    let problem = Problem::new("tasks cannot run in place through a server, which has only a copy of this folder");
    Err(problem
        .at(sweep.position(id))
        .suggest("use --project, or run this command on a machine that shares the folder"))
}

/// Just enough of the git repository round the folder to say which commit it is at. None of its history is among that.
fn repository_files(folder: &Path) -> Vec<PathBuf> {
    let Some(git) = folder.ancestors().map(|top| top.join(".git")).find(|git| git.exists()) else { return Vec::new() };
    let head = fs::read_to_string(git.join("HEAD")).unwrap_or_default();
    let branch =
        head.trim().strip_prefix("ref: ").filter(|branch| branch.starts_with("refs/") && !branch.contains(".."));
    let names = ["HEAD", "objects", "refs", "packed-refs", "info/exclude"].into_iter().chain(branch);
    names.map(|name| git.join(name)).chain([git.clone()]).collect()
}
