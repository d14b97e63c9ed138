//! Gets a sweep's environments built on one host. A build runs there by itself, and this only starts and watches it,
//! so it outlasts a lost connection and a restart of the service.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gleaner_model::{Host, HostId, Seconds, Task};
use gleaner_spec::EnvironmentKind;
use gleaner_store::HostKey;
use gleaner_transport::{Connection, RequestError, Workspace};
use tokio::sync::watch;
use tracing::info;

use super::built::{BuiltEnvironment, BuiltEnvironments};
use super::files::EnvironmentFiles;
use super::parcel::{self, Parcel};
use super::replies::{BuildState, Search};
use super::{command, environments_folder, request};
use crate::data::fetch::store_failure;
use crate::data::host_cache::{SendError, send_file};
use crate::events::Event;
use crate::submit::version::SweepVersion;
use crate::{Service, blocking};

const FIRST_LOOK_AFTER: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// A builder on another host that gives no sign of life for this long is taken for dead. A file server's clients may
/// see a file as it was a minute ago.
const LONGEST_SILENCE: Duration = Duration::from_secs(120);
/// How many builds one admission starts, if each is killed.
const MOST_STARTS: u32 = 3;
/// A shell's exit statuses for a command that a signal has ended.
const SIGNALLED: RangeInclusive<i32> = 129..=192;

/// What the loop and a host's builder tell each other.
#[derive(Clone, Default)]
pub(crate) struct BuildWatch {
    /// What the builder is at, once it has found something to build.
    progress: watch::Sender<Option<String>>,
    /// The host takes no work just now, so no build may start there.
    is_closed: watch::Sender<bool>,
}

impl BuildWatch {
    pub(crate) fn progress(&self) -> Option<String> {
        self.progress.borrow().clone()
    }

    pub(crate) fn set_closed(&self, is_closed: bool) {
        self.is_closed.send_replace(is_closed);
    }
}

pub(crate) struct EnvironmentBuilder<'a> {
    pub(crate) service: &'a Service,
    pub(crate) version: &'a Arc<SweepVersion>,
    pub(crate) host: HostId,
    /// The store's key for the host, under which `clean` finds its folders.
    pub(crate) key: Option<HostKey>,
    pub(crate) connection: &'a Connection,
    pub(crate) workspace: &'a Workspace,
    pub(crate) watch: &'a BuildWatch,
}

/// One environment that the host needs.
struct Wanted {
    /// One of the tasks that name it.
    task: Task,
    kind: EnvironmentKind,
    files: EnvironmentFiles,
}

