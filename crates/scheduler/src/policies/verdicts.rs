//! Makes a plan of its bars, by saying why each host is in it or not.

use gleaner_model::{Bar, HostId, HostSelection, Plan};

use super::bound::Bound;
use super::graph::Draft;
use super::makespan;
use super::survey::{Homes, Survey};
use super::timeline::Timeline;

/// With more pairs of a task and an unused host than this, such a host is judged by each family's shortest task.
const MOST_PAIRS: usize = 2_000_000;

impl Survey<'_> {
    pub(super) fn plan(&self, bars: Vec<Bar>, bound: &Bound) -> Plan {
        let pool = self.situation.pool;
        let mut verdicts = vec![HostSelection::Absent; pool.0.len()];
        pool.usable().for_each(|(host, _)| verdicts[host.index()] = HostSelection::Unsuitable);
        self.suitable.iter().for_each(|host| verdicts[host.index()] = HostSelection::Unused);
        bars.iter().for_each(|bar| verdicts[bar.host.index()] = HostSelection::Used);
        for family in &self.families {
            if let Homes::Only(host) = family.homes {
                verdicts[host.index()] = HostSelection::Needed;
            }
        }
        let unused = Vec::from_iter(
            self.suitable.iter().copied().filter(|host| verdicts[host.index()] == HostSelection::Unused),
        );
        if !unused.is_empty() {
            self.outrun(unused, &bars).into_iter().for_each(|host| verdicts[host.index()] = HostSelection::Outrun);
        }
        let plan =
            if self.situation.workload.has_waits() { self.in_time(bars) } else { Plan { bars, ..Plan::default() } };
        // Sums taken in another order can put a tight bound a rounding error too high.
        Plan { lower_bound: bound.time.min(plan.makespan()), selections: verdicts, ..plan }
    }

    /// From the order of placing to the order of time, with the transfers and duplicates.
    fn in_time(&self, bars: Vec<Bar>) -> Plan {
        let Draft { bars, mut shipments, .. } = Draft::of(&self.situation, bars);
        let mut is_placed = vec![false; self.situation.workload.len()];
        let (mut duplicates, mut bars): (Vec<Bar>, Vec<Bar>) =
            bars.into_iter().partition(|bar| std::mem::replace(&mut is_placed[bar.task.index()], true));
        let turns = bars.iter().map(|bar| bar.task).collect();
        [&mut bars, &mut duplicates].into_iter().for_each(|bars| bars.sort_by_key(|bar| (bar.start, bar.end)));
        shipments.sort_by_key(|shipment| shipment.start);
        Plan { bars, duplicates, shipments, turns, ..Plan::default() }
    }

    /// Those of the unused `hosts` on which no task would end sooner than it does.
    fn outrun(&self, mut hosts: Vec<HostId>, bars: &[Bar]) -> Vec<HostId> {
        let (empty, mut full) = (Timeline::new(&self.situation), Timeline::new(&self.situation));
        bars.iter().for_each(|bar| full.book(bar));
        let to_beat: Vec<_> = if bars.len() * hosts.len() <= MOST_PAIRS {
            bars.iter().map(|bar| (bar.task, bar.end)).collect()
        } else {
            let end = makespan(bars);
            self.families.iter().map(|family| (family.shortest, end)).collect()
        };
        let is_exact = to_beat.len() == bars.len();
        hosts.retain(|&host| {
            to_beat.iter().all(|&(task, end)| {
                let ready = if is_exact { full.ready(task) } else { empty.ready(task) };
                let run = self.situation.run(task, host);
                run.is_none_or(|run| empty.offer(task, ready, host, run.width, run.mean).end >= end)
            })
        });
        hosts
    }
}
