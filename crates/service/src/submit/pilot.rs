//! Which tasks a pilot runs: the few of a sweep that are tried before the rest.

use std::collections::BTreeMap;

use gleaner_model::{ProgramId, TaskId, Workload, scatter};

/// Up to `count` of the tasks that are `left`, sorted by id. A task that waits for others is chosen only after all of
/// those. Only a new sweep has a pilot run, so `left` is sorted by id too.
pub(crate) fn choose(workload: &Workload, left: &[TaskId], count: usize) -> Vec<TaskId> {
    let mut chosen = Vec::new();
    loop {
        let is_open = |task: &TaskId| left.binary_search(task).is_ok() && chosen.binary_search(task).is_err();
        // A pilot runs only the first chunks of a split, and so gives it no result.
        let stays_open = |task: &TaskId| {
            is_open(task) || workload.demand(*task).needs.division.is_some() && left.binary_search(task).is_ok()
        };
        let shut = Vec::from_iter(workload.graph.gates().iter().map(|gate| gate.earlier.iter().any(stays_open)));
        let waits = |task| workload.graph.awaited_by(task).iter().any(|gate| shut[gate.index()]);
        let ready = left.iter().copied().filter(|task| is_open(task) && !waits(*task));
        let more = spread(workload, ready, count - chosen.len());
        if more.is_empty() {
            return chosen;
        }
        chosen.extend(more);
        chosen.sort();
    }
}

/// Up to `count` of the `ready` tasks. Programs take turns, and each one's tasks are spread over its parameters.
fn spread(workload: &Workload, ready: impl Iterator<Item = TaskId>, count: usize) -> Vec<TaskId> {
    let mut programs: BTreeMap<ProgramId, Vec<TaskId>> = BTreeMap::new();
    for task in ready {
        programs.entry(workload.demand(task).needs.program).or_default().push(task);
    }
    let mut turns: Vec<(usize, TaskId)> = Vec::new();
    for tasks in programs.values() {
        turns.extend(sample(tasks, count.min(tasks.len())).into_iter().enumerate());
    }
    turns.sort();
    turns.into_iter().take(count).map(|(_, task)| task).collect()
}

/// One task from each of `count` equal stretches, in a scattered order. Each is the middle one of its stretch, moved a
/// little so as to meet the inner parameters too.
pub(crate) fn sample(tasks: &[TaskId], count: usize) -> Vec<TaskId> {
    let pick = |stretch: usize| {
        let from = stretch * tasks.len() / count;
        let to = (stretch + 1) * tasks.len() / count;
        // A fraction of 2^32, which is a half for the first stretch.
        let fraction = u64::from(scatter(stretch as u32).wrapping_add(1 << 31));
        tasks[from + ((fraction * (to - from) as u64) >> 32) as usize]
    };
    let mut stretches = Vec::from_iter(0..count);
    stretches.sort_by_key(|&stretch| scatter(stretch as u32));
    stretches.into_iter().map(pick).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use gleaner_spec::testing::sweep;

    use super::*;

    #[test]
    fn a_pilot_meets_each_program_and_each_value_and_only_ready_tasks() {
        let sweep = sweep(
            "<tasks><sweep><param name='n' range='1..8'/><param name='seed' range='1..30'/><param name='way' values='a b'/>
            <task executable='sim'/></sweep><task id='x' executable='other'/><task after='x' executable='last'/></tasks>",
        );
        let chosen = Vec::from_iter(
            choose(&sweep.workload, &Vec::from_iter(sweep.workload.tasks()), 12).into_iter().map(|id| sweep.task(id)),
        );
        let values = |param: usize| BTreeSet::from_iter(chosen.iter().filter_map(|task| task.params.get(param))).len();
        assert_eq!((chosen.len(), values(0), values(2), chosen[11].name.as_str()), (12, 8, 2, "x"));
        assert_eq!(choose(&sweep.workload, &[480, 481].map(TaskId::new), 5).len(), 2);
    }
}
