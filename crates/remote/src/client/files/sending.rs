//! Giving the mirror what a command needs. Afterwards the server finds there just what the command would find here.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use gleaner_model::Environment;
use gleaner_service::{Footprint, some_of};
use gleaner_spec::{ClientLookups, Problem, SourcePart, Survey};

use super::ledger::{Agreed, KnownSource};
use super::rules::{Verdict, verdict};
use super::scope::Scope;
use super::transfer::{Traffic, Transfer, in_order};
use super::{MOST_ROUNDS, Turn};
use crate::tree::{Change, FOLDER, Outcome, is_absence};
use crate::wire::{MOST_LISTED, Request};
use crate::{FetchMode, RemoteError};

/// What a ledger has for a file that is on its way, so that the file is not forgotten in the mirror after a crash.
const UNKNOWN: &str = "unknown";

#[derive(Default)]
pub(in crate::client) struct Sent {
    pub(in crate::client) lookups: ClientLookups,
    pub(in crate::client) omissions: Vec<String>,
    pub(in crate::client) traffic: Traffic,
    has_changed_mirror: bool,
    /// The contents of the user's own files, by their paths.
    inputs: BTreeMap<String, String>,
}

impl Sent {
    /// Whether the user has changed a file since the `earlier` time. Another command may have sent that meanwhile.
    pub(in crate::client) fn differs_from(&self, earlier: &Self) -> bool {
        self.has_changed_mirror || self.inputs != earlier.inputs
    }
}

/// What one look at both ends has found.
#[derive(Default)]
struct Comparison {
    changes: Vec<Change>,
    /// The paths at which both ends have the same, where the ledger does not say so yet.
    agreements: Vec<(String, Option<Agreed>)>,
    in_the_way: Vec<String>,
    /// The removals that no longer matter.
    removals: Vec<String>,
}

