//! An executor made of `sh` alone, with a login for each step, for hosts where no agent can run. The queue that an agent
//! would keep is kept here, in the service. Start reading at [`PlainExecutor`], and then at `attempt::run`.

mod attempt;
mod observing;
mod records;
mod runner;
mod watch;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use async_trait::async_trait;
use gleaner_model::{AttemptId, Instruction, Phase, SweepId};
use gleaner_protocol::shell::call;
use gleaner_protocol::{
    AgentQueue, AttemptReport, AttemptUpdate, FromAgent, KeptFolder, MOST_DATA, Order, Request, SweepSetup, Timeouts,
    ToAgent, VISIBLE_GPUS,
};
use runner::ScriptRunner;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::{RwLock, mpsc};
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};
use watch::TaskWatch;

use crate::error::local_error;
use crate::launch::Launcher;
use crate::silence::{SessionEnd, Silence};
use crate::transfer::{read_from, write_from};
use crate::{Executor, RequestError};

/// What a host with no agent lacks, for telling the user.
pub(crate) const LIMITATIONS: &str = "its load is not measured, its owners are protected by priority alone, its tasks end with the connection, \
                                fixed timeouts include time spent yielding, a signal looks like an exit code above 128, a task that \
                                meets a full disk fails, and each task costs several logins";

/// Tasks end with the connection here, so it is given far longer than an agent's.
const MOST_UNANSWERED_HEARTBEATS: u32 = 120;

pub(crate) struct PlainExecutor {
    itself: Weak<Self>,
    runner: ScriptRunner,
    state: Mutex<PlainState>,
    /// Read-locked while an attempt's folder is being cleared away, which the release of a sweep waits for.
    tidying: Arc<RwLock<()>>,
    /// Takes the folders that the first shell is to close when the connection ends. An empty name is a heartbeat.
    opened: mpsc::UnboundedSender<String>,
    closing: CancellationToken,
}

struct PlainState {
    queue: AgentQueue,
    /// The attempts that the service still wants.
    attempts: BTreeMap<AttemptId, WantedAttempt>,
    sweeps: BTreeMap<SweepId, SweepSetup>,
    /// Takes what an agent would say. `None` once the session has ended.
    inbox: Option<mpsc::UnboundedSender<FromAgent>>,
}

#[derive(Clone)]
struct WantedAttempt {
    order: Arc<Order>,
    stop: CancellationToken,
    timeouts: tokio::sync::watch::Sender<Timeouts>,
}

impl PlainState {
    fn notify(&self, id: AttemptId, update: AttemptUpdate) {
        self.send(FromAgent::Updates(vec![(id, update)]));
    }

    fn send(&self, message: FromAgent) {
        if let Some(inbox) = &self.inbox {
            // This fails only if the service has dropped the session.
            inbox.send(message).ok();
        }
    }

    /// The `setup` text for a sweep, which is empty if there is none.
    fn setup_text(&self, sweep: SweepId) -> String {
        self.sweeps.get(&sweep).and_then(|admitted| admitted.setup.clone()).unwrap_or_default()
    }
}

impl PlainExecutor {
    /// Gives the executor, and the work that holds its first shell until that ends or `closing` is cancelled.
    pub(crate) fn new(
        mut input: impl AsyncWrite + Unpin,
        output: impl AsyncRead + Unpin,
        launcher: Launcher,
        home: String,
        inbox: mpsc::UnboundedSender<FromAgent>,
        closing: CancellationToken,
    ) -> (Arc<Self>, impl Future<Output = SessionEnd>) {
        let (opened, mut folders) = mpsc::unbounded_channel::<String>();
        let state = Mutex::new(PlainState {
            queue: AgentQueue::default(),
            attempts: BTreeMap::new(),
            sweeps: BTreeMap::new(),
            inbox: Some(inbox),
        });
        let plain = Arc::new_cyclic(|itself| Self {
            itself: itself.clone(),
            runner: ScriptRunner::new(launcher, home),
            state,
            tidying: Arc::default(),
            opened,
            closing,
        });
        let own = plain.clone();
        let hold = async move {
            let pass_on_folders = async {
                while let Some(folder) = folders.recv().await
                    && input.write_all((folder + "\n").as_bytes()).await.is_ok()
                {}
            };
            let mut nowhere = tokio::io::sink();
            let silence = Silence::default();
            let mut output = silence.listening_to(output);
            // The receiver is in this very future, so this cannot fail.
            let beat = || drop(own.opened.send(String::new()));
            // However the shell ends, its stderr says why.
            let end = tokio::select! {
                () = pass_on_folders => SessionEnd::Closed,
                _ = tokio::io::copy(&mut output, &mut nowhere) => SessionEnd::Closed,
                end = silence.outlasts(MOST_UNANSWERED_HEARTBEATS, beat) => end,
                () = own.closing.cancelled() => SessionEnd::Closed,
            };
            own.closing.cancel();
            own.state().inbox = None;
            end
        };
        (plain, hold)
    }

