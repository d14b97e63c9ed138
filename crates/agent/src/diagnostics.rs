//! Failures that belong to no request and no attempt. The agent keeps no log, as it should leave nothing on a host, and
//! nobody reads its stderr once it has started. So these wait here and go out ahead of the next message to the service,
//! which logs them. Those that are still here when the agent ends are lost.

use std::collections::VecDeque;
use std::fmt::Display;
use std::io;
use std::sync::{Mutex, PoisonError};

use gleaner_protocol::RemoteError;

/// No more warnings than this are kept while the service is away, or remembered against repeats.
const MOST_KEPT: usize = 64;

static WARNINGS: Mutex<Warnings> = Mutex::new(Warnings::new());

struct Warnings {
    unsent: Vec<RemoteError>,
    /// The latest warnings, sent or not. What is tried in a loop would otherwise fill the service's log.
    recent: VecDeque<RemoteError>,
}

impl Warnings {
    const fn new() -> Self {
        Self { unsent: Vec::new(), recent: VecDeque::new() }
    }

    fn add(&mut self, warning: RemoteError) {
        if self.unsent.len() >= MOST_KEPT || self.recent.contains(&warning) {
            return;
        }
        if self.recent.len() >= MOST_KEPT {
            self.recent.pop_front();
        }
        self.recent.push_back(warning.clone());
        self.unsent.push(warning);
    }
}

/// The message must hold no secrets, such as a variable's value or a task's command line.
pub(crate) fn warn(warning: RemoteError) {
    WARNINGS.lock().unwrap_or_else(PoisonError::into_inner).add(warning);
}

/// Warns of a failed system call. `context` says what could not be done.
pub(crate) fn warn_of(context: impl Display, error: &io::Error) {
    warn(RemoteError::io(context, error));
}

/// As `warn_of`, if the result is an error.
pub(crate) fn warn_on_error(result: io::Result<()>, context: impl Display) {
    if let Err(error) = result {
        warn_of(context, &error);
    }
}

pub(crate) fn take_unsent() -> Vec<RemoteError> {
    std::mem::take(&mut WARNINGS.lock().unwrap_or_else(PoisonError::into_inner).unsent)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_warning_is_sent_once_and_a_flood_is_cut_off() {
        let mut warnings = Warnings::new();
        warnings.add(RemoteError::other("again"));
        assert_eq!(std::mem::take(&mut warnings.unsent).len(), 1);
        warnings.add(RemoteError::other("again"));
        assert_eq!(warnings.unsent, []);
        for number in 0..1000 {
            warnings.add(RemoteError::other(number.to_string()));
        }
        assert_eq!((warnings.unsent.len(), warnings.recent.len()), (MOST_KEPT, MOST_KEPT));
    }
}
