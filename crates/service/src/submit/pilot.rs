//! Which tasks a pilot runs.

use std::collections::BTreeMap;

use gleaner_model::{ProgramId, TaskId, Workload, scatter};

/// Up to `count` of the tasks that are `left`, sorted. It goes on to those that wait for others only when it has all of those.
pub(crate) fn choose(workload: &Workload, left: &[TaskId], count: usize) -> Vec<TaskId> {
    let mut chosen = Vec::new();
    loop {
        let is_open = |task: &TaskId| left.binary_search(task).is_ok() && chosen.binary_search(task).is_err();
        let shut = Vec::from_iter(workload.graph.gates().iter().map(|gate| gate.earlier.iter().any(is_open)));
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

/// Programs take turns, and each one's tasks are spread over its parameters.
fn spread(workload: &Workload, ready: impl Iterator<Item = TaskId>, count: usize) -> Vec<TaskId> {
    let mut programs: BTreeMap<ProgramId, Vec<TaskId>> = BTreeMap::new();
    ready.for_each(|task| programs.entry(workload.demand(task).needs.program).or_default().push(task));
    let turns = programs.into_values().flat_map(|tasks| {
        // The middle of each of as many stretches as there are picks, moved a little so as to meet the inner parameters too.
        let picks = count.min(tasks.len());
        let pick = move |turn: usize| {
            let (from, to) = (turn * tasks.len() / picks, (turn + 1) * tasks.len() / picks);
            tasks[from + ((u64::from(scatter(turn as u32).wrapping_add(1 << 31)) * (to - from) as u64) >> 32) as usize]
        };
        let mut turns = Vec::from_iter(0..picks);
        turns.sort_by_key(|&turn| scatter(turn as u32));
        turns.into_iter().map(pick).enumerate().collect::<Vec<_>>()
    });
    let mut turns: Vec<(usize, TaskId)> = turns.collect();
    turns.sort();
    turns.into_iter().take(count).map(|(_, task)| task).collect()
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