    fn state(&self) -> MutexGuard<'_, PlainState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts the attempts that there are slots for.
    fn start_due(&self, state: &mut PlainState) {
        while let Some(id) = state.queue.start(false)
            && let Some(WantedAttempt { order, stop, timeouts }) = state.attempts.get(&id).cloned()
            && let Some(plain) = self.itself.upgrade()
        {
            let order = order.granted(state.queue.gpu_grant(id));
            let setup = state.setup_text(order.sweep);
            state.notify(id, AttemptUpdate::Began);
            tokio::spawn(async move {
                let report = |progress| plain.state().send(FromAgent::Progress(vec![progress]));
                let watch = TaskWatch::new(&plain.runner, &order, timeouts.subscribe(), &report);
                match attempt::run(&plain.runner, &order, &setup, &stop, watch).await {
                    Ok(report) => plain.end_attempt(id, report),
                    Err(error) => {
                        debug!(host = %plain.runner.host(), attempt = id.0, %error, "an attempt's fate is unknown");
                        plain.closing.cancel();
                    }
                }
            });
        }
    }

    fn end_attempt(&self, id: AttemptId, report: AttemptReport) {
        let mut state = self.state();
        state.queue.end(id, report.end_reason());
        state.notify(id, AttemptUpdate::Ended(report.into()));
        if !state.attempts.contains_key(&id) {
            state.queue.forget(id);
            state.send(FromAgent::Discarded(id));
        }
        self.start_due(&mut state);
    }

    /// Stops the attempt if it runs, and removes its folder or moves what is to be kept of it.
    fn forget(&self, state: &mut PlainState, id: AttemptId, keep: Option<KeptFolder>) {
        // An attempt that runs keeps its slots and GPUs until it has ended.
        if state.queue.phase(id) != Some(Phase::Running) {
            state.queue.forget(id);
        }
        let Some(WantedAttempt { order, stop, .. }) = state.attempts.remove(&id) else { return };
        stop.cancel();
        let script = match keep {
            Some(KeptFolder { to, without }) => {
                let prune = call("prune", [&order.folder].into_iter().chain(&without));
                format!("{prune}; {}", call("move", [&order.folder, &to]))
            }
            None => call("remove", [&order.folder]),
        };
        let Some(plain) = self.itself.upgrade() else { return };
        let tidying = self.tidying.clone().try_read_owned();
        tokio::spawn(async move {
            if let Err(error) = plain.runner.execute(&script).await {
                warn!(host = %plain.runner.host(), folder = order.folder, %error, "cannot clear an attempt's folder away");
            }
            drop(tidying);
        });
    }
}

#[async_trait]
impl Executor for PlainExecutor {
    async fn put(&self, local: &Path, remote: &str, offset: u64) -> Result<(), RequestError> {
        let mut file = read_from(local, offset).await?;
        let mut shell = self.runner.start(&call("receive", [remote, &offset.to_string()])).await?;
        let sent = async {
            shell.line().await?;
            tokio::io::copy(&mut file, shell.input()).await?;
            shell.input().flush().await
        };
        let sent = sent.await.map_err(local_error(local));
        self.runner.finish(shell, &mut tokio::io::sink()).await.and(sent)
    }

    async fn get(&self, remote: &str, local: &Path, offset: u64) -> Result<(), RequestError> {
        let mut file = write_from(local, offset).await?;
        let shell = self.runner.start(&print_from(remote, offset)).await?;
        self.runner.finish(shell, &mut file).await
    }

