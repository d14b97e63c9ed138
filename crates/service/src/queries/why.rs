//! Why a sweep or a task is where it is, in sentences.

use gleaner_api::documents::{
    AttemptState, Head, Selection, SweepHost, SweepState, SweepStatus, TaskState, Why, count,
};
use gleaner_model::{AttemptId, HostId, Probability, Seconds, SweepId, TaskId, Urgency};
use gleaner_protocol::Unavailability;
use gleaner_scheduler::dispatch::{Assignment, Stage, Standing, WorkerId};
use gleaner_store::SweepRecord;

use crate::core::Core;
use crate::sweeps::matching::mismatch;
use crate::{Service, ServiceError, TaskList, blocking, now};

const MOST_TASKS: usize = 10;
const MOST_HOSTS: usize = 20;

impl Service {
    /// With nothing selected, it is about the sweep as a whole.
    pub async fn why(&self, record: SweepRecord, selection: Selection) -> Result<Why, ServiceError> {
        let (id, is_whole) = (record.id, selection == Selection::default());
        let (status, roll) = (self.status(record.clone()).await?, self.roll(record).await?);
        let (roll, mut tasks) = blocking(move || roll.select(&selection).map(|tasks| (roll, tasks))).await?;
        let mut reasons = Vec::new();
        if is_whole {
            reasons = self
                .call({
                    let status = status.clone();
                    move |core| Ok(core.explain_sweep(id, &status))
                })
                .await?;
            tasks.retain(|&task| roll.state(task) == TaskState::Failed);
        } else if tasks.is_empty() {
            reasons.push("No task matches.".into());
        }
        for &task in tasks.iter().take(if is_whole { MOST_TASKS / 3 } else { MOST_TASKS }) {
            let (mut said, label, status) = (roll.explain(task)?, roll.sweep.task(task).label(), status.clone());
            if said.is_empty() {
                said = self
                    .call(move |core| Ok(core.explain_task(id, task, &status)))
                    .await?
                    .unwrap_or(vec!["did not run before the sweep ended".into()]);
            }
            reasons.extend(said.into_iter().map(|reason| format!("{label} {reason}.")));
        }
        reasons.extend(
            (!is_whole && tasks.len() > MOST_TASKS).then(|| format!("{} more match.", tasks.len() - MOST_TASKS)),
        );
        Ok(Why { head: Head::at(now()), sweep: status.name, reasons })
    }
}

impl TaskList {
    /// Empty if it takes a look at the hosts to say.
    fn explain(&self, id: TaskId) -> Result<Vec<String>, ServiceError> {
        let attempts = self.task(id)?.attempts;
        let last = |outcome| {
            attempts
                .iter()
                .rfind(|attempt| attempt.outcome == outcome)
                .map(|attempt| (&attempt.host, attempt.reason.as_deref().unwrap_or_default()))
        };
        let earlier = |wanted: &[Standing]| {
            Vec::from_iter(
                self.sweep
                    .workload
                    .before(id)
                    .iter()
                    .copied()
                    .filter(|&first| wanted.contains(&self.standings.of(first))),
            )
        };
        let (culprits, awaited) =
            (earlier(&[Standing::Failed, Standing::Cancelled, Standing::Blocked]), earlier(&[Standing::Open]));
        Ok(Vec::from_iter(
            match (
                self.state(id),
                last(AttemptState::Done).or(last(AttemptState::Failed)),
                culprits.first(),
                awaited.first(),
            ) {
                (TaskState::Done, Some((host, _)), ..) => Some(format!("is done; it ran on {host}")),
                (TaskState::Done | TaskState::Reused, ..) => {
                    Some("was done by an earlier sweep, and nothing has changed since".into())
                }
                (TaskState::Failed, last, ..) => Some(last.map_or("failed".into(), |(host, reason)| {
                    format!("failed on {host}: {reason}; `gleaner logs` shows what it printed")
                })),
                (TaskState::Cancelled, ..) => Some("was cancelled; `gleaner retry` runs it".into()),
                (TaskState::Postponed, ..) => Some("was left for later by a pilot".into()),
                (TaskState::Blocked, _, Some(&first), _) => Some(format!(
                    "is blocked: it needs {}, which is {}",
                    self.sweep.task(first).label(),
                    self.state(first)
                )),
                (.., Some(&first)) => Some(format!(
                    "waits for {}, such as {}, which is {}",
                    count(awaited.len(), "task"),
                    self.sweep.task(first).label(),
                    self.state(first)
                )),
                _ => None,
            },
        ))
    }
}

