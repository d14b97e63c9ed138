//! Tasks that share an input are kept on as few disks as their work needs, as in the Grid Harvest Service.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gleaner_model::{DiskId, FileId, Seconds, Speed, TaskId, Work};

use super::lister::{Draft, Lister};
use super::recipe::{Place, Recipe};

/// Disks are filled up to each of these multiples of the time that the work alone would take.
const HORIZONS: [f64; 4] = [1.02, 1.15, 1.5, 3.0];

/// A disk and its hosts.
#[derive(Clone, Default)]
struct Site {
    rate: Speed,
    /// When it is through with its tasks so far, and its link with their files.
    busy: Seconds,
    link_busy: Seconds,
}

/// `None` if no tasks share an input that takes time to send.
pub(in crate::policies) fn grouped(lister: &Lister) -> Option<(Recipe, Draft)> {
    let (situation, freight) = (&lister.survey.situation, &lister.workload().file_graph);
    let mut order = freight.takes_time().then(|| lister.order())?;
    let mut readers = vec![0_usize; freight.files.len()];
    order.iter().flat_map(|&task| freight.inputs(task)).for_each(|file| readers[file.index()] += 1);
    // What all read goes everywhere anyway, so it makes a group only of tasks that share nothing else.
    let shared = |task| {
        let inputs = freight.inputs(task).iter().copied().filter(|file| readers[file.index()] > 1);
        inputs.max_by_key(|&file| (readers[file.index()] < situation.workload.len(), freight.file(file).size))
    };
    let mut groups = BTreeMap::<FileId, Vec<TaskId>>::new();
    order
        .iter()
        .filter_map(|&task| Some((shared(task)?, task)))
        .for_each(|(file, task)| groups.entry(file).or_default().push(task));
    groups.first_key_value()?;

    // A group's tasks follow its first, so that they run while the next group's file is on its way.
    let turns = Recipe::in_order(&order).turns;
    order.sort_by_cached_key(|&task| Seconds(turns[shared(task).map_or(task, |file| groups[&file][0]).index()]));
    let work = |tasks: &[TaskId]| tasks.iter().map(|&task| lister.survey.work(task)).sum::<Work>();
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_cached_key(|(_, tasks)| Reverse(work(tasks)));
    let mut sites = BTreeMap::<DiskId, Site>::new();
    for (host, capacity) in lister.hosts.iter().filter_map(|&host| Some((host, situation.pool.get(host)?))) {
        sites.entry(freight.storage.disk(host)).or_default().rate += capacity.rate() * f64::from(capacity.slots);
    }
    let least = work(&order) / sites.values().map(|site| site.rate).sum::<Speed>();
    let drafts = HORIZONS.into_iter().map(|stretch| {
        let mut recipe = Recipe::in_order(&order);
        share_out(lister, &groups, sites.clone(), least * stretch, &mut recipe.places);
        let draft = lister.draft(&recipe);
        (recipe, draft)
    });
    drafts.min_by_key(|(_, draft)| draft.standing())
}

/// A group fills the disks that have its file, and then those with most room. What is left over may go anywhere.
fn share_out(
    lister: &Lister,
    groups: &[(FileId, Vec<TaskId>)],
    mut sites: BTreeMap<DiskId, Site>,
    horizon: Seconds,
    places: &mut [Place],
) {
    let freight = &lister.workload().file_graph;
    for (file, tasks) in groups {
        let mut openings = Vec::from_iter(sites.iter_mut().map(|(&disk, site)| {
            let sending = freight.storage.link(disk).time_for(freight.file(*file).size);
            let arrival = (!freight.storage.has(*file, Some(disk))).then(|| site.link_busy + sending);
            (disk, arrival, site.busy.max(arrival.unwrap_or_default()), site)
        }));
        openings.sort_by_key(|(_, arrival, start, site)| (arrival.is_some(), (*start - horizon) * site.rate.0));
        let mut tasks = tasks.iter().peekable();
        for (disk, arrival, mut end, site) in openings {
            while let Some(task) = tasks.next_if(|&&task| end + lister.survey.work(task) / site.rate <= horizon) {
                end += lister.survey.work(*task) / site.rate;
                (site.busy, site.link_busy) = (end, arrival.unwrap_or(site.link_busy));
                places[task.index()] = Place::Disk(disk);
            }
        }
    }
}
