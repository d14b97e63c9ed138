//! A workflow as a few stages. Each `<task>` is one, unless there are too many, as when tasks are listed one by one.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use gleaner_api::documents::rows::{Stage, Stages};
use gleaner_api::documents::{Counts, TaskState};
use gleaner_model::{Task, TaskId};
use gleaner_spec::Sweep;

use crate::TaskList;

/// More stages than this make no picture. Their numbers have to fit a `u8`.
const MOST_STAGES: usize = 60;
/// Up to so many `<task>`s are never put together.
const MOST_APART: usize = 12;

#[derive(Default)]
pub(crate) struct Outline {
    names: Vec<String>,
    /// For each stage, those that it waits for.
    after: Vec<BTreeSet<u8>>,
    stage_by_ordinal: Vec<u8>,
}

/// The tasks of one `<task>`.
struct Element {
    ordinals: Range<usize>,
    name: String,
    /// What the names of tasks that are alike have in common.
    kind: String,
    /// The fewest tasks that have to run one after another before any of its own.
    depth: usize,
}

impl Outline {
    pub(crate) fn of(sweep: &Sweep) -> Self {
        let workload = &sweep.workload;
        if !workload.has_dependencies() {
            return Self::default();
        }
        let depths = workload.forwards(|_, before: Option<usize>| before.map_or(0, |depth| depth + 1));
        let ranges = sweep.task_ranges().filter(|ordinals| !ordinals.is_empty());
        let elements = Vec::from_iter(ranges.map(|ordinals| Element::of(sweep, ordinals, &depths)));
        let mut stages = group(&elements);
        stages.sort_by_key(|stage| (stage.iter().map(|element| element.depth).min(), stage[0].ordinals.start));
        let mut stage_by_ordinal = vec![0; workload.len()];
        for (number, stage) in (0..).zip(&stages) {
            for element in stage {
                stage_by_ordinal[element.ordinals.clone()].fill(number);
            }
        }
        let stages_of =
            |tasks: &[TaskId]| BTreeSet::from_iter(tasks.iter().map(|&task| stage_by_ordinal[workload.ordinal(task)]));
        let mut after = vec![BTreeSet::new(); stages.len()];
        for gate in workload.graph.gates() {
            let earlier = stages_of(&gate.earlier);
            for later in stages_of(&gate.later) {
                after[usize::from(later)].extend(&earlier);
            }
        }
        Self { names: stages.iter().map(|stage| name_of(stage)).collect(), after, stage_by_ordinal }
    }

    pub(crate) fn stage_count(&self) -> usize {
        self.names.len()
    }

    pub(crate) fn stage_by_ordinal(&self) -> &[u8] {
        &self.stage_by_ordinal
    }
}

impl Element {
    fn of(sweep: &Sweep, ordinals: Range<usize>, depths: &[usize]) -> Self {
        let id = |ordinal| sweep.workload.numbering().id(ordinal);
        let depth = ordinals.clone().map(|ordinal| depths[id(ordinal).index()]).min().unwrap_or_default();
        let first = sweep.task(id(ordinals.start));
        if ordinals.len() == 1 && first.is_named {
            let kind = stem(first.name.split(char::is_numeric).next().unwrap_or_default());
            let kind = kind.filter(|kind| kind.len() > 2).unwrap_or_else(|| program(&first));
            return Self { ordinals, name: first.name, kind, depth };
        }
        let others = [ordinals.start + ordinals.len() / 2, ordinals.end - 1].map(|ordinal| sweep.task(id(ordinal)));
        let group = first.groups.iter().rfind(|group| others.iter().all(|task| task.groups.contains(group)));
        let prefix = others.iter().fold(first.name.as_str(), |prefix, task| common_prefix(prefix, &task.name));
        // The prefix of `fit-0.1` and `fit-0.2` ends in the middle of a value.
        let id = stem(prefix.trim_end_matches(|it: char| !it.is_alphabetic())).filter(|_| first.is_named);
        let name = id.or(group.cloned()).unwrap_or_else(|| program(&first));
        Self { ordinals, kind: name.clone(), name, depth }
    }
}

fn common_prefix<'a>(one: &'a str, other: &str) -> &'a str {
    let end = one.chars().zip(other.chars()).take_while(|(one, other)| one == other).map(|(it, _)| it.len_utf8());
    &one[..end.sum()]
}

/// The start of an id, without the punctuation that led on to the rest.
fn stem(start: &str) -> Option<String> {
    Some(start.trim_end_matches(|it: char| !it.is_alphanumeric()).to_owned()).filter(|stem| !stem.is_empty())
}

