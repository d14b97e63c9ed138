//! A client's mirror, and what the service's store knows of the files in it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::mpsc::Receiver;

use gleaner_home::{StatePaths, lasting_name, private_folder};
use gleaner_model::{Access, mirror};
use gleaner_service::CLASHES_FOLDER;
use gleaner_store::Store;
use walkdir::WalkDir;

use super::handover;
use crate::RemoteError;
use crate::tree::{Change, FOLDER, Outcome, Tree};
use crate::wire::{Listed, MOST_LISTED, Reply, Request, Sender, ToClient};

pub(super) struct Mirror {
    home: PathBuf,
    root: PathBuf,
    name: String,
    tree: Tree,
    /// It is opened only for a request, as a client makes none if the store is another release's.
    store: Option<Store>,
    /// What this client has been told of outputs.
    told: BTreeMap<String, Listed>,
    /// Why a piece could not be stored. Pieces have no replies, so this is the reply to the next request.
    failure: Option<RemoteError>,
}

impl Mirror {
    pub(super) fn open(home: &Path, client: &str) -> Result<Self, RemoteError> {
        let unusable = || RemoteError::cannot(format!("use {}", home.display()));
        // A command's working folder has no links in it, and the root must be a part of that.
        let root = mirror::root_for(&home.canonicalize().map_err(unusable())?, client);
        let root = root.ok_or_else(|| RemoteError::Failed(format!("`{client}` is not a client's id")))?;
        let state = root.with_extension("state");
        private_folder(&root).map_err(unusable())?;
        let tree = Tree::open(&root, &state)?;
        let name = lasting_name(&state.join("name")).map_err(unusable())?;
        Ok(Self { home: home.into(), root, name, tree, store: None, told: BTreeMap::new(), failure: None })
    }

