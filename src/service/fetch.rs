//! Bringing back what an attempt made: its outputs to where they belong, or its checkpoint.

use std::collections::BTreeMap;
use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::fs;
use walkdir::WalkDir;

use super::edition::Edition;
use super::inputs::{Item, held_path};
use super::intermediates::Intermediate;
use super::orders::copy_of;
use super::publish::{Delivery, Publisher, place};
use super::scratch::logs;
use super::staging::TRANSFERS_AT_ONCE;
use super::{blocking, checkpoints};
use crate::actuators::{Connection, Trouble};
use crate::dispatch::Ticket;
use crate::domain::{Bytes, Custody, FileRef, normalize};
use crate::protocol::{Entry, Kind, Order, Report, Request, hash_of};
use crate::store::{Stamp, Store, private_folder};

#[derive(Clone)]
pub(super) struct Fetch {
    pub(super) edition: Arc<Edition>,
    pub(super) store: Arc<Store>,
    pub(super) connection: Arc<Connection>,
    pub(super) ticket: Ticket,
    pub(super) order: Arc<Order>,
    pub(super) report: Arc<Report>,
    pub(super) force: bool,
    /// The marker of its disk, if the host has been admitted.
    pub(super) disk: Option<String>,
}

fn failed(error: impl ToString) -> Trouble {
    Trouble::Failed(error.to_string())
}

impl Fetch {
    /// Gives the files that are now in place. Standard output that the report does not hold whole becomes a log.
    pub(super) async fn outputs(&self) -> Result<Vec<Stamp>, Trouble> {
        if self.report.stdout.is_partial {
            let folder = logs(self.store.home(), self.edition.id);
            private_folder(&folder).map_err(failed)?;
            let (log, size) = (folder.join(self.order.attempt.0.to_string()), Bytes(self.report.stdout.length));
            self.connection.get(&self.order.stdout_file(), &log, size).await?;
        }
        let incoming = self.edition.scratch.incoming(self.order.attempt);
        let published = self.outputs_through(&incoming).await;
        // After a break it goes on from what has arrived.
        if !matches!(published, Err(Trouble::Lost)) {
            fs::remove_dir_all(incoming).await.ok();
        }
        published
    }

    async fn outputs_through(&self, incoming: &Path) -> Result<Vec<Stamp>, Trouble> {
        let (Self { edition, order, .. }, sweep) = (self, &self.edition.sweep);
        let (task, identity) = (sweep.task(self.ticket.task), edition.identities.of(self.ticket.task));
        let (mut downloads, mut held, mut remote) = (Vec::new(), Vec::new(), Vec::new());
        let earlier: Vec<Intermediate> = match sweep.keeps_files_remote() {
            true => self.store.intermediates_of(edition.id, &identity).map_err(failed)?,
            false => Vec::new(),
        };
        // What has had to be made again is fetched, so that nothing is lost twice.
        let is_remade = earlier.iter().any(|file| file.attempt != order.attempt);
        let may_wait_there = self.connection.has_agent() && !order.is_in_place() && !is_remade;
        for (index, (top, entries)) in by_top(&self.report.harvest.outputs, &order.outputs)?.into_iter().enumerate() {
            let custody = sweep.custody(&task, &FileRef::literal(&top));
            let is_downloaded = custody.is_none_or(|file| file.download);
            let is_read_later =
                custody.is_some_and(|file| file.transfer) && !sweep.workload.after(self.ticket.task).is_empty();
            let delivery =
                Delivery { fetched: incoming.join(index.to_string()), target: normalize(&task.base.join(&top)) };
            let is_held = is_read_later && !may_wait_there;
            if is_downloaded || is_held {
                let fetch = async |from: &str| self.fetch(&top, &entries, from, &delivery.fetched).await;
                let place = custody.and_then(|custody| self.place_on_disk(&top, custody, &delivery.target));
                match (fetch(&order.locate(&top)).await, place) {
                    // A collection that was cut short may have moved it.
                    (Err(Trouble::Failed(_)), Some(place)) if self.has_moved(&top, &place).await => {
                        fetch(&place).await?
                    }
                    (fetched, _) => fetched?,
                }
            }
            if let Some(custody) =
                custody.filter(|file| !order.is_in_place() && (!file.download || !file.copies.is_empty()))
            {
                let awaited = (is_read_later && !is_downloaded).then(|| if is_held { Vec::new() } else { entries });
                remote.push((top, custody, delivery.target.clone(), awaited));
            }
            match (is_downloaded, is_held) {
                (true, _) => downloads.push(delivery),
                (false, true) => held.push(delivery),
                (false, false) => {}
            }
        }
        let (this, outputs) = (self.clone(), task.outputs.iter().map(|output| output.under(&task.base)).collect());
        let publish = move || {
            let Self { edition, store, force, .. } = &this;
            for Delivery { fetched, target } in &held {
                this.fingerprint(target, hashes_under(fetched).map_err(failed)?)?;
                place(fetched, &held_path(&edition.scratch.held(), target)).map_err(failed)?;
            }
            held.iter().filter(|_| is_remade).for_each(|file| edition.inputs.forget(&file.target));
            let publisher = Publisher { task: identity, outputs, sweep: &edition.identities, store, force: *force };
            if downloads.is_empty() { Ok(Vec::new()) } else { publisher.publish(&downloads).map_err(failed) }
        };
        let mut files = blocking(publish).await?;
        for (top, custody, target, awaited) in remote {
            let Some((stamp, place)) = self.leave_on_disk(&top, custody, &target).await? else { continue };
            files.push(stamp);
            let Some(entries) = awaited else { continue };
            let path = target.display().to_string();
            let file = Intermediate {
                maker: identity,
                attempt: order.attempt,
                host: sweep.hosts[self.ticket.host.index()].name.clone(),
                disk: self.disk.clone().unwrap_or_default(),
                is_temporary: custody.copies.is_empty() && sweep.is_read_whole(&path),
                items: self.describe(&top, &entries, &place).await?,
                path,
                place,
            };
            if may_wait_there {
                let hashes = file.items.iter().filter(|item| item.kind != Kind::Folder).map(|item| item.hash.clone());
                self.fingerprint(&target, hashes.collect())?;
            }
            self.store.add_intermediate(edition.id, &file.path, &identity, &file).map_err(failed)?;
        }
        Ok(files)
    }