    fn tell(&self, message: ToAgent) {
        let mut state = self.state();
        match message {
            ToAgent::Configure(config) => {
                state.queue.slots = config.slots;
                state.queue.gpus.set_open(config.gpus);
                state.send(FromAgent::Gpus(config.gpus));
            }
            ToAgent::Queue(order, urgency) if state.queue.add(order.attempt, order.claim(), Phase::Queued(urgency)) => {
                let timeouts = tokio::sync::watch::Sender::new(order.timeouts());
                let stop = self.closing.child_token();
                state.attempts.insert(order.attempt, WantedAttempt { order: order.into(), stop, timeouts });
            }
            ToAgent::Limit(id, timeouts) => {
                if let Some(attempt) = state.attempts.get(&id) {
                    attempt.timeouts.send_replace(timeouts);
                }
            }
            ToAgent::Instruct(Instruction::Requeue(id, urgency)) => state.queue.requeue(id, urgency),
            ToAgent::Instruct(Instruction::Recall(id) | Instruction::Stop(id) | Instruction::Evict(id))
                if state.queue.recall(id) =>
            {
                state.attempts.remove(&id);
                state.notify(id, AttemptUpdate::Dropped);
            }
            ToAgent::Instruct(Instruction::Stop(id) | Instruction::Evict(id)) => {
                if let Some(attempt) = state.attempts.get(&id) {
                    attempt.stop.cancel();
                }
            }
            ToAgent::Instruct(Instruction::Discard(id)) => {
                self.forget(&mut state, id, None);
                if state.queue.phase(id).is_none() {
                    state.send(FromAgent::Discarded(id));
                }
            }
            ToAgent::Forget(id, keep) => self.forget(&mut state, id, keep),
            ToAgent::Queue(..)
            | ToAgent::Instruct(Instruction::Recall(_) | Instruction::Renew(..))
            | ToAgent::Heartbeat
            | ToAgent::Dismiss
            | ToAgent::Demand(_)
            | ToAgent::Call(..) => {}
        }
        self.start_due(&mut state);
    }

    async fn ask(&self, request: Request) -> Result<Vec<String>, RequestError> {
        let script = match request {
            Request::Execute(script) => script,
            Request::RunAfterSetup(sweep, command) => sweep.script_for(&command),
            Request::Admit(admitted) => {
                // This fails only once the first shell has gone, which ends the session.
                self.opened.send(admitted.folder.clone()).ok();
                let programs = admitted.programs.iter().map(|program| self.runner.expand_home(program));
                let script =
                    call("missing_programs", [admitted.setup.clone().unwrap_or_default()].into_iter().chain(programs));
                self.state().sweeps.insert(admitted.sweep, admitted);
                script
            }
            Request::Inspect(admitted, subjects) => {
                let observations =
                    observing::observe(&self.runner, &subjects, &admitted.setup.unwrap_or_default()).await?;
                return Ok(observations.iter().map(|seen| serde_json::json!(seen).to_string()).collect());
            }
            Request::VisibleGpus(sweep) => {
                let setup = self.state().setup_text(sweep);
                let print = format!("[ -z \"${{{VISIBLE_GPUS}+set}}\" ] || printf '%s\\n' \"${VISIBLE_GPUS}\"");
                call("after_setup", [&setup, "sh", "-c", &print])
            }
            Request::TransfersFiles => return Ok(Vec::new()),
            Request::Release(sweep) => {
                drop(self.tidying.write().await);
                let Some(admitted) = self.state().sweeps.remove(&sweep) else { return Ok(Vec::new()) };
                call("close_workspace", [admitted.folder])
            }
            Request::Claim(file) => call("claim", [file.pin, file.entry.unwrap_or_default(), file.part, file.sum]),
            Request::Seal(file) => call("seal", [file.pin, file.entry.unwrap_or_default(), file.part, file.sum]),
            Request::Sums(paths) => call("sums", paths),
            Request::Move { from, to, replace } => call("move", [from, to, replace.to_string()]),
            Request::Remove(paths) => call("remove", paths),
            Request::Assemble(_) | Request::Unpack { .. } => {
                return Err(RequestError::Failed("a project needs an agent".into()));
            }
            Request::Read { .. } | Request::Write { .. } => {
                return Err(RequestError::Failed("files go whole to such a host".into()));
            }
        };
        Ok(String::from_utf8_lossy(&self.runner.execute(&script).await?).lines().map(String::from).collect())
    }

    async fn read(&self, path: &str, offset: u64) -> Result<Vec<u8>, RequestError> {
        self.runner.execute(&format!("{} | head -c {MOST_DATA}", print_from(path, offset))).await
    }
}

/// Shell text that prints a file from `offset` on.
fn print_from(path: &str, offset: u64) -> String {
    call("tail -c", [&format!("+{}", offset + 1), path])
}
