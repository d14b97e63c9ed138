//! Standard output, standard error and the exit status.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use gleaner_report::{self as report, count, problems};
use gleaner_service::{ServiceError, now};
use gleaner_spec::Problem;
use serde::Serialize;
use serde_json::json;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Status {
    Done = 0,
    TaskFailed = 1,
    BadInput = 2,
    CouldNotRun = 3,
    OutOfDate = 4,
    Interrupted = 130,
}

/// Why a command did nothing.
pub(super) struct Refusal {
    pub(super) status: Status,
    pub(super) problems: Vec<Problem>,
}

impl Refusal {
    pub(super) fn bad_input(problems: impl IntoIterator<Item = Problem>) -> Self {
        Self { status: Status::BadInput, problems: problems.into_iter().collect() }
    }

    pub(super) fn could_not_run(reason: impl Display) -> Self {
        Self { status: Status::CouldNotRun, problems: vec![Problem::new(reason.to_string())] }
    }
}

impl From<ServiceError> for Refusal {
    fn from(error: ServiceError) -> Self {
        match error {
            ServiceError::Input(problems) => Self::bad_input(problems),
            ServiceError::Unknown(problem) => Self::bad_input([problem]),
            ServiceError::Conflict(problem) => Self { status: Status::CouldNotRun, problems: vec![problem] },
            other => Self::could_not_run(other),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Output {
    pub(super) is_json: bool,
}

impl Output {
    /// Prints a command's result in the form that was asked for.
    pub(super) fn show<J: Serialize>(
        self,
        text: impl FnOnce() -> String,
        json: impl FnOnce() -> J,
    ) -> Result<(), Refusal> {
        to_stdout(&self.render(text, json)?).map(drop)
    }

    pub(super) fn render<J: Serialize>(
        self,
        text: impl FnOnce() -> String,
        json: impl FnOnce() -> J,
    ) -> Result<String, Refusal> {
        if self.is_json { Ok(serde_json::to_string(&json()).map_err(cannot_write)? + "\n") } else { Ok(text()) }
    }

    /// For a result that is in that form already.
    pub(super) fn print(self, result: String) -> Result<Status, Refusal> {
        to_stdout(&result).map(|_| Status::Done)
    }

    pub(super) fn refuse(self, refusal: &Refusal) -> Status {
        refusal.problems.iter().for_each(|problem| to_stderr(&problems::text(problem, "error")));
        if refusal.problems.len() > 1 {
            to_stderr(&format!("{}\n", count(refusal.problems.len(), "error")));
        }
        let errors = || {
            report::document(now(), json!({ "errors": Vec::from_iter(refusal.problems.iter().map(problems::json)) }))
        };
        self.show(String::new, errors).ok();
        refusal.status
    }
}

pub(super) fn warn<'a>(warnings: impl Iterator<Item = &'a Problem>) {
    warnings.for_each(|warning| to_stderr(&problems::text(warning, "warning")));
}

/// Says whether anybody is still reading.
pub(super) fn to_stdout(text: &str) -> Result<bool, Refusal> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).map_err(cannot_write),
    }
}

fn cannot_write(error: impl Display) -> Refusal {
    Refusal::could_not_run(format!("cannot write the result: {error}"))
}

/// A closed terminal or pipe is no reason to stop a sweep, so this ignores failure.
pub(super) fn to_stderr(text: &str) {
    io::stderr().write_all(text.as_bytes()).ok();
}

pub(super) fn columns() -> usize {
    console::Term::stdout().size_checked().map_or(100, |(_, columns)| usize::from(columns))
}
