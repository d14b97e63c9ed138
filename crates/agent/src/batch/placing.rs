//! Which job runs which attempt.

use std::collections::BTreeSet;
use std::sync::Arc;

use gleaner_model::{AttemptId, Seconds};
use gleaner_protocol::Order;

use super::fleet::Fleet;
use super::job::Stage;
use super::mail::ToGlidein;

/// The number of the job that is to run an attempt, or why none ever can.
pub(super) type Placement = Result<u32, String>;

impl Fleet {
    /// The first of the orders that need not wait any longer. One that waits for CPUs keeps a job from those behind it.
    pub(super) fn next<'a>(
        &self,
        mut orders: impl Iterator<Item = &'a Arc<Order>>,
        now: Seconds,
    ) -> Option<(Arc<Order>, Placement)> {
        let open = Vec::from_iter(self.jobs.iter().filter(|(_, job)| job.shift().is_some() && job.free() > 0));
        let mut kept = BTreeSet::new();
        while let Some(order) = orders.next().filter(|_| kept.len() < open.len()) {
            if let Some(objection) = self.timekeeper.objection(order, &self.queue) {
                return Some((order.clone(), Err(objection)));
            }
            let need = self.timekeeper.need(order, &self.queue);
            let fit = open.iter().filter(|(number, job)| !kept.contains(number) && job.holds(need, now));
            // Filling the fullest job lets the others fall idle, and go.
            let fullest = fit.clone().filter(|(_, job)| job.free() >= need.cpus).min_by_key(|(_, job)| job.free());
            match (fullest, fit.max_by_key(|(_, job)| job.free())) {
                (Some(&(&number, _)), _) => return Some((order.clone(), Ok(number))),
                (None, Some(&(number, _))) => _ = kept.insert(number),
                (None, None) => {}
            }
        }
        None
    }

    pub(super) fn start(&mut self, number: u32, order: Arc<Order>, now: Seconds) {
        let Some(job) = self.jobs.get_mut(&number) else { return };
        if let Some(admission) = self.sweeps.get(&order.sweep).filter(|_| job.sweeps.insert(order.sweep)) {
            job.outbox.push(ToGlidein::Admit(admission.clone()));
        }
        if let Stage::Open(shift) = &mut job.stage {
            shift.is_fresh = false;
        }
        job.attempts.insert(order.attempt, (order.clone(), now));
        job.outbox.push(ToGlidein::Start(order));
    }

    /// Sends the letter to the job that runs the attempt, if one does.
    pub(super) fn tell(&mut self, attempt: AttemptId, letter: ToGlidein) {
        if let Some(job) = self.jobs.values_mut().find(|job| job.attempts.contains_key(&attempt)) {
            job.outbox.push(letter);
        }
    }
}
