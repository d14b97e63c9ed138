//! Bringing back what an attempt made: its outputs to where they belong, or its checkpoint.
//!
//! Outputs are downloaded into the sweep's scratch folder. From there `publish` renames them into place, or `parking`
//! keeps them if it cannot. `residents` sees to those that stay on their host.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use futures_util::{StreamExt, TryStreamExt, stream};
use gleaner_home::private_folder;
use gleaner_model::{Bytes, FileRef, Moment, ProvenanceEntry, Task, TaskFolder, normalize};
use gleaner_protocol::{AttemptReport, EntryKind, Order, OutputEntry, Request, belongs_to_tools, hash_of};
use gleaner_scheduler::dispatch::Assignment;
use gleaner_store::{Digest, OutputFile, Store, StoreError};
use gleaner_transport::{Connection, RequestError};
use tokio::fs;
use tracing::debug;
use walkdir::WalkDir;

use crate::attempts::checkpoints;
use crate::attempts::staging::TRANSFERS_AT_ONCE;
use crate::blocking;
use crate::data::flush::flush;
use crate::data::in_place::await_outputs;
use crate::data::inputs::{InputEntry, stashed_path};
use crate::data::intermediates::Intermediate;
use crate::data::parking;
use crate::data::project::originals::{Originals, Overwritten};
use crate::data::project::steps::Step;
use crate::data::project::{Project, clashes};
use crate::data::publish::{PendingOutputs, PublishError, Published, Publisher, place};
use crate::data::scratch::{log_file, logs, remove_folder};
use crate::provenance::project_use;
use crate::queries::values::ResultValues;
use crate::submit::version::SweepVersion;
use crate::sweeps::folders::FolderState;

/// Collects the files of one attempt that has ended.
#[derive(Clone)]
pub(crate) struct Fetcher {
    pub(crate) version: Arc<SweepVersion>,
    pub(crate) store: Arc<Store>,
    pub(crate) publisher: Publisher,
    pub(crate) connection: Arc<Connection>,
    pub(crate) assignment: Assignment,
    pub(crate) order: Arc<Order>,
    pub(crate) report: Arc<AttemptReport>,
    /// When the sweep was last given --force.
    pub(crate) forced: Option<Moment>,
    /// The marker of the host's disk, if the host has been admitted.
    pub(crate) disk: Option<String>,
}

/// A result that is safe on this machine.
#[derive(Default)]
pub(crate) struct FetchedResult {
    /// All of the result's files, unless it is parked.
    pub(crate) files: Vec<OutputFile>,
    /// What could not be put in place, and why.
    pub(crate) parked: Option<(PendingOutputs, String)>,
    /// The values in the result's files and its log, as JSON.
    pub(crate) values: Option<String>,
    /// For a task in a project, the part of its provenance that says what it read there.
    pub(crate) reads: Option<ProvenanceEntry>,
    /// For such a task, its `Step` as JSON.
    pub(crate) step: Option<String>,
    /// As in `Published`.
    pub(crate) originals: Vec<(String, PathBuf)>,
}

/// Why an attempt's files were not collected.
pub(crate) enum FetchError {
    Request(RequestError),
    /// The files have to wait on their host until the user has seen to this.
    InTheWay(String),
    /// The files have to wait until the sweep has followed its folder.
    FolderMoved(FolderState),
}

impl From<RequestError> for FetchError {
    fn from(error: RequestError) -> Self {
        Self::Request(error)
    }
}

impl From<io::Error> for FetchError {
    fn from(error: io::Error) -> Self {
        Self::Request(error.into())
    }
}

impl From<StoreError> for FetchError {
    fn from(error: StoreError) -> Self {
        Self::Request(store_failure(error))
    }
}

/// The failure of a request that needed the store. A full disk stays one, so that the request is made again later.
pub(crate) fn store_failure(error: StoreError) -> RequestError {
    let message = error.to_string();
    if error.is_disk_full() { RequestError::DiskFull(message) } else { RequestError::Failed(message) }
}

/// A declared file or folder that the attempt wrote, or one match of a glob.
struct Output<'a> {
    /// The path from the task's folder.
    path: String,
    /// The output itself, and all that is inside it.
    entries: Vec<&'a OutputEntry>,
    /// Where the output belongs on this machine.
    target: PathBuf,
    /// The output's lasting place on the host's disk, if it has one there.
    place: Option<String>,
    route: Route,
}

