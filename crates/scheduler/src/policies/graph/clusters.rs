//! Dominant sequence clustering (Yang and Gerasoulis, 1994), and the merging of its clusters onto the hosts.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use gleaner_model::{DiskId, Frontier, Seconds, TaskId, Work};

use super::list_scheduler::ListScheduler;
use super::priority_list::{Affinity, PriorityList};

/// Tasks that run one after another on one of as many slots as it takes, with no transfers between them.
#[derive(Default)]
struct Cluster {
    tasks: Vec<TaskId>,
    end: Seconds,
}

/// The priority list of `dsc`. The heaviest cluster comes first, and gets the slot that would be through with it
/// soonest, once the submitter's files are there. A task that is alone in its cluster goes wherever it ends first.
pub(crate) fn clustered(scheduler: &ListScheduler) -> PriorityList {
    let (order, mut clusters) = cluster(scheduler);
    let input = scheduler.context().input();
    let mut list = PriorityList::in_order(&order);
    let work = |tasks: &[TaskId]| tasks.iter().map(|&task| scheduler.context().work(task)).sum::<Work>();
    clusters.retain(|cluster| cluster.tasks.len() > 1);
    clusters.sort_by_cached_key(|cluster| Reverse(work(&cluster.tasks)));
    let mut hosts = Vec::from_iter(scheduler.hosts().iter().filter_map(|&host| {
        let capacity = input.pool.get(host)?;
        Some((host, capacity.rate(), BinaryHeap::from(vec![Reverse(Seconds::ZERO); capacity.slots as usize])))
    }));
    let file_graph = &input.workload.file_graph;
    let mut sent = BTreeSet::new();
    let mut links =
        Vec::from_iter(file_graph.storage.links.iter().filter(|_| file_graph.takes_time()).map(|link| link.free));
    for Cluster { tasks, .. } in &clusters {
        let inputs = tasks.iter().flat_map(|&task| file_graph.inputs(task)).copied();
        let given = BTreeSet::from_iter(inputs.filter(|&file| file_graph.storage.has(file, None)));
        let arrivals = Vec::from_iter(links.iter().zip((0..).map(DiskId::new)).map(|(&free, disk)| {
            let missing = given
                .iter()
                .filter(|&&file| !file_graph.storage.has(file, Some(disk)) && !sent.contains(&(file, disk)));
            free + missing.map(|&file| file_graph.storage.link(disk).time_for(file_graph.file(file).size)).sum()
        }));
        let disk = |host| (!arrivals.is_empty()).then(|| file_graph.storage.disk(host));
        let work = work(tasks);
        let ends = hosts.iter_mut().filter_map(|(host, rate, slots)| {
            let start = slots.peek()?.0.max(disk(*host).map_or(Seconds::ZERO, |disk| arrivals[disk.index()]));
            Some((start + work / *rate, *host, slots))
        });
        let Some((end, host, slots)) = ends.min_by_key(|(end, ..)| *end) else { break };
        slots.pop();
        slots.push(Reverse(end));
        for task in tasks {
            list.affinities[task.index()] = Affinity::Host(host);
        }
        if let Some(disk) = disk(host) {
            links[disk.index()] = arrivals[disk.index()];
            sent.extend(given.into_iter().map(|file| (file, disk)));
        }
    }
    list
}

/// Takes the ready task with the longest path through it, and adds it to the cluster of the task that holds it up,
/// unless it would start later there. Also gives the order in which it took them.
fn cluster(scheduler: &ListScheduler) -> (Vec<TaskId>, Vec<Cluster>) {
    let workload = scheduler.workload();
    let weights = scheduler.weights();
    let mut order = Vec::new();
    let mut clusters = Vec::<Cluster>::new();
    // The end and the cluster of each task, and of the last at each gate.
    let mut ends = vec![(Seconds::ZERO, 0); workload.len()];
    let mut gates = vec![None; workload.graph.gates().len()];
    let start = |task: TaskId, within: Option<usize>, ends: &[(Seconds, usize)], gates: &[Option<(Seconds, usize)>]| {
        let incoming = weights.incoming.get(task.index()).into_iter().flatten().map(|&(maker, time)| {
            let (end, cluster) = ends[maker.index()];
            (if within == Some(cluster) { end } else { end + time }, cluster)
        });
        incoming.chain(workload.graph.awaited_by(task).iter().filter_map(|gate| gates[gate.index()])).max()
    };
    let (mut frontier, ready) = Frontier::new(workload);
    let mut ready = BinaryHeap::from_iter(ready.into_iter().map(|task| (weights.levels[task.index()], Reverse(task))));
    while let Some((_, Reverse(task))) = ready.pop() {
        let alone = start(task, None, &ends, &gates);
        let merged = alone.and_then(|(alone, cluster)| {
            let merged = start(task, Some(cluster), &ends, &gates)?.0.max(clusters[cluster].end);
            (merged <= alone).then_some((merged, cluster))
        });
        let (begins, cluster) = merged.unwrap_or((alone.unwrap_or_default().0, clusters.len()));
        clusters.resize_with(clusters.len().max(cluster + 1), Cluster::default);
        let end = begins + weights.times[task.index()];
        clusters[cluster].tasks.push(task);
        clusters[cluster].end = end;
        ends[task.index()] = (end, cluster);
        for gate in workload.graph.held_by(task) {
            gates[gate.index()] = gates[gate.index()].max(Some((end, cluster)));
        }
        order.push(task);
        ready.extend(frontier.pass(task).into_iter().map(|later| {
            (start(later, None, &ends, &gates).unwrap_or_default().0 + weights.levels[later.index()], Reverse(later))
        }));
    }
    (order, clusters)
}
