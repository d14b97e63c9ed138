//! A host's `accepts`. It rests on the task alone, so it is settled while the sweep is read.

use std::collections::BTreeMap;

use gleaner_model::{Attributes, Bytes, Certainty, Formula, Gpus, Host, HostId, Needs, Seconds, Task, Value, Work};

use crate::{Position, Problems};

/// Tasks whose costs all differ would otherwise each leave an answer behind.
const MOST_REMEMBERED: usize = 10_000;

/// All that `accepts` can ask about a task.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TaskFacts {
    program: String,
    cpus: u32,
    memory: Bytes,
    gpus: Gpus,
    cost: Option<Seconds>,
    timeout: Option<Seconds>,
    priority: i32,
    has_checkpoint: bool,
}

impl TaskFacts {
    pub(crate) fn of(task: &Task, cost: Work, needs: &Needs, gpus: Gpus) -> Self {
        Self {
            program: task.argv[0].rsplit('/').next().unwrap_or_default().into(),
            cpus: needs.cpus,
            memory: needs.memory,
            gpus,
            cost: (needs.certainty != Certainty::Relative).then_some(Seconds(cost.0)),
            timeout: task.timeout.and_then(|timeout| timeout.fixed()),
            priority: needs.priority,
            has_checkpoint: task.checkpoint.is_some(),
        }
    }

    /// Why `accepts` keeps such a task out, if it does.
    pub(crate) fn refusal(&self, accepts: &Formula) -> Option<String> {
        let attributes = self.attributes();
        Some(format!("it accepts only {}", accepts.cite(accepts.unmet(&attributes)?, &attributes)))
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

/// Works out which hosts accept a task, once for all tasks that are alike.
pub(crate) struct Acceptance<'a> {
    hosts: &'a [Host],
    /// The hosts that accept each kind of task that has been seen.
    known: BTreeMap<TaskFacts, Vec<HostId>>,
}

impl<'a> Acceptance<'a> {
    /// `None` if every host accepts everything.
    pub(crate) fn of(hosts: &'a [Host]) -> Option<Self> {
        hosts.iter().any(|host| host.accepts.is_some()).then(|| Self { hosts, known: BTreeMap::new() })
    }

    /// Leaves the task only those of its hosts that accept it.
    pub(crate) fn narrow(&mut self, facts: TaskFacts, needs: &mut Needs, position: &Position, problems: &mut Problems) {
        if self.known.len() == MOST_REMEMBERED {
            self.known.clear();
        }
        let willing = self.known.entry(facts.clone()).or_insert_with(|| {
            let task = facts.attributes();
            let accepts =
                |host: &HostId| self.hosts[host.index()].accepts.as_ref().is_none_or(|it| it.unmet(&task).is_none());
            (0..self.hosts.len()).map(HostId::new).filter(accepts).collect()
        });
        if willing.len() == self.hosts.len() {
            return;
        }
        let left = Vec::from_iter(willing.iter().copied().filter(|&host| needs.allows(host)));
        let first_allowed = (0..self.hosts.len()).find(|&host| needs.allows(HostId::new(host)));
        if left.is_empty()
            && let Some(first) = first_allowed
            && let Host { name, accepts: Some(accepts), .. } = &self.hosts[first]
        {
            let reason = facts.refusal(accepts).unwrap_or_default();
            // This is no error, as hosts can be added.
            problems.warn(position.problem(format!("no host accepts this task; on {name}, {reason}")));
        }
        needs.hosts = Some(left);
    }
}
