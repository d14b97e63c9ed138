//! Bringing back what an attempt made: its outputs to where they belong, or its checkpoint.

use std::collections::BTreeMap;
use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use futures_util::{StreamExt, TryStreamExt, stream};
use gleaner_home::private_folder;
use gleaner_model::{Bytes, FileRef, Moment, normalize};
use gleaner_protocol::{AttemptReport, EntryKind, Order, OutputEntry, Request, hash_of};
use gleaner_scheduler::dispatch::Assignment;
use gleaner_store::{Store, Written};
use gleaner_transport::{Connection, RequestError};
use tokio::fs;
use walkdir::WalkDir;

use crate::attempts::checkpoints;
use crate::attempts::staging::TRANSFERS_AT_ONCE;
use crate::blocking;
use crate::data::flush::flush;
use crate::data::inputs::{Item, held_path};
use crate::data::intermediates::Intermediate;
use crate::data::parking;
use crate::data::publish::{Delivery, PublishError, Publisher, place};
use crate::data::scratch::{log_file, logs};
use crate::queries::values::Reading;
use crate::submit::version::SweepVersion;
use crate::sweeps::folders::Whereabouts;

#[derive(Clone)]
pub(crate) struct Fetch {
    pub(crate) edition: Arc<SweepVersion>,
    pub(crate) store: Arc<Store>,
    pub(crate) publisher: Publisher,
    pub(crate) connection: Arc<Connection>,
    pub(crate) ticket: Assignment,
    pub(crate) order: Arc<Order>,
    pub(crate) report: Arc<AttemptReport>,
    /// When the sweep was last given --force.
    pub(crate) forced: Option<Moment>,
    /// The marker of its disk, if the host has been admitted.
    pub(crate) disk: Option<String>,
}

/// A result that is safe on this machine.
#[derive(Default)]
pub(crate) struct Fetched {
    /// All of its files, unless it is parked.
    pub(crate) files: Vec<Written>,
    /// What could not be put in place, and why.
    pub(crate) parked: Option<(Delivery, String)>,
    /// The values in its files and its log, as JSON.
    pub(crate) reading: Option<String>,
}

/// Why an attempt's files were not collected.
pub(crate) enum Snag {
    Trouble(RequestError),
    /// They have to wait on their host until the user has seen to this.
    InTheWay(String),
    /// They have to wait until the sweep has followed its folder.
    FolderMoved(Whereabouts),
}

impl From<RequestError> for Snag {
    fn from(trouble: RequestError) -> Self {
        Self::Trouble(trouble)
    }
}

pub(crate) fn failed(error: impl ToString) -> RequestError {
    RequestError::Failed(error.to_string())
}

impl Fetch {
    /// Standard output that the report does not hold whole becomes a log.
    pub(crate) async fn outputs(&self) -> Result<Fetched, Snag> {
        if self.report.stdout.is_partial {
            private_folder(&logs(self.store.home(), self.edition.id)).map_err(failed)?;
            self.connection.get(&self.order.stdout_file(), &self.log(), Bytes(self.report.stdout.length)).await?;
        }
        let incoming = self.edition.scratch.incoming(self.order.attempt);
        let published = self.outputs_through(&incoming).await;
        // After a break it goes on from what has arrived.
        if !matches!(published, Err(Snag::Trouble(RequestError::Lost) | Snag::InTheWay(_) | Snag::FolderMoved(_))) {
            fs::remove_dir_all(incoming).await.ok();
        }
        published
    }

    fn log(&self) -> PathBuf {
        log_file(self.store.home(), self.edition.id, self.order.attempt)
    }

