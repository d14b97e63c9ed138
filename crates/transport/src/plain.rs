//! A worker made of `sh` alone, with a connection for each step, for hosts where no agent can run.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use async_trait::async_trait;
use gleaner_model::{AttemptId, Instruction, Phase, SweepId};
use gleaner_protocol::shell::call;
use gleaner_protocol::{
    AgentQueue, AttemptUpdate, FromAgent, KeptFolder, MOST_DATA, Order, Request, SweepSetup, ToAgent, VISIBLE_GPUS,
};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::{RwLock, Semaphore, mpsc};
use tokio_util::sync::CancellationToken;

use super::launch::Launcher;
use super::shell::Shell;
use super::transfer::{local_trouble, read_from, write_from};
use super::{Executor, RequestError};

/// What such a host lacks, for telling the user.
pub(super) const LACKS: &str = "its load is not measured, its owners are protected by priority alone, its tasks end with the connection, \
                                timeouts include time spent yielding, a signal looks like an exit code above 128, a task that \
                                meets a full disk fails, and each task costs several logins";

/// The shell's own exit code when a step fails, which no launcher uses for a lost connection.
const STEP_FAILED: i32 = 77;
/// Below what sshd allows to be logging in at once.
const LOGINS_AT_ONCE: usize = 4;

pub(super) struct Plain {
    itself: Weak<Self>,
    launch: Launcher,
    home: String,
    logins: Semaphore,
    state: Mutex<State>,
    /// Read-locked while a folder is being cleared away.
    tidying: Arc<RwLock<()>>,
    /// Folders for the first shell to close when the connection ends.
    opened: mpsc::UnboundedSender<String>,
    closing: CancellationToken,
}

struct State {
    docket: AgentQueue,
    jobs: BTreeMap<AttemptId, (Arc<Order>, CancellationToken)>,
    admissions: BTreeMap<SweepId, SweepSetup>,
    /// `None` once the session has ended.
    inbox: Option<mpsc::UnboundedSender<FromAgent>>,
}

impl State {
    fn notify(&self, id: AttemptId, notice: AttemptUpdate) {
        self.send(FromAgent::Notices(vec![(id, notice)]));
    }

    fn send(&self, message: FromAgent) {
        if let Some(inbox) = &self.inbox {
            inbox.send(message).ok();
        }
    }
}