impl Turn<'_> {
    /// Sends what the sources read, and the other files in `reads`.
    pub(super) fn send(
        &mut self,
        sources: &[(SourcePart, ClientLookups)],
        environment: &Environment,
        reads: &[PathBuf],
    ) -> Result<Sent, RemoteError> {
        // A sweep may take its parameters from the outputs of earlier ones, so those have to be here when it is read.
        for folder in BTreeSet::from_iter(sources.iter().map(|(part, _)| &part.folder)) {
            let earlier = self.ledger.sources_in(folder)?;
            self.fetch(&earlier, FetchMode::Beforehand)?;
        }
        let mut sent = Sent::default();
        let mut needed = BTreeSet::from_iter(reads.iter().cloned());
        let mut projects = BTreeSet::new();
        for (part, lookups) in sources {
            let survey = Survey::of(part, lookups, environment);
            let footprint = Footprint::of(&survey, &self.files.state_folder)?;
            needed.extend(footprint.paths.into_iter().chain([part.folder.clone()]));
            projects.extend(footprint.projects.iter().cloned());
            sent.omissions.extend(footprint.omissions);
            sent.lookups.absorb(&survey.lookups);
            let scope = Scope::of(footprint.outputs, footprint.projects, &part.folder);
            self.ledger.remember(KnownSource { part: part.clone(), lookups: survey.lookups, scope })?;
        }
        let mut paths = self.paths_to_compare(&needed, &projects)?;
        for round in 1..=MOST_ROUNDS {
            let changes = self.compare(&paths, &mut sent)?;
            let unmade = self.change_mirror(&changes, &mut sent)?;
            paths = unmade.iter().map(|(change, _)| change.path.clone()).collect();
            match unmade.iter().find(|(change, outcome)| change.to.is_some() || *outcome != Outcome::InUse) {
                None => break,
                Some((change, outcome)) if round == MOST_ROUNDS => return Err(self.refusal(&change.path, outcome)),
                Some(_) => {}
            }
        }
        Ok(sent)
    }

    /// The `needed` paths with their folders, and those of the mirror's that the server could also come upon: what is gone
    /// here, and outputs in the projects, even if those are ignored.
    fn paths_to_compare(
        &self,
        needed: &BTreeSet<PathBuf>,
        projects: &BTreeSet<PathBuf>,
    ) -> Result<Vec<String>, RemoteError> {
        let mut paths = BTreeSet::new();
        for (path, agreed) in self.ledger.all_agreed()? {
            let is_gone = || fs::metadata(&path).is_err_and(|error| is_absence(&error));
            if agreed.is_output && projects.iter().any(|project| Path::new(&path).starts_with(project)) || is_gone() {
                paths.insert(path);
            }
        }
        for path in needed {
            let name =
                path.to_str().ok_or_else(|| Problem::new(format!("the name of {} is not UTF-8", path.display())))?;
            paths.insert(name.into());
            for folder in path.ancestors().skip(1).filter(|folder| folder.parent().is_some()).filter_map(Path::to_str) {
                if !paths.insert(folder.into()) {
                    break;
                }
            }
        }
        Ok(paths.into_iter().collect())
    }

    /// Gives the changes that the mirror needs. Fails if both ends have news at a path, as either would be lost.
    fn compare(&mut self, paths: &[String], sent: &mut Sent) -> Result<Vec<Change>, RemoteError> {
        let mut found = Comparison::default();
        for some in paths.chunks(MOST_LISTED) {
            for (path, there) in some.iter().zip(self.list(Request::Look(some.into()))?) {
                let (here, agreed) = (self.tree.look(path)?, self.ledger.agreed(path)?);
                let verdict = verdict(here.as_ref(), &there, agreed.as_ref());
                let is_output = there.is_output && verdict == Verdict::Alike
                    || agreed
                        .as_ref()
                        .zip(here.as_ref())
                        .is_some_and(|(it, here)| it.is_output && it.content == here.content);
                if let Some(file) = here.as_ref().filter(|here| !is_output && !here.is_folder()) {
                    sent.inputs.insert(path.clone(), file.content.clone());
                }
                let now = here.as_ref().map(|here| Agreed { content: here.content.clone(), is_output });
                let from = there.entry.as_ref().map(|entry| entry.content.clone());
                // Tasks see an input's time and mode too.
                let is_touched = !is_output && here != there.entry && from.as_deref() != Some(FOLDER);
                match verdict {
                    Verdict::Fetch => continue,
                    Verdict::InTheWay => found.in_the_way.push(self.files.shown(path)),
                    Verdict::Alike if !is_touched => {
                        found.agreements.extend((now != agreed).then(|| (path.clone(), now)))
                    }
                    Verdict::Alike | Verdict::Send => {
                        let unknown = Agreed { content: UNKNOWN.into(), is_output: false };
                        found.agreements.extend(agreed.is_none().then(|| (path.clone(), Some(unknown))));
                        found.changes.push(Change { path: path.clone(), from, to: here });
                    }
                }
                found.removals.extend((there.was_removed && verdict != Verdict::InTheWay).then(|| path.clone()));
            }
        }
        self.tree.save()?;
        if !found.in_the_way.is_empty() {
            let names = some_of(found.in_the_way.into_iter());
            let problem =
                format!("the server has newer outputs in the place of files that you have made or edited: {names}");
            return Err(Problem::new(problem)
                .suggest("move yours away, or have `gleaner fetch --force` replace them")
                .into());
        }
        self.forget_removals(&found.removals)?;
        self.ledger.agree(found.agreements)?;
        Ok(in_order(found.changes))
    }

    /// Gives the changes that could not be made.
    fn change_mirror(&mut self, changes: &[Change], sent: &mut Sent) -> Result<Vec<(Change, Outcome)>, RemoteError> {
        let shows_progress = !self.files.is_quiet;
        let outcomes = Transfer { link: self.link, tree: &mut self.tree, traffic: &mut sent.traffic, shows_progress }
            .send(changes)?;
        let (made, unmade): (Vec<_>, Vec<_>) =
            changes.iter().cloned().zip(outcomes).partition(|(_, it)| *it == Outcome::Done);
        let mut agreements = Vec::new();
        for (Change { path, from, to }, _) in made {
            let content = to.map(|entry| entry.content);
            sent.has_changed_mirror |= from != content;
            let is_output = self.ledger.agreed(&path)?.is_some_and(|it| it.is_output && Some(it.content) == content);
            agreements.push((path, content.map(|content| Agreed { content, is_output })));
        }
        self.ledger.agree(agreements)?;
        Ok(unmade)
    }

    fn refusal(&self, path: &str, outcome: &Outcome) -> RemoteError {
        let path = self.files.shown(path);
        RemoteError::Failed(match outcome {
            Outcome::Failed(reason) => format!("on the server: {reason}"),
            Outcome::InUse => {
                format!("`{path}` is a folder of outputs on the server; move yours away, and run `gleaner fetch`")
            }
            _ => format!("`{path}` changes while it is sent; try again when nothing writes it, or leave it out"),
        })
    }

    /// The user's files that these sources read, and that the server does not have as they are now.
    pub(super) fn changed_inputs(&mut self, sources: &[KnownSource]) -> Result<Vec<String>, RemoteError> {
        let mut changed = BTreeSet::new();
        for KnownSource { part, lookups, .. } in sources {
            // A sweep that can no longer be read is refused when it is next given.
            let footprint = Footprint::of(&Survey::of(part, lookups, &Environment::new()), &self.files.state_folder);
            for path in footprint.iter().flat_map(|it| &it.paths).filter_map(|path| path.to_str()) {
                let Some(agreed) = self.ledger.agreed(path)?.filter(|it| !it.is_output && !path.contains("/.git/"))
                else {
                    continue;
                };
                if self.tree.look(path)?.is_none_or(|here| here.content != agreed.content) {
                    changed.insert(self.files.shown(path));
                }
            }
        }
        self.tree.save()?;
        Ok(changed.into_iter().collect())
    }
}
