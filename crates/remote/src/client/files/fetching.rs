//! Bringing outputs from the mirror. A file that the user has made or edited is never replaced, unless they force it.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use gleaner_home::private_folder;
use gleaner_service::flush;

use super::ledger::KnownSource;
use super::rules::{Verdict, verdict};
use super::scope::Scope;
use super::transfer::{Traffic, Transfer, in_order};
use super::{MOST_ROUNDS, Turn};
use crate::tree::{Change, Entry, FOLDER, Outcome, content_of};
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
            let made = Vec::from_iter(results.extract_if(.., |(_, it)| *it == Outcome::Done).map(|(change, _)| change));
            fetched.removed += made.iter().filter(|it| it.to.is_none() && it.from.as_deref() != Some(FOLDER)).count();
            let made = BTreeSet::from_iter(made.iter().map(|change| &change.path));
            outputs.retain(|there| made.contains(&there.path));
            self.enter(&Vec::from_iter(&outputs))?;
            self.forget_removals(&Vec::from_iter(
                outputs.iter().filter(|it| it.was_removed).map(|it| it.path.clone()),
            ))?;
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
        let (mut changes, mut alike, mut heard, mut kept) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let mut blocked = BTreeSet::new();
        for there @ Listed { path, .. } in outputs {
            // A folder is listed before what it holds.
            if Path::new(path).ancestors().any(|folder| blocked.contains(folder)) {
                continue;
            }
            let (here, agreed) = (self.tree.look(path)?, self.ledger.agreed(path)?);
            let written = self.ledger.output_at(path)?;
            let is_requested = mode == FetchMode::OnRequest && there.is_output;
            let is_taken = match verdict(here.as_ref(), there, agreed.as_deref()) {
                Verdict::Alike => {
                    let content = content_of(here.as_ref());
                    alike.extend((content != agreed.as_deref() || content != written.as_deref()).then_some(there));
                    false
                }
                Verdict::Fetch => true,
                Verdict::InTheWay if mode != FetchMode::Beforehand && self.is_forced(path) => true,
                Verdict::InTheWay => {
                    fetched.in_the_way.push(self.files.shown(path));
                    blocked.insert(Path::new(path));
                    continue;
                }
                Verdict::Send if is_requested && (here.is_none() || self.is_forced(path)) => true,
                Verdict::Send => {
                    fetched.edited.extend(is_requested.then(|| self.files.shown(path)));
                    false
                }
            };
            if is_taken {
                if let Some(file) = here.as_ref().filter(|it| it.size > 0 && written.as_ref() != Some(&it.content)) {
                    kept.push((path, self.keep(path, file)?));
                }
                changes.push(Change { path: path.clone(), from: here.map(|it| it.content), to: there.entry.clone() });
            } else if there.was_removed {
                heard.push(path.clone());
            }
        }
        if let [(path, copy), others @ ..] = &kept[..] {
            let more = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
            (self.files.say)(&format!(
                "An output replaces `{}`{more}; yours is kept as {}",
                self.files.shown(path),
                copy.display()
            ));
        }
        self.enter(&alike)?;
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

    /// Copies a file of the user's that an output is about to replace, and says where to.
    fn keep(&self, path: &str, file: &Entry) -> Result<PathBuf, RemoteError> {
        let folder = self.files.records.join("replaced").join(&file.content[..16]);
        let copy = folder.join(Path::new(path).file_name().unwrap_or_default());
        let keep = || {
            private_folder(&folder)?;
            fs::copy(path, &copy)?;
            flush([copy.as_path()], &self.files.records)
        };
        keep().map_err(RemoteError::cannot(format!("keep a copy of {path} in {}", folder.display())))?;
        Ok(copy)
    }

    /// Enters in the ledger that the client has these paths as the mirror has them, with the folders that they are in.
    fn enter(&mut self, listed: &[&Listed]) -> Result<(), RemoteError> {
        let row = |there: &Listed, counts: bool| {
            (there.path.clone(), content_of(there.entry.as_ref()).filter(|_| counts).map(String::from))
        };
        let folders = listed.iter().flat_map(|there| Path::new(&there.path).ancestors().skip(1));
        let folders = BTreeSet::from_iter(folders.filter(|folder| folder.parent().is_some()).filter_map(Path::to_str));
        let folders = folders.into_iter().map(|folder| (folder.into(), Some(FOLDER.into())));
        self.ledger.note_outputs(listed.iter().map(|there| row(there, there.is_output)).collect())?;
        self.ledger.agree(folders.chain(listed.iter().map(|there| row(there, true))).collect())
    }
}
