//! Why tasks fail, and when their failures stop a sweep.
//!
//! [`FailureCause`] says which failures are alike: `error_line` finds the error among what a task printed, and `pattern`
//! takes from it what differs from task to task. `early_stop` uses that to tell a broken sweep from a few bad tasks.

pub(crate) mod early_stop;
mod error_line;
mod pattern;
#[cfg(test)]
mod tests;

use error_line::PrintedError;
use gleaner_model::Task;
use gleaner_store::AttemptRow;
use pattern::pattern;

/// A shell exits with this plus the number of the signal that killed its child.
const SIGNAL_BASE: i32 = 128;
const LAST_SIGNAL: i32 = 64;
const TIMED_OUT: &str = "timed out";

/// What went wrong with an attempt, without the details of its task.
#[derive(Clone, Debug)]
pub(crate) struct FailureCause {
    /// The same for attempts that failed alike.
    key: String,
    /// The line that states the error, as the task printed it.
    error: Option<String>,
}

/// What is known of an attempt that failed.
#[derive(Clone, Copy, Default)]
struct Failure<'a> {
    /// What users are told of its end, such as "exit code 1".
    reason: &'a str,
    exit_code: Option<i32>,
    stdout: &'a str,
    stderr: &'a str,
    /// The values of its task's parameters.
    values: &'a [&'a str],
}

impl FailureCause {
    pub(crate) fn of(row: &AttemptRow, task: &Task) -> Self {
        Self::read(Failure {
            reason: row.message.as_deref().unwrap_or_default(),
            exit_code: row.exit_code,
            stdout: &row.stdout.text,
            stderr: &row.stderr.text,
            values: &Vec::from_iter(task.params.iter().map(|(_, value)| value.as_str())),
        })
    }

    fn read(failure: Failure) -> Self {
        let Failure { reason, exit_code, stdout, stderr, values } = failure;
        // What a task printed before it was ended says nothing of why it took so long.
        if reason.starts_with(TIMED_OUT) {
            return Self { key: TIMED_OUT.into(), error: None };
        }
        let signal = failure.signal();
        let has_given_up = signal.is_none() && exit_code.is_some_and(|code| code != 0);
        let ending = match (signal, exit_code) {
            (Some(signal), _) => format!("signal {signal}"),
            (None, Some(code @ 1..)) => format!("exit code {code}"),
            (None, _) => pattern(reason, values),
        };
        let on_stderr = PrintedError::find(stderr);
        // Some programs print their errors on standard output, and so does any under `2>&1`.
        let on_stdout = || PrintedError::find(stdout).filter(|found| found.is_stated && has_given_up);
        let printed = match on_stderr {
            Some(found) if found.is_stated => Some(found),
            // Only a task that exits by itself has last words. Any other was cut off in the middle of its log.
            last_words => on_stdout().or(last_words.filter(|_| has_given_up)),
        };
        let Some(printed) = printed else { return Self { key: ending, error: None } };
        let mut parts = Vec::from_iter(printed.lines.iter().map(|line| pattern(line, values)));
        // One error can come with several codes, as when a script passes on its child's.
        if !(printed.is_stated && has_given_up) {
            parts.push(ending);
        }
        Self { key: parts.join("\n"), error: printed.lines.into_iter().next() }
    }

    /// A short name that failures share if and only if they are alike.
    pub(crate) fn id(&self) -> String {
        blake3::hash(self.key.as_bytes()).to_hex()[..12].into()
    }

    pub(crate) fn is_like(&self, other: &Self) -> bool {
        self.key == other.key
    }

    pub(crate) fn is_timeout(&self) -> bool {
        self.key == TIMED_OUT
    }

    pub(crate) fn into_error(self) -> Option<String> {
        self.error
    }
}

impl Failure<'_> {
    /// The signal that ended the task, whether an agent saw it or a shell did.
    fn signal(self) -> Option<i32> {
        match self.exit_code {
            Some(code) => Some(code - SIGNAL_BASE).filter(|signal| (1..=LAST_SIGNAL).contains(signal)),
            None => self.reason.strip_prefix("killed by signal ")?.split([' ', ';']).next()?.parse().ok(),
        }
    }
}