impl EnvironmentBuilder<'_> {
    /// Finds or makes a build of each environment, however long that takes. The error says which failed, and why.
    pub(crate) async fn build_all(&self) -> Result<BuiltEnvironments, RequestError> {
        let mut all = BuiltEnvironments::default();
        let version = self.version.clone();
        let store = self.service.store.clone();
        let key = self.key;
        let folder = environments_folder(self.workspace);
        let wanted = blocking(move || {
            if let Some(key) = key {
                store.hosts().keep(key, &folder).map_err(store_failure)?;
            }
            let mut wanted = Vec::new();
            for task in version.sweep.tasks_by_environment().into_iter().map(|id| version.sweep.task(id)) {
                let Some(files) = EnvironmentFiles::of(&task, &version.inputs, &store)? else { continue };
                let kind = EnvironmentKind::of(&files.name).map_err(|problem| RequestError::Failed(problem.message))?;
                wanted.push(Arc::new(Wanted { task, kind, files }));
            }
            Ok::<_, RequestError>(wanted)
        });
        for wanted in wanted.await? {
            let built = self.build(&wanted).await.map_err(|error| match error {
                RequestError::Lost => error,
                _ => RequestError::Failed(format!("the environment {} cannot be built: {error}", wanted.files.name)),
            })?;
            all.insert(wanted.task.clone(), built);
        }
        Ok(all)
    }

    fn description(&self) -> &Host {
        &self.version.sweep.hosts[self.host.index()]
    }

    fn note(&self, news: String) {
        self.service.post(Event::Note(self.version.id, format!("{}: {news}", self.description().name)));
    }

    /// Calls a function of `builds.sh` with the variables that the sweep's tasks have.
    async fn after_setup(&self, command: Vec<String>) -> Result<Vec<String>, RequestError> {
        self.connection.run_after_setup(self.description(), &self.version.environment, command).await
    }

    async fn build(&self, wanted: &Arc<Wanted>) -> Result<BuiltEnvironment, RequestError> {
        let name = &wanted.files.name;
        let mut waiting_since: Option<Instant> = None;
        let mut starts = 0;
        loop {
            let search = self.search(wanted).await?;
            if search.found_spoiled {
                self.note(format!("its build of the environment {name} has been written to, and is no longer used"));
            }
            if let Some(folder) = search.ready() {
                if let Some(since) = waiting_since {
                    self.note(format!("the environment {name} is ready, after {}", Seconds::from(since.elapsed())));
                }
                let Search { programs, packages, .. } = search;
                return Ok(BuiltEnvironment { name: name.clone(), kind: wanted.kind, folder, programs, packages });
            }
            if let Some(build) = search.running() {
                if waiting_since.is_none() {
                    self.note(format!("waiting for the environment {name}, which is being built on its disk"));
                }
                waiting_since.get_or_insert_with(Instant::now);
                // Another host's failure may be its own, so this one then has a try.
                self.follow(&wanted.files, &build).await?;
                continue;
            }
            if *self.watch.is_closed.borrow() {
                // This fails only without a sender, and the watch has one.
                self.watch.is_closed.subscribe().wait_for(|is_closed| !is_closed).await.ok();
                continue;
            }
            if starts == MOST_STARTS {
                return Err(RequestError::Failed(format!(
                    "{MOST_STARTS} builds in a row were killed or did not work; it may lack the memory for one"
                )));
            }
            if !self.start(wanted, &search).await? {
                continue;
            }
            starts += 1;
            waiting_since.get_or_insert_with(Instant::now);
            let build = search.next();
            info!(host = self.description().name, environment = name, build, "building an environment");
            self.note(format!("building the environment {name}{}", if starts > 1 { " again" } else { "" }));
            let end = self.follow(&wanted.files, &build).await?;
            if end.status.is_some_and(|status| status != 0 && !SIGNALLED.contains(&status)) {
                return Err(RequestError::Failed(format!("{} (its whole log is {build}/log)", end.error())));
            }
        }
    }

    async fn search(&self, wanted: &Wanted) -> Result<Search, RequestError> {
        // `setup` can choose the Python or the index that a build is made from.
        let setup = self.description().setup.as_deref().unwrap_or_default();
        let scripts = parcel::scripts(wanted.kind).map(|(_, text)| text);
        let key = short_hash([&*wanted.files.state, setup].into_iter().chain(scripts));
        let tools: &[&str] = match wanted.kind {
            EnvironmentKind::Requirements | EnvironmentKind::Pyproject => &["uv"],
            EnvironmentKind::Conda => &["micromamba"],
            EnvironmentKind::Image | EnvironmentKind::RemoteImage => &["apptainer", "micromamba"],
        };
        let arguments =
            [&*self.workspace.root, &key, &self.version.folder_name].into_iter().chain(tools.iter().copied());
        Search::parse(&self.after_setup(command("find_build", arguments)).await?)
    }

    /// Sends the files, and starts the next build. False if another host has started that one first.
    async fn start(&self, wanted: &Arc<Wanted>, search: &Search) -> Result<bool, RequestError> {
        let Wanted { task, kind, files } = &**wanted;
        self.watch.progress.send_replace(Some(format!("receiving the files of the environment {}", files.name)));
        let tool = search
            .lacks
            .as_ref()
            .and_then(|name| Some((name.clone(), parcel::own_tool(name, &search.system, &self.version.environment)?)));
        let snapshots = self.version.scratch.snapshots();
        let own = wanted.clone();
        let parcel = blocking(move || Parcel::pack(own.kind, &own.files, &snapshots, tool)).await?;
        for file in parcel.files {
            // Only a file that a task has left on another host can be out of reach.
            if let Err(SendError::Request(error)) =
                send_file(self.service, file, self.version, self.connection, self.workspace).await
            {
                return Err(error);
            }
        }

        let cwd = files.place_of("", files.root());
        let file = files.place_of(&files.name, files.root());
        let (kind, file) = match kind {
            EnvironmentKind::Requirements => ("requirements", &file),
            EnvironmentKind::Pyproject => ("pyproject", &file),
            EnvironmentKind::Conda => ("conda", &file),
            EnvironmentKind::Image => ("image", &file),
            EnvironmentKind::RemoteImage => ("remote-image", &files.name),
        };
        let archive = format!("{}/{}", self.workspace.inputs, parcel.archive);
        let lineage = short_hash([&*task.base.to_string_lossy(), &files.name]);
        let build = search.next();
        let printed = self.after_setup(command("start_build", [&*build, &archive, &lineage, kind, file, &cwd])).await?;
        Ok(printed.iter().any(|line| line == "started"))
    }

    /// Watches a build until it has ended, or its builder has died.
    async fn follow(&self, files: &EnvironmentFiles, build: &str) -> Result<BuildState, RequestError> {
        let name = &files.name;
        let mut pause = FIRST_LOOK_AFTER;
        let mut beat = String::new();
        // The pauses are added up, as a clock would count a stall of this machine or the network against the builder.
        let mut silence = Duration::ZERO;
        loop {
            let printed = self.connection.executor.ask(request("follow_build", build)).await?;
            let state = BuildState::parse(&printed, build, files.root());
            if state.status.is_some() {
                return Ok(state);
            }
            let step = state.progress().map(|line| format!(" ({line})")).unwrap_or_default();
            self.watch.progress.send_replace(Some(format!("building the environment {name}{step}")));
            silence = if state.beat == beat { silence + pause } else { Duration::ZERO };
            beat = state.beat;
            if silence > LONGEST_SILENCE {
                self.connection.executor.ask(request("give_up", build)).await?;
            }
            tokio::time::sleep(pause).await;
            pause = pause.mul_f64(1.1).min(LONGEST_PAUSE);
        }
    }
}

fn short_hash<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(part.as_bytes()).update(b"\0");
    }
    hasher.finalize().to_hex()[..16].into()
}