impl Plain {
    /// The worker, and the work that holds its first shell until that ends or `closing` is cancelled.
    pub(super) fn new(
        mut input: impl AsyncWrite + Unpin,
        mut output: impl AsyncRead + Unpin,
        launch: Launcher,
        home: String,
        inbox: mpsc::UnboundedSender<FromAgent>,
        closing: CancellationToken,
    ) -> (Arc<Self>, impl Future<Output = ()>) {
        let (opened, mut folders) = mpsc::unbounded_channel::<String>();
        let state = Mutex::new(State {
            docket: AgentQueue::default(),
            jobs: BTreeMap::new(),
            admissions: BTreeMap::new(),
            inbox: Some(inbox),
        });
        let (logins, tidying) = (Semaphore::new(LOGINS_AT_ONCE), Arc::default());
        let plain = Arc::new_cyclic(|itself| Self {
            itself: itself.clone(),
            launch,
            home,
            logins,
            state,
            tidying,
            opened,
            closing,
        });
        let own = plain.clone();
        let hold = async move {
            let note = async {
                while let Some(folder) = folders.recv().await
                    && input.write_all((folder + "\n").as_bytes()).await.is_ok()
                {}
            };
            let mut nowhere = tokio::io::sink();
            tokio::select! { () = note => {} _ = tokio::io::copy(&mut output, &mut nowhere) => {} () = own.closing.cancelled() => {} }
            own.closing.cancel();
            own.state().inbox = None;
        };
        (plain, hold)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn start_due(&self, state: &mut State) -> Option<()> {
        loop {
            let (order, stop) = state.docket.start(false).and_then(|id| state.jobs.get(&id))?.clone();
            let order = order.clone().granted(state.docket.gpu_grant(order.attempt));
            let setup =
                state.admissions.get(&order.sweep).and_then(|admission| admission.setup.clone()).unwrap_or_default();
            let plain = self.itself.upgrade()?;
            state.notify(order.attempt, AttemptUpdate::Began);
            tokio::spawn(async move {
                let Ok(report) = plain.run_observed(&order, setup, &stop).await else { return plain.closing.cancel() };
                let mut state = plain.state();
                state.docket.end(order.attempt, report.verdict());
                state.notify(order.attempt, AttemptUpdate::Ended(report.into()));
                if !state.jobs.contains_key(&order.attempt) {
                    state.docket.forget(order.attempt);
                    state.send(FromAgent::Discarded(order.attempt));
                }
                plain.start_due(&mut state);
            });
        }
    }

    fn forget(&self, state: &mut State, id: AttemptId, keep: Option<KeptFolder>) -> Option<()> {
        // One that runs keeps its slots and GPUs until it has ended.
        if state.docket.phase(id) != Some(Phase::Running) {
            state.docket.forget(id);
        }
        let (order, stop) = state.jobs.remove(&id)?;
        stop.cancel();
        let script = match keep {
            Some(KeptFolder { to, without }) => {
                format!(
                    "{}; {}",
                    call("prune", [&order.folder].into_iter().chain(&without)),
                    call("move", [&order.folder, &to])
                )
            }
            None => call("remove", [&order.folder]),
        };
        let (plain, tidying) = (self.itself.upgrade()?, self.tidying.clone().try_read_owned());
        tokio::spawn(async move { (plain.execute(&script).await, drop(tidying)) });
        Some(())
    }

    pub(super) async fn begin(&self, script: &str) -> Result<Shell, RequestError> {
        let _turn = self.logins.acquire().await;
        let mut shell = Shell::open(&self.launch).await.map_err(|_| RequestError::Lost)?;
        shell.say(&format!("( {script} ) || exit {STEP_FAILED}; exit")).await.map_err(|_| RequestError::Lost)?;
        Ok(shell)
    }

    /// Copies the rest of what the shell prints to `sink`, and says how the script ended.
    pub(super) async fn end(shell: Shell, sink: &mut (impl AsyncWrite + Unpin)) -> Result<(), RequestError> {
        let Shell { input, mut output, process } = shell;
        drop(input);
        let copied = tokio::io::copy(&mut output, sink).await;
        drop(output);
        match (process.finish().await, copied) {
            (_, Err(error)) => Err(RequestError::Failed(error.to_string())),
            ((Some(0), _), _) => Ok(()),
            ((Some(STEP_FAILED), fault), _) => Err(RequestError::Failed(fault.reason)),
            _ => Err(RequestError::Lost),
        }
    }

    pub(super) async fn execute(&self, script: &str) -> Result<Vec<u8>, RequestError> {
        let mut printed = Vec::new();
        Self::end(self.begin(script).await?, &mut printed).await?;
        Ok(printed)
    }

    pub(super) fn at_home(&self, program: &str) -> String {
        program.strip_prefix("~/").map_or_else(|| program.into(), |rest| format!("{}/{rest}", self.home))
    }
}

#[async_trait]
impl Executor for Plain {
    async fn put(&self, local: &Path, remote: &str, offset: u64) -> Result<(), RequestError> {
        let mut file = read_from(local, offset).await?;
        let mut shell = self.begin(&call("receive", [remote, &offset.to_string()])).await?;
        let sent = async {
            shell.line().await?;
            tokio::io::copy(&mut file, &mut shell.input).await?;
            shell.input.flush().await
        };
        let sent = sent.await.map_err(local_trouble(local));
        Self::end(shell, &mut tokio::io::sink()).await.and(sent)
    }

    async fn get(&self, remote: &str, local: &Path, offset: u64) -> Result<(), RequestError> {
        let mut file = write_from(local, offset).await?;
        Self::end(self.begin(&call("tail -c", [&format!("+{}", offset + 1), remote])).await?, &mut file).await
    }

