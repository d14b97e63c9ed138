//! What commands print. A command's result goes to standard output, through [`Output`], and all else to standard error.
//!
//! `follow` shows a sweep while it runs, by way of `progress`. The text itself is written by `gleaner-report`.

mod chart;
mod follow;
mod progress;
mod tag;

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

pub(crate) use chart::ChartDestination;
pub(crate) use follow::{FollowStyle, Follower, wait_for_next_service};
use gleaner_report::{self as report, count, printable, problems};
use gleaner_service::now;
use gleaner_spec::Problem;
use serde::Serialize;
use serde_json::{Value, json};

use crate::exit::{CommandError, CommandResult, ExitStatus};
use crate::remote::relayed::for_user;

/// Whether results are printed as text or as JSON.
#[derive(Clone, Copy)]
pub(crate) struct Output {
    pub(crate) is_json: bool,
}

impl Output {
    /// Prints a command's result in the form that was asked for. A command can end with this, as it gives `Done`.
    pub(crate) fn show<J: Serialize>(self, text: impl FnOnce() -> String, json: impl FnOnce() -> J) -> CommandResult {
        print_result(&self.render(text, json)?)
    }

    pub(crate) fn render<J: Serialize>(
        self,
        text: impl FnOnce() -> String,
        json: impl FnOnce() -> J,
    ) -> Result<String, CommandError> {
        if self.is_json { Ok(serde_json::to_string(&json()).map_err(cannot_write)? + "\n") } else { Ok(text()) }
    }

    /// Prints the errors that stopped a command, and gives its exit status.
    pub(crate) fn fail(self, error: &CommandError) -> ExitStatus {
        for problem in &error.problems {
            to_stderr(&problems::text(problem, "error"));
        }
        if error.problems.len() > 1 {
            to_stderr(&format!("{}\n", count(error.problems.len(), "error")));
        }
        let errors = || document(json!({ "errors": Vec::from_iter(error.problems.iter().map(problems::json)) }));
        // If this cannot be written, standard error and the exit status have said the same.
        self.show(String::new, errors).ok();
        error.status
    }
}

/// `fields`, with the version and the time that every JSON document has.
pub(crate) fn document(fields: Value) -> Value {
    report::document(now(), fields)
}

/// Prints a result that is already in the form that was asked for.
pub(crate) fn print_result(result: &str) -> CommandResult {
    to_stdout(result)?;
    Ok(ExitStatus::Done)
}

pub(crate) fn warn<'a>(warnings: impl IntoIterator<Item = &'a Problem>) {
    for warning in warnings {
        to_stderr(&problems::text(warning, "warning"));
    }
}

/// Prints a line on standard error. It may hold a user's text, whose control characters are made harmless.
pub(crate) fn say(line: &str) {
    to_stderr(&(printable(line) + "\n"));
}

/// Says whether anybody is still reading.
pub(crate) fn to_stdout(text: &str) -> Result<bool, CommandError> {
    write_to_reader(&mut io::stdout().lock(), for_user(text).as_bytes()).map_err(cannot_write)
}

/// Says whether anybody is still reading. A reader that has had enough, such as `head`, is no error.
pub(crate) fn write_to_reader(to: &mut impl Write, bytes: &[u8]) -> io::Result<bool> {
    match to.write_all(bytes).and_then(|()| to.flush()) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(error),
    }
}

fn cannot_write(error: impl Display) -> CommandError {
    CommandError::could_not_run(format!("cannot write the result: {error}"))
}

/// A closed terminal or pipe is no reason to stop a sweep, so this ignores failure.
pub(crate) fn to_stderr(text: &str) {
    io::stderr().write_all(for_user(text).as_bytes()).ok();
}

pub(crate) fn columns() -> usize {
    console::Term::stdout().size_checked().map_or(100, |(_, columns)| usize::from(columns))
}
