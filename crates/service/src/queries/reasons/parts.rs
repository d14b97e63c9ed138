//! What the pending parts of a growing sweep wait for, in words.

use gleaner_api::documents::count;
use gleaner_model::TaskId;
use gleaner_spec::{PartKind, PendingPart};

use crate::TaskList;

/// How many parts are explained along with a whole sweep.
const MOST_PARTS: usize = 5;

/// A clause such as "for split, which is running", with the task that it names.
pub(super) fn wait_of(list: &TaskList, part: &PendingPart) -> (String, Option<TaskId>) {
    let TaskList { sweep, states, .. } = list;
    let is_unfinished = |&task: &TaskId| !states.of(task).has_result() && sweep.skip_reason(task).is_none();
    let unfinished = sweep.workload.sorted(sweep.awaited_by(part).filter(is_unfinished));
    let given_up = unfinished.iter().find(|&&task| states.of(task).is_given_up());
    match (given_up.or(unfinished.first()), sweep.parts_awaited_by(part).next()) {
        (Some(&task), _) if given_up.is_some() || unfinished.len() == 1 => {
            (format!("for {}", list.described(task)), Some(task))
        }
        (Some(&task), _) => {
            (format!("for {}, such as {}", count(unfinished.len(), "task"), list.described(task)), Some(task))
        }
        (None, Some(other)) => (format!("for {}", other.subject()), None),
        (None, None) if list.record.end.is_some() => ("for the sweep to be run again".into(), None),
        (None, None) => ("only for the service to look at the results".into(), None),
    }
}

/// A sentence for each of the first few parts that will add tasks, and one for the conditions.
pub(super) fn explain_parts(list: &TaskList) -> Vec<String> {
    let (conditions, others): (Vec<_>, Vec<_>) =
        list.sweep.pending_parts().iter().partition(|part| part.kind() == PartKind::Condition);
    let sentence = |part: &&PendingPart| {
        format!("To know {}, at {}, it waits {}.", part.subject(), part.position, wait_of(list, part).0)
    };
    let mut sentences = Vec::from_iter(others.iter().take(MOST_PARTS).chain(conditions.first()).map(sentence));
    let more = conditions.len() + others.len() - sentences.len();
    sentences.extend((more > 0).then(|| format!("It has {} that wait for results.", count(more, "more part"))));
    sentences
}
