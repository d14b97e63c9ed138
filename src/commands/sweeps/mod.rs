//! Commands that hand sweeps to the service, show them and control them. Start at [`run::run`].

pub(crate) mod clean;
pub(crate) mod control;
mod dry_run;
pub(crate) mod fetch;
pub(crate) mod logs;
pub(crate) mod results;
pub(crate) mod run;
pub(crate) mod set;
pub(crate) mod sharing;
pub(crate) mod status;
mod watch;