/// Whether an output comes to this machine, and what for.
#[derive(Clone, Copy, PartialEq)]
enum Route {
    /// The output is downloaded and published.
    Publish,
    /// The output is not published, but later tasks read it and it cannot wait on its host. It is stashed in the scratch
    /// folder.
    Stash,
    /// The output waits on its host for later tasks to read it.
    AwaitReaders,
    /// The output stays on its host, and is sent to no task.
    Stay,
}

impl Fetcher {
    /// Fetches the result's outputs and publishes them. Standard output that the report does not hold whole becomes a
    /// log.
    pub(crate) async fn outputs(&self) -> Result<FetchedResult, FetchError> {
        if self.report.stdout.is_partial {
            private_folder(&logs(self.store.home(), self.version.id))?;
            self.connection.get(&self.order.stdout_file(), &self.log(), Bytes(self.report.stdout.length)).await?;
        }
        let incoming = self.version.scratch.incoming(self.order.attempt);
        let published = self.outputs_through(&incoming).await;
        // After these, the next collection goes on from what has arrived.
        if !matches!(
            published,
            Err(FetchError::Request(RequestError::Lost) | FetchError::InTheWay(_) | FetchError::FolderMoved(_))
        ) {
            blocking(move || remove_folder(&incoming)).await;
        }
        published
    }

    fn log(&self) -> PathBuf {
        log_file(self.store.home(), self.version.id, self.order.attempt)
    }

    pub(crate) fn identity(&self) -> Digest {
        self.version.identities.of(self.assignment.task)
    }

    /// Downloads each output into the folder `incoming`, under its number, and takes it on from there.
    async fn outputs_through(&self, incoming: &Path) -> Result<FetchedResult, FetchError> {
        let task = self.version.sweep.task(self.assignment.task);
        let mut pending = PendingOutputs::new(self.identity(), &task, incoming.into());
        let mut stashed = Vec::new();
        for (number, output) in self.route_outputs(&task)?.into_iter().enumerate() {
            if task.folder == TaskFolder::InPlace && output.route == Route::Publish {
                let entries = Vec::from_iter(output.entries.iter().copied().cloned());
                let list = move || {
                    await_outputs(&entries, &pending.base)?;
                    pending.list_in_place(&entries, &output.target).map(|()| pending)
                };
                pending = blocking(list).await?;
                continue;
            }
            let local = incoming.join(number.to_string());
            if matches!(output.route, Route::Publish | Route::Stash) {
                self.download(&output, &local).await?;
            }
            if let Some(place) = &output.place {
                pending
                    .files
                    .push(self.leave_on_disk(&output.path, place, &output.target.display().to_string()).await?);
                if matches!(output.route, Route::Stash | Route::AwaitReaders) && !self.order.is_in_place() {
                    self.record_intermediate(&output, place).await?;
                }
            }
            match output.route {
                Route::Publish => pending.pieces.push((number.to_string(), output.target)),
                Route::Stash => stashed.push((local, output.target)),
                Route::AwaitReaders | Route::Stay => {}
            }
        }
        self.download_from_project(&mut pending).await?;
        let this = self.clone();
        blocking(move || {
            for (local, target) in &stashed {
                this.hold(local, target)?;
            }
            this.publish_or_park(pending, &task)
        })
        .await
    }

    /// Adds a piece for each file and folder that the task wrote in its project without declaring it.
    async fn download_from_project(&self, pending: &mut PendingOutputs) -> Result<(), RequestError> {
        let mut downloads = Vec::new();
        for (number, entry) in self.report.produced.in_project.iter().enumerate() {
            // A host's word is not taken for where a file belongs.
            let is_plain =
                |part: Component| matches!(part, Component::Normal(name) if !belongs_to_tools(name.as_ref(), false));
            if self.order.project.is_none()
                || entry.path.is_empty()
                || !Path::new(&entry.path).components().all(is_plain)
            {
                return Err(RequestError::Failed(format!("the host offered `{}`, which is no output", entry.path)));
            }
            let name = format!("project-{number}");
            downloads.push((entry.clone(), pending.folder.join(&name)));
            pending.pieces.push((name, normalize(&pending.base.join(&entry.path))));
        }
        let download = |(entry, local): (OutputEntry, PathBuf)| async move {
            self.download_entry(&entry, &self.order.locate(&entry.path), &local).await
        };
        stream::iter(downloads).map(download).buffer_unordered(TRANSFERS_AT_ONCE).try_collect().await
    }