impl Core {
    fn explain_sweep(&self, id: SweepId, status: &SweepStatus) -> Vec<String> {
        let reason = status.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        let mut reasons =
            vec![format!("{} is {}{reason}.", status.name, status.state), format!("Tasks: {}.", status.counts)];
        let problems = status.hosts.iter().filter_map(|host| {
            Some(format!(
                "{} is {}: {}.",
                host.id,
                host.state.map_or("out of use".into(), |state| state.to_string()),
                host.problem.as_ref()?
            ))
        });
        reasons.extend(problems.take(MOST_HOSTS));
        let Some(live) = self.sweeps.get(&id) else { return reasons };
        let obstacles = self.explain_turn(id).into_iter().filter(|clause| status.reason.as_ref() != Some(clause));
        reasons.extend(obstacles.map(|clause| format!("It is held back, as {clause}.")));
        let mut of_hosts = Vec::new();
        for (member, host) in live.members.iter().zip(&status.hosts) {
            let (name, own) =
                (&host.id, || self.dispatcher.active_at(member.station).filter(|(_, ticket)| ticket.sweep == id));
            let yielding = own()
                .filter(|(attempt, _)| self.attempts.get(attempt).is_some_and(|underway| underway.is_yielding()))
                .count();
            let spare = member
                .appraisal
                .as_ref()
                .filter(|_| self.pilots(member.station).is_none())
                .map_or(1.0, |appraisal| appraisal.capacity.spare_now());
            let rivals = Vec::from_iter(
                self.dispatcher
                    .rivals(id, member.station)
                    .filter_map(|other| Some(self.sweeps.get(&other)?.record.name.as_str())),
            );
            of_hosts.extend((yielding > 0).then(|| {
                format!("On {name}, {} stopped while {}.", count(yielding, "task"), self.cause_of_stop(member.station))
            }));
            of_hosts.extend(
                (yielding == 0 && spare < 0.5)
                    .then(|| format!("On {name}, owners leave each task {:.0}% of a CPU just now.", spare * 100.0)),
            );
            of_hosts.extend(self.explain_pilots(member.station, name));
            of_hosts.extend((!rivals.is_empty()).then(|| format!("{name} is shared with {}.", rivals.join(", "))));
            if self.connection(member.station).is_none() {
                let tickets = self.dispatcher.assignments_of(id).map(|(_, ticket)| ticket);
                let held = Vec::from_iter(tickets.filter(|it| it.worker == member.station && !it.is_written_off()));
                if let Some(last) = held.iter().max_by_key(|ticket| self.dispatcher.held_until(ticket)) {
                    let absence = self.explain_absence(last, name);
                    of_hosts.push(format!("{name} holds {}, {absence}.", count(held.len(), "task")));
                }
            }
        }
        reasons.extend(of_hosts.into_iter().take(MOST_HOSTS));
        let has_homeless = self.dispatcher.engine(id).is_some_and(|engine| engine.homeless().next().is_some());
        reasons.extend(
            (has_homeless && status.state == SweepState::Running)
                .then(|| format!("Some tasks cannot start: {}.", self.lack_of_hosts(id))),
        );
        reasons.extend(self.explain_fences(id).map(|sentence| sentence + "."));
        reasons.extend(self.explain_rations(id));
        let chance = status.forecast.as_ref().and_then(|forecast| forecast.deadline_probability);
        reasons.extend(
            chance.map(|chance| format!("The chance of meeting its deadline is {}.", Probability::new(chance))),
        );
        reasons
    }

