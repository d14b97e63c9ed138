//! One way that the unknowns could turn out: each host's true load, and each program's true cost.

use std::collections::BTreeMap;

use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

use crate::domain::{HostId, Needs, ProgramId, Seconds};
use crate::engine::Attempt;
use crate::predict::{Costs, Pool, Queue, Random};
use crate::schedule::Situation;

/// Draws of a running task's cost before it is taken to have outrun its distribution.
const REDRAWS: usize = 8;

pub(crate) struct World {
    random: Random,
    queues: Vec<Option<Queue>>,
    /// How far each program's cost is from what is believed.
    errors: BTreeMap<ProgramId, f64>,
}

impl World {
    pub(crate) fn draw(pool: &Pool, seeds: &mut Random) -> Self {
        let mut random = Random::from_rng(seeds);
        let queues = pool.0.iter().map(|capacity| capacity.map(|capacity| capacity.draw_queue(&mut random))).collect();
        Self { random, queues, errors: BTreeMap::new() }
    }

    /// How long the host's owners make `idle` seconds last.
    pub(crate) fn stretch(&mut self, host: HostId, idle: Seconds) -> Seconds {
        self.queues[host.index()].map_or(idle, |queue| queue.draw(idle, &mut self.random))
    }

    /// The ratio of true to expected cost for the sum of `tasks` alike tasks.
    pub(crate) fn cost_factor(&mut self, costs: &Costs, needs: &Needs, tasks: f64) -> f64 {
        let doubt = costs.belief(needs).map_or(0.0, |belief| belief.doubt);
        let shared = *self.errors.entry(needs.program).or_insert_with(|| lognormal(doubt, &mut self.random));
        shared * self.own_cost_factor(costs, needs, tasks)
    }

    /// The part of that ratio which these tasks do not share with the program's others.
    pub(crate) fn own_cost_factor(&mut self, costs: &Costs, needs: &Needs, tasks: f64) -> f64 {
        match costs.belief(needs).filter(|belief| belief.spread > 0.0) {
            Some(belief) => lognormal((belief.spread.powi(2).exp_m1() / tasks).ln_1p().sqrt(), &mut self.random),
            None => 1.0,
        }
    }

    pub(crate) fn uniform(&mut self) -> f64 {
        self.random.random()
    }

    pub(super) fn time_left(&mut self, situation: &Situation, attempt: &Attempt, now: Seconds) -> Seconds {
        let (Some(run), Some(capacity)) = (situation.run(attempt.task, attempt.host), situation.pool.get(attempt.host))
        else {
            return Seconds::ZERO;
        };
        let needs = &situation.workload.demand(attempt.task).needs;
        let done = (now - attempt.started) * (1.0 - capacity.queue.utilization());
        let cost =
            (0..REDRAWS).map(|_| run.idle * self.cost_factor(situation.costs, needs, 1.0)).find(|&cost| cost >= done);
        let left = cost.map_or_else(|| done * self.uniform(), |cost| cost - done);
        capacity.launch + self.stretch(attempt.host, left)
    }
}

/// With mean 1.
fn lognormal(deviation: f64, random: &mut Random) -> f64 {
    (deviation * random.sample::<f64, _>(StandardNormal) - deviation * deviation / 2.0).exp()
}
