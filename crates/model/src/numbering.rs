//! Which id each task of a sweep has.
//!
//! A task's *ordinal* is its index in the order of the sweep's files. In a new sweep that is also its id. A task keeps
//! its id through every edit of the files, a new task gets the next id, and the id of a dropped task is never used
//! again. So nothing that names a task by id, in memory or in the store, ever has to be rewritten.

use std::sync::Arc;

use super::TaskId;

/// The id of the task at each ordinal. The default is *plain*: each id is its task's ordinal, however many there are.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Numbering(Option<Arc<Runs>>);

/// Edits move tasks in blocks, so a few runs can stand for millions of tasks.
#[derive(Debug, PartialEq)]
struct Runs {
    by_ordinal: Vec<Run>,
    by_id: Vec<Run>,
    /// How many ids no task has any more.
    dropped: usize,
}

/// Neighbouring tasks with consecutive ids, from the first one's ordinal and id.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Run {
    ordinal: usize,
    id: usize,
    length: usize,
}

impl Numbering {
    /// The numbering of a sweep's next version. `kept` has, for each of its tasks in order, the id that the task has
    /// had so far, if any. `id_count` ids have been given out, and no two tasks keep the same one.
    pub fn next(kept: impl IntoIterator<Item = Option<TaskId>>, mut id_count: usize) -> Self {
        let mut runs: Vec<Run> = Vec::new();
        for (ordinal, kept) in kept.into_iter().enumerate() {
            let id = kept.map_or(id_count, TaskId::index);
            id_count = id_count.max(id + 1);
            match runs.last_mut() {
                Some(last) if last.id + last.length == id => last.length += 1,
                _ => runs.push(Run { ordinal, id, length: 1 }),
            }
        }
        let dropped = id_count - runs.iter().map(|run| run.length).sum::<usize>();
        Self::of(runs, dropped)
    }

    /// The numbering that has these [`runs`](Self::runs) and so many [`dropped`](Self::dropped) ids. `None` if they do
    /// not add up.
    pub fn from_runs(runs: &[(u32, u32)], dropped: u32) -> Option<Self> {
        let mut by_ordinal = Vec::new();
        let mut tasks = 0;
        for &(id, length) in runs {
            by_ordinal.push(Run { ordinal: tasks, id: id as usize, length: length as usize });
            tasks += length as usize;
        }
        let numbering = Self::of(by_ordinal, dropped as usize);
        let mut end = 0;
        for run in numbering.0.iter().flat_map(|runs| &runs.by_id) {
            if run.id < end {
                return None;
            }
            end = run.id + run.length;
        }
        (end <= tasks + dropped as usize).then_some(numbering)
    }

    fn of(by_ordinal: Vec<Run>, dropped: usize) -> Self {
        if dropped == 0 && by_ordinal.iter().all(|run| run.id == run.ordinal) {
            return Self::default();
        }
        let mut by_id = by_ordinal.clone();
        by_id.sort_unstable_by_key(|run| run.id);
        Self(Some(Runs { by_ordinal, by_id, dropped }.into()))
    }

    pub fn is_plain(&self) -> bool {
        self.0.is_none()
    }

    /// The first id and the length of each run of tasks with consecutive ids, in order. This is a stored format.
    pub fn runs(&self) -> Vec<(u32, u32)> {
        self.0.iter().flat_map(|runs| &runs.by_ordinal).map(|run| (run.id as u32, run.length as u32)).collect()
    }

    /// How many ids no task has any more.
    pub fn dropped(&self) -> usize {
        self.0.as_ref().map_or(0, |runs| runs.dropped)
    }

    /// Whether the numbering can be that of a sweep with so many tasks.
    pub fn fits(&self, tasks: usize) -> bool {
        self.0.as_ref().is_none_or(|runs| runs.by_ordinal.iter().map(|run| run.length).sum::<usize>() == tasks)
    }

    /// The id of the task at that ordinal, which the sweep must have.
    #[inline]
    pub fn id(&self, ordinal: usize) -> TaskId {
        TaskId::new(self.0.as_ref().map_or(ordinal, |runs| runs.id(ordinal)))
    }

    /// `None` for a task that was dropped.
    #[inline]
    pub fn ordinal(&self, task: TaskId) -> Option<usize> {
        self.0.as_ref().map_or(Some(task.index()), |runs| runs.ordinal(task.index()))
    }
}

impl Runs {
    fn id(&self, ordinal: usize) -> usize {
        let run = self.by_ordinal[self.by_ordinal.partition_point(|run| run.ordinal + run.length <= ordinal)];
        run.id + (ordinal - run.ordinal)
    }

    fn ordinal(&self, id: usize) -> Option<usize> {
        let run = self.by_id.get(self.by_id.partition_point(|run| run.id + run.length <= id))?;
        Some(run.ordinal + id.checked_sub(run.id)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn next(kept: &[Option<usize>], id_count: usize) -> Numbering {
        Numbering::next(kept.iter().map(|id| id.map(TaskId::new)), id_count)
    }

    #[test]
    fn tasks_keep_their_ids_and_new_tasks_get_ids_that_were_never_used() {
        let numbering = next(&[None, Some(2), Some(3), Some(0), None], 5);
        assert_eq!([0, 1, 2, 3, 4].map(|ordinal| numbering.id(ordinal).index()), [5, 2, 3, 0, 6]);
        let ordinals = [0, 1, 2, 3, 4, 5, 6, 7].map(|id| numbering.ordinal(TaskId::new(id)));
        assert_eq!(ordinals, [Some(3), None, Some(1), Some(2), None, Some(0), Some(4), None]);
        assert_eq!((numbering.runs(), numbering.dropped()), (vec![(5, 1), (2, 2), (0, 1), (6, 1)], 2));
        assert!(numbering.fits(5) && !numbering.fits(7));
        assert_eq!(Numbering::from_runs(&numbering.runs(), 2), Some(numbering));
    }

    #[test]
    fn a_numbering_stays_plain_while_tasks_are_only_appended() {
        assert!(next(&[None, None], 0).is_plain() && next(&[Some(0), Some(1), None], 2).is_plain());
        assert!(!next(&[Some(0)], 2).is_plain());
    }

    #[test]
    fn runs_that_overlap_or_pass_the_last_id_are_refused() {
        assert!(Numbering::from_runs(&[(1, 2), (0, 1)], 0).is_some());
        assert_eq!(Numbering::from_runs(&[(1, 2), (0, 2)], 0), None);
        assert_eq!(Numbering::from_runs(&[(2, 2), (0, 1)], 0), None);
    }
}