    pub(super) fn root(&self) -> &Path {
        &self.root
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn serve(mut self, requests: &Receiver<(Request, Vec<u8>)>, sender: &Sender<ToClient>) {
        let reply = |reply, data: &[u8]| sender.send_with(ToClient::Mirror(reply), data);
        for (request, data) in requests {
            if let Request::Piece { hash, offset } = request {
                self.failure = self.failure.take().or_else(|| self.tree.receive(&hash, offset, &data).err());
                continue;
            }
            let handled = self.failure.take().map_or_else(|| self.handle(request, &reply), Err);
            let last = handled
                .and_then(|()| self.tree.save())
                .map_or_else(|it| Reply::Failed(it.to_string()), |()| Reply::Done);
            // If the client has gone, the relay is about to end.
            reply(last, &[]).ok();
        }
    }

    fn handle(
        &mut self,
        request: Request,
        reply: &impl Fn(Reply, &[u8]) -> Result<(), RemoteError>,
    ) -> Result<(), RemoteError> {
        let answer = match request {
            Request::Look(paths) => {
                Reply::Listed(paths.into_iter().map(|path| self.list(path)).collect::<Result<_, _>>()?)
            }
            Request::Outputs { starts, only_news } => {
                let outputs = self.outputs(&starts, only_news)?;
                return outputs.chunks(MOST_LISTED).try_for_each(|part| reply(Reply::Listed(part.into()), &[]));
            }
            Request::Prepare(files) => {
                let received = files.iter().map(|(hash, size)| self.tree.received(hash, *size));
                Reply::Received(received.collect::<Result<_, _>>()?)
            }
            Request::Piece { .. } => return Ok(()),
            Request::Send(files) => {
                return files.iter().try_for_each(|file| {
                    self.tree.send(file, |offset, data| reply(Reply::Piece { hash: file.hash.clone(), offset }, data))
                });
            }
            Request::Place(changes) => Reply::Placed(self.place(&changes)?),
            Request::ForgetRemovals(paths) => {
                let paths = Vec::from_iter(paths.iter().map(|path| self.recorded_path(path)));
                return Ok(self.store()?.outputs().forget_removals(&paths)?);
            }
            Request::Remove(files) => Reply::Cleaned(self.remove(files)?),
            Request::Tidy => {
                let programs = StatePaths::of(&self.home).map_or(0, |paths| handover::remove_other_programs(&paths));
                Reply::Cleaned(programs + self.tree.drop_arrivals())
            }
        };
        reply(answer, &[])
    }

    fn store(&mut self) -> Result<&Store, RemoteError> {
        let store = self.store.take().map_or_else(|| Store::open(&self.home), Ok)?;
        Ok(self.store.insert(store))
    }

    /// What the store calls the client's path.
    fn recorded_path(&self, path: &str) -> String {
        self.tree.full_path(path).display().to_string()
    }

    fn list(&mut self, path: String) -> Result<Listed, RemoteError> {
        let entry = self.tree.look(&path)?;
        let recorded = self.recorded_path(&path);
        let outputs = self.store()?.outputs();
        let records = outputs.at_path(&recorded)?;
        let is_output = entry.as_ref().is_some_and(|entry| {
            is_among_clashes(&path)
                || records
                    .iter()
                    .any(|it| it.content.as_ref() == Some(&entry.content) || it.is_folder() && entry.is_folder())
        });
        Ok(Listed { is_output, was_removed: outputs.was_removed(&recorded)?, entry, path })
    }

    fn outputs(&mut self, starts: &[String], only_news: bool) -> Result<Vec<Listed>, RemoteError> {
        let mut paths = BTreeSet::new();
        for start in starts {
            let start = self.recorded_path(start);
            let outputs = self.store()?.outputs();
            paths.extend(outputs.with_prefix(&start)?.into_iter().map(|file| PathBuf::from(file.stamp.path)));
            paths.extend(outputs.removals_with_prefix(&start)?.into_iter().map(PathBuf::from));
            // The store has no record of what tasks that clashed have written.
            paths.extend(
                WalkDir::new(Path::new(&start).join(CLASHES_FOLDER)).into_iter().flatten().map(|it| it.into_path()),
            );
        }
        let mut outputs = Vec::new();
        for path in paths {
            let Some(path) = mirror::on_client(&self.root, &path) else { continue };
            let listed = self.list(path.display().to_string())?;
            let is_news = self.told.insert(listed.path.clone(), listed.clone()).is_none_or(|told| told != listed);
            if (listed.is_output || listed.was_removed) && (is_news || !only_news) {
                outputs.push(listed);
            }
        }
        Ok(outputs)
    }

    /// A live sweep's folder stays, as the sweep would otherwise pause whenever the client lacks it, as with a disk that is
    /// not mounted.
    fn place(&mut self, changes: &[Change]) -> Result<Vec<Outcome>, RemoteError> {
        let live = BTreeSet::from_iter(self.store()?.sweeps().list(0)?.into_iter().map(|sweep| sweep.folder));
        let stays =
            Vec::from_iter(changes.iter().map(|it| it.to.is_none() && live.contains(&self.recorded_path(&it.path))));
        let others = Vec::from_iter(changes.iter().zip(&stays).filter(|(_, stays)| !**stays).map(|(it, _)| it.clone()));
        let mut outcomes = self.tree.place(&others)?.into_iter();
        Ok(stays.into_iter().filter_map(|stays| if stays { Some(Outcome::InUse) } else { outcomes.next() }).collect())
    }

    /// Folders stay, as a project is known by its folder. So do the files by which hosts are reached.
    fn remove(&mut self, files: Vec<(String, String)>) -> Result<u64, RemoteError> {
        let mut needed = BTreeSet::new();
        for known in self.store()?.hosts().known()? {
            needed.extend(known.host.agent);
            needed.extend(known.host.disk.and_then(|disk| disk.scp.clone()?.config));
            match known.host.access {
                Access::Ssh(ssh) => needed.extend(ssh.config),
                Access::Command { prefix } => needed.extend(prefix.first().map(PathBuf::from)),
                Access::Local => {}
            }
        }
        let mut freed = 0;
        let mut changes = Vec::new();
        for (path, content) in files.into_iter().filter(|(_, content)| content != FOLDER) {
            let found = self.tree.look(&path)?.filter(|found| found.content == content);
            if let Some(found) = found.filter(|_| !needed.contains(&self.tree.full_path(&path))) {
                freed += found.size;
                changes.push(Change { path, from: Some(content), to: None });
            }
        }
        self.tree.place(&changes)?;
        Ok(freed)
    }
}

fn is_among_clashes(path: &str) -> bool {
    path.split('/').any(|name| name == CLASHES_FOLDER)
}
