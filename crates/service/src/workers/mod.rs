//! The connection to each agent, and the load history of its host.

pub(crate) mod batch_hosts;
pub(crate) mod logbook;
pub(crate) mod login;
pub mod monitoring;
pub(crate) mod pool;
pub(crate) mod probe;
pub(crate) mod stations;
pub(crate) mod supervisor;
