//! Builders that keep a test's scenario to a few lines.

use std::sync::Arc;

use gleaner_model::{
    Bytes, DataFile, DiskId, FileId, HostId, Link, Needs, Numbering, OwnerLoad, Plan, Seconds, ServiceTime, TaskFiles,
    TaskId, Work, Workload,
};
pub use gleaner_predict::testing::{host, volatile};
use gleaner_predict::{Capacity, CapacityEstimate, Costs, LoadForecast, Pool, Random};
use proptest::prelude::*;
use rand::{RngExt, SeedableRng};

use crate::engine::{Engine, SchedulerConfig};
use crate::forecast::what_if::SweepModel;
use crate::policies::{POLICIES, PlanningInput, Policy, SearchBudget, Steps};

#[derive(Clone, Debug)]
pub struct Scenario {
    pub workload: Workload,
    pub pool: Pool,
}

impl Scenario {
    pub fn on(hosts: impl IntoIterator<Item = Capacity>) -> Self {
        Self { workload: Workload::default(), pool: Pool(hosts.into_iter().map(Some).collect()) }
    }

    pub fn tasks(self, costs: impl IntoIterator<Item = f64>) -> Self {
        costs.into_iter().fold(self, |scenario, cost| scenario.task(cost, Needs::default(), &[]))
    }

    pub fn task(mut self, cost: f64, needs: Needs, after: &[usize]) -> Self {
        let task = self.workload.push(Work(cost), needs);
        self.workload.graph.wait_for(task, after.iter().copied().map(TaskId::new).collect());
        self
    }

    /// Each host's disk, and each disk's bytes a second.
    pub fn disks(mut self, disks: &[usize], bandwidths: &[u64]) -> Self {
        let storage = &mut self.workload.file_graph.storage;
        storage.disks = disks.iter().copied().map(DiskId::new).collect();
        storage.links =
            bandwidths.iter().map(|&bytes| Link { bandwidth: Some(Bytes(bytes)), ..Link::default() }).collect();
        self
    }

    /// Files are numbered in the order in which they are added. The submitter has this one.
    pub fn given(mut self, size: u64) -> Self {
        let file = self.add_file(size, false);
        self.workload.file_graph.storage.put(file, None, Seconds::ZERO);
        self
    }

    /// A task that may be copied, which reads those files, and writes one for each size. It says whether that is downloaded.
    pub fn stage(mut self, cost: f64, inputs: &[usize], outputs: &[(u64, bool)]) -> Self {
        let makers = self.workload.file_graph.producers();
        let after =
            std::collections::BTreeSet::from_iter(inputs.iter().filter_map(|&file| Some(makers[file]?.index())));
        let outputs = outputs.iter().map(|&(size, is_downloaded)| self.add_file(size, is_downloaded)).collect();
        self.workload.file_graph.task_files.resize(self.workload.demands().len(), TaskFiles::default());
        self.workload
            .file_graph
            .task_files
            .push(TaskFiles { inputs: inputs.iter().copied().map(FileId::new).collect(), outputs });
        self.task(cost, Needs { may_copy: true, ..Needs::default() }, &Vec::from_iter(after))
    }

    fn add_file(&mut self, size: u64, is_downloaded: bool) -> FileId {
        let files = &mut self.workload.file_graph.files;
        *files =
            files.iter().cloned().chain([DataFile { path: String::new(), size: Bytes(size), is_downloaded }]).collect();
        FileId::new(files.len() - 1)
    }

    /// The same tasks with the ids that edits could have left them: in reverse, with those of dropped tasks between.
    pub fn after_edits(self) -> Self {
        let ids = (0..self.workload.len()).rev().map(|ordinal| Some(TaskId::new(2 * ordinal + 1)));
        Self { workload: self.workload.numbered(Numbering::next(ids, 2 * self.workload.len() + 1)), ..self }
    }

