//! The login host's end of a transfer: it offers one job each attempt's inputs, and puts the results where the attempt would
//! have left them on a shared disk. So the rest of the agent, and the service, see no difference.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufReader, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;

use gleaner_model::{Environment, Subject, SweepId, is_of_the_system};
use gleaner_protocol::{AttemptReport, EntryKind, Exit, InputSource, Order, SweepSetup};

use super::{ATTEMPTS, RESULTS, exchange_folder, hash_in, reported_entries, snapshot_folder, without_files};
use crate::batch::mailbox::ToPilot;
use crate::batch::pool::EndedAttempt;
use crate::diagnostics::warn_on_error;
use crate::files::snapshots::StoredSnapshot;
use crate::files::staging::time_of;
use crate::files::{remove, remove_or_warn};

/// These variables describe the account, which on a node may be another.
const OF_THE_ACCOUNT: [&str; 5] = ["HOME", "USER", "LOGNAME", "PATH", "SHELL"];

pub(in crate::batch) struct LoginHostEnd {
    /// The job's folder.
    folder: PathBuf,
    /// Each sweep's setup, and those of its variables that the job has been sent, if it has been sent the setup.
    sweeps: BTreeMap<SweepId, (Arc<SweepSetup>, Option<Environment>)>,
    /// Each thread that unpacks results has a share of this.
    unpackers: Arc<()>,
}

impl LoginHostEnd {
    /// `None` for a job that shares the disk.
    pub(in crate::batch) fn of_job(folder: &Path) -> Option<Self> {
        folder.join(ATTEMPTS).is_dir().then(|| Self {
            folder: folder.into(),
            sweeps: BTreeMap::new(),
            unpackers: Arc::default(),
        })
    }

    /// Offers the files that the message calls for, and gives what to send in its place.
    pub(in crate::batch) fn prepare(&mut self, message: ToPilot) -> Vec<ToPilot> {
        match message {
            // An order follows, which says what the job needs of the variables.
            ToPilot::Admit(setup) => {
                self.sweeps.insert(setup.sweep, (setup, None));
                Vec::new()
            }
            ToPilot::Start(order) => {
                // The pilot reports what it does not find.
                warn_on_error(self.offer(&order), format_args!("cannot offer inputs in {}", self.folder.display()));
                let variables = self.sweeps.get(&order.sweep).and_then(|(setup, _)| setup.environment.as_ref());
                let named = Vec::from_iter(order.subjects.iter().filter_map(|subject| users_path(subject, variables?)));
                let expected = (!named.is_empty()).then(|| ToPilot::Expect(order.attempt, named));
                self.admission_for(&order).into_iter().chain(expected).chain([ToPilot::Start(order)]).collect()
            }
            other => vec![other],
        }
    }

    /// The sweep's setup, if the job lacks that or a variable that the order names. Nodes may be strangers' machines, so
    /// they get no other variables of the login's but the locale.
    fn admission_for(&mut self, order: &Order) -> Option<ToPilot> {
        let (setup, sent) = self.sweeps.get_mut(&order.sweep)?;
        let is_wanted = |name: &String| {
            ["LANG", "TZ"].contains(&name.as_str())
                || name.starts_with("LC_")
                || order.subjects.iter().any(|subject| matches!(subject, Subject::Variable(named) if named == name))
                    && !OF_THE_ACCOUNT.contains(&name.as_str())
        };
        let mut variables = sent.clone().unwrap_or_default();
        let wanted = setup.environment.iter().flatten().filter(|(name, _)| is_wanted(name));
        variables.extend(wanted.map(|(name, value)| (name.clone(), value.clone())));
        let is_news = sent.replace(variables.clone()).is_none_or(|before| before != variables);
        is_news.then(|| ToPilot::Admit(SweepSetup { environment: Some(variables), ..SweepSetup::clone(setup) }.into()))
    }

    fn offer(&self, order: &Order) -> io::Result<()> {
        let folder = self.folder.join(exchange_folder(order));
        fs::create_dir_all(&folder)?;
        for input in &order.inputs {
            if let InputSource::Copy { from, .. } = &input.source {
                link(from.as_ref(), &folder.join(hash_in(from)))?;
            }
        }
        let Some(snapshot) = &order.project else { return Ok(()) };
        let folder = self.folder.join(snapshot_folder(snapshot));
        // The listing comes last, and a snapshot that was damaged and has been sent again has a new one.
        let offered = folder.join(hash_in(snapshot));
        let snapshot = StoredSnapshot(snapshot.as_ref());
        let size_and_time = |path: &Path| fs::metadata(path).and_then(|file| Ok((file.len(), file.modified()?))).ok();
        if size_and_time(&offered).is_none() || size_and_time(&offered) != size_and_time(&snapshot.listing_file()) {
            fs::create_dir_all(&folder)?;
            for (path, file) in snapshot.listing().ok_or(ErrorKind::NotFound)?.files {
                link(&snapshot.files().join(path), &folder.join(file.hash))?;
            }
            link(&snapshot.listing_file(), &offered)?;
        }
        Ok(())
    }

