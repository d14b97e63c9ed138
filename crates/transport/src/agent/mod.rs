//! Hosts that run an agent: `install` gets the program there, and `link` exchanges messages with it.

mod install;
mod link;

pub(crate) use install::AgentInstaller;
pub(crate) use link::{AgentLink, read_hello};