    pub fn plan(&self, name: &str) -> Plan {
        let input =
            PlanningInput { workload: &self.workload, pool: &self.pool, costs: &Costs::default(), running: &[] };
        (policy(name).plan)(&input, SearchBudget { steps: Steps(20_000_000), seed: 0 }).unwrap()
    }

    pub fn case(&self, name: &str) -> SweepModel {
        let estimate = |capacity: Capacity| {
            let service = ServiceTime::Gamma {
                mean: capacity.queue.service_mean(),
                deviation: capacity.queue.service_deviation(),
            };
            CapacityEstimate {
                capacity,
                load_forecast: LoadForecast::declared(OwnerLoad { utilization: capacity.queue.utilization(), service }),
            }
        };
        SweepModel {
            workload: Arc::new(self.workload.clone()),
            costs: Costs::default(),
            hosts: self.pool.0.iter().map(|capacity| capacity.map(estimate)).collect(),
            config: SchedulerConfig {
                policy: policy(name),
                budget: Steps(200_000),
                seed: 0,
                deadline: None,
                is_frugal: false,
            },
            overheads: Default::default(),
            splits: Vec::new(),
        }
    }

    pub fn engine(&self, name: &str) -> Engine {
        self.case(name).engine().unwrap().0
    }
}

fn policy(name: &str) -> Policy {
    POLICIES.into_iter().find(|policy| policy.name == name).unwrap()
}

/// Small pools, and tasks that are wide, pinned, dependent or safe to copy.
pub(crate) fn scenarios() -> impl Strategy<Value = Scenario> {
    let hosts = prop::collection::vec((1..4_u32, 0.5..3.0, 0.0..0.6), 1..5);
    let tasks = prop::collection::vec(
        (0.0..100.0, 1..4_u32, prop::option::weighted(0.2, 0..5_usize), prop::option::of(0..99_usize), 0..2_u32),
        1..25,
    );
    (hosts, tasks, any::<bool>()).prop_map(|(hosts, tasks, is_plain)| {
        let empty = Scenario::on(hosts.iter().map(|&(slots, speed, load)| host(slots, speed, load)));
        tasks.into_iter().enumerate().fold(empty, |scenario, (index, (cost, cpus, pinned, after, retries))| {
            let home = pinned.unwrap_or(0) % hosts.len();
            let needs = Needs {
                cpus: if is_plain { 1 } else { cpus.min(hosts[home].0) },
                hosts: pinned.map(|_| vec![HostId::new(home)]),
                retries,
                may_copy: index % 3 > 0,
                may_restart: index % 6 == 0,
                ..Needs::default()
            };
            scenario.task(
                cost,
                needs,
                &Vec::from_iter(after.filter(|_| !is_plain).and_then(|after| after.checked_rem(index))),
            )
        })
    })
}

/// Tasks that pass files to each other, on hosts of that load with up to three disks.
pub fn workflow(seed: u64, utilization: f64) -> Scenario {
    let random = &mut Random::seed_from_u64(seed);
    let hosts = Vec::from_iter(
        (0..random.random_range(1..6))
            .map(|_| host(random.random_range(1..3), random.random_range(0.5..3.0), utilization)),
    );
    let disks = Vec::from_iter(hosts.iter().map(|_| random.random_range(0..3)));
    let mut scenario = Scenario::on(hosts).disks(&disks, &[5, 20, 100]).given(900).given(200);
    scenario.workload.file_graph.storage.links[1].latency = Seconds(0.7);
    for _ in 0..random.random_range(1..20) {
        let files = scenario.workload.file_graph.files.len();
        let inputs = Vec::from_iter((0..files).filter(|_| random.random_ratio(2, files as u32 + 2)));
        let outputs = Vec::from_iter(
            (0..random.random_range(0..3)).map(|_| (random.random_range(0..1500), random.random_bool(0.3))),
        );
        scenario = scenario.stage(random.random_range(1.0..60.0), &inputs, &outputs);
    }
    scenario
}
