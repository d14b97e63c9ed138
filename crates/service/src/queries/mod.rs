//! Answers questions about sweeps, tasks and hosts, without changing any.

pub(crate) mod dossier;
pub(crate) mod host_status;
pub(crate) mod listing;
pub(crate) mod load;
pub(crate) mod logs;
pub(crate) mod preview;
pub(crate) mod queue_position;
pub(crate) mod replay;
pub(crate) mod results;
pub(crate) mod selection;
pub(crate) mod series;
pub(crate) mod status;
pub(crate) mod summary;
pub(crate) mod task_list;
pub(crate) mod timeline;
pub(crate) mod values;
pub(crate) mod why;
