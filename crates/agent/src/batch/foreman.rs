//! Where the agent's house meets the fleet.

use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::Instant;
use std::{io, thread};

use gleaner_model::{AttemptId, BatchBacklog, BatchQueue, Instruction, PilotSize, Seconds, SweepId};
use gleaner_protocol::{AttemptReport, Exit, PilotDemand, SweepSetup};

use super::dialects::Office;
use super::fleet::Fleet;
use super::glidein::{LAST_CHECKPOINTS, variables};
use super::mail::{LONGEST_REST, ToGlidein};
use super::timekeeper::allowed_for;
use super::{clerk, courier};
use crate::clock::uptime;
use crate::files::remove;
use crate::guests::{GLANCE, GRACE};
use crate::house::{House, State};
use crate::line::{News, Outgoing};
use crate::priority;
use crate::remains::Record;

/// How long the end of the last sweep waits for the queue to empty. The service waits a little longer.
const TIME_TO_EMPTY: Seconds = Seconds(12.0);

pub(crate) struct Foreman {
    pub(super) fleet: Fleet,
    office: Office,
    /// Holds the agent's binary and each job's folder, while there are jobs. It is on the disk of a sweep.
    pub(super) base: Option<PathBuf>,
    /// As the service last said, less what has started since.
    told: PilotDemand,
    pub(super) courier: mpsc::Sender<()>,
}

impl Foreman {
    /// Sends away the pilot jobs of an earlier agent that was killed, which leave when they find their folders gone.
    /// It waits for their tasks to end, as the service starts those again once it hears that this agent lacks them.
    pub(crate) fn dismiss_orphans(record: &Record) {
        let bases = record.folders.values().filter_map(|folder| base_for(folder));
        let left_behind = Vec::from_iter(bases.filter(|base| base.exists()));
        for base in &left_behind {
            remove(base).ok();
        }
        if !left_behind.is_empty() {
            thread::sleep(2 * LONGEST_REST + GRACE);
        }
    }

    /// From now on, no task runs on this machine.
    pub(crate) fn appoint(house: &Arc<House>, state: &mut State, queue: &BatchQueue) -> io::Result<()> {
        let ((courier, calls), office) = (mpsc::channel(), Office::new(queue.clone(), &state.record.session));
        let (for_courier, for_clerk, own_office) = (house.clone(), house.clone(), office.clone());
        let fleet = Fleet::new(queue.clone(), uptime());
        state.foreman = Some(Self { fleet, office, base: None, told: PilotDemand::default(), courier });
        thread::Builder::new().spawn(move || courier::run(&for_courier, &calls))?;
        thread::Builder::new().spawn(move || {
            priority::rejoin_the_owners();
            clerk::run(&for_clerk, &own_office);
        })?;
        Ok(())
    }

    pub(crate) fn expect(&mut self, demand: PilotDemand) {
        self.told = demand;
        self.told.backlog.largest.time = allowed_for(demand.backlog.largest.time, &self.fleet.queue);
    }

    /// For an attempt that may be running.
    pub(crate) fn pass_on(&mut self, instruction: Instruction) {
        match instruction {
            Instruction::Stop(id) => self.fleet.tell(id, ToGlidein::Stop(id)),
            Instruction::Evict(id) => self.fleet.tell(id, ToGlidein::Evict(id)),
            _ => return,
        }
        self.courier.send(()).ok();
    }

    /// Checks that the batch system would take a job. The sweep's `setup` and programs are for the nodes alone.
    pub(crate) fn admit(house: &House, mut admission: SweepSetup) -> Result<(), String> {
        let trial = house
            .state()
            .foreman
            .as_ref()
            .filter(|foreman| foreman.fleet.jobs.is_empty())
            .map(|foreman| (foreman.office.clone(), foreman.fleet.job_for(PilotSize::default())));
        trial.map(|(office, size)| clerk::try_out(&office, size, admission.folder.as_ref())).transpose()?;
        // Some systems start a job with next to no variables.
        admission.environment.get_or_insert_with(|| variables().collect());
        if let Some(foreman) = &mut house.state().foreman {
            foreman.fleet.admit(admission, uptime());
        }
        Ok(())
    }