    /// The outputs that the host has reported, each with where it is to go.
    fn route_outputs(&self, task: &Task) -> Result<Vec<Output<'_>>, FetchError> {
        let sweep = &self.version.sweep;
        let earlier: Vec<Intermediate> = if sweep.keeps_files_remote() {
            self.store.intermediates().of(self.version.id, &self.identity())?
        } else {
            Vec::new()
        };
        // What has had to be made again is fetched, so that nothing is lost twice.
        let is_remade = earlier.iter().any(|file| file.attempt != self.order.attempt);
        let may_wait_there = self.connection.has_agent() && !self.order.is_in_place() && !is_remade;
        let mut outputs = Vec::new();
        for (path, entries) in group_by_output(&self.report.produced.outputs, &self.order.outputs)? {
            let placement = sweep.placement(task, &FileRef::literal(&path));
            let route = match placement.filter(|file| !file.download) {
                None => Route::Publish,
                Some(file) if !file.transfer || sweep.workload.after(self.assignment.task).is_empty() => Route::Stay,
                Some(_) if may_wait_there => Route::AwaitReaders,
                Some(_) => Route::Stash,
            };
            let target = normalize(&task.base.join(&path));
            let place = placement.and_then(|placement| self.place_on_disk(&path, placement, &target));
            outputs.push(Output { path, entries, target, place, route });
        }
        Ok(outputs)
    }

    async fn download(&self, output: &Output<'_>, into: &Path) -> Result<(), RequestError> {
        match (self.download_from(&self.order.locate(&output.path), output, into).await, &output.place) {
            // A collection that was cut short may have moved the output already.
            (Err(RequestError::Failed(_) | RequestError::DiskFull(_)), Some(place))
                if self.has_moved(&output.path, place).await =>
            {
                self.download_from(place, output, into).await
            }
            (downloaded, _) => downloaded,
        }
    }

    async fn download_from(&self, from: &str, output: &Output<'_>, into: &Path) -> Result<(), RequestError> {
        let download = |entry: OutputEntry| async move {
            let inside = &entry.path[output.path.len()..];
            let local =
                PathBuf::from_iter(into.components().chain(Path::new(inside.trim_start_matches('/')).components()));
            self.download_entry(&entry, &format!("{from}{inside}"), &local).await
        };
        // What a private folder holds is made private too, as it may be published into a folder that exists already.
        let private = output.entries.iter().filter(|entry| entry.is_private);
        let private = BTreeSet::from_iter(private.map(|entry| Path::new(&entry.path)));
        let entries = Vec::from_iter(output.entries.iter().map(|&entry| {
            let is_private = Path::new(&entry.path).ancestors().any(|holder| private.contains(holder));
            OutputEntry { is_private, ..entry.clone() }
        }));
        stream::iter(entries).map(download).buffer_unordered(TRANSFERS_AT_ONCE).try_collect().await
    }

    /// Makes one folder, or downloads one file with its mode and its time.
    async fn download_entry(&self, entry: &OutputEntry, remote: &str, local: &Path) -> Result<(), RequestError> {
        let unwritable = |error: io::Error| {
            let message = format!("cannot fetch `{}` into {}: {error}", entry.path, local.display());
            RequestError::from(io::Error::new(error.kind(), message))
        };
        let EntryKind::File { size, executable, modified } = entry.kind else {
            fs::create_dir_all(local).await.map_err(unwritable)?;
            return adjust_mode(local, false, entry.is_private).await.map_err(unwritable);
        };
        if let Some(folder) = local.parent() {
            fs::create_dir_all(folder).await.map_err(unwritable)?;
        }
        self.connection.get(remote, local, size).await?;
        adjust_mode(local, executable, entry.is_private).await.map_err(unwritable)?;
        if let Some(modified) = modified {
            let offset = Duration::from_nanos(modified.unsigned_abs());
            let time = if modified < 0 { UNIX_EPOCH - offset } else { UNIX_EPOCH + offset };
            std::fs::File::open(local).and_then(|file| file.set_modified(time)).map_err(unwritable)?;
        }
        Ok(())
    }

    /// Stores where later tasks find the output, which is now at `place` on its host.
    async fn record_intermediate(&self, output: &Output<'_>, place: &str) -> Result<(), FetchError> {
        // The readers of a stashed output get it from this machine, so its record lists no files.
        let mut items = Vec::new();
        if output.route == Route::AwaitReaders {
            items = self.hash_on_host(output, place).await?;
            let files = items.iter().filter(|item| item.kind != EntryKind::Folder);
            self.set_fingerprint(&output.target, files.map(|item| item.hash.clone()).collect())?;
        }
        let path = output.target.display().to_string();
        let file = Intermediate {
            maker: self.identity(),
            attempt: self.order.attempt,
            host: self.host().name.clone(),
            disk: self.disk.clone().unwrap_or_default(),
            is_temporary: self.version.sweep.is_temporary(&path),
            items,
            path,
            place: place.into(),
        };
        Ok(self.store.intermediates().add(self.version.id, &file.path, &file.maker, &file)?)
    }

    /// The entries of the output, which is now at `place`, each by its path from there and with its hash.
    async fn hash_on_host(&self, output: &Output<'_>, place: &str) -> Result<Vec<InputEntry>, RequestError> {
        let item = |entry: &&OutputEntry| InputEntry {
            path: entry.path[output.path.len()..].into(),
            kind: entry.kind,
            hash: String::new(),
        };
        let mut items = Vec::from_iter(output.entries.iter().map(item));
        let files = Vec::from_iter(items.iter_mut().filter(|item| item.kind != EntryKind::Folder));
        if files.is_empty() {
            return Ok(items);
        }
        let paths = files.iter().map(|file| format!("{place}{}", file.path)).collect();
        let hashes = match self.connection.executor.ask(Request::Sums(paths)).await {
            // A link that the move has broken leaves the files with no hash. They then count as lost, and are fetched
            // next time.
            Err(error @ (RequestError::Failed(_) | RequestError::DiskFull(_))) => {
                debug!(host = self.host().name, place, %error, "cannot hash an intermediate file");
                Vec::new()
            }
            hashes => hashes?,
        };
        let mut hashes = hashes.into_iter();
        for file in files {
            let hash = hashes.next().and_then(|hash| blake3::Hash::from_hex(hash).ok());
            file.hash = hash.unwrap_or([0; 32].into()).to_string();
        }
        Ok(items)
    }

    /// Moves an output that has been downloaded to `local` to where its readers get it from.
    fn hold(&self, local: &Path, target: &Path) -> Result<(), FetchError> {
        self.set_fingerprint(target, hashes_under(local)?)?;
        let stashed = stashed_path(&self.version.scratch.stash(), target);
        // Files of an earlier attempt would pass for part of this one's folder.
        remove_folder(&stashed);
        Ok(place(local, &stashed)?)
    }

    /// Stores the hash that stands for an output which is not downloaded, in its readers' provenance.
    fn set_fingerprint(&self, output: &Path, mut hashes: Vec<String>) -> Result<(), StoreError> {
        hashes.sort();
        let fingerprint = blake3::hash(hashes.concat().as_bytes()).into();
        self.store.intermediates().set_fingerprint(&output.to_string_lossy(), &fingerprint, &self.identity())
    }

    /// Reads the values of what has been fetched, and puts it in place or else parks it.
    pub(crate) fn publish_or_park(
        &self,
        mut pending: PendingOutputs,
        task: &Task,
    ) -> Result<FetchedResult, FetchError> {
        pending.list_files()?;
        let log = self.report.stdout.is_partial.then(|| self.log());
        if let Some(log) = &log {
            flush([log.as_path()], self.store.home())?;
        }
        let mut values = ResultValues::default();
        values.read_stdout(&self.report.stdout.text, log);
        values.read_outputs(task, &pending.files, |path| pending.fetched(path).or_else(|| Some(path.into())));
        let mut fetched = FetchedResult { values: Some(values.into_json()), ..FetchedResult::default() };
        if let Some(ordered) = self.order.provenance.as_ref().filter(|_| task.folder == TaskFolder::Project) {
            let project = Project::of(&task.base, &self.version.loaded(), &self.version.inputs, &self.store)?;
            let used = project_use(&project, task, ordered, &self.report.produced, &self.store)?;
            fetched.reads = used.reads;
            fetched.step = serde_json::to_string(&Step::of(task)).ok();
            pending.overwritten =
                Some(Overwritten { originals: Originals::of(self.store.home(), &task.base), given: used.given });
        } else if task.outputs.is_empty() {
            return Ok(fetched);
        }
        let published = match self.version.folders.state() {
            FolderState::InPlace => self.publisher.publish(&pending),
            FolderState::Gone(folder) => Err(PublishError::FolderGone(folder.to_path_buf())),
            moved => return Err(FetchError::FolderMoved(moved)),
        };
        match published {
            Ok(Published { files, originals }) => Ok(FetchedResult { files, originals, ..fetched }),
            Err(PublishError::Clash(theirs)) => {
                Err(RequestError::Failed(clashes::settle(&self.version, self.assignment.task, &pending, &theirs)?)
                    .into())
            }
            Err(error @ (PublishError::Overlap(_) | PublishError::Store(_))) => Err(FetchError::Request(error.into())),
            // The sweep pauses for a full disk, as parking would only fill another.
            Err(error) if error.is_disk_full() => Err(FetchError::Request(error.into())),
            Err(error) => {
                let parked = parking::park(pending, self.order.attempt, self.store.home())?;
                Ok(FetchedResult { parked: Some((parked, error.to_string())), ..fetched })
            }
        }
    }

    /// Fetches the checkpoint that the attempt has saved. Each of its files is kept under its hash.
    pub(crate) async fn checkpoint(&self) -> Result<Vec<InputEntry>, RequestError> {
        let saved = &self.report.produced.saved;
        // This refuses files that the task did not declare.
        group_by_output(saved, self.order.checkpoint.as_ref().map_or(&[], |checkpoint| &checkpoint.files))?;
        let folder = checkpoints::folder(self.store.home(), self.order.attempt);
        private_folder(&folder)?;
        let mut items = Vec::new();
        for OutputEntry { path, kind, .. } in saved.iter().cloned() {
            let mut hash = String::new();
            if let EntryKind::File { size, .. } = kind {
                let part = folder.join("part");
                self.connection.get(&self.order.locate(&path), &part, size).await?;
                hash = blocking(move || rename_to_hash(&part)).await?;
            }
            items.push(InputEntry { path, kind, hash });
        }
        Ok(items)
    }
}

