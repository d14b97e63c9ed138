//! The attributes that say which folder a task runs in: `project`, `in-place` and `wd`.

use std::path::Path;
use std::sync::Arc;

use gleaner_model::{FileRef, TaskFolder};

use crate::quantity;
use crate::xml::reader::{Reader, Scope, find};

/// Which kind of folder the task runs in, and the folder that its paths are relative to. The innermost element that
/// says anything about that decides, so a task may have a `wd` in a sweep that has a `project`.
pub(super) fn read(scope: &Scope, base: &Arc<Path>, reader: &mut Reader) -> (TaskFolder, Arc<Path>) {
    let is_in_place = reader.optional(scope, "in-place", quantity::yes_or_no) == Some(true);
    let is_given = |name: &&str| match *name {
        "in-place" => is_in_place,
        _ => find(scope, name).is_some_and(|attribute| !attribute.value.is_empty()),
    };
    let given = Vec::from_iter(["project", "in-place", "wd"].into_iter().filter(is_given));
    let mut by_element =
        scope.iter().map(|element| Vec::from_iter(given.iter().filter_map(|it| element.attribute(it))));
    let innermost = by_element.find(|attributes| !attributes.is_empty()).unwrap_or_default();
    if let [one, other, ..] = innermost[..] {
        let problem = other.position.problem(format!("`{}` cannot go with `{}`", other.name, one.name));
        reader.problems.error(problem.suggest("each says where tasks run, so give only one"));
    }
    match innermost.first() {
        Some(attribute) if attribute.name == "in-place" => (TaskFolder::InPlace, base.clone()),
        Some(attribute) if attribute.name == "project" => {
            let written = reader.optional(scope, "project", quantity::name).unwrap_or_else(|| ".".into());
            let folder = reader.path(base, &written);
            reader.check_reach(&FileRef::literal(folder.to_string_lossy()), &written, &attribute.position);
            let inside = folder.join("");
            if !reader.lookups.exists(&inside) {
                let problem = attribute.position.problem(format!("the project `{written}` is no folder"));
                reader.problems.error(problem.suggest("project=\".\" is the folder of this file"));
            }
            let is_base = *folder == **base;
            (
                TaskFolder::Project,
                if is_base { base.clone() } else { reader.lookups.folder_of(&folder.join("_")).into() },
            )
        }
        _ => (TaskFolder::Own, base.clone()),
    }
}
