//! The tokio driver that ties the engine, the actuators and the store together.

mod attempt;
mod clean;
mod collect;
mod contact;
mod context;
mod driver;
mod fleet;
mod inputs;
mod keeper;
pub(crate) mod monitoring;
mod news;
mod orders;
mod outlook;
mod pilot;
mod profiles;
mod publish;
mod reuse;
mod run;
mod scratch;
mod survey;

use std::io;
use std::path::PathBuf;

pub(crate) use clean::clean;
pub(crate) use news::{Failure, News, Progress, Summary};
pub(crate) use profiles::recall;
pub(crate) use reuse::Redo;
pub(crate) use run::run;
pub(crate) use survey::{Finding, Visit, appraise, most_guests, survey};

use crate::domain::Moment;
use crate::engine::Tactics;
use crate::predict::Model;
use crate::schedule::{Policy, Steps, TooManyHosts};
use crate::spec::Problem;
use crate::store::StoreError;

/// How to predict and plan.
#[derive(Clone, Copy)]
pub(crate) struct Strategy {
    pub(crate) policy: Policy,
    pub(crate) model: Model,
    pub(crate) budget: Steps,
    pub(crate) seed: u64,
    pub(crate) deadline: Option<Moment>,
    pub(crate) is_frugal: bool,
}

impl Strategy {
    /// For an engine whose clock begins at `origin`.
    pub(crate) fn tactics(self, origin: Moment) -> Tactics {
        let Self { policy, budget, seed, deadline, is_frugal, .. } = self;
        Tactics { policy, budget, seed, deadline: deadline.map(|deadline| deadline - origin), is_frugal }
    }
}

/// Why a run could not begin.
#[derive(Debug, thiserror::Error)]
pub(crate) enum RunError {
    #[error("the sweep cannot run as it is")]
    Input(Vec<Problem>),
    #[error(transparent)]
    Policy(#[from] TooManyHosts),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("cannot use {0}: {1}")]
    Scratch(PathBuf, io::Error),
    #[error("another gleaner is running this sweep already")]
    AlreadyRunning,
    #[error("no host can be used")]
    NoHost(Vec<String>),
}

pub(crate) fn now() -> Moment {
    Moment(jiff::Timestamp::now().as_duration().as_secs_f64())
}

/// Runs slow work off the thread that serves the hosts.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}