    /// If it was the last sweep, this waits for the queue to empty.
    pub(crate) fn release(house: &House, sweep: SweepId) {
        house.state().foreman.iter_mut().for_each(|foreman| foreman.fleet.release(sweep));
        wait_until(house, TIME_TO_EMPTY, |foreman| !foreman.fleet.sweeps.is_empty() || foreman.is_done());
    }

    /// For an agent that is ending, whose jobs have therefore been told to leave.
    pub(crate) fn see_off(house: &House) {
        wait_until(house, LAST_CHECKPOINTS + TIME_TO_EMPTY, Self::is_done);
    }

    fn is_done(&self) -> bool {
        self.fleet.is_empty() && self.base.is_none()
    }

    /// Gives jobs the attempts that they have room for. The service hears of them together with `news`.
    pub(crate) fn hand_out(house: &House, state: &mut State, mut news: Vec<(AttemptId, News)>) {
        house.enforce_leases(state);
        let (is_alone, now) = (state.is_alone(), uptime());
        while state.closure.is_none()
            && !state.is_ending
            && let State { foreman: Some(foreman), docket, jobs, .. } = state
        {
            let due = docket.due(is_alone).filter_map(|(id, _)| Some(&jobs.get(&id)?.order));
            let admitted = due.filter(|order| foreman.fleet.sweeps.contains_key(&order.sweep));
            let Some((order, placement)) = foreman.fleet.next(admitted, now) else { break };
            docket.begin(order.attempt);
            jobs.entry(order.attempt).and_modify(|job| job.began = Some(Instant::now()));
            news.push((order.attempt, News::Began));
            foreman.told.backlog = foreman.told.backlog.less(order.slots);
            foreman.courier.send(()).ok();
            match placement {
                Ok(job) => foreman.fleet.start(job, order, now),
                Err(reason) => {
                    news.extend(house.note_end(state, order, AttemptReport::unstarted(Exit::Refused(reason))))
                }
            }
        }
        if !news.is_empty() {
            state.send(Outgoing::Notices(news));
        }
    }

    /// The service knows of more work than it has sent. While it is away, what it has sent is all that there is.
    pub(super) fn demand(&self, state: &State) -> PilotDemand {
        let (Fleet { timekeeper, queue, .. }, is_alone) = (&self.fleet, state.is_alone());
        let orders = state.docket.waiting(is_alone).filter_map(|id| Some(&state.jobs.get(&id)?.order));
        let held = orders.map(|order| BatchBacklog::of(1.0, timekeeper.need(order, queue), timekeeper.expected(order)));
        let held = held.fold(BatchBacklog::default(), BatchBacklog::and);
        // What it last said may include orders that have come since.
        let told = if is_alone { BatchBacklog::default() } else { self.told.backlog };
        let backlog = BatchBacklog {
            largest: told.largest.with(held.largest),
            ..if told.slots > held.slots { told } else { held }
        };
        PilotDemand {
            backlog: if state.closure.is_some() { BatchBacklog::default() } else { backlog },
            in_transit: if is_alone { 0 } else { self.told.in_transit },
            wait: self.told.wait,
        }
    }

    /// The most CPUs to hold and ask for together.
    pub(super) fn limit(&self, state: &State) -> u32 {
        if state.is_ending || self.fleet.sweeps.is_empty() { 0 } else { state.terms.0.slots }
    }
}

/// For a sweep's folder, which is `root/work/run/sessions/name`.
pub(super) fn base_for(folder: &str) -> Option<PathBuf> {
    let folder = Path::new(folder);
    Some(folder.ancestors().nth(4)?.join("pilots").join(folder.file_name()?))
}

fn wait_until(house: &House, limit: Seconds, holds: impl Fn(&Foreman) -> bool) {
    let end = uptime() + limit;
    while house.state().foreman.as_ref().is_some_and(|foreman| !holds(foreman)) && uptime() < end {
        thread::sleep(GLANCE);
    }
}
