//! What is wrong with the input, where, and what to do about it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

/// One bad attribute in a sweep is wrong for every task; a few of them make the point.
const MOST_FOR_ONE_PLACE: usize = 3;

/// Lines and columns count from 1. Line 0 is a file as a whole, or a command-line flag.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub source: Arc<str>,
    pub line: u32,
    pub column: u32,
}

impl Position {
    pub(super) fn whole(source: &str) -> Self {
        Self { source: source.into(), line: 0, column: 0 }
    }

    pub fn is_flag(&self) -> bool {
        self.line == 0 && self.source.starts_with("--")
    }

    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem { place: Some(self.clone()), ..Problem::new(message) }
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
    pub place: Option<Position>,
    pub message: String,
    pub suggestion: Option<String>,
}

impl Problem {
    pub fn new(message: impl Into<String>) -> Self {
        Self { place: None, message: message.into(), suggestion: None }
    }

    pub fn suggest(self, suggestion: impl Into<String>) -> Self {
        Self { suggestion: Some(suggestion.into()), ..self }
    }

    pub(super) fn at(self, place: &Position) -> Self {
        Self { place: self.place.or_else(|| Some(place.clone())), ..self }
    }

    /// Suggests the known name nearest to `wrong`, or else lists some.
    pub fn suggest_among<'a>(self, wrong: &str, known: impl Iterator<Item = &'a str> + Clone) -> Self {
        if let Some(near) = nearest(wrong, known.clone()) {
            return self.suggest(format!("did you mean `{near}`?"));
        }
        let mut some: Vec<&str> = known.take(25).collect();
        match some.len() {
            0 => return self.suggest("there are none to choose from here"),
            25 => some[24] = "...",
            _ => {}
        }
        self.suggest(format!("choose from: {}", some.join(", ")))
    }
}

/// The name that `wrong` is most likely a slip for.
pub(super) fn nearest<'a>(wrong: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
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

#[derive(Clone, Debug, Default)]
pub struct Problems {
    pub errors: Findings,
    pub warnings: Findings,
    /// Harmless to a check or a forecast, but the sweep cannot run with them.
    pub obstacles: Findings,
}

impl Problems {
    /// Records the error, if it is one, so that reading can go on.
    pub(super) fn keep<T>(&mut self, result: Result<T, Problem>) -> Option<T> {
        result.map_err(|problem| self.errors.add(problem)).ok()
    }
}

/// Problems in order of place, without repeats.
#[derive(Clone, Debug, Default)]
pub struct Findings(BTreeMap<Option<Position>, Vec<Problem>>);

impl Findings {
    pub(super) fn add(&mut self, problem: Problem) {
        let here = self.0.entry(problem.place.clone()).or_default();
        if here.len() < MOST_FOR_ONE_PLACE && !here.contains(&problem) {
            here.push(problem);
        }
    }

    /// Nothing more would be recorded for this place, so a costly message need not be made.
    pub(super) fn has_enough_on(&self, place: &Position) -> bool {
        self.0.get(&Some(place.clone())).is_some_and(|here| here.len() >= MOST_FOR_ONE_PLACE)
    }

    pub(super) fn has_any_on(&self, place: &Position) -> bool {
        self.0.contains_key(&Some(place.clone()))
    }

    /// Says whether there were any.
    pub(super) fn remove_on(&mut self, place: &Position) -> bool {
        self.0.remove(&Some(place.clone())).is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Problem> {
        self.0.values().flatten()
    }
}
