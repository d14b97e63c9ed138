//! Ending what the service may give to other hosts, once it has been silent for as long as a lease.

use std::time::{Duration, Instant};

use gleaner_model::{Instruction, Seconds};

use super::clock::uptime;
use super::house::{House, State};

/// After this machine has been suspended, the service has this long to show that it is still there.
const TIME_TO_WAKE: Seconds = Seconds(5.0);
/// The two clocks are read one after the other, so a smaller difference is no sign of a suspension.
const NOTICEABLE: Seconds = Seconds(1.0);

/// When the service was last heard, by the clock that stops while this machine is suspended and by the one that does not.
#[derive(Clone, Copy)]
pub(super) struct Contact {
    awake: Instant,
    uptime: Seconds,
}

impl Contact {
    pub(super) fn now() -> Self {
        Self { awake: Instant::now(), uptime: uptime() }
    }

    /// Without the time in which this machine was suspended.
    pub(super) fn elapsed(&self) -> Duration {
        self.awake.elapsed()
    }
}

/// The silence that counts against leases.
#[derive(Default)]
pub(super) struct Silence {
    /// For how long this machine had been suspended since the last contact, and when that was last seen to grow.
    suspended: Seconds,
    woke: Option<Instant>,
}

impl Silence {
    /// Time in which this machine was suspended counts, as the service's clock went on. But the service may have slept
    /// too, as on one laptop, so that time counts only if it stays silent after waking.
    fn measure(&mut self, awake: Seconds, whole: Seconds) -> Seconds {
        if whole - awake > self.suspended + NOTICEABLE {
            self.woke = Some(Instant::now());
        }
        self.suspended = whole - awake;
        if self.is_in_doubt() { awake } else { whole }
    }

    /// This machine has just woken and has yet to hear from the service, so its leases may have run out.
    pub(super) fn is_in_doubt(&self) -> bool {
        self.suspended > NOTICEABLE && self.woke.is_some_and(|woke| woke.elapsed() < TIME_TO_WAKE.duration())
    }
}

impl State {
    pub(super) fn silence(&mut self) -> Seconds {
        self.silence.measure(self.heard.elapsed().into(), uptime() - self.heard.uptime)
    }
}

impl House {
    /// Drops the queued attempts whose own leases have run out, and evicts the running ones.
    pub(super) fn enforce_leases(&self, state: &mut State) {
        let silence = state.silence();
        while let Some(id) = state.docket.pop_lapsed(silence) {
            // The first reason that a guest is given is the one that is reported.
            self.guests.evict(id, "its lease ran out while the service was away", Duration::MAX);
            self.obey(state, Instruction::Evict(id));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, mpsc};
    use std::thread;

    use gleaner_model::{AttemptId, Phase, Renewal, RunVerdict, Urgency};
    use gleaner_protocol::Order;

    use super::*;
    use crate::guests::GLANCE;
    use crate::remains::take_over;

    #[test]
    fn time_spent_suspended_counts_only_if_the_service_stays_silent_after_waking() {
        let mut silence = Silence::default();
        assert_eq!(silence.measure(Seconds(2.0), Seconds(2.0)), Seconds(2.0));
        assert_eq!(silence.measure(Seconds(3.0), Seconds::HOUR), Seconds(3.0));
        silence.woke = Instant::now().checked_sub(TIME_TO_WAKE.duration());
        assert_eq!(silence.measure(Seconds(8.0), Seconds(3605.0)), Seconds(3605.0));
    }

    #[test]
    fn silence_ends_only_the_attempts_whose_own_leases_have_run_out() {
        let folder = tempfile::tempdir().unwrap();
        let (record, _) = take_over(&folder.path().join("sessions/own")).unwrap();
        let house: Arc<House> = House::new(record, Vec::new(), mpsc::channel().0, mpsc::channel().0).unwrap();
        let fall_silent_for = |seconds: u64| {
            let mut state = house.state();
            let awake = Instant::now().checked_sub(Duration::from_secs(seconds)).unwrap();
            state.heard = Contact { awake, uptime: uptime() - Seconds(seconds as f64) };
            house.start_due(&mut state);
        };
        let phases = || Vec::from_iter((0..4).map(|id| house.state().docket.phase(AttemptId(id))));
        house.state().docket.slots = 1;
        for id in 0..4 {
            let own = folder.path().join(id.to_string()).display().to_string();
            let argv = ["sleep", "20"].map(String::from).into();
            let order = Order {
                cwd: format!("{own}/task"),
                folder: own,
                argv,
                lease: Some(Seconds(10.0)),
                ..crate::examples::order(id)
            };
            house.queue(&mut house.state(), order, Urgency::IfAlone);
        }
        for (id, length) in [(2, 40.0), (3, 5.0)] {
            let renewal = Renewal { serial: 1, length: Seconds(length) };
            house.obey(&mut house.state(), Instruction::Renew(AttemptId(id), renewal));
        }

        let queued = Some(Phase::Queued(Urgency::IfAlone));
        fall_silent_for(6);
        assert_eq!(phases(), [Some(Phase::Running), queued, queued, None]);
        let evicted = Some(Phase::Ended(RunVerdict::Evicted { has_checkpoint: false }));
        let wait_until_evicted = |id: usize| {
            assert!((0..1000).any(|_| {
                thread::sleep(GLANCE);
                phases()[id] == evicted
            }));
        };
        fall_silent_for(11);
        wait_until_evicted(0);
        assert_eq!(phases(), [evicted, None, Some(Phase::Running), None]);
        fall_silent_for(41);
        wait_until_evicted(2);
    }
}
