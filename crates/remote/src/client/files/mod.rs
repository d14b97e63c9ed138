//! Keeps the user's files and their mirror alike.
//!
//! Before a command runs, `sending` gives the mirror all that its sweep reads or would replace, and takes out of it what the
//! user has removed. `fetching` brings outputs within a sweep's `scope`. Both go by the `rules`, with what the `ledger`
//! remembers, and leave the bytes to `transfer`.

mod fetching;
mod ledger;
mod rules;
mod scope;
mod sending;
mod transfer;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use gleaner_home::{private_file, private_folder};
use gleaner_model::Environment;
use gleaner_spec::{Problem, SourcePart};
use ledger::{KnownSource, Ledger};
pub(super) use sending::Sent;

use super::Errand;
use super::link::Link;
use crate::tree::Tree;
use crate::wire::{Listed, MOST_LISTED, Reply, Request};
use crate::{FetchMode, Fetched, RemoteError};

/// A file that changes while it travels is tried so many times.
const MOST_ROUNDS: usize = 3;

/// The client's files, as one command sees them.
pub(super) struct Files {
    /// The folder for what the client keeps about this mirror.
    records: PathBuf,
    state_folder: PathBuf,
    working_folder: PathBuf,
    /// When the user gave --force, if they did.
    forced_at: Option<SystemTime>,
    is_quiet: bool,
}

/// One command's turn at the mirror. The client's commands take turns, so the relays on a server never meet.
struct Turn<'a> {
    files: &'a Files,
    link: &'a Link,
    tree: Tree,
    ledger: Ledger,
    _lock: File,
}

impl Files {
    pub(super) fn open(
        records: &Path,
        state_folder: &Path,
        errand: &Errand,
        forced_at: Option<SystemTime>,
    ) -> Result<Self, RemoteError> {
        private_folder(records).map_err(RemoteError::cannot(format!("make {}", records.display())))?;
        let working_folder = errand.invocation.folder.clone().into();
        Ok(Self {
            records: records.into(),
            state_folder: state_folder.into(),
            working_folder,
            forced_at,
            is_quiet: errand.is_quiet,
        })
    }

    fn take_turn<'a>(&'a self, link: &'a Link) -> Result<Turn<'a>, RemoteError> {
        let lock = private_file(&self.records.join("lock")).and_then(|lock| lock.lock().map(|()| lock));
        let lock = lock.map_err(RemoteError::cannot(format!("lock {}", self.records.display())))?;
        let (tree, ledger) = (Tree::open("/".as_ref(), &self.records)?, Ledger::open(&self.records.join("ledger.db"))?);
        Ok(Turn { files: self, link, tree, ledger, _lock: lock })
    }

    /// Sends the command's own files. If it has done so `earlier`, pipes are not read again.
    pub(super) fn send_own(&self, link: &Link, errand: &Errand, earlier: Option<&Sent>) -> Result<Sent, RemoteError> {
        if errand.parts.is_empty() && errand.reads.is_empty() {
            return Ok(Sent::default());
        }
        let lookups = earlier.map(|sent| sent.lookups.clone()).unwrap_or_default();
        let sources = Vec::from_iter(errand.parts.iter().map(|part| (part.clone(), lookups.clone())));
        self.take_turn(link)?.send(&sources, &errand.environment, &errand.reads)
    }

    /// Sends the files of a sweep that the user has submitted before.
    pub(super) fn send_for(&self, link: &Link, parts: &[SourcePart]) -> Result<Sent, RemoteError> {
        let mut turn = self.take_turn(link)?;
        let sources = Vec::from_iter(turn.sources_of(parts)?.into_iter().map(|known| (known.part, known.lookups)));
        turn.send(&sources, &Environment::new(), &[])
    }

    pub(super) fn fetch_for(&self, link: &Link, parts: &[SourcePart], mode: FetchMode) -> Result<Fetched, RemoteError> {
        let mut turn = self.take_turn(link)?;
        let sources = turn.sources_of(parts)?;
        let mut fetched = turn.fetch(&sources, mode)?;
        if matches!(mode, FetchMode::AfterWaiting | FetchMode::OnRequest) {
            fetched.changed_inputs = turn.changed_inputs(&sources)?;
        }
        Ok(fetched)
    }

    /// Removes from the mirror what both ends have agreed on, and gives the size of that.
    pub(super) fn clean(&self, link: &Link) -> Result<u64, RemoteError> {
        let turn = self.take_turn(link)?;
        let agreed = Vec::from_iter(turn.ledger.all_agreed()?.into_iter().map(|(path, agreed)| (path, agreed.content)));
        let mut freed = 0;
        for request in agreed.chunks(MOST_LISTED).map(|some| Request::Remove(some.into())).chain([Request::Tidy]) {
            link.request(request, |reply, _| {
                if let Reply::Cleaned(bytes) = reply {
                    freed += bytes;
                }
                Ok(())
            })?;
        }
        turn.tree.drop_arrivals();
        Ok(freed)
    }

    /// What messages call a path.
    fn shown(&self, path: &str) -> String {
        Path::new(path).strip_prefix(&self.working_folder).unwrap_or(path.as_ref()).display().to_string()
    }
}

impl Turn<'_> {
    /// What the user typed to give a sweep those parts. The server's word for it is not enough, as that could name any file.
    fn sources_of(&self, parts: &[SourcePart]) -> Result<Vec<KnownSource>, RemoteError> {
        let mut sources = Vec::new();
        for part in parts {
            let known =
                Vec::from_iter(self.ledger.sources_in(&part.folder)?.into_iter().filter(|known| known.gave(part)));
            if !known.is_empty() && !part.folder.is_dir() {
                let folder = part.folder.display();
                return Err(RemoteError::Failed(format!(
                    "the sweep's folder {folder} is gone; move it back, or make it anew"
                )));
            }
            sources.extend(known);
        }
        if sources.is_empty() {
            let problem = Problem::new("this machine has no record of submitting that sweep");
            return Err(problem
                .suggest("give the same command here, with --server, and only what is left will run")
                .into());
        }
        Ok(sources)
    }

    fn list(&self, request: Request) -> Result<Vec<Listed>, RemoteError> {
        let mut listed = Vec::new();
        self.link.request(request, |reply, _| {
            if let Reply::Listed(some) = reply {
                listed.extend(some);
            }
            Ok(())
        })?;
        Ok(listed)
    }

    fn forget_removals(&self, paths: &[String]) -> Result<(), RemoteError> {
        paths
            .chunks(MOST_LISTED)
            .try_for_each(|some| self.link.request(Request::ForgetRemovals(some.into()), |_, _| Ok(())))
    }
}
