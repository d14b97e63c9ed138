//! Bringing outputs from the mirror. A file that the user has made or edited is never replaced, unless they force it.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use gleaner_home::private_folder;
use gleaner_service::flush;

use super::ledger::{Agreed, KnownSource};
use super::rules::{Verdict, verdict};
use super::scope::Scope;
use super::transfer::{Traffic, Transfer, in_order};
use super::{MOST_ROUNDS, Turn};
use crate::tree::{Change, Entry, FOLDER, Outcome};
use crate::wire::{Listed, Request};
use crate::{FetchMode, Fetched, RemoteError};

impl Turn<'_> {
    pub(super) fn fetch(&mut self, sources: &[KnownSource], mode: FetchMode) -> Result<Fetched, RemoteError> {
        let mut scope = Scope::default();
        sources.iter().for_each(|source| scope.add(&source.scope));
        let mut fetched = Fetched::default();
        let mut traffic = Traffic::default();
        for round in 1..=MOST_ROUNDS {
            let mut outputs =
                self.list(Request::Outputs { starts: scope.starts(), only_news: mode == FetchMode::Meanwhile })?;
            outputs.retain(|there| scope.covers(&there.path));
            let changes = self.choose(&outputs, mode, &mut fetched)?;
            let shows_progress = !self.files.is_quiet && mode != FetchMode::Meanwhile;
            let outcomes = Transfer { link: self.link, tree: &mut self.tree, traffic: &mut traffic, shows_progress }
                .fetch(&changes)?;
            let mut results = Vec::from_iter(changes.into_iter().zip(outcomes));
            // A folder stays if the user keeps something in it.
            results.retain(|(change, outcome)| change.to.is_some() || *outcome != Outcome::InUse);
            let made =
                results.extract_if(.., |(_, outcome)| *outcome == Outcome::Done).map(|(change, _)| change).collect();
            self.record(made, &outputs, &mut fetched)?;
            let Some((change, outcome)) = results.first() else { break };
            if round == MOST_ROUNDS {
                let path = self.files.shown(&change.path);
                return Err(RemoteError::Failed(match outcome {
                    Outcome::Failed(reason) => reason.clone(),
                    Outcome::InUse => {
                        format!("the output `{path}` is a file, and a folder of yours is in its place; move that away")
                    }
                    _ => format!("`{path}` changes while it is fetched; try again later"),
                }));
            }
        }
        Ok(Fetched { files: traffic.files, bytes: traffic.bytes, ..fetched })
    }

    /// Gives the changes to make here, and notes in `fetched` what has to stay as it is.
    fn choose(
        &mut self,
        outputs: &[Listed],
        mode: FetchMode,
        fetched: &mut Fetched,
    ) -> Result<Vec<Change>, RemoteError> {
        (fetched.in_the_way, fetched.edited) = Default::default();
        let (mut changes, mut agreements, mut heard) = (Vec::new(), Vec::new(), Vec::new());
        for there @ Listed { path, .. } in outputs {
            let (here, agreed) = (self.tree.look(path)?, self.ledger.agreed(path)?);
            let is_requested = mode == FetchMode::OnRequest && there.is_output;
            let is_taken = match verdict(here.as_ref(), there, agreed.as_ref()) {
                Verdict::Alike => {
                    let now = there
                        .entry
                        .as_ref()
                        .map(|it| Agreed { content: it.content.clone(), is_output: there.is_output });
                    agreements.extend((now != agreed).then(|| (path.clone(), now)));
                    false
                }
                Verdict::Fetch => {
                    let is_users = |file: &&Entry| file.size > 0 && agreed.as_ref().is_some_and(|it| !it.is_output);
                    if let Some(file) = here.as_ref().filter(is_users) {
                        self.keep(path, file)?;
                    }
                    true
                }
                Verdict::InTheWay if mode != FetchMode::Beforehand && self.is_forced(path) => true,
                Verdict::InTheWay => {
                    fetched.in_the_way.push(self.files.shown(path));
                    continue;
                }
                Verdict::Send if is_requested && (here.is_none() || self.is_forced(path)) => true,
                Verdict::Send => {
                    fetched.edited.extend(is_requested.then(|| self.files.shown(path)));
                    false
                }
            };
            if is_taken {
                changes.push(Change { path: path.clone(), from: here.map(|it| it.content), to: there.entry.clone() });
            } else if there.was_removed {
                heard.push(path.clone());
            }
        }
        self.ledger.agree(agreements)?;
        self.forget_removals(&heard)?;
        Ok(in_order(changes))
    }

    /// Whether the file was as it is when the user gave --force.
    fn is_forced(&self, path: &str) -> bool {
        let changed = |file: fs::Metadata| {
            SystemTime::UNIX_EPOCH + Duration::new(file.ctime().max(0).cast_unsigned(), file.ctime_nsec() as u32)
        };
        self.files.forced_at.is_some_and(|forced| fs::metadata(path).is_ok_and(|file| changed(file) <= forced))
    }

    /// Copies a file of the user's that a task was given and has replaced. The server keeps it too, but
    /// the user must not depend on that.
    fn keep(&self, path: &str, file: &Entry) -> Result<(), RemoteError> {
        let folder = self.files.records.join("replaced").join(&file.content[..16]);
        let copy = folder.join(Path::new(path).file_name().unwrap_or_default());
        let keep = || {
            private_folder(&folder)?;
            fs::copy(path, &copy)?;
            flush([copy.as_path()], &self.files.records)
        };
        keep().map_err(RemoteError::cannot(format!("keep a copy of {path} in {}", folder.display())))
    }

    /// Enters the changes that were made in the ledger, with the folders that they are in.
    fn record(&mut self, made: Vec<Change>, outputs: &[Listed], fetched: &mut Fetched) -> Result<(), RemoteError> {
        let restored = BTreeSet::from_iter(outputs.iter().filter(|there| !there.is_output).map(|there| &there.path));
        let removed = BTreeSet::from_iter(outputs.iter().filter(|there| there.was_removed).map(|there| &there.path));
        let heard = Vec::from_iter(made.iter().map(|change| change.path.clone()).filter(|path| removed.contains(path)));
        let folders = made.iter().flat_map(|change| Path::new(&change.path).ancestors().skip(1));
        let mut agreements = Vec::new();
        for folder in BTreeSet::from_iter(folders.filter(|folder| folder.parent().is_some()).filter_map(Path::to_str)) {
            if self.ledger.agreed(folder)?.is_none() {
                agreements.push((folder.to_owned(), Some(Agreed { content: FOLDER.into(), is_output: false })));
            }
        }
        for Change { path, from, to } in made {
            fetched.removed += usize::from(to.is_none() && from.as_deref() != Some(FOLDER));
            let is_output = !restored.contains(&path);
            agreements.push((path, to.map(|entry| Agreed { content: entry.content, is_output })));
        }
        self.ledger.agree(agreements)?;
        self.forget_removals(&heard)
    }
}
