//! What has become of each task of a sweep.

use std::collections::BTreeSet;

use gleaner_model::{GateId, TaskId, Workload};

/// The letters are a stored format.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u8)]
pub enum Standing {
    /// It runs, or may yet.
    Open = b'o',
    Done = b'd',
    /// An earlier sweep did it.
    Reused = b'r',
    Failed = b'f',
    Cancelled = b'c',
    /// It waits for one that failed or was cancelled.
    Blocked = b'b',
    /// A pilot leaves it for later.
    Postponed = b'p',
}

use Standing::{Blocked, Cancelled, Done, Failed, Open, Postponed, Reused};

const ALL: [Standing; 7] = [Open, Done, Reused, Failed, Cancelled, Blocked, Postponed];

impl Standing {
    /// As an engine has to take it: `None` if it is still to run.
    pub fn success(self) -> Option<bool> {
        (self != Open).then_some(matches!(self, Done | Reused | Postponed))
    }

    fn place(self) -> usize {
        ALL.iter().position(|&other| other == self).unwrap_or_default()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Standings {
    tasks: Vec<Standing>,
    counts: [usize; ALL.len()],
    /// Gates at which no task is open any more.
    doomed: BTreeSet<GateId>,
    /// Rises with every change.
    pub changes: u64,
}

impl FromIterator<Standing> for Standings {
    fn from_iter<T: IntoIterator<Item = Standing>>(tasks: T) -> Self {
        let mut standings = Self { tasks: tasks.into_iter().collect(), ..Self::default() };
        standings.tasks.iter().for_each(|standing| standings.counts[standing.place()] += 1);
        standings
    }
}

impl Standings {
    /// A task that it does not know counts as cancelled.
    pub fn of(&self, task: TaskId) -> Standing {
        self.tasks.get(task.index()).copied().unwrap_or(Cancelled)
    }

    pub fn len(&self) -> usize {
        self.tasks.len()
    }

    pub fn count(&self, standing: Standing) -> usize {
        self.counts[standing.place()]
    }

    pub fn tasks(&self, standing: Standing) -> impl Iterator<Item = TaskId> {
        (0..self.len()).map(TaskId::new).filter(move |&task| self.of(task) == standing)
    }

    pub fn set(&mut self, task: TaskId, standing: Standing) {
        let Some(old) = self.tasks.get_mut(task.index()) else { return };
        self.counts[std::mem::replace(old, standing).place()] -= 1;
        self.counts[standing.place()] += 1;
        self.changes += 1;
        if standing == Open {
            self.doomed.clear();
        }
    }

    /// Also blocks what waits for it.
    pub fn give_up(&mut self, task: TaskId, standing: Standing, workload: &Workload) {
        self.set(task, standing);
        self.block(vec![task], workload);
    }

    fn block(&mut self, mut given_up: Vec<TaskId>, workload: &Workload) {
        let mut doomed = std::mem::take(&mut self.doomed);
        while let Some(task) = given_up.pop() {
            let gates = workload.graph.held_by(task).iter().filter(|&&gate| doomed.insert(gate));
            for &later in gates.flat_map(|&gate| &workload.graph.gate(gate).later) {
                if self.of(later) == Open {
                    self.set(later, Blocked);
                    given_up.push(later);
                }
            }
        }
        self.doomed = doomed;
    }

    /// Works out again which tasks are blocked.
    pub fn reconsider(&mut self, workload: &Workload) {
        self.doomed.clear();
        Vec::from_iter(self.tasks(Blocked)).into_iter().for_each(|task| self.set(task, Open));
        self.block(self.tasks(Failed).chain(self.tasks(Cancelled)).collect(), workload);
    }

    /// Runs of equal standings, such as `500d3f97o`.
    pub fn encode(&self) -> String {
        self.tasks
            .chunk_by(|one, next| one == next)
            .map(|run| format!("{}{}", run.len(), run[0] as u8 as char))
            .collect()
    }

    /// `None` unless the text is of just so many tasks.
    pub fn decode(text: &str, tasks: usize) -> Option<Self> {
        let mut all = Vec::new();
        for run in text.split_inclusive(char::is_alphabetic) {
            let (length, standing) =
                ALL.iter().find_map(|&standing| Some((run.strip_suffix(standing as u8 as char)?, standing)))?;
            all.extend(std::iter::repeat_n(
                standing,
                length.parse().ok().filter(|&length| length <= tasks - all.len())?,
            ));
        }
        (all.len() == tasks).then(|| all.into_iter().collect())
    }
}