fn rename_to_hash(file: &Path) -> io::Result<String> {
    let hash = hash_of(file)?;
    std::fs::rename(file, file.with_file_name(&hash))?;
    Ok(hash)
}

/// The hashes of all files that have just been downloaded to `path`.
fn hashes_under(path: &Path) -> io::Result<Vec<String>> {
    let files = WalkDir::new(path).into_iter().flatten().filter(|entry| entry.file_type().is_file());
    files.map(|file| hash_of(file.path())).collect()
}

/// Gives a fetched file or folder the parts of its mode that do not depend on a machine's habits.
async fn adjust_mode(path: &Path, is_executable: bool, is_private: bool) -> io::Result<()> {
    if !is_executable && !is_private {
        return Ok(());
    }
    let mut mode = fs::metadata(path).await?.permissions().mode();
    if is_private {
        mode &= !0o077;
    }
    if is_executable {
        // Whoever may read the file may run it.
        mode |= (mode & 0o444) >> 2;
    }
    fs::set_permissions(path, Permissions::from_mode(mode)).await
}

/// Groups entries under the outermost declared path that holds them. A host's word is not taken for where a file
/// belongs: each must be one that the task declared.
fn group_by_output<'a>(
    entries: &'a [OutputEntry],
    declared: &[FileRef],
) -> Result<BTreeMap<String, Vec<&'a OutputEntry>>, RequestError> {
    let is_declared = |path: &&str| declared.iter().any(|output| output.covers(path));
    let mut groups: BTreeMap<String, Vec<&OutputEntry>> = BTreeMap::new();
    for entry in entries {
        let path = Path::new(&entry.path);
        let is_normal = normalize(path).to_str() == Some(&entry.path);
        match path.ancestors().filter_map(Path::to_str).filter(is_declared).last() {
            Some(outermost) if is_normal => groups.entry(outermost.into()).or_default().push(entry),
            _ => return Err(RequestError::Failed(format!("the host offered `{}`, which is no output", entry.path))),
        }
    }
    Ok(groups)
}
