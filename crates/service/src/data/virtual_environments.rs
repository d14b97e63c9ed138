//! Python's virtual environments, and conda's. Their programs find their libraries from where they stand, so a task
//! gets a link to the environment and never a copy of the program.

use std::path::Path;

use gleaner_model::{FileRef, Task, normalize};
use gleaner_spec::Sweep;

/// The environment that has this program in its `bin`, unless a task makes it. Both paths are from the task's folder.
pub(crate) fn holding(sweep: &Sweep, task: &Task, program: &str) -> Option<String> {
    if !program.contains("bin/") {
        return None;
    }
    let program = normalize(Path::new(program));
    let root = program.parent().filter(|folder| folder.ends_with("bin"))?.parent()?.to_str()?;
    let is_marked = ["pyvenv.cfg", "conda-meta"].iter().any(|mark| task.base.join(root).join(mark).exists());
    let is_made = task.inputs.iter().any(|input| {
        (input.covers(root) || FileRef::literal(root).covers(&input.path)) && sweep.is_product(task, input)
    });
    (is_marked && !root.is_empty() && !is_made).then(|| root.into())
}
