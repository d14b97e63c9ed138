//! Finding tasks by words. Filling in a million tasks takes a second or two, so their words are kept as one text.

use std::num::NonZero;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;

use gleaner_model::Task;
use gleaner_spec::Sweep;

/// Fewer tasks than this are not worth a thread.
const LEAST_SHARE: usize = 20_000;
const MOST_THREADS: usize = 8;

pub(crate) struct SearchIndex {
    /// A line for each task, by ordinal, in lower case and with a space on both sides of each word.
    lines: String,
    /// The latest search and its answer, since a page that is open repeats it each second.
    latest: Mutex<Option<(String, Arc<[bool]>)>>,
}

/// The task's groups, and the parameters that its label does not show.
pub(crate) fn keywords(task: &Task) -> String {
    let params = task.params.iter().filter(|_| task.is_named).map(|(name, value)| format!("{name}={value}"));
    Vec::from_iter(params.chain(task.groups.iter().cloned())).join(" ")
}

/// A label's brackets are no part of the words inside them.
fn folded(text: &str) -> String {
    text.to_lowercase().replace(['(', ')', '\n'], " ")
}

impl SearchIndex {
    pub(crate) fn of(sweep: &Sweep) -> Self {
        let tasks = Vec::from_iter(sweep.workload.tasks());
        let threads = thread::available_parallelism().map_or(1, NonZero::get).min(MOST_THREADS);
        let line = |&id| {
            let task = sweep.task(id);
            folded(&format!(" {} {} ", task.label(), keywords(&task))) + "\n"
        };
        let lines = thread::scope(|scope| {
            let shares = tasks.chunks(tasks.len().div_ceil(threads).max(LEAST_SHARE));
            let parts =
                Vec::from_iter(shares.map(|share| scope.spawn(move || String::from_iter(share.iter().map(line)))));
            parts.into_iter().map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
        });
        Self { lines, latest: Mutex::default() }
    }

    /// For each task, whether it has all the words. `x=1` is a whole word, so that it does not find `x=10`.
    pub(crate) fn matches(&self, search: &str) -> Arc<[bool]> {
        let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        latest.take_if(|(words, _)| words != search);
        latest.get_or_insert_with(|| (search.into(), self.scan(search))).1.clone()
    }

    fn scan(&self, search: &str) -> Arc<[bool]> {
        let pattern = |word: &str| match word.split_once('=') {
            None | Some(("", _)) => word.to_owned(),
            Some((_, "")) => format!(" {word}"),
            Some(_) => format!(" {word} "),
        };
        let patterns = Vec::from_iter(folded(search).split_whitespace().map(pattern));
        self.lines.split_terminator('\n').map(|line| patterns.iter().all(|pattern| line.contains(pattern))).collect()
    }
}

#[cfg(test)]
mod tests {
    use gleaner_spec::testing::sweep;

    use super::*;

    #[test]
    fn words_match_anywhere_and_a_value_only_whole() {
        let index = SearchIndex::of(&sweep(
            "<tasks><sweep><param name='x' values='1 10'/><task executable='sim' arguments='{x}'/>
             <task id='Fit-{x}' groups='late' executable='fit'/></sweep></tasks>",
        ));
        let found =
            |search| Vec::from_iter((0..).zip(index.matches(search).iter().copied()).filter(|it| it.1).map(|it| it.0));
        assert_eq!(found("x=1"), [0, 2]);
        assert_eq!(found("x="), [0, 1, 2, 3]);
        assert_eq!(found("FIT x=10"), [3]);
        assert_eq!(found("lat"), [2, 3]);
        assert_eq!(found("sim#2 (x=10)"), [1]);
        assert_eq!(found("sim late"), [0; 0]);
    }
}
