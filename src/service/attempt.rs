//! One attempt as the submitter sees it: send, run, fetch, publish, tidy.

use std::path::PathBuf;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use super::blocking;
use super::context::{Context, TRANSFERS_AT_ONCE};
use super::orders::{Cargo, Site};
use crate::actuators::{Connection, Trouble};
use crate::domain::{AttemptId, HostId, Task, TaskId};
use crate::protocol::{Entry, Exit, Order, Report, Source};
use crate::store::{Digest, HostKey};

/// What a shell exits with when it cannot find a command.
const COMMAND_NOT_FOUND: i32 = 127;

#[derive(Clone)]
pub(super) struct Assignment {
    pub(super) context: Arc<Context>,
    pub(super) connection: Arc<Connection>,
    pub(super) key: HostKey,
    pub(super) attempt: AttemptId,
    pub(super) host: HostId,
    /// Its id in the whole sweep.
    pub(super) task: TaskId,
    pub(super) stop: CancellationToken,
    /// Set once some attempt of the task has brought its result back.
    pub(super) result: Arc<OnceCell<()>>,
}

pub(super) enum Stage {
    /// Its inputs are on the host.
    Begun,
    /// Its slots can be used again.
    Exited,
}

pub(super) enum Outcome {
    Done {
        /// All of its standard output, where the report has only the end.
        stdout: Option<PathBuf>,
        report: Box<Report>,
        strays: Vec<String>,
        kept: Option<String>,
    },
    /// With `is_refusal`, the fault may lie with the host alone.
    Failed {
        reason: String,
        is_refusal: bool,
        stderr: String,
        kept: Option<String>,
    },
    Stopped,
    Lost,
}

impl Outcome {
    fn unstarted(reason: String, is_refusal: bool) -> Self {
        Self::Failed { reason, is_refusal, stderr: String::new(), kept: None }
    }
}

impl Assignment {
    pub(super) async fn carry_out(self, reach: impl Fn(Stage)) -> Outcome {
        match self.try_to_carry_out(reach).await {
            Ok(outcome) => outcome,
            Err(Trouble::Lost) => Outcome::Lost,
            Err(Trouble::Failed(reason)) => Outcome::unstarted(format!("cannot send its inputs: {reason}"), true),
        }
    }

    async fn try_to_carry_out(&self, reach: impl Fn(Stage)) -> Result<Outcome, Trouble> {
        let (Context { sweep, traffic, .. }, stop) = (&*self.context, &self.stop);
        let task = Arc::new(sweep.task(self.task));
        let prepare = {
            let (this, task) = (self.clone(), task.clone());
            move || this.prepare(&task)
        };
        let (order, cargo, digest) = match if task.inputs.is_empty() { prepare() } else { blocking(prepare).await } {
            Ok(prepared) => prepared,
            Err(reason) => return Ok(Outcome::unstarted(reason, false)),
        };
        if stop.run_until_cancelled(self.send(&cargo)).await.transpose()?.is_none() {
            return Ok(Outcome::Stopped);
        }
        reach(Stage::Begun);
        let report = self.connection.worker.run(&order, stop).await?;
        let _turn = traffic.collections.acquire().await;
        reach(Stage::Exited);

        let stdout = report
            .stdout
            .is_partial
            .then(|| self.context.scratch.incoming().join(format!("{}.stdout", self.attempt.0)));
        let failure = match (&report.exit, report.harvest.missing.first()) {
            (Exit::Stopped, _) => return Ok(self.withdraw(&order).await),
            // One that ends just as the whole run is stopped still counts.
            _ if self.result.initialized() || stop.is_cancelled() && !self.context.stop.is_cancelled() => {
                return Ok(self.withdraw(&order).await);
            }
            (Exit::Code(0), Some(missing)) => Some(format!("it did not write its output `{missing}`")),
            (Exit::Code(0), None) => {
                let mut is_first = false;
                let collect = || {
                    is_first = true;
                    self.collect(&task, &order, &report, digest, stdout.as_deref())
                };
                match self.result.get_or_try_init(collect).await {
                    Ok(()) if is_first => None,
                    Ok(()) => return Ok(self.withdraw(&order).await),
                    Err(Trouble::Failed(reason)) => Some(reason),
                    Err(lost) => return Err(lost),
                }
            }
            (exit, _) => Some(exit.to_string()),
        };
        let Some(reason) = failure else {
            let strays = strays(&order, &report);
            let kept = self.tidy(&order, &report.harvest.outputs, !strays.is_empty()).await;
            return Ok(Outcome::Done { stdout, report: report.into(), strays, kept });
        };
        let never_began = matches!(report.exit, Exit::Refused(_));
        let kept = self.tidy(&order, &[], !never_began).await;
        let is_refusal = never_began || report.exit == Exit::Code(COMMAND_NOT_FOUND);
        Ok(Outcome::Failed { reason, is_refusal, stderr: report.stderr.text, kept })
    }

    /// For an attempt that was stopped, or that another has beaten.
    async fn withdraw(&self, order: &Order) -> Outcome {
        self.tidy(order, &[], false).await;
        Outcome::Stopped
    }

    pub(super) fn site(&self) -> Site<'_> {
        Site { host: &self.context.sweep.hosts[self.host.index()], workspace: &self.connection.workspace }
    }

    fn prepare(&self, task: &Task) -> Result<(Order, Cargo, Digest), String> {
        let Context { sweep, inputs, .. } = &*self.context;
        let (order, cargo) =
            self.site().order(self.attempt, task, sweep.workload.demand(self.task).needs.cpus, sweep, inputs)?;
        Ok((order, cargo, inputs.digest(sweep, task)?))
    }

    async fn send(&self, cargo: &Cargo) -> Result<(), Trouble> {
        let workspace = &self.connection.workspace;
        let send = |(hash, size): (String, _)| async move {
            let once = self.context.traffic.sending(&workspace.disk, &hash);
            let (local, remote) =
                (self.context.scratch.snapshots().join(&hash), format!("{}/{hash}", workspace.inputs));
            once.get_or_try_init(|| self.connection.put(&local, &remote, size)).await.map(drop)
        };
        stream::iter(cargo.clone()).map(send).buffer_unordered(TRANSFERS_AT_ONCE).try_collect().await
    }

    /// Removes the attempt's folder, or keeps it without its inputs and `fetched` and says where.
    /// If this fails, the folder goes when the session ends.
    async fn tidy(&self, order: &Order, fetched: &[Entry], keep: bool) -> Option<String> {
        let worker = &self.connection.worker;
        if !keep {
            worker.remove(vec![order.folder.clone()]).await.ok();
            return None;
        }
        let inputs = order.inputs.iter().filter(|input| input.source != Source::Folder).map(|input| &input.path);
        let spare = inputs.chain(fetched.iter().map(|entry| &entry.path)).filter(|_| !order.is_in_place());
        worker.prune(&order.folder, spare.map(|path| order.locate(path)).collect()).await.ok();
        let all = format!("{}/kept/{}", self.connection.workspace.root, self.context.dialer.run());
        let kept = format!("{all}/{}", self.attempt.0);
        self.context.store.note_kept(self.key, &all).ok();
        worker.rename(&order.folder, &kept, false).await.ok().map(|()| kept)
    }
}

/// Undeclared files, and error output that was too long to show whole.
fn strays(order: &Order, report: &Report) -> Vec<String> {
    let is_cut = order.stderr.is_none() && report.stderr.is_partial;
    report
        .harvest
        .strays
        .iter()
        .cloned()
        .chain(is_cut.then(|| "its stderr, of which only the end was shown".into()))
        .collect()
}
