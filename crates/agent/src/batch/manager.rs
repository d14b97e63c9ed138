//! Hands the agent's queued attempts to pilot jobs, and works out how much work waits for more of them.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};

use gleaner_model::{AttemptId, BatchBacklog, BatchQueue, Instruction, PilotSize, Seconds};
use gleaner_protocol::{Order, PilotDemand, Timeouts};

use super::dialects::BatchClient;
use super::mailbox::ToPilot;
use super::pool::{BatchCommand, PilotPool};
use super::{command_thread, mail_thread};
use crate::agent::Agent;
use crate::platform::clock::uptime;
use crate::platform::priority;
use crate::state::AttemptTable;

/// The part of a login host's state that is about pilot jobs.
pub(crate) struct PilotManager {
    pool: PilotPool,
    client: BatchClient,
    /// The folder with the agent's binary and each job's own folder, while there are jobs. It is on the disk of a sweep.
    jobs_folder: Option<PathBuf>,
    /// The demand as the service last stated it, less what has started since.
    stated_demand: PilotDemand,
    wake_mail_thread: mpsc::Sender<()>,
}

impl PilotManager {
    /// Starts the two threads. They find the manager in the agent's state, whose lock the caller holds until it is there.
    pub(crate) fn start(agent: &Arc<Agent>, queue: &BatchQueue, session: &Path) -> io::Result<Self> {
        let (wake_mail_thread, wakeups) = mpsc::channel();
        let client = BatchClient::new(queue.clone(), session);
        let own_client = client.clone();
        agent.spawn(move |agent| mail_thread::run(agent, &wakeups))?;
        agent.spawn(move |agent| {
            priority::restore_session();
            command_thread::run(agent, &own_client);
        })?;
        let pool = PilotPool::new(queue.clone(), uptime());
        Ok(Self { pool, client, jobs_folder: None, stated_demand: PilotDemand::default(), wake_mail_thread })
    }

    pub(super) fn pool(&self) -> &PilotPool {
        &self.pool
    }

    /// A caller that makes messages for jobs, or news for the service, also calls `wake_mail_thread`.
    pub(super) fn pool_mut(&mut self) -> &mut PilotPool {
        &mut self.pool
    }

    pub(super) fn wake_mail_thread(&self) {
        // The thread lives as long as this sender does.
        self.wake_mail_thread.send(()).ok();
    }

    pub(super) fn jobs_folder(&self) -> Option<&Path> {
        self.jobs_folder.as_deref()
    }

    pub(super) fn set_jobs_folder(&mut self, folder: Option<PathBuf>) {
        self.jobs_folder = folder;
    }

    /// Whether this host has nothing in the queue, and nothing for jobs on the disk.
    pub(super) fn has_left_nothing(&self) -> bool {
        self.pool.is_empty() && self.jobs_folder.is_none()
    }

    /// A job to try the batch system with, unless it has taken one already.
    pub(super) fn trial_job(&self) -> Option<(BatchClient, PilotSize)> {
        // Sweeps were admitted on the strength of how files reach the nodes, so that stays as it is while there are any.
        let client = self.client.with_transfer(self.pool.transfers_files().filter(|_| self.pool.has_sweeps()));
        (!self.pool.has_jobs()).then(|| (client, self.pool.job_for(PilotSize::default())))
    }

    /// Passes an instruction on to the job that runs its attempt, if it concerns one.
    pub(crate) fn forward(&mut self, instruction: Instruction) {
        match instruction {
            Instruction::Stop(id) => self.pool.send_to_job_of(id, ToPilot::Stop(id)),
            Instruction::Evict(id) => self.pool.send_to_job_of(id, ToPilot::Evict(id)),
            _ => return,
        }
        self.wake_mail_thread();
    }

    pub(crate) fn forward_timeouts(&mut self, id: AttemptId, timeouts: Timeouts) {
        self.pool.send_to_job_of(id, ToPilot::Limit(id, timeouts));
        self.wake_mail_thread();
    }

    /// Takes the first of the `due` orders that need not wait any longer. It is given to a job, or else comes back with
    /// the reason why no job could ever run it.
    pub(crate) fn start_next<'a>(
        &mut self,
        due: impl Iterator<Item = &'a Arc<Order>>,
        now: Seconds,
    ) -> Option<(Arc<Order>, Option<String>)> {
        let admitted = due.filter(|order| self.pool.has_sweep(order.sweep));
        let (order, placement) = self.pool.place_next(admitted, now)?;
        self.stated_demand.backlog = self.stated_demand.backlog.less(order.slots);
        if let Ok(job) = placement {
            self.pool.start(job, order.clone(), now);
        }
        self.wake_mail_thread();
        Some((order, placement.err()))
    }

    pub(crate) fn set_demand(&mut self, mut demand: PilotDemand) {
        demand.backlog.largest.time = self.pool.walltimes().allowed_for(demand.backlog.largest.time);
        self.stated_demand = demand;
    }

    /// The work that waits for jobs. The service knows of more than it has sent. While it is away, so that the agent
    /// `is_alone`, what it has sent is all that there is.
    pub(crate) fn demand(&self, attempts: &AttemptTable, is_alone: bool) -> PilotDemand {
        let walltimes = self.pool.walltimes();
        let mut held = BatchBacklog::default();
        for order in attempts.waiting(is_alone) {
            held = held.and(BatchBacklog::of(1.0, self.pool.need(order), walltimes.expected(order)));
        }
        // What the service last stated may include orders that have come since.
        let stated = if is_alone { BatchBacklog::default() } else { self.stated_demand.backlog };
        let larger = if stated.slots > held.slots { stated } else { held };
        PilotDemand {
            backlog: BatchBacklog { largest: self.pool.within_reach(stated.largest).with(held.largest), ..larger },
            in_transit: if is_alone { 0 } else { self.stated_demand.in_transit },
            wait: self.stated_demand.wait,
        }
    }

    /// What to ask of the batch system next. `most_cpus` is the most to hold and to ask for together. A host that
    /// `takes_grants` may ask for one whole node all the same, where any job is charged for that.
    pub(crate) fn next_command(
        &mut self,
        demand: PilotDemand,
        most_cpus: u32,
        takes_grants: bool,
    ) -> Option<BatchCommand> {
        let node = self.pool.whole_node().filter(|_| takes_grants).map_or(0, |node| node.cpus);
        let limit = if self.pool.has_sweeps() && most_cpus > 0 { most_cpus.max(node) } else { 0 };
        let command = self.pool.next_command(demand, limit, uptime());
        if self.pool.has_mail() {
            self.wake_mail_thread();
        }
        command
    }
}

/// The folder for pilot jobs on the disk of a sweep, whose own folder is `root/work/run/sessions/name`.
pub(super) fn jobs_folder_for(sweep_folder: &str) -> Option<PathBuf> {
    let folder = Path::new(sweep_folder);
    Some(folder.ancestors().nth(4)?.join("pilots").join(folder.file_name()?))
}
