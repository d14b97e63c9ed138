//! Dominant sequence clustering (Yang and Gerasoulis, 1994), and the merging of its clusters onto the hosts.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use gleaner_model::{DiskId, Frontier, Seconds, TaskId, Work};

use super::lister::Lister;
use super::recipe::{Place, Recipe};

/// Tasks that run one after another on one of as many slots as it takes, with no transfers between them.
#[derive(Default)]
struct Cluster {
    tasks: Vec<TaskId>,
    end: Seconds,
}

/// The heaviest cluster comes first, and gets the slot that would be through with it soonest, once
/// the submitter's files are there. A task that is alone
/// goes wherever it ends first.
pub(in crate::policies) fn clustered(lister: &Lister) -> Recipe {
    let (order, mut clusters) = cluster(lister);
    let (situation, mut recipe) = (&lister.survey.situation, Recipe::in_order(&order));
    let work = |tasks: &[TaskId]| tasks.iter().map(|&task| lister.survey.work(task)).sum::<Work>();
    clusters.retain(|cluster| cluster.tasks.len() > 1);
    clusters.sort_by_cached_key(|cluster| Reverse(work(&cluster.tasks)));
    let mut hosts = Vec::from_iter(lister.hosts.iter().filter_map(|&host| {
        let capacity = situation.pool.get(host)?;
        Some((host, capacity.rate(), BinaryHeap::from(vec![Reverse(Seconds::ZERO); capacity.slots as usize])))
    }));
    let (freight, mut sent) = (&situation.workload.file_graph, BTreeSet::new());
    let mut links = Vec::from_iter(freight.storage.links.iter().filter(|_| freight.takes_time()).map(|link| link.free));
    for Cluster { tasks, .. } in &clusters {
        let inputs = tasks.iter().flat_map(|&task| freight.inputs(task)).copied();
        let given = BTreeSet::from_iter(inputs.filter(|&file| freight.storage.has(file, None)));
        let supplied = Vec::from_iter(links.iter().zip((0..).map(DiskId::new)).map(|(&free, disk)| {
            let missing =
                given.iter().filter(|&&file| !freight.storage.has(file, Some(disk)) && !sent.contains(&(file, disk)));
            free + missing.map(|&file| freight.storage.link(disk).time_for(freight.file(file).size)).sum()
        }));
        let disk = |host| (!supplied.is_empty()).then(|| freight.storage.disk(host));
        let work = work(tasks);
        let ends = hosts.iter_mut().filter_map(|(host, rate, slots)| {
            let start = slots.peek()?.0.max(disk(*host).map_or(Seconds::ZERO, |disk| supplied[disk.index()]));
            Some((start + work / *rate, *host, slots))
        });
        let Some((end, host, slots)) = ends.min_by_key(|(end, ..)| *end) else { break };
        slots.pop();
        slots.push(Reverse(end));
        tasks.iter().for_each(|task| recipe.places[task.index()] = Place::Host(host));
        if let Some(disk) = disk(host) {
            links[disk.index()] = supplied[disk.index()];
            sent.extend(given.into_iter().map(|file| (file, disk)));
        }
    }
    recipe
}

/// Takes the ready task with the longest path through it, and adds it to the cluster of the task that holds it up,
/// unless it would start later there. Also gives the order in which it took them.
fn cluster(lister: &Lister) -> (Vec<TaskId>, Vec<Cluster>) {
    let (workload, weights) = (lister.workload(), &lister.weights);
    let (mut order, mut clusters) = (Vec::new(), Vec::<Cluster>::new());
    // The end and the cluster of each task, and of the last at each gate.
    let (mut ends, mut gates) = (vec![(Seconds::ZERO, 0); workload.len()], vec![None; workload.graph.gates().len()]);
    let start = |task: TaskId, within: Option<usize>, ends: &[(Seconds, usize)], gates: &[Option<(Seconds, usize)>]| {
        let feeds = weights.feeds.get(task.index()).into_iter().flatten().map(|&(maker, time)| {
            let (end, cluster) = ends[maker.index()];
            (if within == Some(cluster) { end } else { end + time }, cluster)
        });
        feeds.chain(workload.graph.awaited_by(task).iter().filter_map(|gate| gates[gate.index()])).max()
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
        (clusters[cluster].end, ends[task.index()]) = (end, (end, cluster));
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
