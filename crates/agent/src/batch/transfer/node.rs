//! The node's end of a transfer: it fetches an attempt's inputs into the job's scratch folder, and sends back what it wrote.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use gleaner_protocol::{Assembly, AttemptReport, Exit, InputSource, Order, hash_of};
use walkdir::WalkDir;

use super::{Chirp, RESULTS, exchange_folder, hash_in, reported_entries, snapshot_folder, without_files};
use crate::batch::pilot::PATIENCE_WHILE_BUSY;
use crate::files::{remove_or_warn, snapshots};
use crate::platform::clock::uptime;

/// Inputs that no attempt is using are kept up to this size in all, as later attempts often read the same.
const MOST_UNUSED_BYTES: u64 = 256 << 20;
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// A file that differs from its hash this often is damaged on the login host.
const MOST_MISMATCHES: u32 = 2;

pub(in crate::batch) struct NodeEnd {
    chirp: Arc<Chirp>,
    /// Stands for gleaner's folder on the login host's disk.
    root: PathBuf,
    /// The inputs that the node has or is fetching, by their hashes.
    inputs: Mutex<BTreeMap<String, CachedInput>>,
    /// The snapshots that are whole here. One attempt at a time fetches a snapshot.
    snapshots: Mutex<BTreeSet<String>>,
}

#[derive(Default)]
struct CachedInput {
    /// Each attempt that uses the input has a share of this, and locks it to fetch the file.
    users: Arc<Mutex<()>>,
    /// The number of the latest attempt to use it.
    last_use: u64,
    /// Zero until the file is known to be here.
    size: u64,
}

impl NodeEnd {
    pub(in crate::batch) fn new(chirp: Arc<Chirp>, scratch: &Path) -> Self {
        Self { chirp, root: scratch.join("files"), inputs: Mutex::default(), snapshots: Mutex::default() }
    }

    /// The order with the node's paths in place of the login host's, or why it can run only where those are seen.
    /// `named` are the user's files on the login host that the command names.
    pub(in crate::batch) fn relocate(&self, order: &Order, named: &[String]) -> Result<Order, String> {
        let refusal = |need: String, advice| {
            Err(format!("{need}, and the pool's nodes do not share the login host's disk; {advice}"))
        };
        let Ok(cwd) = Path::new(&order.cwd).strip_prefix(&order.folder) else {
            return refusal(
                format!("it runs in {}", order.cwd),
                "use `--project`, or declare its files, and give it no `wd`",
            );
        };
        if !order.launcher.is_empty() {
            return refusal("its `environment` is built on the login host".into(), "have `setup` provide the software");
        }
        let files = order.inputs.iter().map(|input| &input.path).chain(order.outputs.iter().map(|output| &output.path));
        if let Some(path) =
            files.map(|path| order.locate(path)).find(|path| !Path::new(path).starts_with(&order.folder))
        {
            return refusal(format!("its file {path} is outside its folder"), "give that a relative path");
        }
        let linked = order.inputs.iter().filter_map(|input| match &input.source {
            InputSource::Link(original) => Some(original),
            _ => None,
        });
        if let Some(path) = linked.chain(named).find(|path| !Path::new(path).exists()) {
            return refusal(
                format!("it needs {path}"),
                "make that an `input` with a relative path, so that it is sent",
            );
        }

        let text = |path: PathBuf| path.to_string_lossy().trim_end_matches('/').to_owned();
        let from_root = order.root_and_run().and_then(|(root, _)| Path::new(&order.folder).strip_prefix(root).ok());
        let folder = self.root.join(from_root.ok_or("its folder is not one of gleaner's")?);
        let mut local = Order { cwd: text(folder.join(cwd)), folder: text(folder), ..order.clone() };
        local.project = order.project.as_ref().map(|snapshot| text(self.root.join("projects").join(hash_in(snapshot))));
        for input in &mut local.inputs {
            if let InputSource::Copy { from, .. } = &mut input.source {
                *from = text(self.input_path(hash_in(from)));
            }
        }
        Ok(local)
    }