    /// It completes "tasks are stopped there while".
    pub(crate) fn cause_of_stop(&self, station: WorkerId) -> &'static str {
        let has_urgent = self.dispatcher.active_at(station).any(|(_, ticket)| ticket.is_urgent && ticket.holds_slots());
        let closure = self.stations.get(&station).and_then(|station| station.link.as_ref()?.closure.as_ref());
        match closure {
            Some(closure) if closure.reason == Unavailability::OUT_OF_HOURS => "the host is outside its hours",
            _ if has_urgent => "an urgent sweep needs the CPUs",
            _ => "an owner needs the CPUs",
        }
    }

    fn explain_absence(&self, ticket: &Assignment, name: &str) -> String {
        let left =
            self.dispatcher.held_until(ticket).map_or(Seconds::ZERO, |end| end - self.clock()).max(Seconds::ZERO);
        format!(
            "and may be at work out of reach; what may not run twice at once waits up to {left} for it; if you know that nothing runs there, `gleaner host drain --now {name}` ends the wait"
        )
    }

    fn explain_task(&self, id: SweepId, task: TaskId, status: &SweepStatus) -> Option<Vec<String>> {
        let sweep = &self.sweeps.get(&id)?.edition.sweep;
        let tickets = self.dispatcher.tickets_for(id, task).filter(|(_, ticket)| !ticket.is_written_off());
        let said = Vec::from_iter(tickets.filter_map(|(attempt, ticket)| {
            self.explain_attempt(attempt, ticket, &sweep.hosts[ticket.host.index()].name)
        }));
        let engine = self.dispatcher.engine(id).filter(|_| status.state != SweepState::Paused);
        let (Some(engine), true, true) = (engine, said.is_empty(), task.index() < sweep.workload.len()) else {
            let reason = status.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
            return Some(if said.is_empty() {
                vec![format!("waits, as its sweep is {}{reason}", status.state)]
            } else {
                said
            });
        };
        if let Some(fence) = self.explain_fence(id, task) {
            return Some(vec![fence]);
        }
        let (needs, hosts) = (&sweep.workload.demand(task).needs, || (0..sweep.hosts.len()).map(HostId::new));
        let is_homeless = engine.homeless().any(|other| other == task);
        let shortages = if is_homeless { Vec::new() } else { self.explain_shortages(id, task) };
        if !shortages.is_empty() {
            return Some(shortages);
        }
        if let Some((host, ahead)) =
            hosts().find_map(|host| Some((host, engine.next_up(host).position(|next| next == task)?)))
        {
            let SweepHost { id: name, slots, running, problem, .. } = status.hosts.get(host.index())?;
            let there = problem.as_ref().map_or_else(
                || match self.sweeps.get(&id).and_then(|live| self.pilots(live.members.get(host.index())?.station)) {
                    Some(pilots) => format!("which has {pilots}"),
                    None => format!("where {running} of {} run its sweep", count(*slots as usize, "slot")),
                },
                |problem| format!("but {problem}"),
            );
            let behind =
                format!("waits for a slot, behind {} that are planned for {name}, {there}", count(ahead, "task"));
            let obstacles =
                self.explain_turn(id).into_iter().map(|clause| format!("is held back with its sweep, as {clause}"));
            return Some([behind].into_iter().chain(obstacles).collect());
        }
        let obstacle = |host: HostId| {
            let attributes = self.attributes(id, host);
            let said = mismatch(sweep, task, host, attributes.as_ref()).unwrap_or_else(|| {
                match engine.planning_input().pool.get(host) {
                    _ if !needs.allows(host) => {
                        "it is not among the task's hosts, or has no copy of a file that cannot be sent".into()
                    }
                    None => status.hosts[host.index()].problem.clone().unwrap_or("it is not connected yet".into()),
                    Some(capacity) if needs.cpus > capacity.slots => {
                        format!("the task needs {} CPUs, and it has {}", needs.cpus, capacity.slots)
                    }
                    Some(capacity) if capacity.width(needs).is_none() => format!(
                        "the task needs {} of memory, and it has {}",
                        needs.memory,
                        capacity.memory.unwrap_or_default()
                    ),
                    Some(_) => "the task could not be started there before".into(),
                }
            });
            format!("cannot run on {}: {said}", sweep.hosts[host.index()].name)
        };
        Some(if is_homeless {
            hosts().take(MOST_HOSTS).map(obstacle).collect()
        } else {
            vec!["waits for a slot".into()]
        })
    }

    /// `None` if it only stands by.
    fn explain_attempt(&self, id: AttemptId, ticket: &Assignment, host: &str) -> Option<String> {
        let underway = self.attempts.get(&id);
        Some(match (ticket.stage, underway.and_then(|underway| underway.began)) {
            _ if self.connection(ticket.worker).is_none() => {
                format!("is with {host}, which is disconnected {}", self.explain_absence(ticket, host))
            }
            (Stage::Running, _) if ticket.is_leaving() => {
                format!("has been asked to end on {host}, and runs nowhere else until it has")
            }
            (Stage::Running, Some(began)) => {
                let held = underway?
                    .stride
                    .map(|stride| stride.held)
                    .filter(|held| held.0 >= 1.0)
                    .map(|held| format!(", and has made way for owners for {held}"));
                let stopped = underway?
                    .is_yielding()
                    .then(|| format!("; it is stopped while {}", self.cause_of_stop(ticket.worker)));
                format!(
                    "has been running on {host} for {}{}{}",
                    now() - began,
                    held.unwrap_or_default(),
                    stopped.unwrap_or_default()
                )
            }
            (Stage::Ended(_) | Stage::Collecting(_), _) => {
                format!("has ended on {host}, and its outputs are being fetched")
            }
            _ if ticket.urgency == Urgency::IfAlone => return None,
            _ => format!("is about to start on {host}, once its inputs are there"),
        })
    }
}
