//! Joint outages of a pool, in which hosts that have gone off together do so again.
//!
//! A host *follows* the earlier host with which it has shared most outages, and takes that share of its drawn outages
//! from that host. This is done for habits, as in a lab with one switch, and apart from that for crashes, as for hosts
//! on one fuse.

use std::collections::BTreeMap;
use std::sync::Arc;

use gleaner_model::Seconds;
use rand::RngExt;

use super::forecast::OutagesByKind;
use super::{Availability, DrawnOutages, OutageForecast, SeenOutage};
use crate::{LoadPath, Random};

/// Two outages are one if their starts are this many seconds apart at most, and their ends too.
const AT_ONCE: f64 = 600.0;
/// Hosts with timers share many outages of their habits by chance, so a smaller share shows nothing.
const LEAST_SHARE_OF_HABIT: f64 = 0.75;
/// Outages are drawn for so many horizons, and for a long weekend more.
const HORIZONS: f64 = 3.0;
const LEAST_REACH: Seconds = Seconds(4.0 * Seconds::DAY.0);

#[derive(Clone, Debug)]
pub(crate) struct PoolOutages {
    /// Only the hosts that go off.
    hosts: Vec<Member>,
}

#[derive(Clone, Debug)]
struct Member {
    /// The host's position in the pool.
    position: usize,
    forecast: Arc<OutageForecast>,
    habit: Option<Following>,
    crashes: Option<Following>,
}

#[derive(Clone, Copy, Debug)]
struct Following {
    /// An earlier member, which follows no other.
    leader: usize,
    /// The share of the two hosts' outages that they had in common.
    share: f64,
}

impl PoolOutages {
    /// Takes each host's forecast in the order of the pool, with `None` for one that does not go off.
    pub(crate) fn new<'a>(hosts: impl Iterator<Item = Option<&'a Arc<OutageForecast>>>) -> Self {
        let hosts = Vec::from_iter(hosts.enumerate().filter_map(|(position, host)| Some((position, host?))));
        let outages = |of_kind: fn(&Availability) -> &[SeenOutage]| {
            Vec::from_iter(hosts.iter().map(|(_, forecast)| of_kind(&forecast.learned)))
        };
        let habits = leaders(&outages(|learned| &learned.habitual), LEAST_SHARE_OF_HABIT);
        let crashes = leaders(&outages(|learned| &learned.sudden), 0.0);
        let member = |(index, &(position, forecast)): (usize, &(usize, &Arc<OutageForecast>))| {
            let is_as_now =
                |it: &Following| (hosts[it.leader].1.state.switched_off - forecast.state.switched_off).abs() < 0.5;
            Member {
                position,
                forecast: forecast.clone(),
                habit: habits[index].filter(is_as_now),
                crashes: crashes[index],
            }
        };
        Self { hosts: hosts.iter().enumerate().map(member).collect() }
    }

    /// Draws outages for a sweep of about that length, and puts them into the hosts' paths.
    pub(crate) fn interrupt(&self, paths: &mut [Option<LoadPath>], horizon: Seconds, random: &mut Random) {
        if self.hosts.is_empty() {
            return;
        }
        // Hosts of one pool keep one calendar, so a weekend that none has shown yet will be alike for them all.
        let choice = random.random();
        let reach = horizon * HORIZONS + LEAST_REACH;
        let mut all: Vec<OutagesByKind> = Vec::with_capacity(self.hosts.len());
        for host in &self.hosts {
            let mut own = host.forecast.draw(reach, choice, random);
            if let Some(Following { leader, .. }) = host.habit.filter(|it| random.random_bool(it.share)) {
                own.habitual.clone_from(&all[leader].habitual);
            }
            if let Some(Following { leader, share }) = host.crashes {
                own.sudden.retain(|_| !random.random_bool(share));
                own.sudden.extend(all[leader].sudden.iter().filter(|_| random.random_bool(share)).cloned());
            }
            all.push(own);
        }
        for (host, drawn) in self.hosts.iter().zip(all) {
            let path = &mut paths[host.position];
            *path = path.take().map(|path| path.interrupted(DrawnOutages::new(drawn, host.forecast.clone(), random)));
        }
    }
}

/// For each host, given by its outages, the leader with which it has most in common, if that is over `least_share`.
fn leaders(hosts: &[&[SeenOutage]], least_share: f64) -> Vec<Option<Following>> {
    let bucket = |outage: &SeenOutage| (outage.start / AT_ONCE) as i64;
    // The leaders' outages, by when they began.
    let mut index: BTreeMap<i64, Vec<(usize, &SeenOutage)>> = BTreeMap::new();
    let mut followings = Vec::with_capacity(hosts.len());
    for (host, outages) in hosts.iter().enumerate() {
        let mut common: BTreeMap<usize, usize> = BTreeMap::new();
        for own in *outages {
            let near =
                index.range(bucket(own).saturating_sub(1)..=bucket(own).saturating_add(1)).flat_map(|(_, near)| near);
            let is_same =
                |other: &SeenOutage| (own.start - other.start).abs().max((own.end - other.end).abs()) <= AT_ONCE;
            for &(leader, _) in near.filter(|(_, other)| is_same(other)) {
                *common.entry(leader).or_default() += 1;
            }
        }
        let following = |(leader, common): (usize, usize)| {
            let common = common.min(outages.len()).min(hosts[leader].len());
            Following { leader, share: common as f64 / (outages.len() + hosts[leader].len() - common) as f64 }
        };
        let best = common.into_iter().map(following).max_by(|one, other| one.share.total_cmp(&other.share));
        let best = best.filter(|best| best.share > least_share);
        if best.is_none() {
            for outage in *outages {
                index.entry(bucket(outage)).or_default().push((host, outage));
            }
        }
        followings.push(best);
    }
    followings
}