    /// It stands for an output that is not downloaded in its readers' digests.
    fn fingerprint(&self, output: &Path, mut hashes: Vec<String>) -> Result<(), Trouble> {
        hashes.sort();
        let fingerprint = blake3::hash(hashes.concat().as_bytes()).into();
        self.store.set_fingerprint(&output.to_string_lossy(), &fingerprint).map_err(failed)
    }

    /// The entries under `top`, which is now at `place`, with their hashes.
    async fn describe(&self, top: &str, entries: &[&Entry], place: &str) -> Result<Vec<Item>, Trouble> {
        let item =
            |entry: &&Entry| Item { path: entry.path[top.len()..].into(), kind: entry.kind, hash: String::new() };
        let mut items = Vec::from_iter(entries.iter().map(item));
        let files = Vec::from_iter(items.iter_mut().filter(|item| item.kind != Kind::Folder));
        if !files.is_empty() {
            let paths = files.iter().map(|file| format!("{place}{}", file.path)).collect();
            // A link that the move has broken leaves them with no hash. They then count as lost, and are fetched next time.
            let hashes = match self.connection.worker.ask(Request::Sums(paths)).await {
                Err(Trouble::Failed(_)) => Vec::new(),
                hashes => hashes?,
            };
            let mut hashes = hashes.into_iter().map(|hash| blake3::Hash::from_hex(hash).ok());
            files
                .into_iter()
                .for_each(|file| file.hash = hashes.next().flatten().unwrap_or([0; 32].into()).to_string());
        }
        Ok(items)
    }

    /// Keeps each file under its hash.
    pub(super) async fn checkpoint(&self) -> Result<Vec<Item>, Trouble> {
        let (folder, saved) = (checkpoints::folder(self.store.home(), self.order.attempt), &self.report.harvest.saved);
        by_top(saved, self.order.checkpoint.as_ref().map_or(&[], |checkpoint| &checkpoint.files))?;
        private_folder(&folder).map_err(failed)?;
        let mut items = Vec::new();
        for Entry { path, kind } in saved.iter().cloned() {
            let mut hash = String::new();
            if let Kind::File { size, .. } = kind {
                let part = folder.join("part");
                self.connection.get(&self.order.locate(&path), &part, size).await?;
                hash = blocking(move || {
                    hash_of(&part).and_then(|hash| std::fs::rename(&part, part.with_file_name(&hash)).map(|()| hash))
                })
                .await
                .map_err(failed)?;
            }
            items.push(Item { path, kind, hash });
        }
        Ok(items)
    }

