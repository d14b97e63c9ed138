//! Giving the mirror what a command needs. Afterwards the server finds there just what the command would find here.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use gleaner_api::documents::count;
use gleaner_model::Environment;
use gleaner_service::{Footprint, some_of};
use gleaner_spec::{ClientLookups, Problem, SourcePart, Survey};

use super::ledger::KnownSource;
use super::needs::Need;
use super::rules::{Verdict, verdict};
use super::scope::Scope;
use super::transfer::{Traffic, Transfer, in_order};
use super::{MOST_ROUNDS, Turn};
use crate::tree::{Change, Entry, FOLDER, Outcome, content_of};
use crate::wire::{MOST_LISTED, Request};
use crate::{FetchMode, RemoteError};

/// What a ledger has for a file that is on its way, so that the file is not forgotten in the mirror after a crash.
const UNKNOWN: &str = "unknown";

#[derive(Default)]
pub(in crate::client) struct Sent {
    pub(in crate::client) lookups: ClientLookups,
    pub(in crate::client) omissions: Vec<String>,
    pub(in crate::client) traffic: Traffic,
    pub(in crate::client) has_changed_mirror: bool,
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
    /// What the ledger is to say of each changed path, once the change is made.
    contents: BTreeMap<String, Option<String>>,
    /// The paths that are needed, and at which the mirror has a newer output.
    unfetched: Vec<String>,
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
        let folders = BTreeSet::from_iter(sources.iter().map(|(part, _)| &part.folder));
        for folder in &folders {
            self.fetch_beforehand(&self.ledger.sources_in(folder)?)?;
        }
        let mut sent = Sent::default();
        let mut needs = self.read(sources, environment, reads, &mut sent)?;
        let mut comparison = self.compare(&needs, &mut sent)?;
        // It may also read those of other folders' sweeps.
        let mut earlier = if comparison.unfetched.is_empty() { Vec::new() } else { self.ledger.sources()? };
        earlier.retain(|source| !folders.contains(&source.part.folder) && source.part.folder.is_dir());
        earlier.retain(|source| comparison.unfetched.iter().any(|it| source.scope.covers(it)));
        if !earlier.is_empty() {
            self.fetch_beforehand(&earlier)?;
            // Pipes have been read by now.
            let sources = Vec::from_iter(sources.iter().map(|(part, _)| (part.clone(), sent.lookups.clone())));
            sent = Sent::default();
            needs = self.read(&sources, environment, reads, &mut sent)?;
            comparison = self.compare(&needs, &mut sent)?;
        }
        for round in 1..=MOST_ROUNDS {
            let unmade = self.change_mirror(comparison, &mut sent)?;
            let to_try_again = BTreeSet::from_iter(unmade.iter().map(|(change, _)| &change.path));
            needs.retain(|(path, _)| to_try_again.contains(path));
            match unmade.iter().find(|(change, outcome)| change.to.is_some() || *outcome != Outcome::InUse) {
                None => break,
                Some((change, outcome)) if round == MOST_ROUNDS => return Err(self.refusal(&change.path, outcome)),
                Some(_) => comparison = self.compare(&needs, &mut sent)?,
            }
        }
        Ok(sent)
    }

    fn fetch_beforehand(&mut self, sources: &[KnownSource]) -> Result<(), RemoteError> {
        let files = self.fetch(sources, FetchMode::Beforehand)?.files;
        if files > 0 && !self.files.is_quiet {
            (self.files.say)(&format!("Fetched {} of earlier sweeps", count(files, "output")));
        }
        Ok(())
    }

    /// Reads the sources, enters them in the ledger, and gives what they need.
    fn read(
        &mut self,
        sources: &[(SourcePart, ClientLookups)],
        environment: &Environment,
        reads: &[PathBuf],
        sent: &mut Sent,
    ) -> Result<Vec<(String, Need)>, RemoteError> {
        let mut all = Footprint { paths: reads.iter().cloned().collect(), ..Footprint::default() };
        for (part, lookups) in sources {
            let survey = Survey::of(part, lookups, environment);
            let Footprint { paths, present, outputs, projects, omissions } = self.footprint_of(&survey)?;
            all.paths.extend(paths.into_iter().chain([part.folder.clone()]));
            all.present.extend(present);
            all.projects.extend(projects.iter().cloned());
            sent.omissions.extend(omissions);
            sent.lookups.absorb(&survey.lookups);
            let scope = Scope::of(outputs, projects, &part.folder);
            self.ledger.remember(KnownSource { part: part.clone(), lookups: survey.lookups, scope })?;
        }
        self.needs_of(&all)
    }

    /// Finds the changes that the mirror needs. Fails if both ends have news at a path, as either would be lost.
    fn compare(&mut self, needs: &[(String, Need)], sent: &mut Sent) -> Result<Comparison, RemoteError> {
        let mut comparison = Comparison::default();
        let (mut agreements, mut in_the_way, mut removals) = (Vec::new(), Vec::new(), Vec::new());
        for some in needs.chunks(MOST_LISTED) {
            let listed = self.list(Request::Look(some.iter().map(|(path, _)| path.clone()).collect()))?;
            for ((path, need), there) in some.iter().zip(listed) {
                let (here, agreed) = (self.tree.look(path)?, self.ledger.agreed(path)?);
                let verdict = verdict(here.as_ref(), &there, agreed.as_deref());
                let own = here.as_ref().map(|here| here.content.clone());
                let (wanted, content) = match (verdict, need) {
                    (Verdict::Fetch | Verdict::InTheWay, Need::NotStale) => continue,
                    (Verdict::Fetch, _) => {
                        comparison.unfetched.push(path.clone());
                        continue;
                    }
                    (Verdict::InTheWay, _) => {
                        in_the_way.push(self.files.shown(path));
                        continue;
                    }
                    (Verdict::Send, Need::NotStale) => (None, None),
                    (Verdict::Send, Need::Presence) => (here.map(Entry::emptied), own),
                    (Verdict::Send | Verdict::Alike, _) => (here, own),
                };
                let is_output = there.is_output && verdict == Verdict::Alike || self.ledger.output_at(path)? == content;
                let input = content.clone().filter(|content| !is_output && content != FOLDER);
                // Tasks see an input's time and mode too.
                if wanted == there.entry || verdict == Verdict::Alike && input.is_none() {
                    agreements.extend((content != agreed).then(|| (path.clone(), content)));
                } else {
                    agreements.extend(agreed.is_none().then(|| (path.clone(), Some(UNKNOWN.into()))));
                    comparison.changes.push(Change {
                        path: path.clone(),
                        from: there.entry.map(|it| it.content),
                        to: wanted,
                    });
                    comparison.contents.insert(path.clone(), content);
                }
                sent.inputs.extend(input.map(|input| (path.clone(), input)));
                removals.extend(there.was_removed.then(|| path.clone()));
            }
        }
        self.tree.save()?;
        if !in_the_way.is_empty() {
            let names = some_of(in_the_way.into_iter());
            let problem =
                format!("the server has newer outputs in the place of files that you have made or edited: {names}");
            return Err(Problem::new(problem)
                .suggest("move yours away, or have `gleaner fetch --force` replace them")
                .into());
        }
        self.forget_removals(&removals)?;
        self.ledger.agree(agreements)?;
        Ok(comparison)
    }

    /// Gives the changes that could not be made.
    fn change_mirror(
        &mut self,
        comparison: Comparison,
        sent: &mut Sent,
    ) -> Result<Vec<(Change, Outcome)>, RemoteError> {
        let Comparison { changes, mut contents, .. } = comparison;
        let (changes, shows_progress) = (in_order(changes), !self.files.is_quiet);
        let outcomes = Transfer { link: self.link, tree: &mut self.tree, traffic: &mut sent.traffic, shows_progress }
            .send(&changes)?;
        let (made, unmade): (Vec<_>, Vec<_>) =
            changes.into_iter().zip(outcomes).partition(|(_, it)| *it == Outcome::Done);
        sent.has_changed_mirror |= made.iter().any(|(it, _)| it.from.as_deref() != content_of(it.to.as_ref()));
        self.ledger.agree(made.iter().filter_map(|(change, _)| contents.remove_entry(&change.path)).collect())?;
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
            let footprint = self.footprint_of(&Survey::of(part, lookups, &Environment::new()));
            for path in footprint.iter().flat_map(|it| &it.paths).filter_map(|path| path.to_str()) {
                if let Some(agreed) = self.ledger.agreed(path)?.filter(|_| !path.contains("/.git/"))
                    && self.ledger.output_at(path)?.is_none()
                    && self.tree.look(path)?.is_none_or(|here| here.content != agreed)
                {
                    changed.insert(self.files.shown(path));
                }
            }
        }
        self.tree.save()?;
        Ok(changed.into_iter().collect())
    }
}
