//! A graph's mean times before anything is placed, by which tasks are ranked.

use std::collections::BTreeMap;

use gleaner_model::{HostId, Seconds, TaskId};

use crate::policies::survey::{Family, Survey};

const HOSTS_SAMPLED: usize = 64;

/// Each is by task.
pub(in crate::policies) struct Weights {
    pub(super) times: Vec<Seconds>,
    /// The tasks whose files it reads, and how long those take from one disk to another.
    pub(super) feeds: Vec<Vec<(TaskId, Seconds)>>,
    /// The longest way from its start to the end of the graph: its upward rank, or bottom level.
    pub(in crate::policies) levels: Vec<Seconds>,
}

impl Weights {
    pub(super) fn of(survey: &Survey, hosts: &[HostId], makers: &[Option<TaskId>]) -> Self {
        let (workload, freight) = (survey.situation.workload, &survey.situation.workload.file_graph);
        let sampled = Vec::from_iter(hosts.iter().copied().step_by(hosts.len().div_ceil(HOSTS_SAMPLED).max(1)));
        let longest = |family: &Family| {
            let runs = sampled.iter().filter_map(|&host| survey.situation.run(family.longest, host));
            (mean(runs.map(|run| run.mean)), survey.work(family.longest))
        };
        let longest = Vec::from_iter(survey.families.iter().map(longest));
        let times = Vec::from_iter(workload.tasks().map(|task| match longest[survey.family(task)] {
            (None, _) => Seconds(survey.work(task).0),
            (Some(time), work) => time * if survey.work(task) < work { survey.work(task) / work } else { 1.0 },
        }));

        let links = || sampled.iter().map(|&host| freight.storage.link(freight.storage.disk(host)));
        let feeds = Vec::from_iter(workload.tasks().take(freight.task_files.len()).map(|task| {
            let mut feeds = BTreeMap::<TaskId, Seconds>::new();
            for &file in freight.inputs(task) {
                let Some(maker) = makers[file.index()] else { continue };
                let hop = mean(links().map(|link| link.time_for(freight.file(file).size) + link.latency));
                *feeds.entry(maker).or_default() += hop.unwrap_or_default() * 2.0;
            }
            Vec::from_iter(feeds)
        }));

        let mut through_files = vec![Seconds::ZERO; feeds.len()];
        let levels = workload.backwards(|task, later| {
            let level = times[task.index()] + later.max(through_files.get(task.index()).copied()).unwrap_or_default();
            for &(maker, time) in feeds.get(task.index()).into_iter().flatten() {
                through_files[maker.index()] = through_files[maker.index()].max(time + level);
            }
            level
        });
        Self { times, feeds, levels }
    }
}

fn mean(times: impl Iterator<Item = Seconds>) -> Option<Seconds> {
    let (sum, count) = times.fold((Seconds::ZERO, 0.0), |(sum, count), time| (sum + time, count + 1.0));
    (count > 0.0).then(|| sum * (1.0 / count))
}
