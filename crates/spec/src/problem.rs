//! What is wrong with the input, where, and what to do about it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// One bad attribute in a sweep is wrong for every task; a few of them make the point.
const MOST_FOR_ONE_POSITION: usize = 3;
/// A suggestion lists no more names than this.
const MOST_NAMES_LISTED: usize = 25;

/// Lines and columns count from 1. Line 0 is a file as a whole, or a command-line flag.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    /// The name of the file or of the flag.
    pub source: Arc<str>,
    pub line: u32,
    pub column: u32,
}

impl Position {
    /// A file as a whole, or a flag.
    pub(crate) fn whole(source: &str) -> Self {
        Self { source: source.into(), line: 0, column: 0 }
    }

    /// The start of a line in a file.
    pub(crate) fn of_line(source: &str, line: u32) -> Self {
        Self { source: source.into(), line, column: 1 }
    }

    /// The position of `line` and `column` in a piece of text that begins here. Both count from 1.
    pub(crate) fn advanced_by(&self, line: u32, column: u32) -> Self {
        let column = if line == 1 { self.column + column - 1 } else { column };
        Self { source: self.source.clone(), line: self.line + line - 1, column }
    }

    pub fn is_flag(&self) -> bool {
        self.line == 0 && self.source.starts_with("--")
    }

    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem { position: Some(self.clone()), ..Problem::new(message) }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.line {
            0 => write!(out, "{}", self.source),
            line => write!(out, "{}:{line}:{}", self.source, self.column),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    pub position: Option<Position>,
    pub message: String,
    pub suggestion: Option<String>,
    /// The answers that would let the same request go on, if the problem is a question.
    pub decisions: Vec<Decision>,
}

/// What a user may decide about results that are out of date, or files that are in the way.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    RerunChanged,
    /// Some of the outputs have been edited, and would be replaced.
    RerunChangedAndForce,
    Keep,
    Force,
}

impl Problem {
    pub fn new(message: impl Into<String>) -> Self {
        Self { position: None, message: message.into(), suggestion: None, decisions: Vec::new() }
    }

    pub fn suggest(self, suggestion: impl Into<String>) -> Self {
        Self { suggestion: Some(suggestion.into()), ..self }
    }

    pub fn ask(self, decisions: &[Decision]) -> Self {
        Self { decisions: decisions.into(), ..self }
    }

    /// The position, the message and the suggestion, for where a problem is another one's reason.
    pub fn in_one_line(&self) -> String {
        let place = self.position.as_ref().map(|position| format!("{position}: ")).unwrap_or_default();
        let suggestion = self.suggestion.as_ref().map(|suggestion| format!("; {suggestion}")).unwrap_or_default();
        format!("{place}{}{suggestion}", self.message)
    }

    /// Gives the problem a position, unless it has one.
    pub fn at(self, position: &Position) -> Self {
        Self { position: self.position.or_else(|| Some(position.clone())), ..self }
    }

    /// Suggests the known name nearest to `wrong`, or else lists some.
    pub fn suggest_among<'a>(self, wrong: &str, known: impl Iterator<Item = &'a str> + Clone) -> Self {
        if let Some(near) = nearest(wrong, known.clone()) {
            return self.suggest(format!("did you mean `{near}`?"));
        }
        let mut some: Vec<&str> = known.take(MOST_NAMES_LISTED).collect();
        match some.len() {
            0 => return self.suggest("there are none to choose from here"),
            MOST_NAMES_LISTED => some[MOST_NAMES_LISTED - 1] = "...",
            _ => {}
        }
        self.suggest(format!("choose from: {}", some.join(", ")))
    }
}

/// The name that `wrong` is most likely a slip for.
pub(crate) fn nearest<'a>(wrong: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let wrong = wrong.to_lowercase();
    let allowed = (wrong.chars().count() / 3).clamp(1, 4);
    let distance = |name: &str| match name.to_lowercase() {
        name if name.len().abs_diff(wrong.len()) <= 4 * allowed && name.len() < 200 => {
            let is_short_form = wrong.len() >= 3 && name.starts_with(&wrong);
            strsim::osa_distance(&name, &wrong).min(if is_short_form { allowed } else { usize::MAX })
        }
        _ => usize::MAX,
    };
    let scored = known.take(10_000).map(|name| (distance(name), name));
    scored.min_by_key(|&(distance, _)| distance).filter(|&(distance, _)| distance <= allowed).map(|(_, name)| name)
}

/// All that reading found wrong.
#[derive(Clone, Debug, Default)]
pub struct Problems {
    pub errors: ProblemSet,
    pub warnings: ProblemSet,
    /// Problems that are harmless to a check or a forecast, but with which the sweep cannot run.
    pub obstacles: ProblemSet,
}

impl Problems {
    pub(crate) fn error(&mut self, problem: Problem) {
        self.errors.insert(problem);
    }

    pub(crate) fn warn(&mut self, problem: Problem) {
        self.warnings.insert(problem);
    }

    pub(crate) fn obstacle(&mut self, problem: Problem) {
        self.obstacles.insert(problem);
    }

    /// The result's value. If it is an error, that is recorded, so that reading can go on.
    pub(crate) fn record<T>(&mut self, result: Result<T, Problem>) -> Option<T> {
        match result {
            Ok(value) => Some(value),
            Err(problem) => {
                self.error(problem);
                None
            }
        }
    }
}

/// Problems in order of position, without repeats.
#[derive(Clone, Debug, Default)]
pub struct ProblemSet(BTreeMap<Option<Position>, Vec<Problem>>);

impl ProblemSet {
    fn insert(&mut self, problem: Problem) {
        let here = self.0.entry(problem.position.clone()).or_default();
        if here.len() < MOST_FOR_ONE_POSITION && !here.contains(&problem) {
            here.push(problem);
        }
    }

    /// Whether nothing more would be recorded for this position, so that a costly message need not be made.
    pub(crate) fn has_enough_on(&self, position: &Position) -> bool {
        self.0.get(&Some(position.clone())).is_some_and(|here| here.len() >= MOST_FOR_ONE_POSITION)
    }

    pub(crate) fn has_any_on(&self, position: &Position) -> bool {
        self.0.contains_key(&Some(position.clone()))
    }

    /// Removes the problems at this position, and says whether there were any.
    pub(crate) fn remove_on(&mut self, position: &Position) -> bool {
        self.0.remove(&Some(position.clone())).is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Problem> {
        self.0.values().flatten()
    }
}
