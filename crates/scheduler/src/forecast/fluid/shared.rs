//! When a load that all slots share runs out, and when its last task ends.

use gleaner_model::Seconds;
use gleaner_predict::{LoadPath, Lognormal, Random};
use rand::RngExt;

use super::{Batch, Crew};

/// At the end, `auto` starts no task on a host that is this much slower than usual.
const TOO_SLOW: f64 = 2.0;
/// Costs with about this spread still let the last tasks be planned.
const KNOWN_WITHIN: f64 = 0.2;
/// A last task that stalls is done elsewhere within this many times the usual.
const COPY_TIME: f64 = 1.0;

pub(super) struct Shared {
    /// The size of the tasks that run last, as a share of the mean.
    pub(super) last: f64,
    pub(super) avoids_slow_hosts: bool,
    /// A last task that stalls is copied, or begins again elsewhere.
    pub(super) can_escape: bool,
    /// The time left for a frugal sweep, which calls up more hosts to keep to it.
    pub(super) deadline: Option<Seconds>,
}

/// A crew in one draw.
pub(super) struct Worker<'a> {
    pub(super) crew: &'a Crew<'a>,
    pub(super) course: &'a LoadPath,
    pub(super) all: Batch,
    /// The ratio of what its owners' jobs left to what they leave on average.
    pub(super) luck: f64,
}

impl Worker<'_> {
    /// The share of the sweep that it does by `time`.
    fn share_by(&self, time: Seconds) -> f64 {
        let spare = (self.course.spare_by(time) / time * self.luck).max(1e-9);
        f64::from(self.crew.slots) * (time / (self.all.computing * (1.0 / spare) + self.all.waiting))
    }

    /// When a task that is `size` times the mean ends, on average over the jobs.
    fn end(&self, start: Seconds, size: f64) -> Seconds {
        self.course.end(start, self.all.computing * (size / self.all.tasks))
            + self.all.waiting * (size / self.all.tasks)
    }
}

impl Shared {
    /// Every slot works until the load is gone. Each is then partway through a task, and the slowest ends the sweep.
    pub(super) fn end(&self, workers: &mut [Worker], spread: f64, random: &mut Random) -> Seconds {
        let Some(tasks) = workers.first().map(|worker| worker.all.tasks) else { return Seconds::ZERO };
        let slots: f64 = workers.iter().map(|worker| f64::from(worker.crew.slots)).sum();
        // At any one time, long tasks are more likely to be running than short ones.
        let running = Lognormal { mean: self.last * spread.powi(2).exp(), spread };
        let before_the_last = (1.0 - running.mean * slots / 2.0 / tasks).max(0.5);
        let mut drained = time_for(workers, before_the_last);
        if workers.iter().any(|worker| worker.course.has_jobs()) {
            for worker in workers.iter_mut().filter(|worker| worker.course.has_jobs()) {
                let idle = worker.course.spare_by(drained);
                // Jobs that have arrived by then but are not done have taken nothing yet.
                let paces = (0..worker.crew.slots).map(|_| {
                    let undone = worker.course.draw_backlog(drained, random) / idle.max(Seconds(1e-9));
                    (2.0 - worker.course.draw_end(Seconds::ZERO, idle, random) / drained + undone)
                        .min(drained / idle)
                        .max(0.0)
                });
                worker.luck = paces.sum::<f64>() / f64::from(worker.crew.slots);
            }
            drained = time_for(workers, before_the_last);
        }
        let times: Vec<Seconds> =
            workers.iter().map(|worker| (worker.end(drained, self.last) - drained).max(Seconds(1e-9))).collect();
        let usual = Seconds(
            slots / workers.iter().zip(&times).map(|(worker, time)| f64::from(worker.crew.slots) / time.0).sum::<f64>(),
        );
        let mut end = drained;
        for (worker, &time) in
            workers.iter().zip(&times).filter(|(_, time)| !self.avoids_slow_hosts || **time < usual * TOO_SLOW)
        {
            for _ in 0..worker.crew.slots {
                let size = running.draw(random);
                // Planning the last tasks with care evens out the hosts' speeds, as far as their costs are known.
                let care = if self.avoids_slow_hosts {
                    (usual / time).min(1.0).powf((-spread / KNOWN_WITHIN).exp())
                } else {
                    1.0
                };
                let left = size * random.random::<f64>() * care;
                let ahead = worker.course.draw_backlog(drained, random);
                let own = worker.course.draw_end(drained, ahead + worker.all.computing * (left / tasks), random)
                    + worker.all.waiting * (left / tasks);
                end = end.max(if self.can_escape {
                    own.min(drained + usual * (COPY_TIME * size / self.last.max(1e-9)))
                } else {
                    own
                });
            }
        }
        end
    }
}

/// When the workers have done that share of the sweep, by secants on the logarithms that stay within what is known.
fn time_for(workers: &[Worker], share: f64) -> Seconds {
    let shortfall =
        |time: f64| (share / workers.iter().map(|worker| worker.share_by(Seconds(time.exp()))).sum::<f64>()).ln();
    let unhindered: f64 =
        workers.iter().map(|worker| f64::from(worker.crew.slots) / (worker.all.computing + worker.all.waiting).0).sum();
    let mut time = (share / unhindered).max(1e-9).ln();
    let (mut low, mut high) = (f64::NEG_INFINITY, f64::INFINITY);
    for _ in 0..40 {
        let step = shortfall(time);
        if step.abs() < 1e-4 || !step.is_finite() {
            break;
        }
        (low, high) = if step > 0.0 { (time, high) } else { (low, time) };
        time = Some(time + step.min(2.0)).filter(|next| *next > low && *next < high).unwrap_or((low + high) / 2.0);
    }
    Seconds(time.exp())
}
