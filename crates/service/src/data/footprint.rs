//! The files on a client that a sweep reads and writes. A server's mirror must have these as the client has them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use gleaner_model::{FileRef, TaskFolder, normalize};
use gleaner_spec::{PartKind, Problem, Recipe, RecipeFile, StandIn, Survey, Sweep};

use super::inputs::{files_of, sendable, unreadable};
use super::project::files_for_mirror;
use super::virtual_environments;

type EditedOutputs = BTreeMap<PathBuf, Vec<String>>;

/// All paths are absolute.
#[derive(Default)]
pub struct Footprint {
    /// The files and folders that the sweep reads.
    pub paths: BTreeSet<PathBuf>,
    /// Those that count only by being there, such as the ones in its outputs' places.
    pub present: BTreeSet<PathBuf>,
    /// The declared outputs.
    pub outputs: BTreeSet<FileRef>,
    /// The folders in which tasks may write anything.
    pub projects: BTreeSet<PathBuf>,
    /// What the user is to be told of the files that were left out.
    pub omissions: Vec<String>,
}

impl Footprint {
    /// `edited` has the outputs that the user has edited in each project, by their paths from its folder.
    pub fn of(survey: &Survey, edited: &EditedOutputs, state_folder: &Path) -> Result<Self, Problem> {
        let mut footprint = Self { paths: survey.paths.clone(), ..Self::default() };
        if let Some(sweep) = &survey.sweep {
            refuse_in_place(sweep)?;
            footprint.paths.extend(sweep.folders().iter().map(|folder| folder.to_path_buf()));
            footprint.add_declared(sweep)?;
            footprint.add_environments(sweep)?;
            footprint.add_projects(sweep, edited, state_folder).map_err(|error| Problem::new(error.to_string()))?;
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
        // What the sweep will grow by is known only by its shape, so all that fits that goes up, and may come back.
        for StandIn { task, named, .. } in sweep.stand_ins() {
            inputs.extend(sendable(sweep, task).map(|input| (task.base.clone(), input.clone())));
            let is_named = |file: &&FileRef| task.wd.is_none() && file.path.chars().any(char::is_alphanumeric);
            inputs.extend(named.iter().filter(is_named).map(|file| (task.base.clone(), file.clone())));
            self.outputs.extend(task.outputs.iter().map(|output| output.under(&task.base)));
        }
        for part in sweep.pending_parts() {
            inputs.extend(part.glob());
            let expander = sweep.owner_of(part).filter(|_| part.kind() == PartKind::Expansion);
            self.projects.extend(expander.map(|task| sweep.task(task).base.to_path_buf()));
        }
        for (base, input) in inputs {
            // One that is missing here may be an output that waits on the server.
            self.paths.insert(normalize(&base.join(input.root())));
            let files = files_of(&input, &base).map_err(|error| unreadable(&input.path, error).to_string());
            self.paths.extend(files.map_err(Problem::new)?.into_iter().map(|(_, path)| path));
        }
        for output in &self.outputs {
            // Fetching looks again before it replaces anything, so no file that is missed here is lost.
            self.present.extend(files_of(output, Path::new("/")).into_iter().flatten().map(|(_, path)| path));
        }
        Ok(())
    }

    fn add_environments(&mut self, sweep: &Sweep) -> Result<(), Problem> {
        let unknown = sweep.stand_ins().iter().map(|it| it.task.clone()).filter(|task| task.environment.is_some());
        for task in sweep.tasks_by_environment().into_iter().map(|id| sweep.task(id)).chain(unknown) {
            let recipe = Recipe::read(&task.base, task.environment.as_deref().unwrap_or_default())?;
            for (name, file) in recipe.files {
                let paths = if file == RecipeFile::Withheld { &mut self.present } else { &mut self.paths };
                paths.insert(normalize(&task.base.join(name)));
            }
        }
        Ok(())
    }

    fn add_projects(&mut self, sweep: &Sweep, edited: &EditedOutputs, state_folder: &Path) -> io::Result<()> {
        for base in sweep.folders_of_kind(TaskFolder::Project).into_iter().filter(|base| base.is_dir()) {
            let edited = edited.get(&*base).map_or(&[][..], Vec::as_slice);
            let (paths, omission) = files_for_mirror(&base, sweep, edited, state_folder)?;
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