    /// Fetches what a relocated order needs, and gives what keeps its inputs here. That is given up once it `is_stopped`.
    pub(in crate::batch) fn fetch(
        &self,
        order: &Order,
        is_stopped: &dyn Fn() -> bool,
    ) -> Result<impl Sized + use<>, Exit> {
        let go_on = || if is_stopped() { Err(ErrorKind::Interrupted.into()) } else { Ok(()) };
        let failure = |what: &str, error: io::Error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::InvalidData => {
                Exit::DamagedInput(format!("the login host's copy of {what} is damaged or gone"))
            }
            _ => Exit::Refused(format!("cannot bring {what} to the node: {error}")),
        };
        let mut held = Vec::new();
        for input in &order.inputs {
            let InputSource::Copy { from, .. } = &input.source else { continue };
            held.push((input, from, self.hold_input(hash_in(from), order)));
        }
        self.drop_unused_inputs();
        for (input, path, users) in &held {
            let _turn = users.lock().unwrap_or_else(PoisonError::into_inner);
            if !Path::new(path).exists() {
                let fetched =
                    self.fetch_file(&exchange_folder(order), hash_in(path), &self.root.join("inputs"), &go_on);
                let size = fetched.map_err(|error| failure(&format!("the input `{}`", input.path), error))?;
                self.inputs
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .entry(hash_in(path).into())
                    .or_default()
                    .size = size;
            }
        }
        if let Some(snapshot) = &order.project {
            self.fetch_snapshot(snapshot, &go_on).map_err(|error| failure("the project", error))?;
        }
        Ok(Vec::from_iter(held.into_iter().map(|(.., users)| users)))
    }

    fn input_path(&self, hash: &str) -> PathBuf {
        self.root.join("inputs").join(hash)
    }

    fn hold_input(&self, hash: &str, order: &Order) -> Arc<Mutex<()>> {
        let mut inputs = self.inputs.lock().unwrap_or_else(PoisonError::into_inner);
        let input = inputs.entry(hash.into()).or_default();
        input.last_use = order.attempt.0;
        input.users.clone()
    }

    fn drop_unused_inputs(&self) {
        let mut inputs = self.inputs.lock().unwrap_or_else(PoisonError::into_inner);
        let unused = inputs.iter().filter(|(_, input)| Arc::strong_count(&input.users) == 1);
        // A file takes at least a block, which also bounds how many there are to sort.
        let mut unused =
            Vec::from_iter(unused.map(|(hash, input)| (input.last_use, input.size.max(64 << 10), hash.clone())));
        unused.sort();
        let mut bytes = 0;
        for (_, size, hash) in unused.into_iter().rev() {
            bytes += size;
            if bytes > MOST_UNUSED_BYTES {
                inputs.remove(&hash);
                remove_or_warn(&self.input_path(&hash));
            }
        }
    }

    /// Makes the snapshot whole here, from earlier ones as far as that goes.
    fn fetch_snapshot(&self, snapshot: &str, go_on: &dyn Fn() -> io::Result<()>) -> io::Result<()> {
        let mut whole = self.snapshots.lock().unwrap_or_else(PoisonError::into_inner);
        let arrivals = self.root.join("arrivals");
        let [pin, arrivals_text] =
            [self.root.join("pin"), arrivals.clone()].map(|path| path.to_string_lossy().into_owned());
        let assembly = Assembly { snapshot: snapshot.into(), arrivals: arrivals_text, pin };
        while !whole.contains(snapshot) {
            let lacking = snapshots::assemble(&assembly)?;
            for hash in &lacking {
                if arrivals.join(hash).exists() {
                    return Err(ErrorKind::InvalidData.into());
                }
                self.fetch_file(&snapshot_folder(snapshot), hash, &arrivals, go_on)?;
            }
            if lacking.is_empty() {
                whole.insert(snapshot.into());
            }
        }
        Ok(())
    }

    /// Copies the file that is named by this hash from a folder on the login host to one here, and gives its size.
    fn fetch_file(&self, from: &Path, hash: &str, to: &Path, go_on: &dyn Fn() -> io::Result<()>) -> io::Result<u64> {
        fs::create_dir_all(to)?;
        let part = to.join(hash).with_extension("part");
        for _ in 0..MOST_MISMATCHES {
            let fetched = with_retries(|| self.chirp.download(&from.join(hash), &mut File::create(&part)?, go_on));
            fetched.inspect_err(|_| remove_or_warn(&part))?;
            if hash_of(&part)? == hash {
                fs::rename(&part, to.join(hash))?;
                return Ok(fs::metadata(to.join(hash))?.len());
            }
        }
        remove_or_warn(&part);
        Err(ErrorKind::InvalidData.into())
    }

    /// Sends the login host what the attempt of a relocated order wrote, and removes its folder. Gives the report as it
    /// holds there.
    pub(in crate::batch) fn send_back(&self, order: &Order, mut report: AttemptReport) -> AttemptReport {
        if let Exit::DiskFull(_) = report.exit {
            // The login host would take this for its own disk, and wait for room.
            report.exit =
                Exit::Incomplete("the node's disk is full; set `request_disk` in the queue's `options`".into());
        }
        if matches!(report.exit, Exit::Evicted(_) | Exit::Stopped) {
            // Only a checkpoint is of use, and a job that is leaving has little time.
            report.produced.outputs.clear();
            report.produced.in_project.clear();
        }
        let sent = with_retries(|| self.upload_results(order, &report));
        remove_or_warn(order.folder.as_ref());
        match sent {
            Ok(()) => report,
            Err(error) => {
                without_files(report, Exit::Incomplete(format!("cannot send its files to the login host: {error}")))
            }
        }
    }

    fn upload_results(&self, order: &Order, report: &AttemptReport) -> io::Result<()> {
        let mut paths = BTreeSet::from_iter(reported_entries(&report.produced).map(|entry| order.locate(&entry.path)));
        paths.extend([order.stdout_file(), order.stderr_file()].into_iter().filter(|path| Path::new(path).is_file()));
        if !matches!(report.exit, Exit::Evicted(_) | Exit::Stopped) {
            paths.extend(undeclared_files(order));
        }
        let destination = exchange_folder(order).join(RESULTS);
        let mut archive = tar::Builder::new(self.chirp.upload(&destination));
        // A link is sent as what it leads to, which is not on the login host.
        archive.follow_symlinks(true);
        for path in paths {
            let Ok(name) = Path::new(&path).strip_prefix(&order.folder) else { continue };
            // The login host names a file that it lacks, if that is one of the result's.
            if File::open(&path).is_ok() {
                archive.append_path_with_name(&path, name)?;
            }
        }
        archive.into_inner()?.flush()
    }
}