    async fn fetch(&self, top: &str, entries: &[&Entry], from: &str, into: &Path) -> Result<(), Trouble> {
        let fetch = |Entry { path, kind }: Entry| async move {
            let local: PathBuf =
                into.components().chain(Path::new(&path[top.len()..].trim_start_matches('/')).components()).collect();
            let unwritable =
                |error| Trouble::Failed(format!("cannot fetch `{path}` into {}: {error}", local.display()));
            let Kind::File { size, executable, .. } = kind else {
                return fs::create_dir_all(&local).await.map_err(unwritable);
            };
            fs::create_dir_all(local.parent().unwrap_or(into)).await.map_err(unwritable)?;
            self.connection.get(&format!("{from}{}", &path[top.len()..]), &local, size).await?;
            if executable {
                let mode = fs::metadata(&local).await.map_err(unwritable)?.permissions().mode();
                fs::set_permissions(&local, Permissions::from_mode(mode | (mode & 0o444) >> 2))
                    .await
                    .map_err(unwritable)?;
            }
            Ok(())
        };
        let entries: Vec<Entry> = entries.iter().map(|&entry| entry.clone()).collect();
        stream::iter(entries).map(fetch).buffer_unordered(TRANSFERS_AT_ONCE).try_collect().await
    }

    /// An output's lasting place on the host's disk, if it has one there.
    fn place_on_disk(&self, path: &str, custody: &Custody, target: &Path) -> Option<String> {
        let (host, root) = (
            &self.edition.sweep.hosts[self.ticket.host.index()],
            self.order.root_and_run().map_or(Path::new("/"), |(root, _)| root),
        );
        let datadir = root
            .parent()
            .and_then(Path::to_str)
            .filter(|_| host.disk.as_ref().is_some_and(|disk| disk.datadir.is_some()));
        let by_default = || match datadir {
            Some(datadir) => normalize(&Path::new(datadir).join(path)).display().to_string(),
            None => format!("{}/files{}", root.display(), target.display()),
        };
        copy_of(custody, host, datadir.unwrap_or(self.connection.home()))
            .or_else(|| (!custody.download).then(by_default))
    }

    /// A move that is asked for again succeeds, and one onto another file does not.
    async fn has_moved(&self, path: &str, place: &str) -> bool {
        let again = Request::Move { from: self.order.locate(path), to: place.into(), replace: false };
        !self.order.is_in_place() && self.connection.worker.ask(again).await.is_ok()
    }

    async fn leave_on_disk(
        &self,
        path: &str,
        custody: &Custody,
        target: &Path,
    ) -> Result<Option<(Stamp, String)>, Trouble> {
        let host = &self.edition.sweep.hosts[self.ticket.host.index()];
        let Some(to) = self.place_on_disk(path, custody, target) else { return Ok(None) };
        let stamp = Stamp::of_name(format!("{}:{to}", host.disk.as_ref().map_or("", |disk| &disk.name)));
        let replace = self.force || self.store.wrote(&stamp).map_err(failed)?;
        let moved =
            self.connection.worker.ask(Request::Move { from: self.order.locate(path), to: to.clone(), replace }).await;
        if let Err(Trouble::Failed(reason)) = &moved {
            return Err(failed(format!(
                "cannot leave `{path}` on the host ({reason}); --force replaces a file that is in the way"
            )));
        }
        moved?;
        self.store
            .will_write(&self.edition.identities.of(self.ticket.task), std::slice::from_ref(&stamp))
            .map_err(failed)?;
        Ok(Some((stamp, to)))
    }
}

fn hashes_under(path: &Path) -> io::Result<Vec<String>> {
    let files = WalkDir::new(path).into_iter().flatten().filter(|entry| entry.file_type().is_file());
    files.map(|file| hash_of(file.path())).collect()
}

/// Groups entries under the outermost one that holds them. A host's word is not taken for where a
/// file belongs: each must be one that the task declared.
fn by_top<'a>(entries: &'a [Entry], declared: &[FileRef]) -> Result<BTreeMap<String, Vec<&'a Entry>>, Trouble> {
    let mut groups: BTreeMap<String, Vec<&Entry>> = BTreeMap::new();
    for entry in entries {
        let is_declared = |path: &&str| declared.iter().any(|output| output.covers(path));
        let is_normal = normalize(Path::new(&entry.path)).to_str() == Some(&entry.path);
        let top = Path::new(&entry.path)
            .ancestors()
            .filter_map(Path::to_str)
            .filter(is_declared)
            .last()
            .filter(|_| is_normal);
        let top =
            top.ok_or_else(|| Trouble::Failed(format!("the host offered `{}`, which is no output", entry.path)))?;
        groups.entry(top.into()).or_default().push(entry);
    }
    Ok(groups)
}