    async fn outputs_through(&self, incoming: &Path) -> Result<Fetched, Snag> {
        let (Self { edition, order, .. }, sweep) = (self, &self.edition.sweep);
        let (task, identity) = (sweep.task(self.ticket.task), edition.identities.of(self.ticket.task));
        let mut delivery = Delivery::new(identity, &task, incoming.into());
        let mut held = Vec::new();
        let earlier: Vec<Intermediate> = match sweep.keeps_files_remote() {
            true => self.store.intermediates().of(edition.id, &identity).map_err(failed)?,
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
            let (fetched, target) = (incoming.join(index.to_string()), normalize(&task.base.join(&top)));
            let is_held = is_read_later && !may_wait_there;
            let place = custody.and_then(|custody| self.place_on_disk(&top, custody, &target));
            if is_downloaded || is_held {
                let fetch = async |from: &str| self.fetch(&top, &entries, from, &fetched).await;
                match (fetch(&order.locate(&top)).await, &place) {
                    // A collection that was cut short may have moved it.
                    (Err(RequestError::Failed(_)), Some(place)) if self.has_moved(&top, place).await => {
                        fetch(place).await?
                    }
                    (fetched, _) => fetched?,
                }
            }
            if let Some(place) = place {
                let path = target.display().to_string();
                delivery.files.push(self.leave_on_disk(&top, &place, &path).await?);
                if is_read_later && !is_downloaded && !order.is_in_place() {
                    let file = Intermediate {
                        maker: identity,
                        attempt: order.attempt,
                        host: sweep.hosts[self.ticket.host.index()].name.clone(),
                        disk: self.disk.clone().unwrap_or_default(),
                        is_temporary: sweep.is_temporary(&path),
                        items: self.describe(&top, if is_held { &[] } else { &entries }, &place).await?,
                        path,
                        place,
                    };
                    if may_wait_there {
                        let files = file.items.iter().filter(|item| item.kind != EntryKind::Folder);
                        self.fingerprint(&target, files.map(|item| item.hash.clone()).collect())?;
                    }
                    self.store.intermediates().add(edition.id, &file.path, &identity, &file).map_err(failed)?;
                }
            }
            match (is_downloaded, is_held) {
                (true, _) => delivery.pieces.push((index.to_string(), target)),
                (false, true) => held.push((fetched, target)),
                (false, false) => {}
            }
        }
        let this = self.clone();
        blocking(move || {
            for (fetched, target) in &held {
                this.fingerprint(target, hashes_under(fetched).map_err(failed)?)?;
                let kept = held_path(&this.edition.scratch.held(), target);
                // Files of an earlier attempt would pass for part of this one's folder.
                std::fs::remove_dir_all(&kept).ok();
                place(fetched, &kept).map_err(failed)?;
            }
            this.deliver(delivery)
        })
        .await
    }

    /// Reads the values of what has been fetched, and puts it in place or else parks it.
    fn deliver(&self, mut delivery: Delivery) -> Result<Fetched, Snag> {
        let task = self.edition.sweep.task(self.ticket.task);
        delivery.take_stock().map_err(failed)?;
        let mut reading = Reading::default();
        let log = self.report.stdout.is_partial.then(|| self.log());
        if let Some(log) = &log {
            flush([log.as_path()], self.store.home()).map_err(failed)?;
        }
        reading.printed(&self.report.stdout.text, log);
        reading.outputs(&task, &delivery.files, |path| delivery.fetched(path));
        let mut fetched = Fetched { reading: Some(reading.into_json()), ..Fetched::default() };
        if task.outputs.is_empty() {
            return Ok(fetched);
        }
        let reason = match self.edition.folders.whereabouts() {
            Whereabouts::InPlace => match self.publisher.publish(&delivery) {
                Ok(files) => return Ok(Fetched { files, ..fetched }),
                Err(error @ (PublishError::Overlap(_) | PublishError::Store(_))) => return Err(failed(error).into()),
                // The sweep pauses for a full disk, as parking would only fill another.
                Err(error) if failed(&error).is_full_disk() => return Err(failed(error).into()),
                Err(error) => error.to_string(),
            },
            Whereabouts::Gone(folder) => format!("the folder {} is gone", folder.display()),
            moved => return Err(Snag::FolderMoved(moved)),
        };
        fetched.parked =
            Some((parking::park(delivery, self.order.attempt, self.store.home()).map_err(failed)?, reason));
        Ok(fetched)
    }