    fn tell(&self, message: ToAgent) {
        let mut state = self.state();
        match message {
            ToAgent::Terms(terms) => {
                state.docket.slots = terms.slots;
                state.docket.gpus.set_open(terms.gpus);
                state.send(FromAgent::Gpus(terms.gpus));
            }
            ToAgent::Queue(order, urgency)
                if state.docket.add(order.attempt, order.claim(), Phase::Queued(urgency)) =>
            {
                state.jobs.insert(order.attempt, (order.into(), self.closing.child_token()));
            }
            ToAgent::Instruct(Instruction::Requeue(id, urgency)) => state.docket.requeue(id, urgency),
            ToAgent::Instruct(Instruction::Recall(id) | Instruction::Stop(id) | Instruction::Evict(id))
                if state.docket.recall(id) =>
            {
                state.jobs.remove(&id);
                state.notify(id, AttemptUpdate::Dropped);
            }
            ToAgent::Instruct(Instruction::Stop(id) | Instruction::Evict(id)) => {
                state.jobs.get(&id).iter().for_each(|(_, stop)| stop.cancel())
            }
            ToAgent::Instruct(Instruction::Discard(id)) => {
                self.forget(&mut state, id, None);
                if state.docket.phase(id).is_none() {
                    state.send(FromAgent::Discarded(id));
                }
            }
            ToAgent::Forget(id, keep) => _ = self.forget(&mut state, id, keep),
            ToAgent::Queue(..)
            | ToAgent::Instruct(Instruction::Recall(_) | Instruction::Renew(..))
            | ToAgent::Pulse
            | ToAgent::Demand(_)
            | ToAgent::Call(..) => {}
        }
        self.start_due(&mut state);
    }

    async fn ask(&self, request: Request) -> Result<Vec<String>, RequestError> {
        let script = match request {
            Request::Execute(script) => script,
            Request::Admit(admission) => {
                self.opened.send(admission.folder.clone()).ok();
                let programs = admission.programs.iter().map(|program| self.at_home(program));
                let script =
                    call("missing_programs", [admission.setup.clone().unwrap_or_default()].into_iter().chain(programs));
                self.state().admissions.insert(admission.sweep, admission);
                script
            }
            Request::Inspect(admission, subjects) => {
                let observations = self.observe(&subjects, &admission.setup.unwrap_or_default()).await?;
                return Ok(observations.iter().map(|seen| serde_json::json!(seen).to_string()).collect());
            }
            Request::VisibleGpus(sweep) => {
                let setup = self.state().admissions.get(&sweep).and_then(|admission| admission.setup.clone());
                let print = format!("[ -z \"${{{VISIBLE_GPUS}+set}}\" ] || printf '%s\\n' \"${VISIBLE_GPUS}\"");
                call("after_setup", [&setup.unwrap_or_default(), "sh", "-c", &print])
            }
            Request::Release(sweep) => {
                drop(self.tidying.write().await);
                let Some(admission) = self.state().admissions.remove(&sweep) else { return Ok(Vec::new()) };
                call("close_workspace", [admission.folder])
            }
            Request::Claim(it) => call("claim", [it.pin, it.entry.unwrap_or_default(), it.part, it.sum]),
            Request::Seal(it) => call("seal", [it.pin, it.entry.unwrap_or_default(), it.part, it.sum]),
            Request::Sums(paths) => call("sums", paths),
            Request::Move { from, to, replace } => call("move", [from, to, replace.to_string()]),
            Request::Remove(paths) => call("remove", paths),
            Request::Read { .. } | Request::Write { .. } => {
                return Err(RequestError::Failed("files go whole to such a host".into()));
            }
        };
        Ok(String::from_utf8_lossy(&self.execute(&script).await?).lines().map(String::from).collect())
    }

    async fn read(&self, path: &str, offset: u64) -> Result<Vec<u8>, RequestError> {
        self.execute(&format!("{} | head -c {MOST_DATA}", call("tail -c", [&format!("+{}", offset + 1), path]))).await
    }
}
