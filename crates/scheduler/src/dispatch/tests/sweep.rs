//! A virtual sweep: what its tasks really do, and what the store keeps of it.

use std::sync::Arc;

use gleaner_model::{MatchTable, Needs, Seconds, TaskId, Work, Workload};

use crate::dispatch::{Footing, Standing, Standings, WorkerId};
use crate::fairshare::SharePolicy;
use crate::policies::{POLICIES, Policy};

/// A task's sweep and its place there, which outlast revisions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Name(pub(super) usize, pub(super) usize);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Flaw {
    #[default]
    None,
    FailsOnce,
    Fails,
    LacksOutput,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Task {
    pub(super) cost: Work,
    pub(super) takes: Seconds,
    pub(super) needs: Needs,
    pub(super) after: Vec<usize>,
    pub(super) flaw: Flaw,
    pub(super) is_recorded: bool,
    pub(super) was_cancelled: bool,
    pub(super) met_broken_host: bool,
}

impl Task {
    pub(super) fn of(seconds: f64) -> Self {
        Self { cost: Work(seconds), takes: Seconds(seconds), ..Self::default() }
    }
}

pub(super) struct Sweep {
    pub(super) tasks: Vec<Task>,
    /// The agent of each host.
    pub(super) agents: Vec<usize>,
    /// How many slots it may have on one host.
    pub(super) limit: u32,
    pub(super) policy: Policy,
    pub(super) terms: SharePolicy,
    pub(super) market: MatchTable,
    pub(super) workload: Arc<Workload>,
    pub(super) standings: Standings,
    pub(super) is_paused: bool,
    /// It sets its tasks apart from those of other sweeps.
    pub(super) key: usize,
    pub(super) longest_lease: Option<Seconds>,
}

impl Sweep {
    pub(super) fn new(agents: impl IntoIterator<Item = usize>, tasks: Vec<Task>) -> Self {
        let (agents, (no_tasks, terms, workload, standings, is_paused)) = (Vec::from_iter(agents), Default::default());
        let mut sweep = Self {
            tasks: no_tasks,
            agents,
            limit: u32::MAX,
            policy: POLICIES[0],
            terms,
            market: MatchTable::default(),
            workload,
            standings,
            is_paused,
            key: 0,
            longest_lease: None,
        };
        sweep.add(tasks);
        sweep
    }

    /// Ids count from the last task, so that adding any changes them all.
    pub(super) fn id(&self, place: usize) -> TaskId {
        TaskId::new(self.tasks.len() - 1 - place)
    }

    pub(super) fn place(&self, task: TaskId) -> usize {
        self.tasks.len() - 1 - task.index()
    }

    pub(super) fn standing(&self, place: usize) -> Standing {
        self.standings.of(self.id(place))
    }

    pub(super) fn add(&mut self, tasks: Vec<Task>) {
        let old = self.workload.tasks().map(|task| self.standings.of(task));
        self.standings = tasks.iter().map(|_| Standing::Open).chain(old).collect();
        self.tasks.extend(tasks);
        let mut workload = Workload::default();
        workload.matches = self.market.clone();
        for task in self.tasks.iter().rev() {
            let id = workload.push(task.cost, task.needs.clone());
            workload.graph.wait_for(id, task.after.iter().map(|&first| self.id(first)).collect());
        }
        self.standings.reconsider(&workload);
        self.workload = Arc::new(workload);
    }

    pub(super) fn settle(&mut self, task: TaskId, standing: Standing) {
        self.standings.set(task, standing);
        self.standings.reconsider(&self.workload);
    }

    pub(super) fn retry(&mut self) {
        let given_up = self.standings.tasks(Standing::Failed).chain(self.standings.tasks(Standing::Cancelled));
        Vec::from_iter(given_up).into_iter().for_each(|task| self.settle(task, Standing::Open));
    }

    pub(super) fn footing(&self) -> Footing {
        let stations = self.agents.iter().map(|&agent| WorkerId(agent as u32)).collect();
        let (key, last) = (self.key, self.tasks.len() - 1);
        let identify = Arc::new(move |task: TaskId| format!("{key} {}", last - task.index()));
        Footing { workload: self.workload.clone(), standings: self.standings.clone(), stations, identify }
    }
}