    /// It stands for an output that is not downloaded in its readers' provenance.
    fn fingerprint(&self, output: &Path, mut hashes: Vec<String>) -> Result<(), RequestError> {
        hashes.sort();
        let fingerprint = blake3::hash(hashes.concat().as_bytes()).into();
        let task = self.edition.identities.of(self.ticket.task);
        self.store.intermediates().set_fingerprint(&output.to_string_lossy(), &fingerprint, &task).map_err(failed)
    }

    /// The entries under `top`, which is now at `place`, with their hashes.
    async fn describe(&self, top: &str, entries: &[&OutputEntry], place: &str) -> Result<Vec<Item>, RequestError> {
        let item =
            |entry: &&OutputEntry| Item { path: entry.path[top.len()..].into(), kind: entry.kind, hash: String::new() };
        let mut items = Vec::from_iter(entries.iter().map(item));
        let files = Vec::from_iter(items.iter_mut().filter(|item| item.kind != EntryKind::Folder));
        if !files.is_empty() {
            let paths = files.iter().map(|file| format!("{place}{}", file.path)).collect();
            // A link that the move has broken leaves them with no hash. They then count as lost, and are fetched next time.
            let hashes = match self.connection.executor.ask(Request::Sums(paths)).await {
                Err(RequestError::Failed(_)) => Vec::new(),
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
    pub(crate) async fn checkpoint(&self) -> Result<Vec<Item>, RequestError> {
        let (folder, saved) = (checkpoints::folder(self.store.home(), self.order.attempt), &self.report.harvest.saved);
        by_top(saved, self.order.checkpoint.as_ref().map_or(&[], |checkpoint| &checkpoint.files))?;
        private_folder(&folder).map_err(failed)?;
        let mut items = Vec::new();
        for OutputEntry { path, kind } in saved.iter().cloned() {
            let mut hash = String::new();
            if let EntryKind::File { size, .. } = kind {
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

    async fn fetch(&self, top: &str, entries: &[&OutputEntry], from: &str, into: &Path) -> Result<(), RequestError> {
        let fetch = |OutputEntry { path, kind }: OutputEntry| async move {
            let local: PathBuf =
                into.components().chain(Path::new(&path[top.len()..].trim_start_matches('/')).components()).collect();
            let unwritable =
                |error| RequestError::Failed(format!("cannot fetch `{path}` into {}: {error}", local.display()));
            let EntryKind::File { size, executable, modified } = kind else {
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
            if let Some(modified) = modified {
                let offset = Duration::from_nanos(modified.unsigned_abs());
                let time = if modified < 0 { UNIX_EPOCH - offset } else { UNIX_EPOCH + offset };
                std::fs::File::open(&local).and_then(|file| file.set_modified(time)).map_err(unwritable)?;
            }
            Ok(())
        };
        let entries: Vec<OutputEntry> = entries.iter().map(|&entry| entry.clone()).collect();
        stream::iter(entries).map(fetch).buffer_unordered(TRANSFERS_AT_ONCE).try_collect().await
    }
}

fn hashes_under(path: &Path) -> io::Result<Vec<String>> {
    let files = WalkDir::new(path).into_iter().flatten().filter(|entry| entry.file_type().is_file());
    files.map(|file| hash_of(file.path())).collect()
}

/// Groups entries under the outermost one that holds them. A host's word is not taken for where a
/// file belongs: each must be one that the task declared.
fn by_top<'a>(
    entries: &'a [OutputEntry],
    declared: &[FileRef],
) -> Result<BTreeMap<String, Vec<&'a OutputEntry>>, RequestError> {
    let mut groups: BTreeMap<String, Vec<&OutputEntry>> = BTreeMap::new();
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
            top.ok_or_else(|| RequestError::Failed(format!("the host offered `{}`, which is no output", entry.path)))?;
        groups.entry(top.into()).or_default().push(entry);
    }
    Ok(groups)
}
