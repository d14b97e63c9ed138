//! What a run tells whoever is watching it.

use std::io::Read;

use crate::domain::{HostId, Probability, Seconds, TaskId};
use crate::engine::Tally;
use crate::forecast::{Forecast, Unknown};

pub(crate) enum News<'a> {
    /// What earlier runs have done, and what is left for this one.
    Starting {
        reused: usize,
        left: usize,
    },
    /// Something about a host that the user should know.
    Host(HostId, &'a str),
    Planned {
        hosts: usize,
        slots: usize,
    },
    /// The first one, whose times count from now.
    Forecast(&'a Forecast),
    /// What a successful task printed and did not send to a file.
    Printed {
        stdout: &'a mut dyn Read,
        stderr: &'a str,
    },
    /// An attempt failed, and its task may or may not run again.
    Failed {
        failure: &'a Failure,
        again: bool,
    },
    Progress(Progress<'a>),
    Stopping,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Progress<'a> {
    pub(crate) tally: Tally,
    pub(crate) running: usize,
    /// The latest forecast, and how long ago it was made.
    pub(crate) outlook: Result<(&'a Forecast, Seconds), Option<Unknown>>,
}

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub(crate) task: TaskId,
    pub(crate) host: HostId,
    pub(crate) reason: String,
    /// The end of it.
    pub(crate) stderr: String,
    /// The attempt's folder on the host.
    pub(crate) kept: Option<String>,
}

/// Files that a successful task wrote and did not declare.
#[derive(Clone, Debug)]
pub(crate) struct Strays {
    pub(crate) task: TaskId,
    pub(crate) host: HostId,
    /// The first few.
    pub(crate) names: Vec<String>,
    pub(crate) kept: String,
}

#[derive(Debug, Default)]
pub(crate) struct Summary {
    pub(crate) reused: usize,
    pub(crate) tally: Tally,
    /// Ready tasks that no connected host could run.
    pub(crate) stranded: Vec<TaskId>,
    /// Reused tasks whose inputs were made again in this run, and came out different.
    pub(crate) outdated: Vec<TaskId>,
    pub(crate) was_interrupted: bool,
    pub(crate) elapsed: Seconds,
    /// With when in the run it was made.
    pub(crate) first_forecast: Option<(Forecast, Seconds)>,
    /// What a pilot left for later, sorted.
    pub(crate) postponed: Vec<TaskId>,
    /// Attempts that were started beside another of the same task.
    pub(crate) copies: usize,
    pub(crate) failures: Vec<Failure>,
    pub(crate) strays: Vec<Strays>,
    /// By host id.
    pub(crate) hosts: Vec<HostSummary>,
}

impl Summary {
    /// A quantile of the first forecast, counted from the start of the run.
    pub(crate) fn promised(&self, level: Probability) -> Option<Seconds> {
        self.first_forecast.as_ref().map(|(forecast, made)| *made + forecast.distribution.quantile(level))
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct HostSummary {
    pub(crate) done: usize,
    /// Why it was out of use at the end.
    pub(crate) problem: Option<String>,
}
