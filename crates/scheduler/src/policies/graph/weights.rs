//! A graph's mean times before anything is placed, by which tasks are ranked.

use std::collections::BTreeMap;

use gleaner_model::{HostId, Seconds, TaskId};

use crate::policies::placement::{Family, PlanningContext};

const HOSTS_SAMPLED: usize = 64;

/// The node and edge weights of the task graph. Each vector has an entry for each task.
pub(crate) struct Weights {
    /// The task's mean time over the hosts.
    pub(super) times: Vec<Seconds>,
    /// The tasks whose files the task reads, and how long those take from one disk to another.
    pub(super) incoming: Vec<Vec<(TaskId, Seconds)>>,
    /// The longest path from the task's start to the end of the graph: its upward rank, or bottom level.
    pub(crate) levels: Vec<Seconds>,
}

impl Weights {
    pub(super) fn of(context: &PlanningContext, hosts: &[HostId], makers: &[Option<TaskId>]) -> Self {
        let workload = context.input().workload;
        let file_graph = &workload.file_graph;
        let sampled = Vec::from_iter(hosts.iter().copied().step_by(hosts.len().div_ceil(HOSTS_SAMPLED).max(1)));
        let longest = |family: &Family| {
            let runs = sampled.iter().filter_map(|&host| context.input().run(family.longest, host));
            (mean(runs.map(|run| run.mean)), context.work(family.longest))
        };
        let longest = Vec::from_iter(context.families().iter().map(longest));
        let times = Vec::from_iter(workload.tasks().map(|task| match longest[context.family(task)] {
            (None, _) => Seconds(context.work(task).0),
            (Some(time), work) => time * if context.work(task) < work { context.work(task) / work } else { 1.0 },
        }));

        let links = || sampled.iter().map(|&host| file_graph.storage.link(file_graph.storage.disk(host)));
        let incoming = Vec::from_iter(workload.tasks().take(file_graph.task_files.len()).map(|task| {
            let mut incoming = BTreeMap::<TaskId, Seconds>::new();
            for &file in file_graph.inputs(task) {
                let Some(maker) = makers[file.index()] else { continue };
                let hop = mean(links().map(|link| link.time_for(file_graph.file(file).size) + link.latency));
                *incoming.entry(maker).or_default() += hop.unwrap_or_default() * 2.0;
            }
            Vec::from_iter(incoming)
        }));

        let mut through_files = vec![Seconds::ZERO; incoming.len()];
        let levels = workload.backwards(|task, later| {
            let level = times[task.index()] + later.max(through_files.get(task.index()).copied()).unwrap_or_default();
            for &(maker, time) in incoming.get(task.index()).into_iter().flatten() {
                through_files[maker.index()] = through_files[maker.index()].max(time + level);
            }
            level
        });
        Self { times, incoming, levels }
    }
}

fn mean(times: impl Iterator<Item = Seconds>) -> Option<Seconds> {
    let (sum, count) = times.fold((Seconds::ZERO, 0.0), |(sum, count), time| (sum + time, count + 1.0));
    (count > 0.0).then(|| sum * (1.0 / count))
}
