//! Which paths a command's mirror must have as the client has them, and which it must merely not have wrong.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use gleaner_model::TaskFolder;
use gleaner_service::Footprint;
use gleaner_spec::{Problem, Survey};

use super::Turn;
use crate::RemoteError;
use crate::tree::is_absence;

/// What the mirror is to have at a path. Where a path has several needs, the last of them counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Need {
    /// The file was sent once, and is not needed now. If it has changed, it leaves the mirror and is not sent again.
    NotStale,
    /// The server has to know that a file is there, and has no business with what it holds. An empty one stands in for it.
    Presence,
    AsItIs,
}

#[derive(Default)]
struct NeedsByPath(BTreeMap<String, Need>);

impl NeedsByPath {
    fn add(&mut self, path: &Path, need: Need) -> Result<(), Problem> {
        let name = path.to_str().ok_or_else(|| Problem::new(format!("the name of {} is not UTF-8", path.display())))?;
        let known = self.0.entry(name.into()).or_insert(need);
        *known = need.max(*known);
        let holder = path.parent().filter(|holder| holder.parent().is_some() && need != Need::NotStale);
        match holder.filter(|holder| holder.to_str().and_then(|it| self.0.get(it)) != Some(&Need::AsItIs)) {
            Some(holder) => self.add(holder, Need::AsItIs),
            None => Ok(()),
        }
    }
}

impl Turn<'_> {
    pub(super) fn footprint_of(&mut self, survey: &Survey) -> Result<Footprint, RemoteError> {
        let mut edited = BTreeMap::<_, Vec<_>>::new();
        for project in survey.sweep.iter().flat_map(|sweep| sweep.folders_of_kind(TaskFolder::Project)) {
            for path in self.ledger.outputs_in(&project)? {
                if let Ok(inside) = Path::new(&path).strip_prefix(&project)
                    && self.is_edited_output(&path)?
                {
                    edited.entry(project.to_path_buf()).or_default().push(inside.display().to_string());
                }
            }
        }
        Ok(Footprint::of(survey, &edited, &self.files.state_folder)?)
    }

    fn is_edited_output(&mut self, path: &str) -> Result<bool, RemoteError> {
        let written = self.ledger.output_at(path)?;
        Ok(self.tree.look(path)?.is_some_and(|here| Some(here.content) != written))
    }

    /// The needs of a footprint, and of the mirror's other files that the server could come upon.
    pub(super) fn needs_of(&mut self, footprint: &Footprint) -> Result<Vec<(String, Need)>, RemoteError> {
        let is_in_project = |path: &str| footprint.projects.iter().any(|project| Path::new(path).starts_with(project));
        self.recognize_moved_outputs(footprint)?;
        let mut needs = NeedsByPath::default();
        for path in &footprint.paths {
            needs.add(path, Need::AsItIs)?;
        }
        for path in &footprint.present {
            let is_output = self.ledger.output_at(&path.to_string_lossy())?.is_some();
            needs.add(path, if is_output || path.is_dir() { Need::AsItIs } else { Need::Presence })?;
        }
        // A later step may be given an output even if that is ignored. An edit of one may be a secret, so that goes only if
        // the footprint has it.
        for project in &footprint.projects {
            for path in self.ledger.outputs_in(project)? {
                needs.add(path.as_ref(), if self.is_edited_output(&path)? { Need::NotStale } else { Need::AsItIs })?;
            }
        }
        for (path, _) in self.ledger.all_agreed()? {
            if is_in_project(&path) || fs::metadata(&path).is_err_and(|error| is_absence(&error)) {
                needs.add(path.as_ref(), Need::NotStale)?;
            }
        }
        Ok(needs.0.into_iter().collect())
    }

    /// Finds the outputs that have come along with a folder which was moved or copied, so that their results still count.
    fn recognize_moved_outputs(&mut self, footprint: &Footprint) -> Result<(), RemoteError> {
        let mut candidates = footprint.present.clone();
        let known = self.ledger.projects_with(&footprint.projects)?;
        for earlier in
            known.iter().map(Path::new).filter(|it| !footprint.projects.is_empty() && !footprint.projects.contains(*it))
        {
            for path in self.ledger.outputs_in(earlier)? {
                let inside = Path::new(&path).strip_prefix(earlier).unwrap_or(path.as_ref());
                candidates
                    .extend(footprint.projects.iter().map(|project| project.join(inside)).filter(|it| it.exists()));
            }
        }
        let mut found = Vec::new();
        for path in candidates.iter().filter_map(|path| path.to_str()) {
            if self.ledger.output_at(path)?.is_none()
                && let Some(entry) = self.tree.look(path)?
                && self.ledger.has_output_with(&entry.content)?
            {
                found.push((path.to_owned(), Some(entry.content)));
            }
        }
        self.ledger.note_outputs(found)
    }
}