    /// Begins to unpack the results of an attempt that the pilot says has ended. That can take too long for the mail
    /// thread, so another does it, and then calls `done`.
    pub(in crate::batch) fn unpack(
        &self,
        (order, report): EndedAttempt,
        done: impl Fn(EndedAttempt) + Clone + Send + 'static,
    ) {
        let exchange = self.folder.join(exchange_folder(&order));
        let (unfinished, fail) = ((order.clone(), report.clone()), done.clone());
        let share = self.unpackers.clone();
        let work = move || {
            let report = match unpack_results(&exchange.join(RESULTS), &order, &report) {
                Ok(()) => report,
                Err(error) => without_files(report, not_unpacked(&order, &error)),
            };
            remove_or_warn(&exchange);
            done((order, report));
            drop(share);
        };
        if let Err(error) = thread::Builder::new().spawn(work) {
            let (order, report) = unfinished;
            let exit = not_unpacked(&order, &error);
            fail((order, without_files(report, exit)));
        }
    }

    /// Whether a thread still needs the job's folder.
    pub(in crate::batch) fn is_unpacking(&self) -> bool {
        Arc::strong_count(&self.unpackers) > 1
    }
}

/// Gives the file a second name, in place of any file that has it. Where there are no hard links it is copied.
fn link(original: &Path, name: &Path) -> io::Result<()> {
    // An input can be a link to where a task left it.
    let original = original.canonicalize()?;
    let partial = name.with_extension("part");
    remove(&partial)?;
    fs::hard_link(&original, &partial).or_else(|_| {
        fs::copy(&original, &partial)?;
        File::open(&partial)?.set_modified(fs::metadata(&original)?.modified()?)
    })?;
    fs::rename(&partial, name)?;
    // A rename does nothing if both are names of one file.
    remove(&partial)
}

/// The path that the subject names, if the user has a file or folder there. A command that names one counts on finding
/// it, and could give a wrong result without it.
fn users_path(subject: &Subject, variables: &Environment) -> Option<String> {
    /// Stands for a variable that only `setup` or the job sets. No path holds it.
    const UNKNOWN: &str = "\0";
    let expand = |text: &str| {
        Subject::expand(text, str::to_owned, |name| variables.get(name).cloned().unwrap_or(UNKNOWN.into()))
    };
    let path = match subject {
        Subject::File(path) | Subject::Folder(path) | Subject::Program { name: path, .. } => expand(path),
        Subject::Matches(pattern) => {
            let pattern = expand(pattern);
            pattern[..pattern.find(['*', '?', '['])?].rsplit_once('/')?.0.into()
        }
        _ => return None,
    };
    let is_users = fs::metadata(&path).is_ok_and(|found| found.uid() == rustix::process::geteuid().as_raw());
    (path.starts_with('/') && is_users && !is_of_the_system(path.as_ref())).then_some(path)
}

/// Fills the attempt's folder, and checks that it holds all that the report lists.
fn unpack_results(results: &Path, order: &Order, report: &AttemptReport) -> io::Result<()> {
    let mut archive = tar::Archive::new(BufReader::new(File::open(results)?));
    // This fails if the sweep's folder has gone, which is not to be made again.
    fs::create_dir(&order.folder)?;
    fs::create_dir_all(&order.cwd)?;
    archive.unpack(&order.folder)?;
    for entry in reported_entries(&report.produced) {
        let EntryKind::File { size, modified, .. } = entry.kind else { continue };
        let file = File::open(order.locate(&entry.path)).ok();
        let file = file.filter(|file| file.metadata().is_ok_and(|found| found.len() == size.0));
        let file =
            file.ok_or_else(|| io::Error::other(format!("`{}` could not be read whole on the node", entry.path)))?;
        // A tar file has whole seconds only.
        modified.map_or(Ok(()), |time| file.set_modified(time_of(time)))?;
    }
    Ok(())
}

fn not_unpacked(order: &Order, error: &io::Error) -> Exit {
    match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Exit::DiskFull(order.folder.clone()),
        _ => Exit::Incomplete(format!("cannot unpack its files on the login host: {error}")),
    }
}
