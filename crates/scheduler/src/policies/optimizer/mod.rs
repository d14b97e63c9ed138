//! Shortens a plan of independent tasks, guided by the hosts' prices in the relaxation.
//!
//! At those prices, a plan's distance from the bound is what its tasks pay over their cheapest offers plus what
//! its slots leave idle. So a good plan puts nearly every task on one of a few hosts, and the search stays there.

mod energy;
mod lanes;
mod menus;
mod walk;

use std::cmp::Reverse;

use gleaner_model::{Bar, HostId, Seconds, TaskId};
use lanes::Lanes;
use menus::Menus;
use walk::Walk;

use super::bound::Bound;
use super::order::placing_order;
use super::progress::Progress;
use super::survey::Survey;
use super::table::Table;
use super::timeline::Timeline;
use super::{SearchBudget, Steps, makespan};

/// Steps that may bring nothing, for each offer. A large case gets more, as it has more to find.
const PATIENCE: u64 = 1000;

/// A shorter plan on `hosts` than `bars`, if it finds one.
pub(super) fn optimize(
    survey: &Survey,
    hosts: &[HostId],
    bars: &[Bar],
    bound: &Bound,
    effort: SearchBudget,
) -> Option<Vec<Bar>> {
    let progress = |patience| Progress::new(makespan(bars), bound.time, effort.steps, Steps(patience));
    let table = progress(0).goes_on().then(|| Table::of(survey, hosts))??;
    let mut order = placing_order(&survey.situation);
    order.retain(|&task| survey.has_host_for(task));
    let menus = Menus::of(&table, &order, &bound.prices);
    let mut progress = progress(menus.offers() * (PATIENCE + menus.offers()));
    progress.spend(3 * table.steps() + 8 * order.len() as u64);

    let empty = Timeline::new(&survey.situation);
    let priced = by_price(survey, &table, &menus, order.clone(), bound.time, empty.clone());
    let better = progress.record(makespan(&priced).0).then_some(priced);
    let start = better.as_deref().unwrap_or(bars);
    if start.iter().any(|bar| bar.width > 1) {
        return better;
    }
    let lanes = Lanes::of(&table, &empty, start);
    Walk::new(lanes, &menus, bound, progress, effort.seed).run(&order).or(better)
}

/// Puts each task on its cheapest host that has room within the bound, or else where it ends first.
fn by_price(
    survey: &Survey,
    table: &Table,
    menus: &Menus,
    mut order: Vec<TaskId>,
    bound: Seconds,
    mut timeline: Timeline,
) -> Vec<Bar> {
    order.sort_by_cached_key(|&task| {
        let needs = &survey.situation.workload.demand(task).needs;
        Reverse((needs.priority, needs.cpus, Seconds(menus.cheapest(task))))
    });
    let place = |task| {
        let offers = menus.menu(task).iter().map(|offer| table.offer(&timeline, task, offer.column));
        let bar = offers.clone().find(|bar| bar.end <= bound).or_else(|| offers.min_by_key(|bar| bar.end))?;
        timeline.book(&bar);
        Some(bar)
    };
    order.into_iter().filter_map(place).collect()
}
