//! A host's `accepts`. It rests on the task alone, so it is settled while the sweep is read.

use std::collections::BTreeMap;

use gleaner_model::{
    Attributes, Bytes, Certainty, Formula, Gpus, Host, HostId, Needs, Seconds, Task, TaskId, Value, Work,
};

use super::{Position, Problems, Sweep};

/// Tasks whose costs all differ would otherwise each leave an answer behind.
const MOST_REMEMBERED: usize = 10_000;

/// All that `accepts` can ask about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Applicant {
    program: String,
    cpus: u32,
    memory: Bytes,
    gpus: Gpus,
    cost: Option<Seconds>,
    timeout: Option<Seconds>,
    priority: i32,
    has_checkpoint: bool,
}

impl Applicant {
    pub(super) fn of(task: &Task, cost: Work, needs: &Needs, gpus: Gpus) -> Self {
        Self {
            program: task.argv[0].rsplit('/').next().unwrap_or_default().into(),
            cpus: needs.cpus,
            memory: needs.memory,
            gpus,
            cost: (needs.certainty != Certainty::Relative).then_some(Seconds(cost.0)),
            timeout: task.timeout,
            priority: needs.priority,
            has_checkpoint: task.checkpoint.is_some(),
        }
    }

    fn attributes(&self) -> Attributes {
        let time =
            |time: Option<Seconds>| time.map_or(Value::Absent, |it| Value::Known(it.to_string().into(), Some(it.0)));
        let values = [
            ("program", Value::text(&self.program)),
            ("cpus", Value::number(self.cpus)),
            ("memory", Value::size(self.memory)),
            ("gpus", Value::number(f64::from(self.gpus.0) / f64::from(Gpus::ONE.0))),
            ("cost", time(self.cost)),
            ("timeout", time(self.timeout)),
            ("priority", Value::number(self.priority)),
            ("checkpoint", Value::truth(self.has_checkpoint)),
        ];
        Attributes { values: values.map(|(name, value)| (name.into(), value)).into(), ..Attributes::default() }
    }
}

fn refusal(accepts: &Formula, task: &Attributes) -> Option<String> {
    Some(format!("it accepts only {}", accepts.cite(accepts.unmet(task)?, task)))
}

pub(super) struct Acceptance<'a> {
    hosts: &'a [Host],
    /// The hosts that accept each.
    known: BTreeMap<Applicant, Vec<HostId>>,
}

impl<'a> Acceptance<'a> {
    /// `None` if every host accepts everything.
    pub(super) fn of(hosts: &'a [Host]) -> Option<Self> {
        hosts.iter().any(|host| host.accepts.is_some()).then(|| Self { hosts, known: BTreeMap::new() })
    }

    /// Leaves the task only those of its hosts that accept it.
    pub(super) fn narrow(
        &mut self,
        applicant: Applicant,
        needs: &mut Needs,
        place: &Position,
        problems: &mut Problems,
    ) {
        if self.known.len() == MOST_REMEMBERED {
            self.known.clear();
        }
        let willing = self.known.entry(applicant.clone()).or_insert_with(|| {
            let task = applicant.attributes();
            let accepts =
                |host: &HostId| self.hosts[host.index()].accepts.as_ref().is_none_or(|it| it.unmet(&task).is_none());
            (0..self.hosts.len()).map(HostId::new).filter(accepts).collect()
        });
        if willing.len() == self.hosts.len() {
            return;
        }
        let left = Vec::from_iter(willing.iter().copied().filter(|&host| needs.allows(host)));
        let first = (0..self.hosts.len()).find(|&host| needs.allows(HostId::new(host)));
        if let Some(Host { name, accepts: Some(accepts), .. }) =
            first.filter(|_| left.is_empty()).map(|it| &self.hosts[it])
        {
            let said = refusal(accepts, &applicant.attributes()).unwrap_or_default();
            // Not an error, as hosts can be added.
            problems.warnings.add(place.problem(format!("no host accepts this task; on {name}, {said}")));
        }
        needs.hosts = Some(left);
    }
}

impl Sweep {
    /// The clause of the host's `accepts` that keeps the task out, if one does.
    pub fn refusal(&self, task: TaskId, host: HostId) -> Option<String> {
        let (accepts, demand) = (self.hosts[host.index()].accepts.as_ref()?, self.workload.demand(task));
        let applicant = Applicant::of(&self.task(task), demand.cost, &demand.needs, self.workload.gpus(task));
        refusal(accepts, &applicant.attributes())
    }
}