/// The plain files in the attempt's folder that it was not given. The login host keeps them for the user, as any host does.
fn undeclared_files(order: &Order) -> impl Iterator<Item = String> {
    let inputs = BTreeSet::from_iter(order.inputs.iter().map(|input| order.locate(&input.path)));
    let entries = order.search_roots().into_iter().flat_map(WalkDir::new).flatten();
    let files = entries.filter(|entry| entry.file_type().is_file());
    files
        .filter_map(|file| file.into_path().into_os_string().into_string().ok())
        .filter(move |path| !inputs.contains(path))
}

/// Tries again after errors that may pass, as while HTCondor reconnects, for as long as a pilot sits out a silence.
fn with_retries(mut transfer: impl FnMut() -> io::Result<()>) -> io::Result<()> {
    use ErrorKind::{Interrupted, NotFound, PermissionDenied, QuotaExceeded, StorageFull};
    let mut first_failure = None;
    loop {
        match transfer() {
            Err(error)
                if !matches!(error.kind(), Interrupted | NotFound | PermissionDenied | QuotaExceeded | StorageFull)
                    && uptime() - *first_failure.get_or_insert_with(uptime) < PATIENCE_WHILE_BUSY =>
            {
                thread::sleep(RETRY_INTERVAL);
            }
            outcome => return outcome,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_inputs_that_stay_are_those_in_use_and_the_latest_of_the_others() {
        let scratch = tempfile::tempdir().unwrap();
        let node = NodeEnd::new(Chirp::of_this_job().unwrap().into(), scratch.path());
        fs::create_dir_all(node.root.join("inputs")).unwrap();
        let hashes = ["in use", "old", "newer", "newest"];
        let mut held = Vec::new();
        for (number, hash) in (1..).zip(hashes) {
            held.push(node.hold_input(hash, &crate::examples::order(number)));
            fs::write(node.input_path(hash), "").unwrap();
            node.inputs.lock().unwrap().get_mut(hash).unwrap().size = MOST_UNUSED_BYTES / 2;
        }
        held.truncate(1);
        node.drop_unused_inputs();
        assert_eq!(hashes.map(|hash| node.input_path(hash).exists()), [true, false, true, true]);
    }
}
