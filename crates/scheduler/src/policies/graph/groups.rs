//! Tasks that share an input are kept on as few disks as their work needs, as in the Grid Harvest Service.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gleaner_model::{DiskId, FileId, Seconds, Speed, TaskId, Work};

use super::list_scheduler::{ListScheduler, Schedule};
use super::priority_list::{Affinity, PriorityList};

/// Disks are filled up to each of these multiples of the time that the work alone would take.
const HORIZONS: [f64; 4] = [1.02, 1.15, 1.5, 3.0];

/// The hosts that share one disk, taken together.
#[derive(Clone, Default)]
struct DiskLoad {
    rate: Speed,
    /// When the hosts are through with their tasks so far.
    busy: Seconds,
    /// When the disk's link is through with those tasks' files.
    link_busy: Seconds,
}

/// The best schedule that keeps each group on few disks. `None` if no tasks share an input that takes time to send.
pub(crate) fn grouped(scheduler: &ListScheduler) -> Option<(PriorityList, Schedule)> {
    let input = scheduler.context().input();
    let file_graph = &scheduler.workload().file_graph;
    if !file_graph.takes_time() {
        return None;
    }
    let mut order = scheduler.order();
    let mut readers = vec![0_usize; file_graph.files.len()];
    for file in order.iter().flat_map(|&task| file_graph.inputs(task)) {
        readers[file.index()] += 1;
    }
    // What all read goes everywhere anyway, so it makes a group only of tasks that share nothing else.
    let shared = |task| {
        let inputs = file_graph.inputs(task).iter().copied().filter(|file| readers[file.index()] > 1);
        inputs.max_by_key(|&file| (readers[file.index()] < input.workload.len(), file_graph.file(file).size))
    };
    let mut groups = BTreeMap::<FileId, Vec<TaskId>>::new();
    for &task in &order {
        if let Some(file) = shared(task) {
            groups.entry(file).or_default().push(task);
        }
    }
    if groups.is_empty() {
        return None;
    }

    // A group's tasks follow its first, so that they run while the next group's file is on its way.
    let ranks = PriorityList::in_order(&order).ranks;
    order.sort_by_cached_key(|&task| Seconds(ranks[shared(task).map_or(task, |file| groups[&file][0]).index()]));
    let work = |tasks: &[TaskId]| tasks.iter().map(|&task| scheduler.context().work(task)).sum::<Work>();
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_cached_key(|(_, tasks)| Reverse(work(tasks)));
    let mut disks = BTreeMap::<DiskId, DiskLoad>::new();
    for (host, capacity) in scheduler.hosts().iter().filter_map(|&host| Some((host, input.pool.get(host)?))) {
        disks.entry(file_graph.storage.disk(host)).or_default().rate += capacity.rate() * f64::from(capacity.slots);
    }
    let least = work(&order) / disks.values().map(|load| load.rate).sum::<Speed>();
    let schedules = HORIZONS.into_iter().map(|stretch| {
        let mut list = PriorityList::in_order(&order);
        assign_disks(scheduler, &groups, disks.clone(), least * stretch, &mut list.affinities);
        let schedule = scheduler.schedule(&list);
        (list, schedule)
    });
    schedules.min_by_key(|(_, schedule)| schedule.sort_key())
}

/// Gives tasks their disks. A group fills the disks that have its file, and then those with most spare time before
/// `horizon`. What is left over may go anywhere.
fn assign_disks(
    scheduler: &ListScheduler,
    groups: &[(FileId, Vec<TaskId>)],
    mut disks: BTreeMap<DiskId, DiskLoad>,
    horizon: Seconds,
    affinities: &mut [Affinity],
) {
    let file_graph = &scheduler.workload().file_graph;
    for (file, tasks) in groups {
        let mut openings = Vec::from_iter(disks.iter_mut().map(|(&disk, load)| {
            let sending = file_graph.storage.link(disk).time_for(file_graph.file(*file).size);
            let arrival = (!file_graph.storage.has(*file, Some(disk))).then(|| load.link_busy + sending);
            (disk, arrival, load.busy.max(arrival.unwrap_or_default()), load)
        }));
        openings.sort_by_key(|(_, arrival, start, load)| (arrival.is_some(), (*start - horizon) * load.rate.0));
        let mut tasks = tasks.iter().peekable();
        for (disk, arrival, mut end, load) in openings {
            while let Some(task) = tasks.next_if(|&&task| end + scheduler.context().work(task) / load.rate <= horizon) {
                end += scheduler.context().work(*task) / load.rate;
                load.busy = end;
                load.link_busy = arrival.unwrap_or(load.link_busy);
                affinities[task.index()] = Affinity::Disk(disk);
            }
        }
    }
}
