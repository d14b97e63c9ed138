//! Commands for getting started: a first sweep, the manual page and completions.

pub(crate) mod init;
pub(crate) mod manual;
mod ssh_config;
pub(crate) mod systemd;