/// The file name of the task's program, or of the first that its shell text runs.
fn program(task: &Task) -> String {
    let script = task.argv.get(2).filter(|_| task.is_shell).and_then(|text| text.split_whitespace().next());
    script.unwrap_or(&task.argv[0]).rsplit('/').next().unwrap_or_default().to_owned()
}

/// Puts the elements together in the finest way that gives few enough stages.
fn group(elements: &[Element]) -> Vec<Vec<&Element>> {
    if elements.len() <= MOST_APART {
        return elements.iter().map(|element| vec![element]).collect();
    }
    let by = |key: &dyn Fn(&Element) -> (&str, usize)| {
        let mut stages = BTreeMap::<_, Vec<_>>::new();
        for element in elements {
            stages.entry(key(element)).or_default().push(element);
        }
        Vec::from_iter(stages.into_values())
    };
    let is_few = |stages: &Vec<_>| stages.len() <= MOST_STAGES;
    let depths = elements.iter().map(|element| element.depth + 1).max().unwrap_or(1);
    let depths_in_a_stage = depths.div_ceil(MOST_STAGES);
    Some(by(&|element| (&element.kind, element.depth)))
        .filter(is_few)
        .or_else(|| Some(by(&|element| (&element.kind, 0))).filter(is_few))
        .unwrap_or_else(|| by(&|element| ("", element.depth / depths_in_a_stage)))
}

fn name_of(stage: &[&Element]) -> String {
    match stage {
        [only] => only.name.clone(),
        _ if stage.iter().all(|element| element.kind == stage[0].kind) => stage[0].kind.clone(),
        _ => format!("{} and others", stage[0].kind),
    }
}

/// The sweep's stages, each with how its tasks stand.
pub fn stages(list: &TaskList) -> Stages {
    let outline = list.listing.outline(&list.sweep);
    let mut counts = vec![Counts::default(); outline.stage_count()];
    for (task, &stage) in list.sweep.workload.tasks().zip(&outline.stage_by_ordinal) {
        let counts = &mut counts[usize::from(stage)];
        counts.total += 1;
        *match list.state(task) {
            TaskState::Waiting => &mut counts.waiting,
            TaskState::Running => &mut counts.running,
            TaskState::Done => &mut counts.done,
            TaskState::Reused => &mut counts.reused,
            TaskState::Failed => &mut counts.failed,
            TaskState::Blocked => &mut counts.blocked,
            TaskState::Cancelled => &mut counts.cancelled,
            TaskState::Postponed => &mut counts.postponed,
            TaskState::Skipped => &mut counts.skipped,
        } += 1;
    }
    let stages = outline.names.iter().zip(&outline.after).zip(counts).map(|((name, after), counts)| Stage {
        name: name.clone(),
        after: after.iter().copied().map(usize::from).collect(),
        counts,
    });
    Stages { head: list.head(), stages: stages.collect() }
}

#[cfg(test)]
mod tests {
    use gleaner_spec::testing::sweep;

    use super::*;

    fn outline(tasks: &str) -> Vec<(String, Vec<u8>)> {
        let Outline { names, after, .. } = Outline::of(&sweep(&format!("<tasks>{tasks}</tasks>")));
        names.into_iter().zip(after.into_iter().map(Vec::from_iter)).collect()
    }

    #[test]
    fn stages_are_named_and_ordered_as_they_run() {
        let found = outline(
            "<task id='plot' after='fit-0.1 fit-0.2' executable='plot'/><task id='get' executable='curl'/>
             <sweep><param name='x' values='0.1 0.2'/><task id='fit-{x}' after='get' executable='fit'/>
             <task after='get' shell='bin/check {x}'/></sweep>",
        );
        let expected = [("get", vec![]), ("fit", vec![0]), ("check", vec![0]), ("plot", vec![1])];
        assert_eq!(found, expected.map(|(name, after)| (name.to_owned(), after)));
    }

    #[test]
    fn tasks_that_are_listed_one_by_one_make_few_stages() {
        let pair = |n| format!("<task id='map{n}' executable='a'/><task id='sum_{n}' after='map{n}' executable='b'/>");
        let found = outline(&String::from_iter((0..100).map(pair)));
        assert_eq!(found, [("map".into(), vec![]), ("sum".into(), vec![0])]);

        let link = |n| format!("<task id='step{n}' after='step{}' executable='a'/>", n - 1);
        let chain = format!("<task id='step0' executable='a'/>{}", String::from_iter((1..200).map(link)));
        assert_eq!(outline(&chain), [("step".into(), vec![0])]);
    }
}
